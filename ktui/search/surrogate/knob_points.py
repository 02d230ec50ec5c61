"""How the Gaussian process sees knobs: its inputs and trends, and what it first assumes of each."""

import math

import numpy as np

from ktui.core.space.space import Rows, Space
from ktui.search.observations import Floats
from ktui.search.surrogate.gaussian_process import Points, Trend
from ktui.search.surrogate.knob_encoding import Kind, KnobEncoding
from ktui.search.surrogate.size_products import SizeProducts
from ktui.search.tuning import Tuning

_FLAG_RELEVANCE = 0.4
_ALIGNMENT_RELEVANCE = 0.33
_LABEL_RELEVANCE = 0.25
_USUAL_VALUES = 5
_MOST_VALUES = 32
_VALUES_POWER = 0.3
"""A knob's relevance grows with this power of its number of values, up to _MOST_VALUES."""
_STEP_SPREAD = 2.0
"""This is wide, since a few of the sizes' products matter greatly, and the rest not at all."""
_IRREGULAR_SD = 0.1
_SWITCHED_ON_SD = 0.2
_SLOPE_SD = 0.15
_CURVATURE_SD = 0.2
_SAMPLE = 1024
_TO_VALID_MIDDLE = 0.8
"""How far a space's middle lies from the ranges' middle, towards the valid schedules' mean."""


class KnobPoints:
    """Turns schedules into the Gaussian process's points.

    Methods that take `encoded` want the matrix that the knobs' KnobEncoding gives.
    """

    def __init__(self, encoding: KnobEncoding, space: Space, tuning: Tuning) -> None:
        self._encoding = encoding
        # These three hold indices of the encoding's columns.
        self._coordinates: list[int] = []
        self._positions: list[int] = []
        self._ranges: list[int] = []
        """The positions of knobs with over two values, which therefore have a middle."""
        self.relevances: list[float] = []
        """The initial relevance of each of the encoding's columns."""
        for index, column in enumerate(self._encoding.columns):
            value_count = space.sizes[column.axis]
            if column.kind != Kind.ALIGNMENT:
                self._coordinates.append(index)
            if column.kind == Kind.POSITION:
                self._positions.append(index)
                if value_count > 2:
                    self._ranges.append(index)
            self.relevances.append(_initial_relevance(column.kind, value_count, tuning))

        sample = space.sample(np.random.default_rng(0), _SAMPLE)
        if not len(sample):
            sample = np.zeros((1, len(space.names)), np.int32)
        valid_middle = encoding.matrix(sample)[:, self._ranges].mean(axis=0)
        self._middle = 0.5 + _TO_VALID_MIDDLE * (valid_middle - 0.5)
        self.products = SizeProducts(space, sample)

        self.trends = [
            Trend(1, -tuning.irregular, _IRREGULAR_SD),
            Trend(1, tuning.switched_on, _SWITCHED_ON_SD),
            Trend(1, -tuning.middle, tuning.middle_sd),
            Trend(1, -tuning.unusual_products, tuning.unusual_products),
            Trend(len(self._positions), 0, _SLOPE_SD),
            Trend(len(self._ranges), 0, _CURVATURE_SD),
        ]
        step_counts = self.products.step_counts
        for count in step_counts:
            step_sd = tuning.step_sd / math.sqrt(len(step_counts))
            self.trends.append(Trend(count, 0, step_sd, _STEP_SPREAD))

    def points(self, rows: Rows, encoded: Floats) -> Points:
        """The schedules' columns, in the order of `relevances` and `trends`."""
        centred = 2 * encoded - 1
        octaves = self.products.octaves(rows)
        trends = [
            self._encoding.irregularity(rows),
            self._encoding.switches_on(rows),
            self._off_centre(encoded),
            self.products.off_centre(octaves),
            centred[:, self._positions],
            centred[:, self._ranges] ** 2,
            self.products.steps(octaves),
        ]
        return Points(encoded, np.column_stack(trends))

    def coordinates(self, encoded: Floats) -> Floats:
        """Only the knobs' positions and labels, from -1 to 1: the inputs of the regressions."""
        return 2 * encoded[:, self._coordinates] - 1

    def off_centre(self, rows: Rows) -> Floats:
        """Each schedule's squared distance from the middle of the space.

        A knob at an end of its range adds about 1.
        """
        return self._off_centre(self._encoding.matrix(rows))

    def _off_centre(self, encoded: Floats) -> Floats:
        offsets = 2 * (encoded[:, self._ranges] - self._middle)
        return np.asarray((offsets**2).sum(axis=1))


def _initial_relevance(kind: Kind, value_count: int, tuning: Tuning) -> float:
    """The relevance that is assumed of one column of a knob with `value_count` values."""
    if kind == Kind.ALIGNMENT:
        return _ALIGNMENT_RELEVANCE
    if kind == Kind.LABEL:
        return _LABEL_RELEVANCE
    if value_count <= 2:
        return _FLAG_RELEVANCE
    relative_count = min(value_count, _MOST_VALUES) / _USUAL_VALUES
    return tuning.relevance * float(relative_count**_VALUES_POWER)
