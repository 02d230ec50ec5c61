"""Finds out whether a launch covers a kernel's work, and which of several guessed launches does.

A kernel is *guarded* if its spare threads do nothing, as after `if (i < n)`. Its grid is large
enough when a larger one gives the same results. An unguarded kernel does more for every block, so
its grid can only be judged by whether it fills an array whose size the shape explains.
"""

import itertools
import math
from dataclasses import replace

from ktui.drafting.draft import Draft, Geometry, Route, Values, evaluate, product_of
from ktui.drafting.observing.experiments import Agreement, Launch, compare, footprints
from ktui.drafting.observing.observer import LaunchFailed, Observer

TINY = 4
"""A size that this many blocks along each axis cover, however little each block does."""
STRETCHED_BLOCKS = 4
SHORT_ARRAYS = 2**20
"""The length of the arrays for a tiny or a stretched shape."""
SMALL = 64
MOST_TRIED = 48
"""How many grids are tried with one block."""
MOST_FAILURES = 4


def is_guarded(observer: Observer, draft: Draft) -> bool:
    """Whether blocks beyond those that a tiny shape needs leave the results as they are."""
    if not draft.data_sizes:
        return False
    values = draft.values | dict.fromkeys(draft.data_sizes, TINY)
    axes = len(draft.geometry.grid)
    enough = TINY**3 if axes == 1 else TINY
    first = Launch(_with_grid(draft, (str(enough),) * axes), values, SHORT_ARRAYS)
    second = Launch(_with_grid(draft, (str(2 * enough),) * axes), values, SHORT_ARRAYS)
    if not _written_count(observer, first):
        return False
    try:
        return observer.run(compare, first, [second]) != Agreement.DIFFERENT
    except LaunchFailed:
        return False


def more_blocks_matter(observer: Observer, launch: Launch) -> bool:
    """Whether twice the blocks along any axis change the results of a guarded kernel."""
    grid = launch.draft.geometry.grid
    larger = []
    for axis, size in enumerate(grid):
        doubled = (*grid[:axis], f"2 * ({size})", *grid[axis + 1 :])
        larger.append(replace(launch, draft=_with_grid(launch.draft, doubled)))
    return observer.run(compare, launch, larger) == Agreement.DIFFERENT


def best_launch(
    observer: Observer, draft: Draft, candidates: list[Geometry], strides_by_grid: bool
) -> Geometry | None:
    """The candidate that the kernel seems to be written for. None if it works with none.

    `strides_by_grid` says that the kernel reads the grid's size, so that any grid may cover it.
    """
    for _, same_block in itertools.groupby(candidates, key=lambda geometry: geometry.block):
        drafts = [replace(draft, geometry=geometry) for geometry in same_block]
        if is_guarded(observer, drafts[0]):
            found = _smallest_that_covers(observer, drafts, strides_by_grid)
        else:
            found = _best_filling(observer, drafts)
        if found:
            return found.geometry
    return None


def _smallest_that_covers(
    observer: Observer, drafts: list[Draft], strides_by_grid: bool
) -> Draft | None:
    """For a guarded kernel, the grid of fewest blocks that is enough when any one size is large.

    A kernel that strides by the grid gets the grid that is nearest to a thread for each result.
    """
    shapes = _stretched_shapes(observer, drafts[0])
    if not shapes:
        return None
    if strides_by_grid:
        counts = [
            _written_count(observer, Launch(drafts[0], each, SHORT_ARRAYS)) for each in shapes
        ]
        drafts = sorted(drafts, key=lambda draft: _distance_from_counts(draft, shapes, counts))
    else:
        drafts = sorted(drafts, key=lambda draft: _total_blocks(draft, shapes))
    failures = 0
    for draft in drafts[:MOST_TRIED]:
        launches = [Launch(draft, values, SHORT_ARRAYS) for values in shapes]
        try:
            if any(more_blocks_matter(observer, launch) for launch in launches):
                continue
            if observer.run(footprints, launches[0]):
                return draft
        except LaunchFailed:
            failures += 1
            if failures == MOST_FAILURES:
                break
    return None


def _stretched_shapes(observer: Observer, draft: Draft) -> list[Values]:
    """For each size, a shape in which that size takes several blocks and the others are small."""
    widest = max(evaluate(side, draft.values) for side in draft.geometry.block)
    small = draft.values | dict.fromkeys(draft.data_sizes, 2 * TINY)
    shapes = []
    for name in draft.data_sizes:
        # The second size is for a kernel whose arrays grow with the square of the first.
        for size in (STRETCHED_BLOCKS * widest, SMALL):
            values = small | {name: size}
            if _written_count(observer, Launch(draft, values, SHORT_ARRAYS)):
                shapes.append(values)
                break
    return shapes


def _written_count(observer: Observer, launch: Launch) -> int:
    """The most values that a launch writes to one array. 0 if the launch fails."""
    try:
        written = observer.run(footprints, launch)
    except LaunchFailed:
        return 0
    return max((footprint.count for footprint in written.values()), default=0)


def _distance_from_counts(draft: Draft, shapes: list[Values], counts: list[int]) -> float:
    """How far a launch's number of threads is from each shape's count, as a sum of log ratios."""
    distance = 0.0
    for values, count in zip(shapes, counts, strict=True):
        threads = product_of([*draft.geometry.grid, *draft.geometry.block], values)
        distance += abs(math.log(threads / max(count, 1)))
    return distance


def _total_blocks(draft: Draft, shapes: list[Values]) -> int:
    return sum(product_of(draft.geometry.grid, values) for values in shapes)


def _best_filling(observer: Observer, drafts: list[Draft]) -> Draft | None:
    """For an unguarded kernel, the first grid that fills the largest array of a likely size."""
    best = None
    best_count = 0
    for draft in drafts[:MOST_TRIED]:
        count = _explained_count(observer, draft)
        if count > best_count:
            best = draft
            best_count = count
    return best


def _explained_count(observer: Observer, draft: Draft) -> int:
    """How many values a launch writes, if they have no gaps and the shape explains their number.

    Otherwise 0. One value for each block counts as 1, since any grid would explain that.
    """
    values = _distinct_shape(draft)
    geometry = draft.geometry
    blocks = product_of(geometry.grid, values)
    uses_all_sizes = all(_has_an_effect(draft, name) for name in draft.data_sizes)
    if not uses_all_sizes or blocks * product_of(geometry.block, values) > SHORT_ARRAYS:
        return 0
    try:
        written = observer.run(footprints, Launch(draft, values)).values()
    except LaunchFailed:
        return 0
    if not written or any(each.count < each.extent for each in written):
        return 0
    count = max(each.count for each in written)
    if count == blocks or not draft.data_sizes:
        return 1
    sizes = [evaluate(name, values) for name in draft.data_sizes]
    if len(sizes) == 1 and len(geometry.grid) > 1:
        sizes *= len(geometry.grid)
    return count if count in products(sizes) else 0


def _has_an_effect(draft: Draft, field: str) -> bool:
    return draft.is_mentioned(field) or draft.fields[field].route != Route.NONE


def _distinct_shape(draft: Draft) -> Values:
    """A small shape whose sizes all differ, and each of which fills a block or a tile."""
    values = draft.values
    block_names = draft.geometry.block
    size = SMALL
    if len(draft.geometry.grid) == 1:
        size = max(size, evaluate(block_names[0], values))
    for name in reversed(draft.data_sizes):
        if name not in block_names:
            values[name] = size
            size *= 2
    return values


def products(sizes: list[int]) -> set[int]:
    """The product of each subset of these sizes."""
    found: set[int] = set()
    for count in range(len(sizes) + 1):
        found.update(map(math.prod, itertools.combinations(sizes, count)))
    return found


def _with_grid(draft: Draft, grid: tuple[str, ...]) -> Draft:
    return replace(draft, geometry=replace(draft.geometry, grid=grid))
