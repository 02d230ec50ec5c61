"""Maximin improvement: one of the two closest schedules of a plan gives way to the one farthest from all."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktui.core.space.space import Rows, Space

MAX_SPREAD_ROWS = 50_000
"""The work grows with the square of this. A larger plan is left as Sobol drew it."""

_SIDE = 240
"""Coordinates are whole numbers up to this, so that sums are exact and a seed gives one plan on any BLAS."""
_MAX_CATEGORIES = 64
_PAIRS = 400_000_000
_BLOCK_CELLS = 1 << 19
_MAX_SWAPS = 8000

Points = NDArray[np.floating[Any]]


def embed(space: Space, rows: Rows) -> Points:
    """Each knob spans one side of a cube: numbers evenly by rank, and words all equally far apart."""
    parts = [np.zeros((len(rows), 0))]
    for values, column in zip(space.knobs.values(), rows.T, strict=True):
        words = any(isinstance(value, str) for value in values)
        if words and 2 < len(values) <= _MAX_CATEGORIES:
            parts.append(np.eye(len(values))[column] * round(_SIDE / math.sqrt(2)))
        elif len(values) > 1:
            ranks = np.arange(len(values)) if words else np.argsort(np.argsort(np.array(values, float)))
            parts.append(np.round(ranks * _SIDE / (len(values) - 1))[column, None])
    exact_in_single = 4 * len(parts) * _SIDE**2 < 2**24
    return np.hstack(parts).astype(np.float32 if exact_in_single else np.float64)


def smallest_distance(space: Space, rows: Rows) -> float:
    """Between any two of `rows`, in sides of the cube."""
    cloud = _Cloud(embed(space, rows))
    return math.sqrt(cloud.nearest(cloud.points, np.arange(len(rows))).min()) / _SIDE


class _Cloud:
    """Points that answer for their squared distances to others."""

    def __init__(self, points: Points) -> None:
        self.points = points
        self._columns = np.vstack([-2 * points.T, (points * points).sum(axis=1)])

    def move(self, index: int, point: Points) -> None:
        self.points[index] = point
        self._columns[:, index] = np.append(-2 * point, point @ point)

    def distances(self, point: Points) -> Points:
        squares: Points = point @ self._columns[:-1] + self._columns[-1] + point @ point
        return squares

    def nearest(self, others: Points, own: NDArray[np.intp] | None = None) -> Points:
        """From each of `others` to the cloud. `own` gives their places in it, where they belong to it."""
        padded = np.hstack([others, np.ones((len(others), 1), others.dtype)])
        result: Points = (others * others).sum(axis=1)
        step = max(1, _BLOCK_CELLS // len(self.points))
        for start in range(0, len(others), step):
            block = padded[start : start + step] @ self._columns
            if own is not None:
                block[np.arange(len(block)), own[start : start + step]] = np.inf
            result[start : start + step] += block.min(axis=1)
        return result


def spread(space: Space, rows: Rows, candidates: Rows) -> Rows:
    """`rows` with some swapped for `candidates`. The smallest distance never falls, and no knob value is lost."""
    rows, candidates = rows.copy(), candidates[-(_PAIRS // len(rows)) :]
    plan, pool = _Cloud(embed(space, rows)), _Cloud(embed(space, candidates))
    crowding = plan.nearest(plan.points, np.arange(len(rows)))
    room = plan.nearest(pool.points)  # A removal only adds room, so this stays a lower bound.
    starts = np.cumsum([0, *space.sizes[:-1]])
    uses = np.bincount((rows + starts).ravel(), minlength=sum(space.sizes))
    for _ in range(min(len(rows), _MAX_SWAPS)):
        leaving = int(crowding.argmin())
        sole = uses[rows[leaving] + starts] == 1
        eligible = np.where((candidates[:, sole] == rows[leaving, sole]).all(axis=1), room, 0) if sole.any() else room
        entering = int(eligible.argmax())
        if eligible[entering] <= crowding[leaving]:
            if not sole.any():
                break
            crowding[leaving] = np.inf  # It must stay; its neighbour may yet go.
            continue
        orphans = np.flatnonzero(plan.distances(plan.points[leaving]) == crowding)
        uses[rows[leaving] + starts] -= 1
        uses[candidates[entering] + starts] += 1
        rows[leaving] = candidates[entering]
        plan.move(leaving, point := pool.points[entering])
        np.minimum(room, pool.distances(point), out=room)
        np.minimum(crowding, plan.distances(point), out=crowding)
        changed = np.append(orphans, leaving)
        crowding[changed] = plan.nearest(plan.points[changed], changed)
    return rows
