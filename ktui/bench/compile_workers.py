"""The processes that build schedules. All the problems of an engine share them."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from ktui.core.cgroups import usable_memory_bytes
from ktui.process.fork_server import ForkServer
from ktui.process.shared import SharedProcess

MEMORY_SHARE = 0.5
"""The share of the usable memory that all builds together may take."""
UNMEASURED_BUILD_BYTES = 2**30
"""What a build is taken to need, until one has been seen."""


class CompileWorkers:
    def __init__(
        self, cores: int, environment: Mapping[str, str] = {}, fork_server: ForkServer | None = None
    ) -> None:
        """It has a worker for each of `cores`, but uses only as many as there is memory for."""
        self._memory_bytes = MEMORY_SHARE * usable_memory_bytes()
        self._largest_build_bytes = 0
        environment = {"OPENBLAS_NUM_THREADS": "1", **environment}
        self.children = [SharedProcess("Builder", environment, fork_server) for _ in range(cores)]
        self._idle = asyncio.PriorityQueue[int]()
        """Indices of children. The lowest goes first, so one starts only when it is needed."""
        self._in_reserve = set(range(cores))
        """The indices of the children for which there has been no memory."""
        self._call_up_reserves()

    @property
    def size(self) -> int:
        """How many builds may run at once."""
        build_bytes = self._largest_build_bytes or UNMEASURED_BUILD_BYTES
        affordable = max(int(self._memory_bytes // build_bytes), 1)
        return min(len(self.children), affordable)

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[int]:
        """Wait for an idle child, and hold it. Gives its index."""
        index = await self._take_idle()
        try:
            yield index
        finally:
            self._idle.put_nowait(index)

    def note_memory(self, build_bytes: int) -> None:
        """Note how much memory a build took, which may change `size`."""
        self._largest_build_bytes = max(self._largest_build_bytes, build_bytes)
        self._call_up_reserves()

    def close(self) -> None:
        for child in self.children:
            child.process.close()

    async def _take_idle(self) -> int:
        """Wait for a child that there is memory for. Any other that falls idle is ended."""
        while True:
            index = await self._idle.get()
            if index < self.size:
                return index
            self.children[index].process.close()
            self._in_reserve.add(index)

    def _call_up_reserves(self) -> None:
        for index in self._in_reserve & set(range(self.size)):
            self._in_reserve.remove(index)
            self._idle.put_nowait(index)
