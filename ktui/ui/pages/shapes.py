"""The shapes page: a matrix of how each leading schedule does on every shape."""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ktui.core.formatting import milliseconds
from ktui.core.schedule import describe
from ktui.core.study.portfolio import Portfolio
from ktui.core.study.results import reported_ms
from ktui.core.study.state import StudyState
from ktui.ui.formatting import ratio_text
from ktui.ui.model.session import Row
from ktui.ui.pages.base import Page
from ktui.ui.pages.knobs import heat
from ktui.ui.widgets.base import Hint
from ktui.ui.widgets.cell_grid import Line, Sheet, cells_in, wrap
from ktui.ui.widgets.trial_table.table import Table

CELL = 10
FEWEST_SCHEDULES = 6


class Matrix(NamedTuple):
    ids: list[str]
    regrets: dict[str, dict[str, float]]
    """By schedule and shape."""
    best_ms: dict[str, float]
    single: tuple[str, float] | None
    """The best schedule for all shapes, and its weighted regret."""
    smallest_set: list[str]


def matrix_of(state: StudyState) -> Matrix:
    portfolio = Portfolio(state)
    single, chosen = portfolio.best_single(), portfolio.smallest_set(state.settings.within_percent / 100)
    bests = {shape: best for shape in state.shapes if (best := state.best(shape))}
    wins = [id for id, _ in Counter(best.id for best in bests.values()).most_common()]
    ids = dict.fromkeys([*([single] if single else []), *chosen, *wins, *state.steering.pins])
    for leader in itertools.islice(state.leaders(state.shapes[0]), max(FEWEST_SCHEDULES - len(ids), 0)):
        ids[leader.id] = None
    return Matrix(
        list(ids),
        {id: portfolio.regrets.get(id, {}) for id in ids},
        {shape: reported_ms(state, best) for shape, best in bests.items()},
        (single, portfolio.weighted_regret([single]) or 0.0) if single else None,
        chosen,
    )


class Shapes(Page):
    hints = (("down", "shape"), ("right", "schedule"), ("open", "show in the table"), "pin", "copy", "export", "back")

    def __init__(self, table: Table) -> None:
        super().__init__(table.session)
        self._table, self._id, self._first = table, "", 0
        self._ids: list[str] = []

    def footer(self) -> Iterable[Hint]:
        return self.hints if self._ids else ["back"]

    def chosen(self) -> list[Row]:
        revision, shapes = self.session.state.revision, (self.session.shape, *self.session.state.shapes)
        return next(([found] for shape in shapes if (found := revision.get(shape, self._id))), [])

    def draw(self, sheet: Sheet) -> None:
        session, shapes = self.session, self.session.problem.shapes
        inside = sheet.box(self.labelled("Shapes by schedule"), "time over the shape's best; · untried", margin=0)
        if len(shapes) == 1:
            inside.notice("This study has one shape. The problem's `shapes`, or --shape, can name several.")
            return
        if (matrix := session.analyses.get(matrix_of)) is None or not matrix.ids:
            inside.notice(session.why_no_best if matrix else "")
            return
        self._ids, self._id = matrix.ids, self._id if self._id in matrix.ids else matrix.ids[0]
        labels = [
            " ".join([describe(s.fields), *[s.label] * bool(s.label), *["(held out)"] * s.held_out]) for s in shapes
        ]
        names = min(max(map(cells_in, labels)), inside.width // 2 - 8)
        fit, at = max((inside.width - names - 12) // CELL, 1), matrix.ids.index(self._id)
        self._first = max(min(self._first, at), at - fit + 1)
        ids = matrix.ids[self._first : self._first + fit]
        summary = self._summary(matrix, inside.width - 2)
        grid, below = inside.part(y=1).above(min(len(shapes), inside.height - len(summary) - 2))
        inside.put(2, 0, f"{'shape':<{names}}{'best ms':>9}", "dim")
        for place, id in enumerate(ids):
            pinned = "*" if id in session.state.steering.pins else " "
            inside.line(0, [(pinned, "pin"), (id[:8], "key" if id == self._id else "dim")], names + 12 + place * CELL)
        inside.right(0, [("▸" * (self._first + fit < len(matrix.ids)), "accent")])
        self.index = session.state.shapes.index(session.shape)
        for index, row in self.visible(grid.part(width=names + 12), len(shapes)):
            key = shapes[index].key
            row.part(width=names).put(0, 0, labels[index], "dim" if shapes[index].held_out else "text")
            row.put(names, 0, f"{milliseconds(matrix.best_ms[key]) if key in matrix.best_ms else '-':>9}")
            for place, id in enumerate(ids):
                text, role = self._cell(matrix, id, key)
                grid.put(names + 12 + place * CELL, index - self.top, text.center(CELL), role)
        below.part(1, 1).lines(summary)

    def _cell(self, matrix: Matrix, id: str, shape: str) -> tuple[str, str]:
        if (regret := matrix.regrets[id].get(shape)) is not None:
            return "best" if regret == 0 else ratio_text(1 + regret), heat(1 + regret)
        tried = self.session.state.revision.get(shape, id)
        return ("·", "dim") if tried is None else ("excluded", "dim") if tried.ok else ("failed", "bad")

    def _summary(self, matrix: Matrix, width: int) -> list[Line]:
        lines: list[Line] = []
        if matrix.single:
            behind = f"  {matrix.single[1]:.1%} behind each shape's own best, by weight"
            lines.append([("Best for all: ", "dim"), (matrix.single[0][:8], "good"), (behind, "dim")])
        within = f"Within {self.session.state.settings.within_percent:g}% on every shape: "
        lines.append([(within, "dim"), (", ".join(id[:8] for id in matrix.smallest_set), "good")])
        return lines + [line for row in self.chosen() for line in wrap(f"{row.id[:8]}: {describe(row.config)}", width)]

    def move_to(self, index: int) -> None:
        self.count = len(self.session.state.shapes)
        super().move_to(index)
        self.session.show_shape(self.session.state.shapes[self.index])

    def move_across(self, step: int) -> None:
        if self._ids:
            self._id = self._ids[max(min(self._ids.index(self._id) + step, len(self._ids) - 1), 0)]

    def do_open(self) -> None:
        if self.session.state.revision.get(self.session.shape, self._id):
            self._table.go_to(self._id)
        self.shell.perform("show_table")
