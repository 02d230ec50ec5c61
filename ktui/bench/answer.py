"""Comparing what a kernel wrote with what it should have."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ktui.bench.arrays import Array, float_info, is_float, raw_bytes

POISON = 0xFF
"""In every byte it is a NaN for every float type."""
FLIPPED = 0xC0
"""Flipping these bits of every byte takes an integer a quarter of its range away, past any tolerance."""
CHUNK = 1 << 15
"""Elements compared at a time: the temporaries stay in cache."""
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 4e-3, "bfloat16": 2e-2}


@dataclass(frozen=True)
class Verdict:
    reason: str = ""
    """Empty when the output is right."""
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0


class Answer:
    """One result's expected values. An element passes when |actual - expected| <= atol + rtol * |expected|."""

    def __init__(
        self, name: str, expected: Array, dtype: np.dtype[Any], rtol: float | None, atol: float | None
    ) -> None:
        self._name, self.shape, self._dtype = name, expected.shape, dtype
        self._exact, self._given = not is_float(dtype), (rtol, atol)
        wide = dtype if self._exact or dtype.itemsize >= 4 else np.dtype(np.float32)
        with np.errstate(all="ignore"):
            self._expected = np.ascontiguousarray(expected, wide).reshape(-1)
        self.size_bytes = self._expected.nbytes
        self._scale = 0.0 if dtype.names else _typical_magnitude(self._expected)
        default, floor = 0.0, 0.0
        if not self._exact:
            info = float_info(dtype)
            default, floor = TOLERANCES.get(info.dtype.name, 2 * float(info.eps)), float(info.smallest_subnormal)
        self._rtol = default if rtol is None else rtol
        # Rounding errors in a sum go by the size of its terms, so a result near zero needs its neighbours' allowance.
        self._atol = self._rtol * self._scale + floor if atol is None else atol

    def poison(self) -> Array | None:
        """Bytes that are wrong in every element, for types that have no NaN."""
        return raw_bytes(self._expected) ^ FLIPPED if self._exact else None

    def moments(self) -> list[float]:
        if self._dtype.names:
            return []
        with np.errstate(all="ignore"):
            values = np.nan_to_num(self._expected.real[:: self._expected.size // CHUNK + 1], posinf=0, neginf=0)
            moments = [np.abs(values).mean(dtype=float), values.max(), values.min()] if values.size else []
        return [float(np.nan_to_num(moment)) for moment in moments]

    def judge(self, actual: Array) -> Verdict:
        flat = np.ascontiguousarray(actual).reshape(-1)
        if self._dtype.names:
            return self._judge_fields(flat)
        worst, wrong = 0.0, []
        with np.errstate(all="ignore"):
            for start in range(0, flat.size, CHUNK):
                got, expected = flat[start : start + CHUNK], self._expected[start : start + CHUNK]
                error = self._error(got, expected)
                largest = float(error.max())
                if not largest <= self._atol:
                    close = (error <= self._atol + self._rtol * np.abs(expected)) & np.isfinite(error)
                    largest = float(error[close].max(initial=0))
                    if not close.all():
                        wrong.append(start + np.flatnonzero(~(close | self._same_special(got, expected))))
                worst = max(worst, largest)
            indices = np.concatenate(wrong) if wrong else np.empty(0, int)
            return self._explain(flat, indices) if indices.size else Verdict("", worst, worst / (self._scale or 1))

    def _error(self, got: Array, expected: Array) -> Array:
        if not self._exact:
            return np.asarray(np.abs(got.astype(expected.dtype, copy=False) - expected))
        if self._dtype.kind == "b":
            return np.asarray(got.view(np.uint8) != expected.view(np.uint8), float)
        # Large integers that differ can round to the same float.
        return np.asarray(np.maximum(np.abs(got.astype(float) - expected.astype(float)), got != expected))

    def _same_special(self, got: Array, expected: Array) -> Array:
        """Infinities, overflows of a narrow type, and NaNs that the reference has too."""
        if self._exact:
            return np.zeros(got.size, bool)
        rounded = expected.astype(self._dtype)
        return np.asarray((got == rounded) | (np.isnan(got) & np.isnan(rounded) & ~poisoned(got)))

    def _explain(self, flat: Array, indices: Array) -> Verdict:
        got, expected = flat[indices], self._expected[indices]
        error = self._error(got, expected).astype(float)
        finite = np.isfinite(error)
        worst = float(error[finite].max(initial=0))
        relative = float((error / np.abs(expected))[finite & (expected != 0)].max(initial=0))
        unwritten = (raw_bytes(got) == raw_bytes(expected) ^ FLIPPED).all() if self._exact else poisoned(got).all()
        kind = "never written" if unwritten else "NaN" if not self._exact and np.isnan(got).all() else "wrong"
        found = "nothing" if unwritten else _number(got[0])
        first = element(self._name, int(indices[0]), self.shape)
        reason = (
            f"{self._name}: {indices.size:,} of {flat.size:,} values {kind}; "
            f"first at {first}: expected {_number(expected[0])}, got {found}"
        )
        if finite.any() and not unwritten:
            reason += f"; largest absolute error {worst:.3g}, relative {relative:.3g}"
        return Verdict(reason, worst, min(relative, 1e300))

    def _judge_fields(self, flat: Array) -> Verdict:
        for field in self._dtype.names or ():
            expected = self._expected[field]
            rtol, atol = self._given if is_float(expected.dtype) or expected.dtype.names else (None, None)
            verdict = Answer(f"{self._name}.{field}", expected, expected.dtype, rtol, atol).judge(flat[field])
            if verdict.reason:
                return verdict
        return Verdict()


def judge_alone(name: str, actual: Array) -> Verdict:
    """With nothing to compare with, a float output must at least have been written, and be a number."""
    flat = np.ascontiguousarray(actual).reshape(-1)
    if not is_float(actual.dtype) or not (indices := np.flatnonzero(np.isnan(flat))).size:
        return Verdict()
    kind = "never written" if poisoned(flat[indices]).all() else "NaN"
    first = element(name, int(indices[0]), actual.shape)
    return Verdict(f"{name}: {indices.size:,} of {flat.size:,} values {kind}; first at {first}")


def poisoned(values: Array) -> Array:
    return np.asarray((raw_bytes(values).reshape(values.size, -1) == POISON).all(axis=1))


def element(name: str, index: int, shape: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, np.unravel_index(index, shape or (1,))))}]"


def _number(value: Any) -> str:
    return f"{value.item():.7g}" if is_float(value.dtype) else str(value)


def _typical_magnitude(values: Array) -> float:
    """The root mean square, unless a few huge values would make it hide errors in all the rest."""
    sample = values[:: values.size // CHUNK | 1]
    sizes = np.abs(sample if sample.dtype.kind == "c" else sample.astype(float)).astype(float)
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not sizes.size:
        return 0.0
    with np.errstate(all="ignore"):
        return float(min(np.sqrt(np.mean(sizes**2)), np.quantile(sizes, 0.9, method="lower")))
