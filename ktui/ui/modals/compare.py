"""The dialog that compares schedules side by side, each against the first."""

from functools import partial

from ktui.core.formatting import milliseconds
from ktui.core.statistics import median_interval
from ktui.core.study.revision import Candidate
from ktui.ui.actions.steer import retime
from ktui.ui.modals.base import FRAME, Text, panel
from ktui.ui.model.session import Session
from ktui.ui.pages.schedule import VERDICT_ROLES
from ktui.ui.widgets.cell_grid import Line, Sheet, cells_in, fit, flow, wrap
from ktui.ui.widgets.charts import draw_samples
from ktui.ui.widgets.trial_table.columns import columns

ROLES = ("good", "second", "accent", "pin")
MOST_COMPARED = len(ROLES)
CELL = 12


class CompareDialog(Text):
    def __init__(self, session: Session, field: list[Candidate]) -> None:
        self._session, self._field = session, field
        self.do_retime = partial(retime, session, list(field))

    def draw(self, sheet: Sheet) -> None:
        session = self._session
        if not (field := list(filter(None, map(session.latest, self._field)))):
            session.shell.post(session.shell.dismiss)  # Another viewer has opened a new revision.
            return
        self._field = field
        width = min(74 if sheet.width < 110 else 100, sheet.width - FRAME)
        lines = [*self._verdicts(width), [], *self._figures(width)]
        height = len(field) * 3 + 2 if sheet.height > 30 else len(field) + 1 if sheet.height >= 20 else 0
        hints = [("retime", "race them"), ("back", "close")]
        inside = panel(sheet, session.shell, "Compare", (width, len(lines) + height + 1), hints, session.timing_label)
        text, picture = inside.above(inside.height - height)
        self.show(text, lines)
        series = [(c.id[:8], session.timed(c).samples_ms, role) for c, role in zip(field, ROLES, strict=False)]
        draw_samples(picture, series)

    def _verdicts(self, width: int) -> list[Line]:
        first, lines, apart = self._field[0], list[Line](), []
        for candidate in self._field[1:]:
            versus, raced = self._session.versus(candidate, first)
            link = {"tied": "with", "unclear": "against"}.get(versus.verdict, "than")
            verdict = (versus.verdict.upper(), f"strong {VERDICT_ROLES[versus.verdict]}")
            sentence = [(f"{candidate.id[:8]} is ", "text"), verdict, (f" {link} {first.id[:8]}:", "text")]
            figures = f"{versus.ratio:.3f}x its time", f"(95% CI {versus.low:.3f}-{versus.high:.3f})"
            lines += flow(width, [sentence, *([(figure, "text")] for figure in figures)], " ")
            if not raced:
                apart.append(candidate.id[:8])
        how = f"Timed apart from {first.id[:8]}, so drift can mislead: {', '.join(apart)}."
        return lines + wrap(how if apart else "From races in which they took turns.", width, "dim")

    def _figures(self, width: int) -> list[Line]:
        """The table of knobs and figures. Knobs with the same value in every schedule share one line."""
        session, field = self._session, self._field
        intervals = [median_interval(session.timed(candidate).samples_ms) for candidate in field]
        rows: list[tuple[str, list[str], str]] = []
        shared = []
        for column in columns(session):
            cells = [column.text(candidate) for candidate in field]
            if column.is_knob and len(set(cells)) == 1:
                shared.append(f"{column.name}={cells[0]}")
            elif column.figure not in ("id", "ratio", "trial"):
                rows.append((column.name, cells, "strong" if column.is_knob else "text"))
            if column.figure == "ms" and all(len(session.timed(candidate).samples_ms) > 1 for candidate in field):
                rows.append(("95% CI from", [milliseconds(low) for low, _ in intervals], "dim"))
                rows.append(("95% CI to", [milliseconds(high) for _, high in intervals], "dim"))
        names = min(max(cells_in(name) for name, _, _ in rows), width // 4)
        widest = max(cells_in(cell) for _, cells, _ in rows for cell in cells)
        room = min(max(widest + 1, CELL), (width - names) // len(field) - 1)
        heads = [(f" {fit(c.id[:8], room, '>')}", role) for c, role in zip(field, ROLES, strict=False)]
        lines: list[Line] = [[(" " * names, "text"), *heads]]
        for name, cells, role in rows:
            lines.append([(fit(name, names), "dim"), *((f" {fit(cell, room, '>')}", role) for cell in cells)])
        return lines + (wrap(f"same: {' '.join(shared)}", width, "dim", indent="      ") if shared else [])
