"""Trying schedules with no study: compiling a few, or launching one in this very process."""

import asyncio
from collections.abc import Sequence

from ktui.bench.compilers import CompilePool, open_compiler
from ktui.bench.orders import Case, Entrant, Setup
from ktui.bench.problem_source import ProblemSource
from ktui.bench.runner import Runner
from ktui.core.device import Build, DeviceInfo
from ktui.core.errors import InputError
from ktui.core.failure import Failure
from ktui.core.problem import Problem
from ktui.core.program import Program
from ktui.core.schedule import Config, Fields, schedule_id
from ktui.core.settings import Settings
from ktui.devices import cache
from ktui.devices.host import usable_cores
from ktui.devices.source.files import read_program


def compile_all(
    program: Program, device: DeviceInfo, configs: Sequence[Config], fields: Fields
) -> tuple[str, list[Build]]:
    """The compiler's identity, and a build of each schedule, made on all the cores."""

    async def build() -> tuple[str, list[Build]]:
        pool = CompilePool(program, device, min(usable_cores(), len(configs)), Settings().compile_timeout_s)
        try:
            return await pool.identity(), await asyncio.gather(*(pool.build(config, fields) for config in configs))
        finally:
            pool.close()

    cache.trim()
    return asyncio.run(build())


class Rehearsal:
    """Nothing shields the caller from the kernel. That is the point: a debugger or a sanitizer sees it directly."""

    def __init__(self, problem: Problem, source: ProblemSource) -> None:
        if not (program := read_program(problem)).launches:
            raise InputError("This problem has no source to compile; use `ktui run`.")
        self._runner = Runner(Setup(source, problem.kind, program, Settings()), "0")
        self.device = self._runner.info()
        self.compiler = open_compiler(program, self.device)

    def launch(self, config: Config, fields: Fields) -> tuple[Build, Failure | None]:
        """Run a schedule once and check its results."""
        build = self.compiler.build(config, fields)
        if build.status != "ok":
            return build, None
        return build, self._runner.check(Case(fields), Entrant(schedule_id(config), config, build), 1)
