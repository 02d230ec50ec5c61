"""The kinds of device. A new one is a module that follows `protocol.DeviceKind`, listed here and in `CAPABILITIES`."""

from importlib import import_module

from ktui.devices.protocol import DeviceKind

KINDS = {name: f"ktui.devices.{name}" for name in ("c", "cuda", "opencl", "python", "replay")}


def device_kind(name: str) -> DeviceKind:
    return import_module(KINDS[name])
