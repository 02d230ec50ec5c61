"""The dialog that compares schedules side by side, each against the first."""

from collections.abc import Iterable
from functools import partial

from textual.geometry import Size
from textual.widget import Widget

from ktui.core.formatting import duration
from ktui.core.statistics import median_interval
from ktui.core.study.candidate import Candidate
from ktui.core.study.wording import TIE_RULE, tie_margin
from ktui.ui.actions.steer import retime
from ktui.ui.messages import CloseDialog
from ktui.ui.modals.dialog import KeyedDialog
from ktui.ui.model.session import Session
from ktui.ui.pages.schedule_tables import VERDICT_ROLES
from ktui.ui.shell import Handler
from ktui.ui.text import BLANK, Line, Span, cells_in, fit, flow, wrap
from ktui.ui.widgets.charts import SamplesChart, Series
from ktui.ui.widgets.text_view import TextView
from ktui.ui.widgets.trial_table.columns import columns

ROLES = ("good", "second", "accent", "pin")
MOST_COMPARED = len(ROLES)
CELL = 12


class CompareDialog(KeyedDialog):
    hints = (("retime", "race them"), ("back", "close"))

    def __init__(self, session: Session, field: list[Candidate]) -> None:
        super().__init__(session.shell, "Compare")
        self._session = session
        self._compared = field
        self._text = TextView()
        self._chart = SamplesChart(self._series)
        self.do_retime = partial(retime, session, list(field))

    def body(self) -> Iterable[Widget]:
        return self._text, self._chart

    def handler(self, command: str) -> Handler | None:
        return super().handler(command) or self._text.handler(command)

    def note(self) -> str:
        return "  ".join(filter(None, [self._text.more, self._session.timing_label]))

    def measure(self, room: Size) -> tuple[int, int]:
        session = self._session
        width = min(74 if room.width < 104 else 100, room.width)
        field = list(filter(None, map(session.latest, self._compared)))
        if not field:
            # Another viewer has opened a new revision.
            session.shell.post_message(CloseDialog(self))
            return width, 1
        self._compared = field
        if room.height > 26:
            chart_height = 3 * len(field) + 2
        elif room.height >= 16:
            chart_height = len(field) + 1
        else:
            chart_height = 0
        self._chart.styles.height = chart_height
        lines = [*self._verdicts(width), BLANK, *self._figures(width)]
        self._text.set_lines(lines, room.height - chart_height)
        return width, len(lines) + chart_height + 1

    def _series(self) -> list[Series]:
        pairs = zip(self._compared, ROLES, strict=False)
        return [(c.id[:8], self._session.timed(c).samples_ms, role) for c, role in pairs]

    def _verdicts(self, width: int) -> list[Line]:
        first = self._compared[0]
        lines = list[Line]()
        apart = []
        has_tie = False
        for candidate in self._compared[1:]:
            versus, raced = self._session.versus(candidate, first)
            link = {"tied": "with", "unclear": "against"}.get(versus.verdict, "than")
            verdict = (versus.verdict.upper(), f"strong {VERDICT_ROLES[versus.verdict]}")
            sentence = [
                (f"{candidate.id[:8]} is ", "text"),
                verdict,
                (f" {link} {first.id[:8]}:", "text"),
            ]
            figures = [
                f"{versus.ratio:.3f}x its time",
                f"(95%: {versus.low:.3f} to {versus.high:.3f})",
            ]
            if versus.verdict == "tied":
                has_tie = True
                figures.insert(0, f"within {tie_margin(versus)},")
            lines += flow(width, [sentence, *([(figure, "text")] for figure in figures)], " ")
            if not raced:
                apart.append(candidate.id[:8])
        if has_tie:
            lines += wrap(TIE_RULE, width, "dim")
        how = f"Timed apart from {first.id[:8]}, so drift can mislead: {', '.join(apart)}."
        return lines + wrap(how if apart else "From races in which they took turns.", width, "dim")

    def _figures(self, width: int) -> list[Line]:
        """The table of knobs and figures, with a column for each schedule."""
        rows, shared = self._figure_rows()
        name_width = min(max(cells_in(name) for name, _, _ in rows), width // 4)
        widest = max(cells_in(cell) for _, cells, _ in rows for cell in cells)
        cell_width = min(max(widest + 1, CELL), (width - name_width) // len(self._compared) - 1)

        def cell(text: str, role: str) -> Span:
            return f" {fit(text, cell_width, '>')}", role

        ids = [candidate.id[:8] for candidate in self._compared]
        lines: list[Line] = [[(" " * name_width, "text"), *map(cell, ids, ROLES)]]
        for name, texts, role in rows:
            lines.append([(fit(name, name_width), "dim"), *(cell(text, role) for text in texts)])
        if shared:
            lines += wrap(f"same: {' '.join(shared)}", width, "dim", indent="      ")
        return lines

    def _figure_rows(self) -> tuple[list[tuple[str, list[str], str]], list[str]]:
        """Each row's name, cells and role; and the knobs that all the schedules have alike."""
        samples = [self._session.timed(candidate).samples_ms for candidate in self._compared]
        rows = []
        shared = []
        for column in columns(self._session):
            cells = [column.text(candidate) for candidate in self._compared]
            if column.is_knob and len(set(cells)) == 1:
                shared.append(f"{column.name}={cells[0]}")
            elif column.figure not in ("id", "ratio", "trial", "abs_err"):
                rows.append((column.name, cells, "strong" if column.is_knob else "text"))
            if column.figure == "time" and min(map(len, samples)) > 1:
                intervals = [median_interval(samples_ms) for samples_ms in samples]
                rows.append(("95% from", [duration(low) for low, _ in intervals], "dim"))
                rows.append(("95% to", [duration(high) for _, high in intervals], "dim"))
        return rows, shared
