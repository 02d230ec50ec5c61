"""Makes variations of a schedule, as candidates for the search. Most may break the rules."""

from collections.abc import Sequence

import numpy as np

from ktui.core.space.space import Rows, Space

_MOST_VALUES = 32
"""A knob with more values than this offers only some of them as neighbours."""
_FEWEST_CHANGES = 2
_MOST_CHANGES = 4
_STEP_CHANCE = 0.7
"""The chance that a mutation moves to an adjacent value, and not to any value at all."""
_MOST_REPAIRS = 32


def one_knob_changes(centres: Rows, sizes: Sequence[int], rng: np.random.Generator) -> Rows:
    """The rows that differ from one of `centres` in at most one knob.

    `sizes` holds the number of values of each knob.
    """
    parts = [np.empty((0, len(sizes)), np.int32)]
    for centre in centres:
        for axis, size in enumerate(sizes):
            values = _values_to_try(int(centre[axis]), size, rng)
            rows = np.repeat(centre[None], len(values), axis=0)
            rows[:, axis] = values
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


def _steps_from(centre: Rows, sizes: Sequence[int]) -> Rows:
    """Each way to move one knob of `centre` to an adjacent value, as a row to add to `centre`."""
    identity = np.eye(len(sizes), dtype=np.int32)
    ups = identity[centre + 1 < sizes]
    downs = -identity[centre > 0]
    return np.concatenate([ups, downs])


def paired_steps(centre: Rows, space: Space, count: int, rng: np.random.Generator) -> Rows:
    """Up to `count` valid rows, each with two knobs of `centre` moved to adjacent values.

    The next peak is often such a pair away, such as twice the tile on twice the threads. Where a
    pair breaks a rule, a third knob takes a step to mend that.
    """
    steps = _steps_from(centre, space.sizes)
    firsts, seconds = np.triu_indices(len(steps), k=1)
    chosen = rng.permutation(len(firsts))[:count]
    rows = centre + steps[firsts[chosen]] + steps[seconds[chosen]]
    is_valid = space.valid(rows)
    repairs = rng.permutation(steps)[:_MOST_REPAIRS]
    repaired = _repaired(rows[~is_valid], centre, repairs, space)
    return np.concatenate([rows[is_valid], repaired])


def _repaired(rows: Rows, centre: Rows, repairs: Rows, space: Space) -> Rows:
    """Each of `rows` plus the first of `repairs` that makes it valid, if any does.

    A repair may only move a knob that still has the value of `centre`.
    """
    is_allowed = (rows != centre) @ (repairs != 0).T == 0
    row_numbers, repair_numbers = np.nonzero(is_allowed)
    attempts = rows[row_numbers] + repairs[repair_numbers]
    is_valid = space.valid(attempts)
    _, first_of_each_row = np.unique(row_numbers[is_valid], return_index=True)
    return attempts[is_valid][first_of_each_row]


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
