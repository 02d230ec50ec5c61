"""Products and ratios of a kernel's sizes, which set its speed more than any one knob does.

A tile's area, the threads of a block and the work of a thread are such quantities. Speed climbs
with them until a limit is met, as where registers spill, and then drops off a cliff. A model that
learns a *step* in fitness for each doubling of each quantity can follow the cliff's edge to peaks
that are many knobs away. The knobs' names only suggest the quantities; results show which matter.
"""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from ktui.core.schedule import Value
from ktui.core.space.space import Rows, Space
from ktui.search.observations import Floats
from ktui.search.surrogate.knob_encoding import is_size

_AXIS_WORDS = re.compile(r"rows?|col(?:umn)?s?|height|width|kv|q")
"""Attention's two axes are those of the queries, and of the keys and values."""
_TO_FIRST_AXIS = str.maketrans("nyzbjw12", "mxxaih00")
"""Axes go by the letters m and n; x, y and z; a and b; i and j; h and w; or 0, 1 and 2."""
_MOST_FAMILIES = 6
_MOST_STEPS = 12
"""A quantity with more doublings than this has several of them in each step."""
_TAIL_SHARE = 0.05
"""This share of the schedules at each end of a quantity's range gets no steps, which would only
draw the search there."""
_LEAST_DEVIATION = 0.5
"""In octaves. Rules may fix a quantity on the sampled shape, and let it vary on another."""
_ROUNDING = 1e-6


def size_families(knobs: Mapping[str, Sequence[Value]]) -> list[list[str]]:
    """The sizes, grouped by names that differ only in the axis, such as BLOCK_M and BLOCK_N.

    The largest families come first. A lone size with two values is only a switch, and is left out.
    """
    by_stem: dict[str, list[str]] = {}
    for name, values in knobs.items():
        if len(values) > 1 and is_size(values):
            stem = _AXIS_WORDS.sub("x", name.lower()).translate(_TO_FIRST_AXIS)
            by_stem.setdefault(stem, []).append(name)

    def combination_count(family: list[str]) -> int:
        return math.prod(len(knobs[name]) for name in family)

    families = [family for family in by_stem.values() if combination_count(family) > 2]
    families.sort(key=combination_count, reverse=True)
    return families[:_MOST_FAMILIES]


class SizeProducts:
    """The quantities: each family's product, and the product and ratio of each two families."""

    def __init__(self, space: Space, sample: Rows) -> None:
        """`sample` holds valid schedules, which show each quantity's usual range."""
        families = size_families(space.knobs)
        self._octaves_by_axis: dict[int, Floats] = {}
        for axis, (name, values) in enumerate(space.knobs.items()):
            if any(name in family for family in families):
                self._octaves_by_axis[axis] = np.log2(np.array(values, float))
        names = [space.names[axis] for axis in self._octaves_by_axis]
        self._exponents = _exponents(families, names)

        sample_octaves = self.octaves(sample)
        self._mean = sample_octaves.mean(axis=0)
        self._deviation = np.maximum(sample_octaves.std(axis=0), _LEAST_DEVIATION)

        self.step_counts: list[int] = []
        """How many of the columns of `steps` belong to each quantity in turn."""
        starts: list[float] = []
        widths: list[int] = []
        for octaves in sample_octaves.T:
            lowest = math.floor(np.quantile(octaves, _TAIL_SHARE) + _ROUNDING)
            highest = math.ceil(np.quantile(octaves, 1 - _TAIL_SHARE) - _ROUNDING)
            width = max(math.ceil((highest - lowest) / _MOST_STEPS), 1)
            own_starts = range(lowest, highest, width)
            self.step_counts.append(len(own_starts))
            starts += own_starts
            widths += [width] * len(own_starts)
        self._starts = np.array(starts, float)
        self._widths = np.array(widths, float)

    def octaves(self, rows: Rows) -> Floats:
        """For each schedule, the logarithm to base 2 of each quantity."""
        size_octaves = np.empty((len(rows), len(self._octaves_by_axis)))
        for column, (axis, octaves) in enumerate(self._octaves_by_axis.items()):
            size_octaves[:, column] = octaves[rows[:, axis]]
        return size_octaves @ self._exponents

    def off_centre(self, octaves: Floats) -> Floats:
        """How unusual each schedule's quantities are: 0 at their means, and 1 on average."""
        squares = ((octaves - self._mean) / self._deviation) ** 2
        return np.asarray(squares.sum(axis=1) / max(len(self._mean), 1))

    def steps(self, octaves: Floats) -> Floats:
        """For each schedule, how far it is up each step: 0 below it, and 1 above it."""
        heights = np.repeat(octaves, self.step_counts, axis=1)
        heights -= self._starts
        heights /= self._widths
        return np.clip(heights, 0, 1, out=heights)


def _exponents(families: list[list[str]], names: list[str]) -> Floats:
    """The exponent of each of the sizes `names`, in a row, in each quantity, in a column."""
    products = [np.isin(names, family).astype(float) for family in families]
    quantities = [product for product in products if product.sum() > 1]
    for first, second in combinations(products, 2):
        quantities.append(first + second)
        quantities.append(first - second)
    return np.reshape(quantities, (len(quantities), len(names))).T
