"""Running and timing a schedule that is loaded on a GPU."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ktui.devices.cuda.driver import blaming_kernel, load_driver
from ktui.devices.cuda.instruments import Instruments
from ktui.devices.cuda.telemetry import Monitor
from ktui.devices.protocol import Sample

SHARED_SLOWDOWN = 1.1
"""A neighbour that only holds memory disturbs nothing, so it is blamed only for a sample this much over the best."""


class CudaLauncher:
    def __init__(
        self, instruments: Instruments, monitor: Monitor, modules: list[Any], launches: Sequence[Callable[[], object]]
    ) -> None:
        self._instruments, self._monitor = instruments, monitor
        self._modules = modules  # A PyCUDA function does not keep its module loaded.
        self._launches = launches
        self._best_ms = math.inf

    def run(self) -> None:
        with blaming_kernel():
            self._launch()
            load_driver().Context.synchronize()

    def time(self, restore: Callable[[], None]) -> Sample:
        instruments, monitor = self._instruments, self._monitor
        restore()
        instruments.flush_l2()
        with blaming_kernel():
            ms, late = instruments.time_ms(self._launch)
        self._best_ms = min(self._best_ms, ms)
        if reason := monitor.throttled():
            return Sample(ms, f"throttled ({reason})")
        if ms > SHARED_SLOWDOWN * self._best_ms and monitor.other_processes():
            return Sample(ms, "GPU shared with another process")
        return Sample(ms, "host stalled" if late else "")

    def close(self) -> None:
        self._launches, self._modules = [], []

    def _launch(self) -> None:
        for launch in self._launches:
            launch()
