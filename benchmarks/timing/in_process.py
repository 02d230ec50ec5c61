"""The engine's own re-time, with its runner and compiler in this process."""

import asyncio
from collections.abc import Iterable
from typing import TypeVar

from ktui.bench.builder import open_compiler
from ktui.bench.protocol import RunnerSetup
from ktui.bench.requests import Request
from ktui.bench.runner import Runner
from ktui.core.device_info import Build
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.core.states import RacePurpose
from ktui.engine.racing.race import Race
from ktui.engine.racing.race_device import RaceDevice
from ktui.engine.racing.retime import RETIME_S, race_until_clear
from ktui.engine.workers.device_turns import DeviceTurns
from ktui.engine.workers.dispatcher import Dispatcher
from ktui.engine.workers.pool import WorkerPool
from ktui.storage.writer import StudyWriter

Result = TypeVar("Result")


class InProcess:
    """A worker with no child processes."""

    name = "here"
    site = "here"
    compilers = 1

    def __init__(self, setup: RunnerSetup) -> None:
        self.runner = Runner(setup, "0")
        self.info = self.runner.info()
        self.compiler = open_compiler(setup.program, self.info)

    async def compiler_identity(self) -> str:
        return self.compiler.identity

    async def build(
        self,
        config: Config,
        fields: Fields,
        earlier: Program | None = None,
        limit_s: float | None = None,
    ) -> Build:
        return self.compiler.build(config, fields)

    async def send(self, request: Request[Result]) -> Result:
        return request.serve(self.runner)

    async def reads(self) -> list[str]:
        return []

    def close(self) -> None:
        """It has no process to end."""


async def retime(worker: InProcess, writer: StudyWriter, configs: Iterable[Config]) -> Race:
    """Race schedules against the first of them."""
    pool = WorkerPool(asyncio.Event(), DeviceTurns())
    pool.add(worker)
    race = Race(RaceDevice(Dispatcher(pool, writer)), "", RacePurpose.RETIME)
    await race.enter(configs)
    await race_until_clear(race, race.running[0], RETIME_S)
    return race
