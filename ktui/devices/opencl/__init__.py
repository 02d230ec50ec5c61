"""OpenCL kernels through PyOpenCL, on AMD, Intel, Apple and NVIDIA devices, or on the processor."""

from ktui.core.device_info import DeviceInfo
from ktui.core.errors import InputError
from ktui.core.problem.problem import Problem
from ktui.core.problem.program import Program
from ktui.devices.opencl.compiler import DriverCompiler
from ktui.devices.opencl.device import Queue
from ktui.devices.opencl.platform import all_devices, describe, is_processor
from ktui.devices.protocol import DeviceOptions, ProblemLoader
from ktui.devices.source.compiler import SourceCompiler


def find_devices(problem: Problem) -> list[str]:
    """The processor counts only where there is nothing else."""
    devices = all_devices()
    return [str(index) for index, device in enumerate(devices) if is_processor(device) == is_processor(devices[0])]


def open_device(problem: Problem, selector: str, options: DeviceOptions) -> Queue:
    devices = {str(index): device for index, device in enumerate(all_devices())}
    if selector not in devices:
        known = ", ".join(f"{index} ({device.name.strip()})" for index, device in devices.items())
        raise InputError(f"There is no OpenCL device {selector}; choose from {known}.")
    return Queue(devices[selector], describe(devices[selector]), options.cold)


def open_compiler(program: Program, device: DeviceInfo, load_problem: ProblemLoader | None = None) -> SourceCompiler:
    return SourceCompiler(program, DriverCompiler(device))


def compile_target(problem: Problem, arch: str | None) -> None:
    """OpenCL compiles only through a device's driver."""
