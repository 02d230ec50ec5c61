"""The interfaces that a kind of device implements. Start at `DeviceKind`, at the end of this file.

Checking, guard bands, warm-up and statistics are the same for all kinds, and live in `bench`.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ktui.core.device_info import Build, DeviceInfo, Peaks, Telemetry
from ktui.core.problem.problem import Problem
from ktui.core.problem.program import Program
from ktui.core.problem.tensor_map import TensorMap
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status

Bytes = NDArray[np.uint8]
ArgumentLayouts = Callable[[Config, Fields], Mapping[str, Any]]
"""Gives a schedule's arguments in call order, with an ArrayLayout for each array."""
ProblemLoader = Callable[[], tuple[Problem, ArgumentLayouts]]


class KernelFailure(Exception):
    """A failure that one schedule caused.

    Raise DeviceError for any other, such as no memory for the inputs.
    """

    def __init__(self, status: Status, reason: str, log: str = "", fatal: bool = False) -> None:
        super().__init__(status, reason, log, fatal)
        self.status = status
        self.reason = reason
        self.log = log
        self.fatal = fatal
        """The process cannot be trusted any more (a sticky CUDA error), and is replaced."""


@contextmanager
def ignoring_refusals() -> Iterator[None]:
    """A kernel may raise an error on inputs that `args` would never give it."""
    try:
        yield
    except KernelFailure as failure:
        if failure.fatal:
            raise


class DeviceOptions(NamedTuple):
    cold: bool = True
    """Flush the device's cache before each sample, where it has one to flush."""
    seed: int = 0
    timeout_s: float = 10.0
    compile_timeout_s: float = 120.0
    allow: Callable[[float], None] = lambda seconds: None
    """Moves the current step's deadline, for a device that enforces those two limits itself."""


class Buffer(Protocol):
    """Raw device memory, aligned to at least 256 bytes.

    Calls take effect in order with launches.
    """

    def write(self, offset: int, data: Bytes) -> None: ...
    def read(self, offset: int, size: int) -> Bytes:
        """Copy bytes to the host. The result may be a view that the next launch changes."""

    def fill(self, offset: int, size: int, byte: int) -> None: ...
    def copy_from(self, other: Any) -> None:
        """Copy all of another buffer of this device and size, without passing through the host."""

    def free(self) -> None: ...


@dataclass(frozen=True)
class Placed:
    """An array in a device buffer, whose first element lies `offset` bytes in, between guard bands.

    The offset is a multiple of 4096, except for a ktui.Strided view that starts inside its base
    array.
    """

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    """In bytes, as NumPy counts them."""
    constant: NDArray[Any] | None = None
    """A ktui.Constant's contents. CUDA copies them to the symbol, and passes no pointer."""


Argument = Placed | np.generic | TensorMap
"""Scalars are NumPy's; a structured one (np.void) is a struct passed by value."""
Arguments = Mapping[str, Argument]


class Sample(NamedTuple):
    ms: float
    """The time of one run, or the mean of several short runs."""
    disturbed: str = ""
    """Why this sample should be retaken, such as "throttled"."""
    busy_ms: float = 0.0
    """How long a GPU worked for this sample, flushes included."""
    after_idle: bool = False
    """The GPU was idle before this sample, so its clock may still be rising."""
    clock_share: float = 1.0
    """A GPU's clock over its default clock, at most 1."""
    throttled: bool = False
    """The device needs a rest before the sample is retaken."""


Timer = Callable[[Callable[[], None]], Sample]
"""Takes one sample, given a function that restores the arguments."""


class Launcher(Protocol):
    """One schedule, loaded and bound to its arguments.

    Several are alive at once in a race. Raises KernelFailure.
    """

    def run(self) -> None:
        """Launch once, all launches in order, and wait. Always called before `time`."""

    def time(self, restore: Callable[[], None]) -> Sample:
        """Call `restore`, which resets in-place arguments; then flush if cold; then time one run.

        May repeat all.
        """

    def close(self) -> None:
        return None


@runtime_checkable
class LauncherWithConstants(Protocol):
    def checked_constants(self, blank: Collection[str]) -> list[Fields]:
        """The constants of each captured launch that a passed check vouches for.

        `blank` names the results that a kernel which does nothing would get right.
        """


class Device(Protocol):
    info: DeviceInfo

    def load(
        self, program: Program, build: Build, config: Config, fields: Fields, arguments: Arguments
    ) -> Launcher:
        """Load one built schedule, and bind it to `arguments`: all of the problem's, in call order.

        The launches come from `program`, which may be an earlier revision's, and has none for a
        Python kernel. Each one's `args` picks from the arguments, and has been checked against the
        kernel's parameters.
        """

    def telemetry(self) -> Telemetry:
        return Telemetry()

    def has_leftovers(self) -> bool:
        """Whether a closed schedule left something in this process, which must then be replaced."""
        return False

    def release(self) -> None:
        """Let go of the memory that is kept between schedules, until the next `load`."""
        return

    def peaks(self) -> Peaks | None:
        """Measure the peak arithmetic rate and memory bandwidth, in well under a second."""
        return None


@runtime_checkable
class DeviceWithBuffers(Device, Protocol):
    """A device that allocates the kernel's arrays.

    With any other, a problem's arrays stay in host memory.
    """

    def allocate(self, size: int) -> Buffer:
        """Raises DeviceError when memory runs out."""


class Compiler(Protocol):
    identity: str
    """Name and version, such as "gcc 12.2.0". A change starts a new revision."""

    def build(self, config: Config, fields: Fields) -> Build: ...
    def listings(self, config: Config, fields: Fields) -> dict[str, str]:
        """Texts to show for a schedule, by title, such as "Source", "PTX" or "Assembly"."""


class ArrayLayout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    """The first element's distance from an address that is aligned to 256 bytes."""


@runtime_checkable
class KindWithTensorMaps(Protocol):
    def tensor_map_fault(
        self,
        name: str,
        marker: TensorMap,
        array: ArrayLayout,
        config: Config,
        fields: Fields,
        arch: str,
    ) -> str:
        """Why the driver would refuse this tensor map, or "" if it would not.

        It needs no device.
        """


class DeviceKind(Protocol):
    """The functions of a kind's module.

    Each raises InputError, with the remedy, if a driver or compiler is missing.
    """

    def find_devices(self, problem: Problem) -> list[str]:
        """The selectors of the usable devices, such as ["0", "1"]. It runs in a child process."""

    def open_device(self, problem: Problem, selector: str, options: DeviceOptions) -> Device: ...
    def open_compiler(
        self, program: Program, device: DeviceInfo, load_problem: ProblemLoader | None = None
    ) -> Compiler:
        """Open the compiler, in a compile worker.

        A kind that compiles a callable gets it from `load_problem`, with its arguments' layouts.
        """

    def compile_target(self, problem: Problem, arch: str | None) -> DeviceInfo | None:
        """The device that `ktui check` compiles for. None if compiling needs an open device."""
