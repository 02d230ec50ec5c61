"""The history page: each revision's best schedule, its verdict and the diff that made it."""

from collections.abc import Iterator

from ktui.analysis.revision_diffs import RevisionResult, history
from ktui.core.formatting import milliseconds
from ktui.core.schedule import describe
from ktui.ui.modals.base import Pager, copy
from ktui.ui.pages.base import ListPage
from ktui.ui.widgets.base import Hint
from ktui.ui.widgets.cell_grid import Line, Sheet, wrap

VERDICT_ROLES = {"kept": "good", "reverted": "warn", "failed": "bad", "open": "accent"}
DIFF_ROLES = {"+++": "strong", "---": "strong", "@@": "accent", "+": "good", "-": "bad", "": "dim"}


class History(ListPage[RevisionResult]):
    @property
    def _diff(self) -> str:
        return self.items[self.index].diff if self.items else ""

    def footer(self) -> Iterator[Hint]:
        if self._diff:
            yield from (("open", "whole diff"), ("copy", "copy diff"))
        if self.session.edited:
            yield "resume", "tune the edit"
        yield "back"

    def draw(self, sheet: Sheet) -> None:
        session = self.session
        self.items = results = (session.analyses.get(history) or [])[::-1]
        upper, lower = sheet.above(min(len(results) + 3, sheet.height * 2 // 5))
        inside = upper.box(self.labelled("Revisions"), margin=0)
        inside.put(2, 0, f"{'rev':>3}  {'verdict':<9}{'best ms':>8}{'trials':>8}  why", "dim")
        for index, row in self.visible(inside.part(y=1), len(results)):
            result = results[index]
            ms = milliseconds(result.best_ms[session.shape]) if session.shape in result.best_ms else "-"
            number = (f"{result.number:3}  ", "strong" if result.number == session.problem.number else "dim")
            verdict = (f"{result.verdict:<9}", VERDICT_ROLES[result.verdict])
            row.line(0, [number, verdict, (f"{ms:>8}{result.trials:8,}  ", "text"), (result.reason, "dim")])
        if not results:
            return
        result = results[self.index]
        changed = f"changed: {', '.join(result.changed)}" if result.changed else ""
        inside = lower.box(f"Revision {result.number}", changed)
        if best := result.best.get(session.shape):
            inside = inside.lines([*wrap(f"Best: {best.id[:8]} {describe(best.config)}", inside.width), []])
        if result.diff:
            inside.lines(diff_lines(result.diff, inside.height))
        elif len(results) == 1:
            key = self.shell.keymap.key("resume")
            inside.notice(f"Edit the kernel and save it. {key} then tunes the new revision, from this one's leaders.")
        else:
            inside.notice("The first revision." if result is results[-1] else "The source is the same as before.")

    def do_open(self) -> None:
        if diff := self._diff:
            title = f"Revision {self.items[self.index].number}"
            self.shell.open(Pager(self.shell, title, {"": lambda _: diff_lines(diff)}))

    def do_copy(self) -> None:
        if self._diff:
            copy(self.shell, "the diff", self._diff)


def diff_lines(diff: str, most: int | None = None) -> list[Line]:
    return [
        [(line.expandtabs(4), next(role for start, role in DIFF_ROLES.items() if line.startswith(start)))]
        for line in diff.splitlines()[:most]
    ]
