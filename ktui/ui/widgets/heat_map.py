"""Cells that are coloured by a cost, and the map of them for two knobs."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from ktui.analysis.value_costs import Cost
from ktui.core.schedule import Value
from ktui.core.study.wording import ratio_text
from ktui.ui.text import Line, Span, cells_in, fit
from ktui.ui.theme import HEAT

T = TypeVar("T")
HEAT_STEPS = (1.02, 1.1, 1.3, 2.0)
"""The ratios to the best at which a cell takes the next colour."""
NARROWEST_CELL = 7
WIDEST_CELL = 20
TALLEST_CELL = 9
WIDEST_LABEL = 12
UNTRIED = "·"


def heat(ratio: float) -> str:
    return HEAT[bisect_left(HEAT_STEPS, ratio)]


def cost_span(cost: Cost) -> Span:
    """A cost as text and a role. Where there is no ratio, a word says why."""
    if cost.ratio:
        return ratio_text(cost.ratio), heat(cost.ratio)
    if not cost.trials:
        return UNTRIED, "dim"
    if cost.failures == cost.trials:
        return "failed", "bad"
    return "barred", "dim"


class MapAxis(NamedTuple):
    """One knob of a heat map."""

    values: list[Value]
    best: Value

    def in_sight(self, count: int) -> list[Value]:
        return around(self.values, self.values.index(self.best), count)


def heat_map(
    costs: Mapping[tuple[Value, ...], Cost], down: MapAxis, across: MapAxis, width: int, height: int
) -> list[Line]:
    """The cost of each pair of values around the best's, in cells that fill the room."""
    label_width = min(max(cells_in(str(value)) for value in down.values), WIDEST_LABEL) + 1
    rows = down.in_sight(height - 1)
    columns = across.in_sight((width - label_width) // NARROWEST_CELL)
    cell_width = max(min((width - label_width) // len(columns), WIDEST_CELL), 2)
    cell_height = max(min((height - 1) // len(rows), TALLEST_CELL), 1)
    if cell_height % 2 == 0:
        cell_height -= 1  # So that the figure has a middle line.
    is_cut = len(rows) < len(down.values) or len(columns) < len(across.values)
    corner = (fit("…" if is_cut else "", label_width), "accent")
    heads = [(f"{fit(str(column), cell_width - 1, '^')} ", "dim") for column in columns]
    lines: list[Line] = [[corner, *heads]]
    for row in rows:
        spans = [cost_span(costs.get((row, column), Cost())) for column in columns]
        padding = [(" " * label_width, "text"), *((" " * cell_width, role) for _, role in spans)]
        label = (f"{fit(str(row), label_width - 1, '>')} ", "dim")
        figures = [label, *((fit(text, cell_width, "^"), role) for text, role in spans)]
        margin = [padding] * (cell_height // 2)
        lines += [*margin, figures, *margin]
    return lines


def around(values: list[T], index: int, count: int) -> list[T]:
    """`count` adjacent values, with the one at `index` as near their middle as it can be."""
    start = max(min(index - count // 2, len(values) - count), 0)
    return values[start : start + max(count, 1)]
