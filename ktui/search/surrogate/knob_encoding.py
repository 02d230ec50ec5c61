"""Turns knob values into numbers from 0 to 1 that the models can learn from."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ktui.core.schedule import Value
from ktui.core.space.space import Rows
from ktui.search.observations import Floats

_MAX_LABELS = 32
"""A knob with more labels gets a column for each bit of the label's index, not for each label."""


class Kind(Enum):
    """What a column says about a knob's value."""

    POSITION = auto()
    """Where a number lies in its knob's range."""
    ALIGNMENT = auto()
    """Whether a size is a power of two, or how many factors of two it has."""
    LABEL = auto()
    """Which of a knob's strings it is."""


class KnobColumn(NamedTuple):
    """One number that is derived from one knob."""

    name: str
    axis: int
    """The index of the knob."""
    kind: Kind
    table: Floats
    """The column's value for each of the knob's values."""


def is_size(values: Sequence[Value]) -> bool:
    """Whether all `values` could be the extent of a tile or a problem: positive whole numbers."""
    return all(
        isinstance(value, int) and not isinstance(value, bool) and 0 < value < 2**62
        for value in values
    )


class KnobEncoding:
    """The columns of all knobs, each spanning 0 to 1."""

    def __init__(self, knobs: Mapping[str, Sequence[Value]]) -> None:
        self.columns: list[KnobColumn] = []
        self._irregular_by_axis: dict[int, Floats] = {}
        """For each knob that is a size: 1 for each value that is no power of two, and else 0."""
        self._on_by_axis: dict[int, int] = {}
        """For each knob that is a switch, the index of the value that turns it on."""
        for axis, (knob, values) in enumerate(knobs.items()):
            if any(isinstance(value, str) for value in values):
                columns = _label_columns(knob, axis, values)
            else:
                columns = _number_columns(knob, axis, values)
            self.columns += _scaled_and_distinct(columns)
            if is_size(values):
                self._irregular_by_axis[axis] = 1 - _is_power_of_two(values)
            if set(values) == {0, 1}:
                self._on_by_axis[axis] = list(values).index(1)

    def matrix(self, rows: Rows, kinds: Sequence[Kind] = tuple(Kind)) -> Floats:
        """A row for each schedule, with its value in each column of the given `kinds`."""
        columns = [column for column in self.columns if column.kind in kinds]
        matrix = np.empty((len(rows), len(columns)))
        for index, column in enumerate(columns):
            matrix[:, index] = column.table[rows[:, column.axis]]
        return matrix

    def irregularity(self, rows: Rows) -> Floats:
        """How many of each schedule's sizes are not powers of two.

        Warps, vectors and cache lines favour powers of two.
        """
        counts = np.zeros(len(rows))
        for axis, is_irregular in self._irregular_by_axis.items():
            counts += is_irregular[rows[:, axis]]
        return counts

    def switches_on(self, rows: Rows) -> Floats:
        """How many of each schedule's switches are on. A switch is 0 or 1, or False or True.

        Most stand for an optimisation, and several may pay only together.
        """
        counts = np.zeros(len(rows))
        for axis, on in self._on_by_axis.items():
            counts += rows[:, axis] == on
        return counts


def _label_columns(knob: str, axis: int, values: Sequence[Value]) -> list[KnobColumn]:
    """The columns of a knob that has strings: a flag for each value, or the bits of its index."""
    indices = np.arange(len(values))
    columns = []
    if len(values) > _MAX_LABELS:
        for bit in range(len(values).bit_length()):
            bits = (indices >> bit) & 1
            columns.append(KnobColumn(f"bit{bit}({knob})", axis, Kind.LABEL, bits.astype(float)))
    else:
        for index, value in enumerate(values):
            flags = (indices == index).astype(float)
            columns.append(KnobColumn(f"{knob}=={value!r}", axis, Kind.LABEL, flags))
    return columns


def _number_columns(knob: str, axis: int, values: Sequence[Value]) -> list[KnobColumn]:
    """The columns of a numeric knob: its position and, for a size, its alignment.

    The position is the logarithm where all values are positive, and else the rank.
    """
    numbers = [value for value in values if not isinstance(value, str)]
    if min(numbers) > 0:
        positions = np.array([math.log2(number) for number in numbers])
    else:
        ranks = {number: rank for rank, number in enumerate(sorted(set(numbers)))}
        positions = np.array([ranks[number] for number in numbers], float)
    columns = [KnobColumn(knob, axis, Kind.POSITION, positions)]
    if len(values) > 2 and is_size(values):
        sizes = np.array(values, np.int64)
        lowest_set_bits = sizes & -sizes
        columns.append(KnobColumn(f"pow2({knob})", axis, Kind.ALIGNMENT, _is_power_of_two(values)))
        columns.append(KnobColumn(f"twos({knob})", axis, Kind.ALIGNMENT, np.log2(lowest_set_bits)))
    return columns


def _is_power_of_two(sizes: Sequence[Value]) -> Floats:
    """1 for each of `sizes` that is a power of two, and 0 for the others."""
    return np.array([int(size).bit_count() == 1 for size in sizes], float)


def _scaled_and_distinct(columns: Sequence[KnobColumn]) -> list[KnobColumn]:
    """Scale a knob's columns to span 0 to 1, and drop the constant and the redundant ones."""
    kept: list[KnobColumn] = []
    for column in columns:
        span = np.ptp(column.table)
        if span > 0:
            table = (column.table - column.table.min()) / span
            if not any(_same_or_mirrored(table, other.table) for other in kept):
                kept.append(column._replace(table=table))
    return kept


def _same_or_mirrored(table: Floats, other: Floats) -> bool:
    return np.allclose(table, other) or np.allclose(1 - table, other)
