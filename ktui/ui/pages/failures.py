"""The failures page: failures grouped by cause, with their common knob values, logs and reproduction commands."""

import shlex
import sys
from typing import NamedTuple

from ktui.analysis.failure_groups import failure_groups
from ktui.core.failure import cause
from ktui.core.schedule import describe
from ktui.core.states import Status
from ktui.core.study.events import Pruned
from ktui.core.study.revision import Candidate
from ktui.core.study.state import StudyState
from ktui.ui.modals.base import Pager, copy
from ktui.ui.model.session import Row, Session
from ktui.ui.pages.base import ListPage
from ktui.ui.widgets.cell_grid import Line, Sheet, width_of, wrap
from ktui.ui.widgets.trial_table.columns import STATUS_WORDS


class Group(NamedTuple):
    key: str
    status: Status
    cause: str
    members: list[Candidate] | list[Pruned]
    pattern: str | None = None


def groups_of(state: StudyState) -> list[Group]:
    failed = [
        Group(cause(g.status, g.example.reason), g.status, g.cause, g.members, g.pattern) for g in failure_groups(state)
    ]
    pruned: dict[str, list[Pruned]] = {}
    for event in state.revision.pruned.values():
        pruned.setdefault(cause(Status.PRUNED, event.reason), []).append(event)
    return failed + [Group(key, Status.PRUNED, members[0].reason, members) for key, members in pruned.items()]


class Failures(ListPage[Group]):
    hints = (
        ("exclude_rule", "exclude the pattern"),
        ("open", "full log"),
        ("copy", "copy command"),
        ("right", "next member"),
        "listings",
        "edit",
    )
    _member = 0

    @property
    def member(self) -> Candidate | Pruned | None:
        return self.selected.members[self._member % len(self.selected.members)] if self.selected else None

    def chosen(self) -> list[Row]:
        return [self.member] if self.member else []

    def draw_summary(self, sheet: Sheet) -> None:
        inside = self._box(sheet)
        for y, group in enumerate(self.items[: inside.height]):
            self._draw_group(inside.part(y=y, height=1), group)

    def draw(self, sheet: Sheet) -> None:
        self.catch_up()
        if not (group := self.selected) or not (member := self.member):
            self._box(sheet)
            return
        upper, lower = sheet.above(min(len(self.items) + 2, sheet.height * 2 // 5))
        for index, row in self.visible(self._box(upper, margin=0), len(self.items)):
            self._draw_group(row.part(width=row.width - 1), self.items[index])
        place = f"{self._member % len(group.members) + 1:,} of {len(group.members):,}"
        inside = lower.box(f"Schedule {member.id[:8]}", place)
        if isinstance(member, Candidate):
            inside.lines(failure_report(self.session, member, inside.width, inside.height))
        else:
            text = f"It does not fit the device, and cost no trial: {member.reason}"
            inside.lines([*wrap(text, inside.width, "warn"), *wrap(describe(member.config), inside.width, "dim")])

    def catch_up(self) -> None:
        self.set_items(self.session.analyses.get(groups_of), lambda group: group.key)

    def _box(self, sheet: Sheet, margin: int = 1) -> Sheet:
        revision = self.session.state.revision
        failed = len(revision.trials) - revision.statuses[Status.OK]
        counts = [f"{failed:,} failed"] * bool(failed) + [f"{len(revision.pruned):,} pruned"] * bool(revision.pruned)
        inside = sheet.box("Failures", ", ".join(counts), margin=margin)
        if not self.items:
            inside.notice("Grouping…" if counts else "No schedule has failed.")
        return inside

    def _draw_group(self, sheet: Sheet, group: Group) -> None:
        digits = max(len(f"{len(other.members):,}") for other in self.items)
        count = f"{len(group.members):{digits},} "
        word, role = STATUS_WORDS.get(group.status, group.status), "dim" if group.status == Status.PRUNED else "bad"
        x = sheet.line(0, [(count, "strong"), (f"{word:<8}", role)])
        end = sheet.width
        if group.pattern:
            barred = group.pattern in self.session.state.steering.rules
            pattern = [("  excluded " if barred else "  all have ", "dim"), (group.pattern, "second")]
            end = max(x + (sheet.width - x) * 2 // 5, sheet.width - width_of(pattern))
            sheet.line(0, pattern, end)
        sheet.part(width=end).put(x, 0, group.cause)

    def move_to(self, index: int) -> None:
        super().move_to(index)
        self._member = 0

    def move_across(self, step: int) -> None:
        self._member += step

    def do_open(self) -> None:
        if isinstance(self.member, Candidate):
            open_log(self.session, self.member)

    def do_copy(self) -> None:
        if isinstance(self.member, Candidate) and (commands := reproduce_commands(self.session, self.member)):
            copy(self.shell, "the command that reproduces it", commands[0])
        else:
            self.shell.show_message("There is no command that reproduces this one.", "warn")


def open_log(session: Session, failed: Candidate) -> None:
    parts = [failed.reason, describe(failed.config), "\n".join(reproduce_commands(session, failed)), failed.log]
    session.shell.open(Pager(session.shell, f"Log of {failed.id[:8]}", {"": "\n\n".join(filter(None, parts))}))


def reproduce_commands(session: Session, failed: Candidate) -> list[str]:
    """Shell commands that reproduce a failure, the most useful first."""
    can, compiles = session.problem.device.can, [failed.trial.command] * bool(failed.trial.command)
    if not can.runs_kernels or (failed.status == Status.COMPILE_ERROR and compiles):
        return compiles
    where = ["--shape", failed.shape] if failed.shape and len(session.state.shapes) > 1 else []
    runs = ["ktui", "reproduce", str(session.study.folder), failed.id[:8], *where]
    debugged = [*can.debugger, sys.executable, "-m", *runs]  # gdb cannot load a script, which `ktui` is.
    is_debuggable = can.debugger and failed.status in (Status.CRASH, Status.TIMEOUT)
    return [shlex.join(runs), *([shlex.join(debugged)] if is_debuggable else []), *compiles]


def failure_report(session: Session, failed: Candidate, width: int, height: int) -> list[Line]:
    lines = wrap(f"{failed.status.replace('_', ' ')}: {failed.reason}", width, "bad")
    where = f" at {failed.shape}" if len(session.state.shapes) > 1 else ""
    lines += wrap(describe(failed.config) + where, width, "dim")
    if width >= 60 and (commands := reproduce_commands(session, failed)):
        lines += [[], *([("$ ", "dim"), (command, "accent")] for command in commands)]
    return [*lines, [], *([(line.expandtabs(4), "text")] for line in failed.log.split("\n", height)[:height])]
