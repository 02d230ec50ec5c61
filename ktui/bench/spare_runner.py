"""A GPU's next runner, which has started the CUDA driver before it is needed.

The spare makes no context. A context would take memory, would count as another process on the
GPU when samples are judged, and cannot be had on a GPU in exclusive-process mode.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Generic

from ktui.core.errors import KtuiError
from ktui.devices.cuda.driver import start_driver
from ktui.process.supervisor import ProcessDied, SupervisedProcess, T

DRIVER_START_S = 60.0


class SpareRunner(Generic[T]):
    def __init__(self, new_process: Callable[[], SupervisedProcess[T]]) -> None:
        self._new_process = new_process
        self.process = new_process()
        self._starting: asyncio.Task[None] | None = None

    def prepare(self) -> None:
        """Start the spare in the background, unless that has been done."""
        if self._starting is None:
            self._starting = asyncio.create_task(self._start())

    async def take(self) -> SupervisedProcess[T]:
        """The spare, once its start has ended. If that failed, it starts as any runner does."""
        if self._starting:
            # A plain `await` would cancel the start with its caller, and other kernels need it.
            await asyncio.wait([self._starting])
        taken = self.process
        self.process = self._new_process()
        self._starting = None
        return taken

    def close(self) -> None:
        if self._starting:
            self._starting.cancel()
        self._starting = None
        self.process.close()

    async def _start(self) -> None:
        # A runner that meets the same trouble reports it.
        with contextlib.suppress(ProcessDied, KtuiError):
            await self.process.start_ahead(start_driver, DRIVER_START_S)
