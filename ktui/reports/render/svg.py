"""Drawing axes and marks in SVG.

Colours are CSS classes, so that the style sheet makes them light or dark.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ktui.reports.render.html import escape

WIDTH = 920
TOP = 26
RIGHT = 20
BOTTOM = 42
TICKS = 6
Point = tuple[float, float]


class Scale(NamedTuple):
    low: float
    high: float
    log: bool = False

    @classmethod
    def around(cls, values: Iterable[float], margin: float = 0.06) -> "Scale":
        """A scale that covers positive `values`.

        It is logarithmic if they span more than a factor of five.
        """
        values = list(values)
        low = min(values)
        high = max(values)
        room = max(high / low, 1.2) ** margin
        return cls(low / room, high * room, high > 5 * low)

    def share(self, value: float) -> float:
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def ticks(self, least_step: float = 0.0) -> list[float]:
        """Round values to mark on the axis."""
        if self.log:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            multiples = (1, 2, 5) if len(powers) < 6 else (1,)
            marks = [multiple * 10.0**power for power in powers for multiple in multiples]
        else:
            rough_step = max((self.high - self.low) / TICKS, least_step)
            decade = 10.0 ** math.floor(math.log10(rough_step))
            round_steps = [multiple * decade for multiple in (1, 2, 5, 10)]
            step = next(step for step in round_steps if step >= rough_step)
            first = math.floor(self.low / step)
            last = math.ceil(self.high / step)
            marks = [count * step for count in range(first, last + 1)]
        return [mark for mark in marks if self.low <= mark <= self.high]


def number(value: float) -> str:
    return f"{value:,.6g}" if value < 1e6 else f"{value:,.0f}"


class Canvas:
    """An SVG plot being drawn.

    Its methods take pixels, and `at` converts data coordinates to pixels.
    """

    def __init__(self, title: str, height: float, x: Scale, y: Scale, left: float = 64) -> None:
        self._title = title
        self._height = height
        self._x = x
        self._y = y
        self.left = left
        self.right = WIDTH - RIGHT
        self.top = TOP
        self.bottom = height - BOTTOM
        self._marks: list[str] = []

    def at(self, x: float, y: float) -> Point:
        across = self.left + self._x.share(x) * (self.right - self.left)
        down = self.bottom - self._y.share(y) * (self.bottom - self.top)
        return across, down

    def x_axis(
        self,
        title: str,
        label: Callable[[float], str] = number,
        least_step: float = 0.0,
        grid: bool = True,
    ) -> None:
        for tick in self._x.ticks(least_step):
            x = self.at(tick, self._y.low)[0]
            self.line([(x, self.top if grid else self.bottom - 4), (x, self.bottom)], "grid")
            self.text((x, self.bottom + 16), label(tick), "middle")
        self.line([(self.left, self.bottom), (self.right, self.bottom)], "grid")
        self.text(((self.left + self.right) / 2, self.bottom + 34), title, "middle")

    def y_axis(self, title: str, label: Callable[[float], str] = number) -> None:
        for tick in self._y.ticks():
            y = self.at(self._x.low, tick)[1]
            self.line([(self.left, y), (self.right, y)], "grid")
            self.text((self.left - 8, y + 4), label(tick), "end")
        self.text((self.left, self.top - 12), title)

    def line(self, points: Sequence[Point], style: str) -> None:
        listed = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self._marks.append(f'<polyline class="{style}" points="{listed}"/>')

    def dot(self, point: Point, style: str, radius: float = 2.5, hint: str = "") -> None:
        place = f'cx="{point[0]:.1f}" cy="{point[1]:.1f}" r="{radius}"'
        self._marks.append(f'<circle class="{style}" {place}>{_hint(hint)}</circle>')

    def bar(self, corner: Point, width: float, height: float, style: str, hint: str = "") -> None:
        place = f'x="{corner[0]:.1f}" y="{corner[1]:.1f}"'
        size = f'width="{width:.1f}" height="{height:.1f}"'
        self._marks.append(f'<rect class="{style}" {place} {size} rx="2">{_hint(hint)}</rect>')

    def text(self, point: Point, text: str, anchor: str = "start", style: str = "plain") -> None:
        place = f'x="{point[0]:.1f}" y="{point[1]:.1f}" text-anchor="{anchor}"'
        self._marks.append(f'<text class="{style}" {place}>{escape(text)}</text>')

    def svg(self) -> str:
        frame = f'viewBox="0 0 {WIDTH} {self._height:.0f}"'
        label = f'role="img" aria-label="{escape(self._title)}"'
        return f"<svg {frame} {label}>{''.join(self._marks)}</svg>"


def _hint(text: str) -> str:
    return f"<title>{escape(text)}</title>" if text else ""
