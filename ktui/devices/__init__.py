"""The kinds of device. A new one is a module or a folder that follows `protocol`, and a line here."""

from importlib import import_module
from types import ModuleType

KINDS = {
    "c": "ktui.devices.c",
    "cuda": "ktui.devices.cuda",
    "opencl": "ktui.devices.opencl",
    "python": "ktui.devices.python",
    "replay": "ktui.devices.replay",
}


def device_kind(name: str) -> ModuleType:
    return import_module(KINDS[name])
