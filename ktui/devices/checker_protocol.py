"""What a device may offer so that a kernel's work is checked where it lies. Without it, the host reads it all back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ktui.core.device_info import DeviceInfo
from ktui.devices.protocol import Buffer

POISON = 0xFF
"""In every byte it is a NaN for every float type."""
FLIPPED = 0xC0
"""Flipping these bits of every byte takes an integer a quarter of its range away, past any tolerance."""


@dataclass
class Tally:
    """What a comparison of one array found. The host and a device both make one, and the verdict is worded from it."""

    wrong: int = 0
    first: int = 0
    """The lowest row-major index of a wrong value."""
    written: bool = False
    """Some wrong value is not poison."""
    numbers: bool = False
    """Some wrong value is not a NaN."""
    finite: bool = False
    """Some wrong value has a finite error."""
    largest: float = 0.0
    """The largest finite error of the wrong values; where there are none, of the values within the tolerance."""
    relative: float = 0.0
    """The largest of the wrong values' finite errors over their expected sizes, where those are not zero."""


class Axis(NamedTuple):
    size: int
    stride: int
    """In bytes."""
    step: int
    """What a step along it adds to the row-major index."""


class Elements(NamedTuple):
    """An array in a buffer."""

    buffer: Buffer
    offset: int
    dtype: np.dtype[Any]
    axes: tuple[Axis, ...]
    """At least one. The elements are visited with the first axis changing fastest."""


class Target(NamedTuple):
    """What elements are compared with."""

    copies: tuple[Buffer, ...]
    """The arrays of `Checker.operands`, on the device."""
    rtol: float
    atol: float


class Checker(Protocol):
    """Work is queued in order with launches. Calling what a method returns waits, once for all that is queued.

    Raises DeviceError.
    """

    def has_room(self, size: int) -> bool:
        """Whether this many bytes can be spared for something that the host could do without."""

    def checksum(self, buffer: Buffer, size: int) -> Callable[[], int]:
        """A number that changes when the buffer's first `size` bytes do."""

    def changes(self, buffer: Buffer, span: range, original: Buffer, mask: Buffer | None) -> Callable[[], range]:
        """A part of `span` that holds every bit that differs from the original's and is set in the mask."""

    def differs(self, buffer: Buffer, span: range, word: int) -> Callable[[], bool]:
        """Whether `span` holds anything but what `fill_words` put there."""

    def write_flipped(self, buffer: Buffer, span: range, source: Buffer) -> None:
        """Fill `span`, which starts at a multiple of 256, with the source's first bytes, each ^ FLIPPED."""

    def can_tally(self, elements: Elements) -> bool: ...
    def operands(self, dtype: np.dtype[Any], expected: NDArray[Any] | None) -> list[NDArray[Any]]:
        """What `tally` needs on the device, given the expected values in the order of the visit.

        For integers it is those values alone.
        """

    def tally(self, elements: Elements, target: Target) -> Callable[[], Tally]:
        """Exactly what `bench.comparison` finds. With no expected values, only NaNs are wrong."""


@runtime_checkable
class CheckableBuffer(Protocol):
    """A buffer whose device has a checker."""

    def fill_words(self, offset: int, size: int, word: int) -> None:
        """Repeat a little-endian 16-bit word, from any offset, for an even number of bytes."""

    def checker(self, info: DeviceInfo) -> Checker:
        """A new checker, for all buffers of this one's device."""
