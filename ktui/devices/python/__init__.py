"""The Python kind of device: any callable, such as NumPy, Numba, PyTorch, Triton or CuPy code."""

from ktui.core.device_info import DeviceInfo
from ktui.core.errors import InputError
from ktui.core.problem.kernel import Python
from ktui.core.problem.problem import Problem
from ktui.core.problem.program import Program
from ktui.devices.no_compiler import NoCompiler
from ktui.devices.protocol import DeviceOptions, ProblemLoader
from ktui.devices.python.device import PythonDevice
from ktui.devices.python.frameworks import count_gpus, open_framework


def find_devices(problem: Problem) -> list[str]:
    first = _launches(problem)[0]
    return [str(index) for index in range(count_gpus(first.framework, first.device) or 1)]


def open_device(problem: Problem, selector: str, options: DeviceOptions) -> PythonDevice:
    launches = _launches(problem)
    if selector not in (known := find_devices(problem)):
        raise InputError(f"There is no device {selector} for this Python kernel; choose from {', '.join(known)}.")
    framework = open_framework(launches[0].framework, launches[0].device, int(selector), options.cold)
    return PythonDevice(launches, framework)


def open_compiler(program: Program, device: DeviceInfo, load_problem: ProblemLoader | None = None) -> NoCompiler:
    """A Python kernel compiles nothing ahead; its libraries compile in the runner, at the first call."""
    return NoCompiler(lambda config: "".join(f"{name}={value!r},\n" for name, value in config.items()))


def compile_target(problem: Problem, arch: str | None) -> None:
    """Nothing is compiled ahead of time."""


def _launches(problem: Problem) -> list[Python]:
    launches = [launch for launch in problem.launches if isinstance(launch, Python)]
    for launch in launches:
        if not callable(launch.function):
            raise InputError(f"ktui.Python takes the function itself, not a {type(launch.function).__name__}.")
    if len({(launch.framework, launch.device) for launch in launches}) > 1:
        raise InputError("The launches in `kernel` share their arguments, so give them one framework and one device.")
    return launches
