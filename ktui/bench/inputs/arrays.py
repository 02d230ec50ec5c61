"""Array arguments on the host: their element types, and how they lie in memory."""

import math
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import byte_bounds

Array = np.ndarray[Any, np.dtype[Any]]
Role = Literal["input", "constant", "inout", "output", "scratch"]

WIDEST_WORD_BYTES = 8
CONSTANT_STRESS_VALUE = 0.5
LARGEST_STRESS_FACTOR = 1e4
HASH_FACTOR = 0x9E3779B97F4A7C15
"""2**64 over the golden ratio. A product with it spreads consecutive integers evenly."""


@dataclass(frozen=True)
class Slot:
    """An array argument on the host: its role, type, layout and initial bytes."""

    role: Role
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    memory: Array | None = None
    """The initial bytes; None for an output or a scratch buffer."""
    origin: int = 0
    """The offset of the first element in those bytes."""

    @classmethod
    def blank(cls, role: Role, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "Slot":
        """A row-major slot with no initial values."""
        strides = []
        for axis in range(len(shape)):
            elements_per_step = math.prod(shape[axis + 1 :])
            strides.append(elements_per_step * dtype.itemsize)
        return cls(role, shape, dtype, tuple(strides))

    @classmethod
    def holding(cls, role: Role, array: Array, keep_strides: bool = False) -> "Slot":
        """A slot with an array's values.

        A view with gaps is packed. With `keep_strides`, the view's whole base array is kept.
        """
        if keep_strides:
            memory, origin = _memory_around(array)
            return cls(role, array.shape, array.dtype, array.strides, memory, origin)
        if not array.flags.forc:
            array = np.ascontiguousarray(array)
        return cls(role, array.shape, array.dtype, array.strides, raw_bytes(array))

    @property
    def array(self) -> Array:
        """The initial values; zeros for an output or a scratch buffer."""
        if self.memory is None:
            return np.zeros(self.shape, self.dtype)
        return self.view(self.memory)

    @property
    def size_bytes(self) -> int:
        if self.memory is None:
            return math.prod(self.shape) * self.dtype.itemsize
        return self.memory.size

    @property
    def is_dense(self) -> bool:
        """Whether the elements fill the slot's memory, in row-major or column-major order."""
        if self.memory is None:
            return True
        array = self.array
        return array.flags.forc and array.nbytes == self.memory.size

    @property
    def has_float_values(self) -> bool:
        """Whether the slot starts with values, and those are floats."""
        return self.memory is not None and is_float(self.dtype)

    @property
    def has_real_floats(self) -> bool:
        """Whether the slot starts with floats that are not complex, and have at most 64 bits."""
        is_plain = self.dtype.kind != "c" and self.dtype.itemsize <= WIDEST_WORD_BYTES
        return self.has_float_values and is_plain

    def copy_of_array(self) -> Array:
        """The initial values, with their strides, in memory that the caller may change."""
        if self.memory is None:
            return self.array
        return self.view(self.memory.copy())

    def view(self, memory: Array) -> Array:
        """The array that lies in `memory`, which is laid out like this slot's."""
        return np.ndarray(self.shape, self.dtype, memory, self.origin, self.strides)

    def stressed(self, stress: str) -> "Slot":
        """A slot whose floats are made "large", "tiny" or "constant". Other types do not change."""
        if not stress or not self.has_float_values:
            return self
        if stress == "constant":
            return self._with_values(CONSTANT_STRESS_VALUE)
        # The fourth root leaves room for products of two inputs, and for long sums of those.
        largest = float(float_info(self.dtype).max)
        factor = min(largest**0.25, LARGEST_STRESS_FACTOR)
        if stress == "tiny":
            factor = 1 / factor
        return self._with_values(self.array * factor)

    def shrunken(self, least_factor: float, rng: np.random.Generator) -> "Slot":
        """A slot with each float multiplied by its own random factor, from `least_factor` to 1."""
        if not self.has_float_values:
            return self
        factors = least_factor + (1 - least_factor) * rng.random(self.shape, np.float32)
        with np.errstate(all="ignore"):
            return self._with_values(self.array * factors)

    def halved(self) -> "Slot":
        return self._with_values(self.array / 2)

    def negated(self) -> "Slot":
        return self._with_values(-self.array)

    def with_mixed_signs(self) -> "Slot":
        """A slot in which about half of the real floats are negated.

        A hash of a value's bits decides. So equal values stay equal, as in a symmetric matrix.
        """
        array = self.array
        word = np.dtype(f"u{self.dtype.itemsize}")
        word_bits = 8 * word.itemsize
        factor = word.type(HASH_FACTOR >> (64 - word_bits))
        bits = array.view(word)
        top_bits = (bits * factor) >> word.type(word_bits - 1)
        # This is `np.where(top_bits, -array, array)` without its branches, which are mispredicted.
        flips = bits ^ (-array).view(word)
        flips *= top_bits
        flips ^= bits
        return self._with_values(flips.view(self.dtype))

    def differing(self, memory: Array) -> Array:
        """For each element, whether its bytes in `memory` differ from the initial ones."""
        assert self.memory is not None
        pairs = zip(self._words(memory), self._words(self.memory), strict=True)
        now, initial = next(pairs)
        differs: Array = now != initial
        for now, initial in pairs:
            differs |= now != initial
        return differs

    def zero_elements(self, memory: Array) -> None:
        """Zero the elements in `memory`, and leave the gaps between the elements as they are."""
        for words in self._words(memory):
            words[...] = 0

    def _with_values(self, values: Array | float) -> "Slot":
        assert self.memory is not None
        other = replace(self, memory=self.memory.copy())
        other.array[...] = values
        return other

    def _words(self, memory: Array) -> list[Array]:
        """The elements as unsigned integers: one view for each word of an element."""
        word_bytes = math.gcd(self.dtype.itemsize, WIDEST_WORD_BYTES)
        offsets = range(self.origin, self.origin + self.dtype.itemsize, word_bytes)
        return [
            np.ndarray(self.shape, f"u{word_bytes}", memory, offset, self.strides)
            for offset in offsets
        ]


def first_true(flags: Array) -> int:
    """The row-major index of the first true flag."""
    if flags.flags.c_contiguous:
        return int(flags.argmax())
    # `argmax` would copy an array that is in another order, so descend one axis at a time.
    index = 0
    while flags.ndim:
        inner_axes = tuple(range(1, flags.ndim))
        position = int(flags.any(axis=inner_axes).argmax())
        index = index * len(flags) + position
        flags = flags[position]
    return index


def as_dtype(given: Any) -> np.dtype[Any]:
    """Like `np.dtype`, but it also knows names such as "bfloat16" and "float8_e4m3fn".

    It takes PyTorch's dtypes too, by their names.
    """
    if type(given).__module__ == "torch":
        given = str(given).removeprefix("torch.")
    if isinstance(given, str) and given.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401  (registers the names)
    dtype: np.dtype[Any] = np.dtype(given)
    return dtype


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether the type is a real or complex float, of NumPy or of ml_dtypes."""
    return dtype.kind in "fc" or dtype.name.startswith(("bfloat", "float"))


def float_info(dtype: np.dtype[Any]) -> Any:
    """Like `np.finfo`, but it also knows the types of ml_dtypes."""
    if dtype.type.__module__ == "numpy":
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def raw_bytes(array: Array) -> Array:
    """The bytes of the array's elements, in the order in which they lie in memory."""
    return array.ravel("K").view(np.uint8)


def same_bytes(one: Array, other: Array) -> bool:
    """Whether two flat arrays of bytes are equal. Eight at a time is several times quicker."""
    word = np.uint64 if one.size % 8 == 0 else np.uint8
    return np.array_equal(one.view(word), other.view(word))


def _memory_around(view: Array) -> tuple[Array, int]:
    """A copy of the bytes that `view` was cut from, and the offset of its first element in them."""
    low, high = byte_bounds(view)
    base: Any = view.base
    while base is not None:
        if isinstance(base, np.ndarray) and base.flags.forc:
            base_low, base_high = byte_bounds(base)
            if base_low <= low and high <= base_high:
                low = base_low
                high = base_high
        base = getattr(base, "base", None)
    interface = {"version": 3, "typestr": "|u1", "shape": (high - low,), "data": (low, True)}
    memory = np.array(SimpleNamespace(__array_interface__=interface))
    return memory, view.ctypes.data - low
