"""The shapes page: a matrix of how each leading schedule does on every shape."""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from textual import events
from textual.app import ComposeResult

from ktui.core.formatting import duration
from ktui.core.problem.shape import Shape
from ktui.core.schedule import describe
from ktui.core.study.candidate import Candidate
from ktui.core.study.portfolio import Portfolio
from ktui.core.study.results import ShapeResults, reported_ms
from ktui.core.study.state import StudyState
from ktui.core.study.wording import ratio_text
from ktui.ui.messages import RowClicked
from ktui.ui.model.session import Row
from ktui.ui.pages.base import Page
from ktui.ui.shell import Hint
from ktui.ui.text import BLANK, Line, cells_in, fit, indented, notice, spread, tint, wrap
from ktui.ui.widgets.grid import grid
from ktui.ui.widgets.heat_map import around, heat
from ktui.ui.widgets.panel import Card, Panel
from ktui.ui.widgets.trial_table.table import Table

CELL = 10
FEWEST_SCHEDULES = 6


class Matrix(NamedTuple):
    ids: list[str]
    regrets: dict[str, dict[str, float]]
    """By schedule and shape."""
    best_ms: dict[str, float]
    best_ids: dict[str, str]
    single: tuple[str, float] | None
    """The best schedule for all shapes, and its weighted regret."""
    smallest_set: list[str]


def matrix_of(state: StudyState) -> Matrix:
    """The regrets of the picks across shapes, of each shape's winner, and of the pins."""
    portfolio = Portfolio(state)
    single = portfolio.best_single()
    smallest_set = portfolio.smallest_set(state.settings.within_percent / 100)
    bests = list(filter(None, map(state.best, state.shapes)))
    most_wins_first = [id for id, _ in Counter(best.id for best in bests).most_common()]
    ids = [single] if single else []
    ids = list(dict.fromkeys([*ids, *smallest_set, *most_wins_first, *state.steering.pins]))
    spare_columns = max(FEWEST_SCHEDULES - len(ids), 0)
    for leader in itertools.islice(state.leaders(state.shapes[0]), spare_columns):
        if leader.id not in ids:
            ids.append(leader.id)
    return Matrix(
        ids,
        {id: portfolio.regrets.get(id, {}) for id in ids},
        {best.shape: reported_ms(state, best) for best in bests},
        {best.shape: best.id for best in bests},
        (single, portfolio.weighted_regret([single]) or 0.0) if single else None,
        smallest_set,
    )


def _label(state: StudyState, shape: Shape) -> str:
    label = state.revision.shape_names[shape.key]
    if shape.label:
        label += f" {shape.label}"
    if shape.held_out:
        label += " (held out)"
    return label


class Shapes(Page):
    hints = (
        ("down", "shape"),
        ("right", "schedule"),
        ("open", "show in the table"),
        "pin",
        "copy",
        "export",
        "back",
    )

    def __init__(self, table: Table) -> None:
        super().__init__(table.session)
        self._table = table
        self._chosen_id = ""
        self._first = 0
        self._ids: list[str] = []
        self._matrix: Matrix | None = None
        self._in_sight: list[int] = []

    def compose(self) -> ComposeResult:
        yield Panel(self._card, classes="framed flush")

    def catch_up(self) -> None:
        session = self.session
        self._matrix = session.analyses.get(matrix_of) if len(session.state.shapes) > 1 else None
        self._ids = self._matrix.ids if self._matrix else []
        self._chosen_id = (
            self._chosen_id if self._chosen_id in self._ids else next(iter(self._ids), "")
        )
        self.index = session.state.shapes.index(session.shape)
        self.count = len(session.state.shapes)

    def on_click(self, event: events.Click) -> None:
        line = event.screen_y - self.region.y - 2
        if 0 <= line < len(self._in_sight):
            self.shell.post_message(RowClicked(self, self._in_sight[line]))

    def footer(self) -> Iterable[Hint]:
        return self.hints if self._ids else ["back"]

    def chosen(self) -> list[Row]:
        trial = self._trial_of(self._chosen_id)
        return [trial] if trial else []

    def _trial_of(self, id: str) -> Candidate | None:
        """A schedule's trial on the current shape, or else on the first shape that has one."""
        for shape in (self.session.shape, *self.session.state.shapes):
            found = self.session.state.revision.get(shape, id)
            if found:
                return found
        return None

    def _card(self, width: int, height: int) -> Card:
        if self._matrix and self._matrix.ids:
            lines = self._matrix_lines(self._matrix, width, height)
        else:
            lines = notice(self._why_empty(), width, height)
        title = self.session.labelled("Shapes by schedule")
        return Card(lines, title, "time over the shape's best; · untried")

    def _why_empty(self) -> str:
        if len(self.session.problem.shapes) == 1:
            return "This study has one shape. The problem's `shapes`, or --shape, can name several."
        return self.session.why_no_best if self._matrix else ""

    def _matrix_lines(self, matrix: Matrix, width: int, height: int) -> list[Line]:
        """The shapes and schedules that fit, scrolled so that the chosen ones are in sight."""
        shapes = self.session.problem.shapes
        longest_label = max(cells_in(_label(self.session.state, shape)) for shape in shapes)
        label_width = max(min(longest_label, width // 2 - 8), 1)
        column_count = max((width - label_width - 12) // CELL, 1)
        chosen_column = matrix.ids.index(self._chosen_id)
        self._first = max(min(self._first, chosen_column), chosen_column - column_count + 1)
        ids = matrix.ids[self._first : self._first + column_count]
        more = [] if ids[-1] == matrix.ids[-1] else [("▸", "accent")]
        head = spread(self._head(ids, label_width), more, width)
        summary = self._summary(matrix)
        chosen = self._chosen_lines(width - 2)
        self._in_sight = around(
            list(range(len(shapes))), self.index, height - len(summary) - len(chosen) - 2
        )
        self.screenful = len(self._in_sight)
        rows = [self._row(matrix, index, ids, label_width) for index in self._in_sight]
        lines = [head, *rows, BLANK, *indented(summary)]
        legend = self._legend(matrix, ids)
        if len(lines) + len(legend) < height:
            lines += [BLANK, *indented(legend)]
        else:
            lines += indented(chosen)
        if len(lines) + len(self._in_sight) + 2 <= height:
            lines += [BLANK, *indented(self._winners())]
        return lines

    def _winners(self) -> list[Line]:
        """A row for each shape in sight, with its own best schedule."""
        state = self.session.state
        is_captured = self.session.problem.autotuned is not None
        rows = []
        for index in self._in_sight:
            shape = state.shapes[index]
            best = state.best(shape)
            if best is None:
                continue
            rival = state.authors_best(shape) if is_captured else state.default(shape)
            gain = ShapeResults(state, shape, best).ratio(rival) if rival else None
            rows.append(
                [
                    (state.revision.shape_names[shape], "text"),
                    (f"{len(state.revision.by_shape[shape]):,}", "text"),
                    (best.id[:8], "good"),
                    (ratio_text(gain) if gain else "", "strong"),
                ]
            )
        gain_heading = "over the author's" if is_captured else "over default"
        return grid(["shape", "trials", "its best", gain_heading], rows, "<><>")

    def _legend(self, matrix: Matrix, ids: list[str]) -> list[Line]:
        """A row for each schedule in sight: how many shapes it wins, its worst, and its knobs."""
        wins = Counter(matrix.best_ids.values())
        rows = []
        for id in ids:
            trial = self._trial_of(id)
            regrets = list(matrix.regrets[id].values())
            worst = ratio_text(1 + max(regrets)) if regrets else ""
            is_chosen = id == self._chosen_id
            rows.append(
                [
                    (id[:8], "key" if is_chosen else "dim"),
                    (str(wins[id]), "text"),
                    (f"{len(regrets)} of {len(self.session.state.shapes)}", "text"),
                    (worst, "text"),
                    (describe(trial.config) if trial else "", "strong" if is_chosen else "text"),
                ]
            )
        return grid(["schedule", "wins", "timed on", "at worst", "knobs"], rows, "<>>><")

    def _head(self, ids: list[str], label_width: int) -> Line:
        line = [(f"  {fit('shape', label_width)}{'best':>9} ", "dim")]
        for id in ids:
            line.append(("*" if id in self.session.state.steering.pins else " ", "pin"))
            line.append((f"{id[:8]} ", "key" if id == self._chosen_id else "dim"))
        return line

    def _row(self, matrix: Matrix, index: int, ids: list[str], label_width: int) -> Line:
        shape = self.session.problem.shapes[index]
        is_current = index == self.index
        time = duration(matrix.best_ms[shape.key]) if shape.key in matrix.best_ms else "-"
        line = [
            ("▸ " if is_current else "  ", "accent"),
            (
                fit(_label(self.session.state, shape), label_width),
                "dim" if shape.held_out else "text",
            ),
            (f"{time:>9} ", "text"),
        ]
        if is_current:
            line = tint(line, "cursor", label_width + 12)
        for id in ids:
            text, role = self._cell(matrix, id, shape.key)
            line.append((text.center(CELL), role))
        return line

    def _cell(self, matrix: Matrix, id: str, shape: str) -> tuple[str, str]:
        regret = matrix.regrets[id].get(shape)
        if regret is not None:
            text = "best" if id == matrix.best_ids.get(shape) else ratio_text(1 + regret)
            return text, heat(1 + regret)
        tried = self.session.state.revision.get(shape, id)
        if tried is None:
            return "·", "dim"
        if tried.ok:
            return "excluded", "dim"
        return "failed", "bad"

    def _summary(self, matrix: Matrix) -> list[Line]:
        lines: list[Line] = []
        if matrix.single:
            behind = f"  {matrix.single[1]:.1%} behind each shape's own best, by weight"
            lines.append(
                [("Best for all: ", "dim"), (matrix.single[0][:8], "good"), (behind, "dim")]
            )
        within = f"Within {self.session.state.settings.within_percent:g}% on every shape: "
        lines.append([(within, "dim"), (", ".join(id[:8] for id in matrix.smallest_set), "good")])
        return lines

    def _chosen_lines(self, width: int) -> list[Line]:
        trial = self._trial_of(self._chosen_id)
        return wrap(f"{trial.id[:8]}: {describe(trial.config)}", width) if trial else []

    def move_to(self, index: int) -> None:
        self.count = len(self.session.state.shapes)
        super().move_to(index)
        self.session.show_shape(self.session.state.shapes[self.index])

    def move_across(self, step: int) -> None:
        if self._ids:
            self._chosen_id = self._ids[
                max(min(self._ids.index(self._chosen_id) + step, len(self._ids) - 1), 0)
            ]

    def do_open(self) -> None:
        if self.session.state.revision.get(self.session.shape, self._chosen_id):
            self._table.go_to(self._chosen_id)
        self.shell.perform("show_table")
