"""The device on which a race and its checks run."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from ktui.bench.protocol import BuiltSchedule, InputSpec
from ktui.bench.requests import Request, ScheduleRequest
from ktui.bench.worker import Worker
from ktui.core.failure import Failure
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.core.states import WorkerState
from ktui.engine.reads import record_reads
from ktui.engine.workers.device_turns import Priority
from ktui.engine.workers.dispatcher import Dispatcher, require_golden

Result = TypeVar("Result")


class Superseded(Exception):
    """A new result or the user's steering has changed who should be in the race."""


class RaceDevice:
    """One physical device, used for as long as the work is still wanted.

    Times from two cards of one model differ a little, so a race never moves to another.
    """

    def __init__(
        self, dispatcher: Dispatcher, is_superseded: Callable[[], bool] = lambda: False
    ) -> None:
        self.writer = dispatcher.writer
        self.pool = dispatcher.pool
        self.worker = dispatcher.pool.first
        self._dispatcher = dispatcher
        self._is_superseded = is_superseded

    def require_wanted(self) -> None:
        if self._is_superseded():
            raise Superseded

    async def build(
        self, config: Config, fields: Fields, earlier: Program | None = None
    ) -> BuiltSchedule:
        return await self._dispatcher.build(self.worker, config, fields, earlier)

    async def inputs(self, fields: Fields, seed: int = 0, stress: str = "") -> InputSpec:
        return await self._dispatcher.inputs(self.worker, fields, seed, stress)

    @asynccontextmanager
    async def held(
        self, doing: WorkerState, id: str = "", priority: Priority = Priority.RACE
    ) -> AsyncIterator[Worker]:
        """Wait for the device, and hold it. Raises Superseded if it is no longer wanted by then."""
        async with self.pool.borrow(lambda worker: worker is self.worker, priority, doing, id):
            self.require_wanted()
            yield self.worker
            await record_reads(self.writer, self.worker)

    async def time(self, request: Request[Result]) -> Result:
        """Send a request that times something other than a schedule."""
        async with self.held(WorkerState.TIMING) as worker:
            return await worker.send(request)

    async def check(self, request: ScheduleRequest[Result]) -> Result | Failure:
        """Send a request that checks a schedule. A failure of the golden schedule is raised."""
        async with self.held(WorkerState.CHECKING, request.schedule.id) as worker:
            result = await worker.send(request)
        require_golden(request.inputs, result)
        return result
