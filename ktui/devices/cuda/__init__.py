"""NVIDIA GPUs. Compiling needs neither a driver nor PyCUDA, so each half is imported only when it is asked for."""

from collections.abc import Sequence

from ktui.core.device import DeviceInfo
from ktui.core.problem import Problem
from ktui.devices.protocol import Compiler, Device, DeviceOptions
from ktui.devices.source.compiler import SourceCompiler
from ktui.devices.source.units import Unit


def find_devices(problem: Problem) -> list[str]:
    from ktui.devices.cuda.driver import load_driver

    return [str(index) for index in range(load_driver().Device.count())]


def open_device(problem: Problem, selector: str, options: DeviceOptions) -> Device:
    from ktui.devices.cuda.device import CudaDevice

    return CudaDevice(selector, options)


def open_compiler(units: Sequence[Unit], device: DeviceInfo) -> Compiler:
    from ktui.devices.cuda.compiler import CudaCompiler

    return SourceCompiler(units, CudaCompiler(units, device))
