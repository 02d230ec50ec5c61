"""Running and timing a Python kernel, and storing the results that it returns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ktui.core.device_info import Build, Peaks, Telemetry
from ktui.core.errors import InputError, did_you_mean
from ktui.core.problem.autotuned import captured_functions
from ktui.core.problem.kernel import Python
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status
from ktui.devices.cuda.timing.batched_samples import GpuSampler
from ktui.devices.protocol import (
    Arguments,
    Buffer,
    DeviceWithBuffers,
    KernelFailure,
    Launcher,
    Placed,
    Sample,
)
from ktui.devices.python.calls import BoundCalls, Call, bind_all, function_name
from ktui.devices.python.failures import as_failure
from ktui.devices.python.frameworks import Framework
from ktui.devices.python.gpu import Gpu
from ktui.devices.python.side_streams import SideStreamCheck


class PythonDevice(DeviceWithBuffers):
    """A problem's Python functions, on one array library and device."""

    def __init__(self, launches: Sequence[Python], framework: Framework) -> None:
        self._launches = launches
        self.framework = framework
        self.info = framework.info

    def allocate(self, size: int) -> Buffer:
        return self.framework.allocate(size)

    def load(
        self, program: Program, build: Build, config: Config, fields: Fields, arguments: Arguments
    ) -> Launcher:
        bound = bind_all(self._launches, self.framework, arguments, config, fields)
        streams = None
        if isinstance(self.framework, Gpu):
            placed = [argument for argument in arguments.values() if isinstance(argument, Placed)]
            streams = SideStreamCheck(self.framework, placed)
        return PythonLauncher(self.framework, bound, streams)

    def telemetry(self) -> Telemetry:
        return self.framework.telemetry()

    def release(self) -> None:
        for captured in captured_functions(self._launches):
            captured.release()
        if isinstance(self.framework, Gpu):
            self.framework.free_flush_buffer()

    def peaks(self) -> Peaks | None:
        return self.framework.peaks() if self.info.timing == "measured" else None

    def baseline_sampler(self) -> GpuSampler | None:
        if isinstance(self.framework, Gpu):
            return GpuSampler(self.framework, self.framework.monitor)
        return None


class PythonLauncher:
    """The `Launcher` of one schedule. A function may write its results in place, or return them."""

    def __init__(
        self, framework: Framework, bound: BoundCalls, streams: SideStreamCheck | None
    ) -> None:
        self._framework = framework
        self._calls = bound.calls
        self._arrays = bound.arrays
        self._captured = bound.captured
        self._streams = streams
        self._was_timed = False
        self._returns_results = False
        self._unstored: dict[str, Any] = {}
        """What the last timed launch returned. Copying it into place is not timed."""
        self._timer = framework.timer(self._timed_launch)

    def run(self) -> None:
        for call in self._calls:
            with as_failure(self._framework.wait):
                with self._watching_streams():
                    returned = call.run()
                self._framework.wait()
                for name, value in self._destinations(call, returned).items():
                    self._store(name, value)
                    self._returns_results = True

    def _watching_streams(self) -> AbstractContextManager[None]:
        """A launch is watched only once it has been timed, when it has nothing left to compile."""
        if self._streams and self._was_timed:
            return self._streams.refusing_early_writes()
        return nullcontext()

    def time(self, restore: Callable[[], None]) -> Sample:
        with as_failure(self._framework.wait):
            if self._streams and not self._was_timed:
                self._streams.refuse_unjoined_work(self._timed_launch, restore)
            self._was_timed = True
            sample = self._timer(restore)
            while self._unstored:
                name, value = self._unstored.popitem()
                self._store(name, value)
            return sample

    def checked_constants(self, blank: Collection[str]) -> list[Fields]:
        return [each for loaded in self._captured for each in loaded.checked_constants(blank)]

    def close(self) -> None:
        self._captured = []
        self._calls = []
        self._arrays = {}

    def _timed_launch(self) -> None:
        for call in self._calls:
            returned = call.function(*call.positional, **call.keywords)
            if not self._returns_results:
                continue
            for name, value in self._destinations(call, returned).items():
                if type(value) is type(self._arrays[name]):
                    self._unstored[name] = value
                else:
                    # Another library's array may be computed only when it is read, so time that.
                    self._store(name, value)

    def _destinations(self, call: Call, returned: Any) -> dict[str, Any]:
        """What a function returned, by the name of the argument that each array goes to.

        A dictionary names them itself. Other arrays go, in order, to those that no launch takes.
        """
        if isinstance(returned, Mapping):
            self._require_arrays(call, returned)
            return dict(returned)
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        if not values or not all(hasattr(value, "shape") for value in values):
            return {}
        taken = {name for other in self._calls for name in other.names}
        spare = [name for name in self._arrays if name not in taken]
        if len(spare) == len(values):
            return dict(zip(spare, values, strict=True))
        own_ids = {id(array) for array in self._arrays.values()}
        if not all(id(value) in own_ids for value in values):
            # This reaches the log of a trial that then fails its check, and is otherwise harmless.
            print(
                f"ktui ignored what {function_name(call.function)} returned. Write into the output "
                "(out[...] = result), or return {'name of the output': result}.",
                flush=True,
            )
        return {}

    def _require_arrays(self, call: Call, returned: Mapping[Any, Any]) -> None:
        for name in returned:
            if name not in self._arrays:
                raise InputError(
                    f"{function_name(call.function)} returns {name}, which is no array of `args`. "
                    f"{did_you_mean(str(name), self._arrays)}"
                )

    def _store(self, name: str, value: Any) -> None:
        """Copy a returned array into its argument. Only axes of length 1 may differ."""
        target = self._arrays[name]
        got = tuple(getattr(value, "shape", ()))
        wanted = tuple(target.shape)
        if _squeezed(got) != _squeezed(wanted):
            raise KernelFailure(
                Status.WRONG, f"returned the wrong shape for {name}; {got}, not {wanted}"
            )
        self._framework.assign(target, value)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
