"""The builder: the object in a compile worker's process that builds schedules."""

import resource
from pathlib import Path

from msgspec import structs

from ktui.bench.inputs.argument_layouts import LayoutCache
from ktui.bench.loading.problem_source import ProblemSource
from ktui.core.device_info import Build, DeviceInfo
from ktui.core.errors import DeviceError, InputError
from ktui.core.problem.problem import Problem
from ktui.core.problem.program import Program
from ktui.core.problem.source_string import at_python_lines
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status
from ktui.devices import device_kind
from ktui.devices.protocol import Compiler


class FileVanished(DeviceError):
    """A file went missing during a build, as happens when someone empties the compile cache."""


def open_compiler(
    program: Program, device: DeviceInfo, source: ProblemSource | None = None, scratch: str = ""
) -> Compiler:
    kind = device_kind(device.kind)
    if source is None:
        return kind.open_compiler(program, device, None)

    def load_problem() -> tuple[Problem, LayoutCache]:
        problem = source.load()
        return problem, LayoutCache(problem, scratch)

    return kind.open_compiler(program, device, load_problem)


class Builder:
    def __init__(
        self,
        program: Program,
        device: DeviceInfo,
        source: ProblemSource | None = None,
        scratch: str = "",
    ) -> None:
        self._program = program
        self._device = device
        self._compiler = open_compiler(program, device, source, scratch)

    def identity(self) -> str:
        return self._compiler.identity

    def build(self, config: Config, fields: Fields, earlier: Program | None) -> Build:
        """Compile a schedule, from the source in `earlier` if that is given."""
        program = earlier or self._program
        try:
            for launch in program.launches:
                launch.check_launch(config, fields)
        except InputError as error:
            return Build(Status.LAUNCH_ERROR, str(error))
        try:
            compiler = open_compiler(earlier, self._device) if earlier else self._compiler
            build = compiler.build(config, fields)
        except FileNotFoundError as error:
            raise FileVanished(
                f"{error}. Put that right, then run the same command to resume."
            ) from None
        reason = at_python_lines(build.reason, program.strings)
        log = at_python_lines(build.log, program.strings)
        return structs.replace(build, reason=reason, log=log, peak_bytes=_peak_bytes())

    def listings(self, config: Config, fields: Fields) -> dict[str, str]:
        """A schedule's generated source and assembly, by title."""
        return self._compiler.listings(config, fields)


def _peak_bytes() -> int:
    """This process's peak memory, plus that of the largest process that it has run."""
    # Not `getrusage`, whose figure for this process starts from its parent's.
    status = Path("/proc/self/status").read_bytes()
    own_kib = int(status.partition(b"VmHWM:")[2].split()[0])
    compilers_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return (own_kib + compilers_kib) * 1024
