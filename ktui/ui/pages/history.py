"""The history page: each revision's best schedule, its verdict and the diff that made it."""

from collections.abc import Iterator

from textual.app import ComposeResult

from ktui.analysis.revision_diffs import RevisionResult, history
from ktui.core.formatting import duration
from ktui.core.schedule import describe
from ktui.ui.highlight import highlight
from ktui.ui.modals.pager import Pager, copy
from ktui.ui.model.session import Session
from ktui.ui.pages.base import ListPage
from ktui.ui.shell import Hint
from ktui.ui.text import BLANK, Line, notice, wrap
from ktui.ui.widgets.panel import Card, Panel
from ktui.ui.widgets.row_list import ListRow, RowList

VERDICT_ROLES = {"kept": "good", "reverted": "warn", "failed": "bad", "open": "accent"}


class History(ListPage[RevisionResult]):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        heads = [[(f"  {'rev':>3}  {'verdict':<9}{'best':>9}{'trials':>8}  why", "dim")]]
        self._revisions = Panel(
            lambda *_: Card(heads, session.labelled("Revisions")),
            RowList(self, self._rows),
            id="revisions",
            classes="framed flush",
        )

    def compose(self) -> ComposeResult:
        yield self._revisions
        yield Panel(self._revision_card, classes="framed")

    def catch_up(self) -> None:
        self.items = (self.session.analyses.get(history) or [])[::-1]
        self.count = len(self.items)
        self._revisions.styles.height = max(len(self.items), 1) + 3

    @property
    def _diff(self) -> str:
        return self.items[self.index].diff if self.items else ""

    def footer(self) -> Iterator[Hint]:
        if self._diff:
            yield from (("open", "whole diff"), ("copy", "copy diff"))
        if self.session.edited:
            yield "resume", "tune the edit"
        yield "back"

    def _rows(self, width: int) -> list[ListRow]:
        return [[self._row(result)] for result in self.items]

    def _row(self, result: RevisionResult) -> Line:
        best_ms = result.best_ms.get(self.session.shape)
        time = "-" if best_ms is None else duration(best_ms)
        is_current = result.number == self.session.problem.number
        return [
            (f"{result.number:3}  ", "strong" if is_current else "dim"),
            (f"{result.verdict:<9}", VERDICT_ROLES[result.verdict]),
            (f"{time:>9}{result.trials:8,}  ", "text"),
            (result.reason, "dim"),
        ]

    def _revision_card(self, width: int, height: int) -> Card:
        result = self.selected
        if result is None:
            return Card()
        lines: list[Line] = []
        best = result.best.get(self.session.shape)
        if best:
            lines += [*wrap(f"Best: {best.id[:8]} {describe(best.config)}", width), BLANK]
        if result.diff:
            in_sight = result.diff.split("\n", height)[:height]
            lines += highlight("\n".join(in_sight), "diff").lines
        else:
            lines += notice(self._why_no_diff(result), width, height - len(lines))
        changed = f"changed: {', '.join(result.changed)}" if result.changed else ""
        return Card(lines, f"Revision {result.number}", changed)

    def _why_no_diff(self, result: RevisionResult) -> str:
        if len(self.items) == 1:
            key = self.shell.keymap.key("resume")
            return (
                f"Edit the kernel and save it. {key} then tunes the new revision, from this one's "
                "leaders."
            )
        if result is self.items[-1]:
            return "The first revision."
        return "The source is the same as before."

    def do_open(self) -> None:
        diff = self._diff
        if diff:
            title = f"Revision {self.items[self.index].number}"
            self.shell.open(Pager(self.shell, title, {"": highlight(diff, "diff")}))

    def do_copy(self) -> None:
        if self._diff:
            copy(self.shell, "the diff", self._diff)
