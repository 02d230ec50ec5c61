"""Bars, histograms and plots drawn with block and braille characters. All are readable without colour."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from ktui.core.formatting import milliseconds
from ktui.ui.widgets.cell_grid import Line, Sheet

RISING = " ▁▂▃▄▅▆▇█"
DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
Point = tuple[float, float]


def short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Axis(NamedTuple):
    low: float
    high: float
    log: bool = False
    label: Callable[[float], str] = milliseconds

    @classmethod
    def of_times(cls, low_ms: float, high_ms: float) -> "Axis":
        """An axis for times. It is logarithmic, so that one percent is equally wide everywhere."""
        low_ms = max(low_ms, 1e-9)
        label = short if high_ms > 1.5 * low_ms else milliseconds
        return cls(low_ms / 1.002, max(high_ms, low_ms) * 1.002, True, label)

    def share(self, value: float) -> float:
        """How far along the axis a value lies. One beyond an end lies at that end."""
        value = min(max(value, self.low), self.high)
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / ((self.high - self.low) or 1)

    def at(self, share: float) -> float:
        low, high = self.low, self.high
        return low * math.pow(high / low, share) if self.log else low + (high - low) * share


def bar(share: float, width: int) -> str:
    """A horizontal bar. It is less than a line high, so that bars on adjacent lines stay apart."""
    return ("▆" * round(min(max(share, 0), 1) * width)).ljust(width)


def gauge(share: float, width: int, role: str = "accent") -> Line:
    full = round(min(max(share, 0), 1) * width)
    return [("━" * full, role), ("─" * (width - full), "border")]


def count_bins(ordered: Sequence[float], axis: Axis, width: int, span: int = 1) -> list[int]:
    """A count for each of `width` columns, `span` of which make a bin. Values beyond an end count at that end."""
    edges = [0, *(bisect_left(ordered, axis.at(x / width)) for x in range(span, width, span)), len(ordered)]
    return [end - start for start, end in pairwise(edges) for _ in range(span)][:width]


def draw_columns(sheet: Sheet, counts: Sequence[int], role: str) -> None:
    """Draw a histogram's columns. A count above zero is always visible."""
    tallest = max(counts, default=0) or 1
    eighths = [math.ceil(count / tallest * sheet.height * 8) for count in counts]
    for y in range(sheet.height):
        floor = (sheet.height - 1 - y) * 8
        sheet.put(0, y, "".join(RISING[min(max(height - floor, 0), 8)] for height in eighths), role)


def draw_scale(sheet: Sheet, axis: Axis, unit: str = "") -> None:
    """A ruler on the first line and its labels on the second; with one line, the labels alone."""
    if sheet.width < 2:
        return
    steps, ruler = 4 if sheet.width >= 46 else 2 if sheet.width >= 26 else 1, ["─"] * sheet.width
    for step in range(steps + 1):
        x = round(step / steps * (sheet.width - 1))
        text = axis.label(axis.at(step / steps)) + (f" {unit}" if unit and step == steps else "")
        ruler[x] = "┬"
        sheet.put(max(min(x - len(text) // 2, sheet.width - len(text)), 0), min(sheet.height - 1, 1), text, "dim")
    if sheet.height > 1:
        sheet.put(0, 0, "".join(ruler), "border")


def draw_samples(sheet: Sheet, series: Sequence[tuple[str, Sequence[float], str]]) -> None:
    """Histograms over one another on one scale. Each series is a name, its samples and a role."""
    scale_height = 2 if sheet.height > 2 * len(series) + 1 else 1
    height, margin = (sheet.height - scale_height) // len(series), max(len(name) for name, _, _ in series) + 1
    plot = sheet.part(x=margin)
    if height < 1 or plot.width < 8:
        return
    ordered = [sorted(samples) for _, samples, _ in series]
    # One stall would squeeze everything else into a column, so the far tail is gathered in the last.
    fences = [min(s[-1], s[len(s) * 3 // 4] + 4 * (s[len(s) * 3 // 4] - s[len(s) // 4])) for s in ordered]
    axis = Axis.of_times(min(samples[0] for samples in ordered), max(fences))
    span = 2 if plot.width > max(map(len, ordered)) else 1
    for index, (name, _, role) in enumerate(series):
        sheet.put(0, (index + 1) * height - 1, name, role)
        counts = count_bins(ordered[index], axis, plot.width, span)
        draw_columns(plot.part(y=index * height, height=height), counts, role)
    clipped = any(samples[-1] > axis.high for samples in ordered)
    draw_scale(plot.part(y=height * len(series), height=scale_height), axis, "ms+" if clipped else "ms")


class Plot:
    """Points and steps between two labelled axes, at two by four dots a cell."""

    def __init__(self, sheet: Sheet, across: Axis, up: Axis, unit: str = "") -> None:
        self._across, self._up, height = across, up, max(sheet.height - 2, 1)
        rows = sorted({0, height - 1, *([height // 2] if height > 4 else [])})
        labels = {y: up.label(up.at(1 - y / max(height - 1, 1))) for y in rows}
        margin = max(5, *map(len, labels.values()))
        for y in range(height):
            sheet.line(y, [(labels.get(y, "").rjust(margin), "dim"), ("┤" if y in labels else "│", "border")])
        sheet.put(margin, height, "└", "border")
        draw_scale(sheet.part(margin + 1, height), across, unit)
        self._area = sheet.part(margin + 1, 0, height=height)

    def points(self, points: Iterable[Point], role: str) -> None:
        self._draw(map(self._place, points), role)

    def diagonal(self, role: str) -> None:
        width, height = self._area.width, self._area.height
        for x in range(0, width, 2):
            self._area.put(x, round((1 - x / max(width - 1, 1)) * (height - 1)), "·", role)

    def steps(self, points: Sequence[Point], role: str) -> None:
        """Draw a step curve: level from each point to the next."""
        dots = []
        for (x0, y0), (x1, y1) in pairwise(map(self._place, points)):
            dots += [(x, y0) for x in range(x0, x1 + 1)] + [(x1, y) for y in range(min(y0, y1), max(y0, y1))]
        self._draw(dots, role)

    def _place(self, point: Point) -> tuple[int, int]:
        x = self._across.share(point[0]) * (self._area.width * 2 - 1)
        return round(x), round((1 - self._up.share(point[1])) * (self._area.height * 4 - 1))

    def _draw(self, dots: Iterable[tuple[int, int]], role: str) -> None:
        """Draw braille dots. A cell has one colour, so it shows only the last series that reaches it."""
        cells: dict[tuple[int, int], int] = {}
        for x, y in dots:
            cells[x // 2, y // 4] = cells.get((x // 2, y // 4), 0) | DOTS[x % 2][y % 4]
        for (x, y), pattern in cells.items():
            self._area.put(x, y, chr(0x2800 + pattern), role)
