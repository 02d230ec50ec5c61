"""Running and timing a schedule that is loaded on a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

from ktui.core.errors import DeviceError
from ktui.devices.cuda.driver import blaming_kernel, load_driver
from ktui.devices.cuda.timing.batched_samples import Stopwatch
from ktui.devices.protocol import Sample


class CudaLauncher:
    def __init__(self, sampler: Stopwatch, modules: list[Any], launches: Sequence[Callable[[], object]]) -> None:
        self._sampler = sampler
        self._modules = modules  # A PyCUDA function does not keep its module loaded.
        self._launches = launches

    def run(self) -> None:
        with blaming_kernel():
            self._launch()
            load_driver().Context.synchronize()

    def time(self, restore: Callable[[], None]) -> Sample:
        with blaming_kernel():
            try:
                return self._sampler.sample(self._launch, restore)
            except DeviceError:  # A launch's fault shows in whatever is queued next, which may be a restore or a flush.
                load_driver().Context.synchronize()
                raise

    def close(self) -> None:
        self._launches, self._modules = [], []

    def _launch(self) -> None:
        for launch in self._launches:
            launch()
