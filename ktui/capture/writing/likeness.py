"""Judging whether a tensor holds the same kind of data as it did in an earlier capture.

Floats with fractions are taken to be operands: other values of about the same size change neither
a kernel's work nor its checks. Whole numbers may be indices, lengths or masks, which decide what a
kernel does, so a winner must pass its check on any that are new.
"""

import enum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ktui.bench.inputs.arrays import Array, is_float

SAMPLE = 65_536
"""About how many of a large tensor's values are read."""
FEWEST_FOR_AVERAGES = 64
"""Fewer random floats than this have no typical size."""
INTEGER_FACTOR = 1.5
"""How far the mean and the largest of like integers may differ, and the share that is not zero."""
FLOAT_FACTOR = 16.0
"""How far the mean sizes of like floats may differ."""


class Likeness(enum.IntEnum):
    """What a tensor's new values mean for the results on its earlier ones. Worse is greater."""

    EQUIVALENT = enum.auto()
    """The times and the checks hold."""
    SIMILAR = enum.auto()
    """The times hold, but the winner must be checked on the new values."""
    DIFFERENT = enum.auto()


class _Form(NamedTuple):
    """The facts that two sets of like values share."""

    is_whole: bool
    is_uniform: bool
    is_finite: bool
    is_ascending: bool
    """For whole numbers, such as offsets."""


class _Summary(NamedTuple):
    form: _Form
    mean_size: float
    nonzero_share: float


def likeness(earlier_file: Path, new_file: Path, dtype: np.dtype[np.generic]) -> Likeness:
    """Compare two captured tensors of one size. Each file is named by a hash of its bytes."""
    if earlier_file.name == new_file.name:
        return Likeness.EQUIVALENT
    size_bytes = new_file.stat().st_size
    if not earlier_file.is_file() or earlier_file.stat().st_size != size_bytes:
        return Likeness.DIFFERENT
    count = size_bytes // dtype.itemsize
    earlier_values = np.memmap(earlier_file, dtype, mode="r", shape=count)
    new_values = np.memmap(new_file, dtype, mode="r", shape=count)
    earlier = _summary(earlier_values)
    new = _summary(new_values)
    if earlier.form != new.form:
        return Likeness.DIFFERENT

    if not is_float(dtype):
        has_like_peak = _is_within(INTEGER_FACTOR, _peak(earlier_values), _peak(new_values))
        is_alike = has_like_peak and _has_like_averages(earlier, new, INTEGER_FACTOR)
    elif new.form.is_whole or count >= FEWEST_FOR_AVERAGES:
        is_alike = _has_like_averages(earlier, new, FLOAT_FACTOR)
    else:
        is_alike = True
    if not is_alike:
        return Likeness.DIFFERENT
    return Likeness.SIMILAR if new.form.is_whole else Likeness.EQUIVALENT


def _summary(values: Array) -> _Summary:
    step = values.size // SAMPLE
    if step % 2 == 0:
        step += 1  # An even step could meet only one column of a matrix.
    with np.errstate(all="ignore"):
        sample = values[::step].astype(np.float64)
        finite = sample[np.isfinite(sample)]
        is_whole = bool((finite == np.rint(finite)).all())
        form = _Form(
            is_whole=is_whole,
            is_uniform=bool((finite == finite[:1]).all()),
            is_finite=finite.size == sample.size,
            is_ascending=is_whole and bool((np.diff(finite) >= 0).all()),
        )
        mean_size = float(np.abs(finite).sum()) / sample.size
    return _Summary(form, mean_size, np.count_nonzero(finite) / sample.size)


def _peak(integers: Array) -> int:
    """The largest size among all the values, since one long sequence can decide a launch's time."""
    return max(abs(int(integers.min())), abs(int(integers.max())))


def _has_like_averages(earlier: _Summary, new: _Summary, size_factor: float) -> bool:
    if not _is_within(INTEGER_FACTOR, earlier.nonzero_share, new.nonzero_share):
        return False
    return _is_within(size_factor, earlier.mean_size, new.mean_size)


def _is_within(factor: float, first: float, second: float) -> bool:
    return max(first, second) <= factor * min(first, second)
