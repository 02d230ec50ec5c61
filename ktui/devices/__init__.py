"""The kinds of device.

A new kind needs:

- a module here that follows `protocol.DeviceKind`, listed below for mypy;
- a line in `CAPABILITIES`, in `core/capabilities.py`;
- a subclass of `KernelBase` in `core/problem/kernel.py`. Add it to `SourceLaunch` there if ktui
  compiles its source, and otherwise to `Kernel`. Export it from `ktui/__init__.py`, and name it in
  the message on kinds in `core/problem/problem.py`;
- a check for `ktui doctor`, in `bench/machine_checks.py`;
- its driver's variables in `core/environment.py`, and its libraries in `core/dependencies.py`;
- a problem in `tests/devices/test_contract.py`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ktui.core.capabilities import CAPABILITIES

if TYPE_CHECKING:
    from ktui.devices import c, command, cuda, cuda_host, opencl, python, replay
    from ktui.devices.protocol import DeviceKind

    _CHECKED_BY_MYPY: list[DeviceKind] = [c, command, cuda, cuda_host, opencl, python, replay]

KINDS = {name: f"ktui.devices.{name.replace('-', '_')}" for name in CAPABILITIES}


def device_kind(name: str) -> "DeviceKind":
    return import_module(KINDS[name])
