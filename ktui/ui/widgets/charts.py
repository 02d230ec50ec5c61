"""Bars, histograms and plots drawn with block and braille characters.

All are readable without colour.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import NamedTuple

from ktui.core.formatting import duration
from ktui.ui.text import BLANK, Line, Span, cells_in, fit, indented
from ktui.ui.widgets.panel import Card, Panel

RISING = " ▁▂▃▄▅▆▇█"
DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
Point = tuple[float, float]
Series = tuple[str, Sequence[float], str]
"""A name, its samples and a role."""
PLOTTED = 500


class Axis(NamedTuple):
    low: float
    high: float
    log: bool = False
    label: Callable[[float], str] = duration

    @classmethod
    def of_times(cls, low_ms: float, high_ms: float) -> "Axis":
        """An axis for times. It is logarithmic, so that one percent is equally wide everywhere."""
        low_ms = max(low_ms, 1e-9)
        label = partial(duration, digits=3 if high_ms > 1.5 * low_ms else 4)
        return cls(low_ms / 1.002, max(high_ms, low_ms) * 1.002, True, label)

    def share(self, value: float) -> float:
        """How far along the axis a value lies. One beyond an end lies at that end."""
        value = min(max(value, self.low), self.high)
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / ((self.high - self.low) or 1)

    def at(self, share: float) -> float:
        low = self.low
        high = self.high
        return low * math.pow(high / low, share) if self.log else low + (high - low) * share


def bar(share: float, width: int) -> str:
    """A horizontal bar. It is less than a line high, so that bars on adjacent lines stay apart."""
    return ("▆" * round(min(max(share, 0), 1) * width)).ljust(width)


def gauge(share: float, width: int, role: str = "accent") -> Line:
    full = round(min(max(share, 0), 1) * width)
    return [("━" * full, role), ("─" * (width - full), "border")]


def count_bins(ordered: Sequence[float], axis: Axis, width: int, span: int = 1) -> list[int]:
    """A count for each of `width` columns, `span` of which make a bin.

    Values beyond an end count at that end.
    """
    edges = [
        0,
        *(bisect_left(ordered, axis.at(x / width)) for x in range(span, width, span)),
        len(ordered),
    ]
    return [end - start for start, end in pairwise(edges) for _ in range(span)][:width]


def histogram(counts: Sequence[int], height: int, role: str, full_count: int = 1) -> list[Line]:
    """A histogram's columns. A count above zero is always visible.

    A column of full height stands for the largest count, or for `full_count` if that is more.
    """
    tallest = max([full_count, *counts])
    eighths = [math.ceil(count / tallest * height * 8) for count in counts]
    floors = range((height - 1) * 8, -1, -8)
    return [
        [("".join(RISING[min(max(top - floor, 0), 8)] for top in eighths), role)]
        for floor in floors
    ]


def scale(axis: Axis, width: int, ending: str = "") -> tuple[Line, Line]:
    """A ruler, and the labels that go under it. A label that would touch the next is left out.

    `ending` follows the last label.
    """
    if width < 2:
        return BLANK, BLANK
    if width >= 46:
        steps = 4
    elif width >= 26:
        steps = 2
    else:
        steps = 1
    ruler = ["─"] * width
    labels = ""  # It grows leftwards from the right end.
    for step in range(steps, -1, -1):
        x = round(step / steps * (width - 1))
        text = axis.label(axis.at(step / steps))
        if step == steps:
            text += ending
        start = max(min(x - len(text) // 2, width - len(text)), 0)
        free = width - len(labels)
        if not labels or start + len(text) < free:
            ruler[x] = "┬"
            labels = text.ljust(free - start) + labels
    return [("".join(ruler), "border")], [(labels.rjust(width), "dim")]


def sample_histograms(
    series: Sequence[Series], width: int, height: int, same_height_scale: bool = False
) -> list[Line]:
    """Histograms over one another on one scale of times.

    Each fills its own height, unless they are to have the `same_height_scale`.
    """
    has_ruler = height > 2 * len(series) + 1
    scale_height = 2 if has_ruler else 1
    chart_height = (height - scale_height) // len(series)
    margin = max(cells_in(name) for name, _, _ in series) + 1
    chart_width = width - margin
    if chart_height < 1 or chart_width < 8:
        return []
    ordered = [sorted(samples) for _, samples, _ in series]
    axis = Axis.of_times(min(samples[0] for samples in ordered), max(map(_upper_fence, ordered)))
    bin_width = 2 if chart_width > max(map(len, ordered)) else 1
    lines: list[Line] = []
    binned = [count_bins(samples, axis, chart_width, bin_width) for samples in ordered]
    full_count = max(map(max, binned)) if same_height_scale else 1
    for (name, _, role), counts in zip(series, binned, strict=True):
        *upper, lowest = histogram(counts, chart_height, role, full_count)
        lines += [*indented(upper, margin), [(fit(name, margin), role), *lowest]]
    is_clipped = any(samples[-1] > axis.high for samples in ordered)
    ruler, labels = scale(axis, chart_width, " or more" if is_clipped else "")
    if has_ruler:
        lines += indented([ruler], margin)
    caption = fit("run time" if margin > len("run time") else "", margin)
    return [*lines, [(caption, "dim"), *labels]]


def _upper_fence(ordered: Sequence[float]) -> float:
    """Where to end the axis. One stall would otherwise squeeze all else into one column."""
    lower_quartile = ordered[len(ordered) // 4]
    upper_quartile = ordered[len(ordered) * 3 // 4]
    return min(ordered[-1], upper_quartile + 4 * (upper_quartile - lower_quartile))


class SamplesChart(Panel):
    def __init__(self, series: Callable[[], Sequence[Series]]) -> None:
        super().__init__()
        self._series = series

    def card(self, width: int, height: int) -> Card:
        series = self._series()
        return Card(sample_histograms(series, width, height)) if series else Card()


class Plot:
    """Points and steps between two labelled axes, at two by four dots a cell."""

    def __init__(self, width: int, height: int, across: Axis, up: Axis) -> None:
        self._across = across
        self._up = up
        self._height = max(height - 2, 1)
        bottom = self._height - 1
        labelled_rows = {0, bottom}
        if self._height > 4:
            labelled_rows.add(self._height // 2)
        self._labels = {y: up.label(up.at(1 - y / max(bottom, 1))) for y in labelled_rows}
        self._margin = max(5, *map(len, self._labels.values()))
        self._width = max(width - self._margin - 1, 1)
        self._cells: dict[tuple[int, int], Span] = {}

    def lines(self) -> list[Line]:
        lines: list[Line] = []
        for y in range(self._height):
            line = [
                (self._labels.get(y, "").rjust(self._margin), "dim"),
                ("┤" if y in self._labels else "│", "border"),
            ]
            cells = (self._cells.get((x, y), (" ", "text")) for x in range(self._width))
            for role, run in groupby(cells, key=lambda cell: cell[1]):
                line.append(("".join(glyph for glyph, _ in run), role))
            lines.append(line)
        ruler, labels = scale(self._across, self._width)
        return lines + indented([[("└", "border"), *ruler], [(" ", "text"), *labels]], self._margin)

    def points(self, points: Iterable[Point], role: str) -> None:
        self._draw(map(self._place, points), role)

    def diagonal(self, role: str) -> None:
        for x in range(0, self._width, 2):
            y = round((1 - x / max(self._width - 1, 1)) * (self._height - 1))
            self._cells[x, y] = ("·", role)

    def steps(self, points: Sequence[Point], role: str) -> None:
        """Draw a step curve: level from each point to the next."""
        dots = []
        for (x0, y0), (x1, y1) in pairwise(map(self._place, points)):
            dots += [(x, y0) for x in range(x0, x1 + 1)]
            dots += [(x1, y) for y in range(min(y0, y1), max(y0, y1))]
        self._draw(dots, role)

    def _place(self, point: Point) -> tuple[int, int]:
        x = self._across.share(point[0]) * (self._width * 2 - 1)
        return round(x), round((1 - self._up.share(point[1])) * (self._height * 4 - 1))

    def _draw(self, dots: Iterable[tuple[int, int]], role: str) -> None:
        """Draw braille dots.

        A cell has one colour, so it shows only the last series that reaches it.
        """
        cells: dict[tuple[int, int], int] = {}
        for x, y in dots:
            cells[x // 2, y // 4] = cells.get((x // 2, y // 4), 0) | DOTS[x % 2][y % 4]
        self._cells |= {place: (chr(0x2800 + pattern), role) for place, pattern in cells.items()}
