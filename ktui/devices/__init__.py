"""The kinds of device. A new one is a module that follows `protocol.DeviceKind`, listed here and in `CAPABILITIES`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ktui.devices import c, cuda, opencl, python, replay
    from ktui.devices.protocol import DeviceKind

    _CHECKED_BY_MYPY: list[DeviceKind] = [c, cuda, opencl, python, replay]

KINDS = {name: f"ktui.devices.{name}" for name in ("c", "cuda", "opencl", "python", "replay")}


def device_kind(name: str) -> "DeviceKind":
    return import_module(KINDS[name])
