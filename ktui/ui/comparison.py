"""Schedules side by side, with a verdict on each against the first."""

from functools import partial

from ktui.core.revision import Candidate
from ktui.core.statistics import median_interval
from ktui.core.wording import milliseconds
from ktui.ui.charts import draw_samples
from ktui.ui.columns import columns
from ktui.ui.dialogs import Text, panel
from ktui.ui.pages.schedule import VERDICT_ROLES
from ktui.ui.session import Session
from ktui.ui.sheet import Line, Sheet, wrap
from ktui.ui.steering import retime

MOST = 4
CELL = 15
ROLES = ("good", "second", "accent", "pin")


class SideBySide(Text):
    def __init__(self, session: Session, field: list[Candidate]) -> None:
        self._session, self._field = session, field
        self.do_retime = partial(retime, session, list(field))

    def draw(self, sheet: Sheet) -> None:
        session, field = self._session, self._field
        if session.state.revision.get(session.shape, field[0].id) is not field[0]:
            session.shell.post(session.shell.dismiss)  # Another viewer has opened a new revision.
            return
        width = 74 if sheet.width < 110 else 100
        lines, title = [*self._verdicts(width), [], *self._figures()], "Compare"
        height = len(field) * (3 if sheet.height > 30 else 1) + 2
        size = width, len(lines) + height + 1
        inside = panel(
            sheet, session.shell, title, size, [("retime", "race them"), ("back", "close")], session.timing_label
        )
        text, picture = inside.above(inside.height - height)
        self.show(text, lines)
        draw_samples(
            picture, [(c.id[:8], session.timed(c).samples_ms, role) for c, role in zip(field, ROLES, strict=False)]
        )

    def _verdicts(self, width: int) -> list[Line]:
        first, lines = self._field[0], list[Line]()
        for candidate in self._field[1:]:
            versus, raced = self._session.versus(candidate, first)
            link = {"tied": "with", "unclear": "against"}.get(versus.verdict, "than")
            figures = f": {versus.ratio:.3f}x its time (95% CI {versus.low:.3f}-{versus.high:.3f})"
            verdict = (versus.verdict.upper(), f"strong {VERDICT_ROLES[versus.verdict]}")
            lines.append([(f"{candidate.id[:8]} is ", "text"), verdict, (f" {link} {first.id[:8]}{figures}", "text")])
            how = "From a race in which they took turns." if raced else "They were timed apart, so drift can mislead."
            lines += wrap(how, width, "dim")
        return lines

    def _figures(self) -> list[Line]:
        """Knobs that all share take one line together."""
        session, field = self._session, self._field
        rows = {
            c.name: [c.text(row) for row in field] for c in columns(session)[1:] if c.name not in ("ratio", "trial")
        }
        intervals = (median_interval(session.timed(candidate).samples_ms) for candidate in field)
        rows = {"ms": rows["ms"], "95% CI": ["-".join(map(milliseconds, ends)) for ends in intervals]} | rows
        shared = [name for name in session.problem.knobs if len(set(rows[name])) == 1]
        names = min(max(len(name) for name in rows if name not in shared), 24)
        heads = [(candidate.id[:8].rjust(CELL), role) for candidate, role in zip(field, ROLES, strict=False)]
        lines: list[Line] = [[(" " * names, "text"), *heads]]
        for name, cells in rows.items():
            if name not in shared:
                role = "strong" if name in session.problem.knobs else "text"
                lines.append([(name[:names].ljust(names), "dim"), *((cell.rjust(CELL), role) for cell in cells)])
        same = " ".join(f"{name}={rows[name][0]}" for name in shared)
        return lines + (wrap(f"same: {same}", 74, "dim", indent="      ") if shared else [])
