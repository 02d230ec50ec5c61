"""The expected values of one result, with the tolerances that a kernel's values are held to."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ktui.bench.checking.compare_on_host import chunks, error_type, tally_against
from ktui.bench.checking.magnitude import Magnitude, magnitude_of
from ktui.bench.checking.own_scales import APART, has_one_scale, is_noise, own_scales, sizes_of
from ktui.bench.checking.verdict import Verdict, accumulator_hint, number, summary
from ktui.bench.inputs.arrays import Array, float_info, is_float, raw_bytes, same_bytes
from ktui.core.statistics import median
from ktui.devices.checker_protocol import FLIPPED, Tally

TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 4e-3, "bfloat16": 2e-2}
"""The default `rtol` of each type. A one-byte float's is its epsilon, which allows one step."""
LOOSEST_ARITHMETIC = TOLERANCES["bfloat16"]
"""A one-byte float is only a way to store results. Its sums are at least as precise as this."""
TOLERANCES_PER_UPDATE = 8
"""The default `rtol` of an array that is updated in place is at most the update over this."""
FEWEST_EPSILONS = 8
"""That never takes it below this many epsilons, which leaves room for several roundings."""
SMOOTH_CHANGE = 1 / 32
"""A nudge to the inputs moves a rounded number by less than this share of the largest one."""
FEW_VALUES = 8
"""Up to this many sums can all be near zero by chance, and so hide the size of their terms."""
LARGEST_STORED_ERROR = 1e300
"""Relative errors are capped here, since JSON has no infinity."""


class Tolerances(NamedTuple):
    """What a look at all of a result's expected values gives, which is slow for a large result."""

    magnitude: Magnitude
    rtol: float
    atol: float | Array


class ExpectedOutput:
    """One result's expected values.

    An element passes when |actual - expected| <= atol + rtol * |expected|. Where `atol` is None,
    it is `rtol` times the scale of the expected values. That is because the rounding error of a
    sum goes by the size of its terms, so a sum near zero needs the allowance of its neighbours.
    """

    def __init__(
        self,
        name: str,
        expected: Array,
        dtype: np.dtype[Any],
        rtol: float | None,
        atol: float | None,
        known: Tolerances | None = None,
    ) -> None:
        """`dtype` is the type of the kernel's result, which `expected` need not have.

        `known` are the `tolerances` of an earlier object that was made from the same arguments.
        """
        self.name = name
        self.shape = expected.shape
        self._dtype = dtype
        self.exact = not is_float(dtype)
        """Whether the result holds integers, truth values or structs, which have no NaN."""
        self.values = self._widened(np.ascontiguousarray(expected)).reshape(-1)
        """Flat, in row-major order."""
        self._narrow_bytes: Array | None = None
        """For a narrow float, which is slow to compare: the bytes of an exactly right result."""
        is_widened = expected.dtype == dtype and self.values.dtype != dtype
        if is_widened and np.isfinite(self.values).all():
            self._narrow_bytes = raw_bytes(np.array(expected, order="C"))
        self._given_rtol = rtol
        self.given_atol = atol
        self._has_default_atol = atol is None and not self.exact
        self._least_atol = 0.0 if self.exact else float(float_info(dtype).smallest_subnormal)
        self._magnitude = known.magnitude if known else magnitude_of(self.values)
        self._largest_seen: Array | None = None
        """Each value's largest size so far, over the true inputs and the shrunken ones."""
        self.rtol = _default_rtol(dtype) if rtol is None else rtol
        self.atol: float | Array = self._typical_atol if atol is None else atol
        """One for all values, or a flat array with one for each."""
        if known:
            self.rtol = known.rtol
            self.atol = known.atol
        self._allowed_ties = 0
        """How many values of a quantised result may be off by one."""

    @property
    def tolerances(self) -> Tolerances:
        return Tolerances(self._magnitude, self.rtol, self.atol)

    @cached_property
    def fields(self) -> dict[str, "ExpectedOutput"]:
        """The expected values of each field of a struct; empty for other types."""
        outputs = {}
        for field in self._dtype.names or ():
            name = f"{self.name}.{field}"
            values = self.values[field]
            dtype = values.dtype
            if is_float(dtype) or dtype.names:
                output = ExpectedOutput(name, values, dtype, self._given_rtol, self.given_atol)
            else:
                output = ExpectedOutput(name, values, dtype, None, None)
            outputs[field] = output
        return outputs

    def poison(self) -> Array:
        """Bytes that are wrong in every element, for an `exact` result to start with."""
        return raw_bytes(self.values) ^ FLIPPED

    def check(self, actual: Array) -> Verdict:
        """Compare a kernel's values with the expected ones, on the host."""
        flat = np.ascontiguousarray(actual).reshape(-1)
        if self._narrow_bytes is not None and same_bytes(raw_bytes(flat), self._narrow_bytes):
            return Verdict()
        if not self.fields:
            tally = tally_against(flat, self.values, self.rtol, self.atol)
            return self.verdict(tally, flat.__getitem__)
        for field, output in self.fields.items():
            verdict = output.check(flat[field])
            if verdict.reason:
                return verdict
        return Verdict()

    def verdict(self, tally: Tally, value_at: Callable[[int], Any]) -> Verdict:
        """Describe a tally from the host or the device.

        `value_at` fetches the kernel's value at a row-major index.
        """
        are_only_ties = tally.wrong <= self._allowed_ties and tally.largest <= 1
        if not tally.wrong or are_only_ties:
            scale = self._magnitude.typical or 1
            return Verdict("", tally.largest, tally.largest / scale)
        expected = number(self.values[tally.first])
        found = number(value_at(tally.first)) if tally.written else "nothing"
        reason = f"{summary(self.name, self.shape, tally)}: expected {expected}, got {found}"
        if tally.finite and tally.written:
            reason += f"; largest absolute error {tally.largest:.3g}, relative {tally.relative:.3g}"
            if self._has_default_atol and tally.largest < self.rtol * min(self._peak, 1):
                reason += "; if that is rounding in values that cancel, set `atol`"
            if self._is_quantised and tally.largest == 1:
                reason += "; if either rounding of a value is right, set `atol=1`"
        reason += accumulator_hint(self.shape, tally)
        return Verdict(reason, tally.largest, min(tally.relative, LARGEST_STORED_ERROR))

    def hold_update_to_its_own_size(self, initial: Array) -> None:
        """Tighten the default tolerance of an array that the kernel changes only a little.

        An optimiser's step or a time step may be smaller than the tolerance, and a kernel that
        skipped it would pass. `initial` holds the values before the launch.
        """
        if not self._has_default_atol or self._given_rtol is not None:
            return
        if not self._magnitude.typical:
            return
        with np.errstate(all="ignore"):
            update = self.values - self._widened(initial).reshape(-1)
        relative_update = magnitude_of(update).typical / self._magnitude.typical
        tighter_rtol = relative_update / TOLERANCES_PER_UPDATE
        if FEWEST_EPSILONS * float(float_info(self._dtype).eps) <= tighter_rtol < self.rtol:
            self.rtol = tighter_rtol
            self.atol = self._typical_atol

    def hold_parts_to_their_own_scale(self) -> None:
        """Give each row, column or other part that differs widely in size an `atol` of its own.

        Call this only where `allow_for_cancellation` can follow. A row may be small because its
        inputs are, or because they cancel, and only other inputs can tell the two apart.
        """
        for output in self.fields.values():
            output.hold_parts_to_their_own_scale()
        if not self._has_default_atol or not self.rtol or self.values.size < 2:
            return
        values = self.values.reshape(self.shape)
        if has_one_scale(values, self._magnitude):
            return
        scales = own_scales(sizes_of(values), self._magnitude)
        if scales is not None:
            self.atol = self._atol_for(scales.reshape(-1))

    @property
    def has_few_values(self) -> bool:
        """Whether the default `atol` rests on too few values to be typical."""
        if not self._has_default_atol or isinstance(self.atol, np.ndarray):
            return False
        return self.values.size <= FEW_VALUES

    def allow_for_chance(self, other_draws: list[Array]) -> None:
        """Raise the default `atol` to suit the result's usual size over other random inputs."""
        sizes = [magnitude_of(values.reshape(-1)).typical for values in other_draws]
        self.allow_error_of(self._share_of_scale * median(sizes))

    def allow_error_of(self, error: float) -> None:
        """Raise `atol` to at least `error`."""
        if isinstance(self.atol, np.ndarray):
            self.atol = np.maximum(self.atol, error).astype(self.atol.dtype, copy=False)
        else:
            self.atol = max(self.atol, error)

    def may_be_ties(self, verdict: Verdict) -> bool:
        """Whether `allow_for_ties` could overturn this failure."""
        return self._is_quantised and verdict.max_abs_error == 1

    def allow_for_ties(self, nudged: Array) -> None:
        """Let as many quantised values be off by one as change when the inputs are nudged.

        A float that lies almost halfway between two integers rounds either way, depending on the
        order of the arithmetic. `nudged` is the reference's result for slightly different inputs.
        """
        if not self._is_quantised:
            return
        tally = tally_against(self._widened(nudged).reshape(-1), self.values, rtol=0, atol=0)
        # Values that jump further are labels or indices, and no rounded numbers.
        if tally.largest <= max(1, SMOOTH_CHANGE * self._peak):
            self._allowed_ties = tally.wrong

    def may_be_cancellation(self, verdict: Verdict) -> bool:
        """Whether `allow_for_cancellation` could overturn this failure."""
        if self.fields:
            return any(output.may_be_cancellation(verdict) for output in self.fields.values())
        if not self._has_default_atol:
            return False
        widest_allowance = 2 * self.rtol * self._peak
        if not 0 < verdict.max_abs_error <= widest_allowance:
            return False
        if isinstance(self.atol, np.ndarray):
            return True
        return self._root_mean_square > APART * self._magnitude.typical

    def allow_for_cancellation(self, shrunken: Array) -> None:
        """Raise the default `atol` of the values that grow when the inputs shrink unevenly.

        `shrunken` is the reference's result for such inputs. A value that is small because its
        inputs are stays small there, and one that is small because they cancel grows. Its scale
        grows at most to the whole result's, so that the check still tells the result from zeros.
        """
        flat = shrunken.reshape(-1)
        for field, output in self.fields.items():
            output.allow_for_cancellation(flat[field])
        if not self._has_default_atol:
            return
        if self._largest_seen is None:
            self._largest_seen = sizes_of(self.values)
        self._largest_seen = np.maximum(self._largest_seen, sizes_of(self._widened(flat)))
        scales = _scales_at_least_own_size(self._largest_seen.reshape(self.shape))
        atol = self._atol_for(np.minimum(scales, self._root_mean_square))
        self.atol = np.maximum(self.atol, atol).astype(atol.dtype, copy=False)

    def allow_for_noise(self, nudged: Array) -> None:
        """Give the typical `atol` to values that are zero for any inputs, but for rounding.

        `nudged` is the reference's result for slightly different inputs.
        """
        flat = nudged.reshape(-1)
        for field, output in self.fields.items():
            output.allow_for_noise(flat[field])
        if not isinstance(self.atol, np.ndarray):
            return
        strict = np.flatnonzero(self.atol < self._typical_atol)
        noise = is_noise(self.values[strict], self._widened(flat[strict]), self.atol[strict])
        self.atol = self.atol.copy()  # It may lie in a shared file.
        self.atol[strict[noise]] = self._typical_atol

    def _widened(self, values: Array) -> Array:
        """`values` in the type of the result, or in float32 if that is a narrower float."""
        dtype = self._dtype
        if not self.exact and dtype.itemsize < 4:
            dtype = np.dtype(np.float32)
        with np.errstate(all="ignore"):
            return values.astype(dtype, copy=False)

    @cached_property
    def _is_quantised(self) -> bool:
        """Whether the result may hold rounded floats, and the user has set no tolerance for it.

        Counts and indices are wider than 16 bits as a rule, and flags are at most 1.
        """
        if self._given_rtol is not None or self.given_atol is not None:
            return False
        return self._dtype.kind in "iu" and self._dtype.itemsize <= 2 and self._peak > 1

    @property
    def _share_of_scale(self) -> float:
        """The default `atol` of values whose scale is 1."""
        if self._given_rtol is None:
            return min(self.rtol, LOOSEST_ARITHMETIC)
        return self.rtol

    @property
    def _typical_atol(self) -> float:
        return self._share_of_scale * self._magnitude.typical + self._least_atol

    def _atol_for(self, scales: Array) -> Array:
        with np.errstate(all="ignore"):
            atols = self._share_of_scale * scales + self._least_atol
            return np.asarray(atols, error_type(self._dtype))

    @cached_property
    def _peak(self) -> float:
        """The largest finite size among the expected values."""
        peaks = [sizes_of(self.values[chunk]).max() for chunk in chunks(self.values.size)]
        return float(max(peaks, default=0))

    @cached_property
    def _root_mean_square(self) -> float:
        """The root mean square of the expected values that are finite and not zero."""
        if not self._peak:
            return 0.0
        total = 0.0
        count = 0
        for chunk in chunks(self.values.size):
            # Dividing by the peak keeps the squares from overflowing.
            shares = sizes_of(self.values[chunk]).astype(float) / self._peak
            total += float(np.square(shares).sum())
            count += int(np.count_nonzero(shares))
        return self._peak * math.sqrt(total / count)


def _default_rtol(dtype: np.dtype[Any]) -> float:
    if not is_float(dtype):
        return 0.0
    info = float_info(dtype)
    if dtype.itemsize == 1:
        return float(info.eps)
    return TOLERANCES.get(info.dtype.name, 2 * float(info.eps))


def _scales_at_least_own_size(sizes: Array) -> Array:
    """A flat array with each value's scale, or the value's own size where that is larger."""
    flat = sizes.reshape(-1)
    magnitude = magnitude_of(flat)
    scales = own_scales(sizes, magnitude)
    if scales is None:
        return np.asarray(np.maximum(flat, magnitude.typical))
    return np.asarray(np.maximum(flat, scales.reshape(-1)))
