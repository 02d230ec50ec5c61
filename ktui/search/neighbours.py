"""Makes variations of a schedule, as candidates for the search. Most may break the rules."""

from collections.abc import Sequence

import numpy as np

from ktui.core.space.space import Rows

_MOST_VALUES = 32
"""A knob with more values than this offers only some of them as neighbours."""
_FEWEST_CHANGES = 2
_MOST_CHANGES = 4
_STEP_CHANCE = 0.7
"""The chance that a mutation moves to an adjacent value, and not to any value at all."""


def one_knob_changes(centres: Rows, sizes: Sequence[int], rng: np.random.Generator) -> Rows:
    """The rows that differ from one of `centres` in at most one knob.

    `sizes` holds the number of values of each knob.
    """
    parts = [np.empty((0, len(sizes)), np.int32)]
    for centre in centres:
        currents = zip(centre.tolist(), sizes, strict=True)
        values_by_axis = [_values_to_try(current, size, rng) for current, size in currents]
        axes = np.repeat(np.arange(len(sizes)), [len(values) for values in values_by_axis])
        rows = np.tile(centre, (len(axes), 1))
        rows[np.arange(len(axes)), axes] = np.concatenate(values_by_axis)
        parts.append(rows)
    return np.concatenate(parts)


def _values_to_try(current: int, size: int, rng: np.random.Generator) -> Rows:
    """All of a knob's value indices or, of many, those 1, 2, 4... from `current` and a sample."""
    if size <= _MOST_VALUES:
        return np.arange(size, dtype=np.int32)
    steps = 2 ** np.arange(size.bit_length())
    drawn = rng.integers(size, size=_MOST_VALUES // 2)
    values = np.concatenate([current - steps, current + steps, drawn])
    return np.array(np.clip(values, 0, size - 1), np.int32)


def mutations(centre: Rows, sizes: Sequence[int], count: int, rng: np.random.Generator) -> Rows:
    """`count` copies of `centre`, each with two to four random changes of a knob."""
    size_of_axis = np.array(sizes)
    rows = np.tile(centre, (count, 1))
    row_numbers = np.arange(count)
    changes_wanted = np.resize(np.arange(_FEWEST_CHANGES, _MOST_CHANGES + 1), count)
    axes_by_round = rng.choice(np.flatnonzero(size_of_axis > 1), (_MOST_CHANGES, count))
    for changes_made, axes in enumerate(axes_by_round):
        current = rows[row_numbers, axes]
        adjacent = current + rng.choice([-1, 1], count)
        in_range = (adjacent >= 0) & (adjacent < size_of_axis[axes])
        takes_step = in_range & (rng.random(count) < _STEP_CHANCE)
        changed = np.where(takes_step, adjacent, rng.integers(size_of_axis[axes]))
        rows[row_numbers, axes] = np.where(changes_made < changes_wanted, changed, current)
    return rows
