"""The workers of one study, and what each is doing."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from msgspec import structs

from ktui.bench.protocol import Timing
from ktui.bench.worker import Worker, WorkerLost
from ktui.core.device_info import Telemetry
from ktui.core.errors import DeviceError
from ktui.core.states import WorkerState
from ktui.core.study.live_status import WorkerStatus
from ktui.engine.workers.device_turns import DeviceTurns, Priority
from ktui.engine.workers.time_account import TimeAccount

WorkerTest = Callable[[Worker], bool]


class WorkerPool:
    def __init__(self, changed: asyncio.Event, turns: DeviceTurns) -> None:
        """`changed` is set whenever a worker comes, goes or takes up other work."""
        self.changed = changed
        self.workers: list[Worker] = []
        self.statuses: dict[str, WorkerStatus] = {}
        self.open_to_joiners = False
        """Whether more workers may come, as on a cluster."""
        self.notes: list[str] = []
        """What the user has yet to be told of workers that came, went or were left out."""
        self.time_account = TimeAccount()
        self._turns = turns

    @property
    def sites(self) -> dict[str, list[Worker]]:
        """The workers, grouped by the compile cache that they share."""
        sites: dict[str, list[Worker]] = {}
        for worker in self.workers:
            sites.setdefault(worker.site, []).append(worker)
        return sites

    @property
    def first(self) -> Worker:
        """The one physical device that races run on, for as long as it lasts."""
        if not self.workers:
            raise WorkerLost("no worker is left")
        return self.workers[0]

    @property
    def compilers(self) -> int:
        """How many builds can run at once, at all sites together."""
        return sum(workers[0].compilers for workers in self.sites.values())

    def add(self, worker: Worker) -> None:
        self.workers.append(worker)
        self._set_state(worker, WorkerState.IDLE)
        self._turns.grant_claims()

    def lose(self, worker: Worker, why: str) -> None:
        if worker not in self.workers:
            return
        self.workers.remove(worker)
        worker.close()
        self._set_state(worker, WorkerState.LOST)
        self.note(f"{worker.name} is lost, and its work goes to the others: {why}")
        self._turns.grant_claims()

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
        self.changed.set()

    def take_notes(self) -> list[str]:
        notes = self.notes
        self.notes = []
        return notes

    def report(self, worker: Worker, timing: Timing) -> None:
        """Keep what viewers are shown of a timing: the device's state, and the time it took."""
        self.time_account.count_timing(timing.sampling_s)
        status = self.statuses[worker.name]
        self.statuses[worker.name] = structs.replace(status, telemetry=timing.telemetry)

    @asynccontextmanager
    async def borrow(
        self, accepts: WorkerTest, priority: Priority, doing: WorkerState, id: str = ""
    ) -> AsyncIterator[Worker]:
        """Wait for a free worker that passes the test `accepts`, and hold it.

        Viewers are shown `doing` and the schedule's `id`. Raises WorkerLost if the worker is
        lost, or no acceptable one is left. A broken device counts as lost, unless it is the last.
        """
        worker = await self._turns.take(lambda: list(filter(accepts, self.workers)), priority)
        self._set_state(worker, doing, id)
        try:
            yield worker
        except (WorkerLost, DeviceError) as error:
            if isinstance(error, DeviceError) and self.workers == [worker]:
                raise
            self.lose(worker, str(error))
            raise WorkerLost(str(error)) from None
        finally:
            if worker in self.workers:
                self._set_state(worker, WorkerState.IDLE)
            self._turns.give_back(worker)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()

    def _set_state(self, worker: Worker, doing: WorkerState, id: str = "") -> None:
        telemetry = Telemetry()
        if worker.name in self.statuses:
            telemetry = self.statuses[worker.name].telemetry
        self.statuses[worker.name] = WorkerStatus(worker.name, doing, time.time(), id, telemetry)
        busy = [each for each in self.workers if self.statuses[each.name].doing != WorkerState.IDLE]
        self.time_account.set_devices(len(self.workers), len(busy))
        self.changed.set()
