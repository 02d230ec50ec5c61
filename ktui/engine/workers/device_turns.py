"""Who gets the next free device. The studies of a program all wait in this one line."""

import asyncio
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from ktui.bench.worker import Worker, WorkerLost


class Priority(IntEnum):
    USER = 0
    RACE = 1
    SEARCH = 2


class _Claim(NamedTuple):
    """Someone's wait for a worker."""

    priority: Priority
    acceptable: Callable[[], list[Worker]]
    granted: asyncio.Future[Worker]


class DeviceTurns:
    """Each study has workers of its own. Those that have the same name are on the same device."""

    def __init__(self) -> None:
        self._busy: set[str] = set()
        self._claims: list[_Claim] = []

    async def take(self, acceptable: Callable[[], list[Worker]], priority: Priority) -> Worker:
        """Wait for one of the workers that `acceptable` lists. Raises WorkerLost if it has none."""
        granted: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._claims.append(_Claim(priority, acceptable, granted))
        self.grant_claims()
        try:
            return await granted
        except asyncio.CancelledError:
            if not granted.cancelled() and not granted.exception():
                self.give_back(granted.result())
            raise

    def give_back(self, worker: Worker) -> None:
        self._busy.discard(worker.name)
        self.grant_claims()

    def grant_claims(self) -> None:
        """Hand out the free devices: by priority, and then to whoever has waited longest."""
        for claim in sorted(self._claims, key=lambda claim: claim.priority):
            if claim.granted.done():
                continue  # Its task was cancelled.
            acceptable = claim.acceptable()
            free = [worker for worker in acceptable if worker.name not in self._busy]
            if free:
                self._busy.add(free[0].name)
                claim.granted.set_result(free[0])
            elif not acceptable:
                claim.granted.set_exception(WorkerLost("its worker is gone"))
        self._claims = [claim for claim in self._claims if not claim.granted.done()]
