"""The failures page: each cause, its common knob values, its logs and how to reproduce it."""

import shlex
import sys
from collections.abc import Iterable
from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import Horizontal

from ktui.analysis.failure_groups import failure_groups
from ktui.core.failure import cause
from ktui.core.schedule import describe
from ktui.core.states import Status
from ktui.core.study.candidate import Candidate
from ktui.core.study.events import Pruned
from ktui.core.study.state import StudyState
from ktui.ui.modals.pager import Pager, copy
from ktui.ui.model.session import Row, Session
from ktui.ui.pages.base import ListPage
from ktui.ui.pages.failed_values import ValueCounts, all_value_counts, count_values, share_lines
from ktui.ui.shell import Hint
from ktui.ui.text import BLANK, Line, fit, fold, notice, width_of, wrap
from ktui.ui.widgets.panel import Card, Panel
from ktui.ui.widgets.row_list import ListRow, RowList
from ktui.ui.widgets.trial_table.columns import STATUS_WORDS


class Group(NamedTuple):
    key: str
    status: Status
    cause: str
    members: list[Candidate] | list[Pruned]
    counts: ValueCounts
    pattern: str | None = None


def groups_of(state: StudyState) -> list[Group]:
    """The failed trials grouped by cause, followed by the pruned schedules grouped likewise."""
    groups = []
    for group in failure_groups(state):
        key = cause(group.status, group.example.reason)
        counts = count_values(state, group.members)
        groups.append(Group(key, group.status, group.cause, group.members, counts, group.pattern))
    pruned: dict[str, list[Pruned]] = {}
    for event in state.revision.pruned.values():
        pruned.setdefault(cause(Status.PRUNED, event.reason), []).append(event)
    for key, members in pruned.items():
        counts = count_values(state, members)
        groups.append(Group(key, Status.PRUNED, members[0].reason, members, counts))
    return groups


class Failures(ListPage[Group]):
    hints = (
        ("open", "full log"),
        ("copy", "copy command"),
        ("right", "next member"),
        "listings",
        "edit",
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._member = 0
        self._list = RowList(self, self._rows)
        self._digits = 1
        self._listed: tuple[object, list[ListRow]] = None, []
        self._groups = Panel(self._frame, self._list, id="groups", classes="framed flush")

    def compose(self) -> ComposeResult:
        yield self._groups
        member = Panel(self._member_card, classes="framed")
        yield Horizontal(member, Panel(self._values_card, id="failed-values", classes="framed"))

    def redraw(self) -> None:
        self.set_class(not self.items, "-empty")
        self._groups.styles.height = len(self.items) + 2 if self.items else "1fr"

    @property
    def member(self) -> Candidate | Pruned | None:
        """The selected group's member that the lower panel shows."""
        if self.selected is None:
            return None
        members = self.selected.members
        return members[self._member % len(members)]

    def footer(self) -> Iterable[Hint]:
        if self.selected is None:
            return ["back"]
        if self.selected.pattern:
            return [("exclude_rule", "exclude the pattern"), *self.hints]
        return self.hints

    def chosen(self) -> list[Row]:
        return [self.member] if self.member else []

    def catch_up(self) -> None:
        self.set_items(self.session.analyses.get(groups_of), lambda group: group.key)
        self._digits = len(f"{max((len(group.members) for group in self.items), default=0):,}")

    def summary(self, width: int, height: int) -> Card:
        card = self._frame(width, height)
        return card._replace(
            lines=card.lines or [self._group_line(group, width) for group in self.items[:height]]
        )

    def _frame(self, width: int, height: int) -> Card:
        revision = self.session.state.revision
        failed = len(revision.trials) - revision.statuses[Status.OK]
        counts = []
        if failed:
            counts.append(f"{failed:,} failed")
        if revision.pruned:
            counts.append(f"{len(revision.pruned):,} pruned")
        lines: list[Line] = []
        if not self.items:
            lines = notice("Grouping…" if counts else "No schedule has failed.", width, height)
        return Card(lines, "Failures", ", ".join(counts))

    def _rows(self, width: int) -> list[ListRow]:
        inputs = (self.items, width, self.session.state.steering.rules)
        if self._listed[0] != inputs:
            self._listed = (inputs, [[self._group_line(group, width - 1)] for group in self.items])
        return self._listed[1]

    def _group_line(self, group: Group, width: int) -> Line:
        word = STATUS_WORDS.get(group.status, group.status)
        role = "dim" if group.status == Status.PRUNED else "bad"
        start = [(f"{len(group.members):{self._digits},} ", "strong"), (f"{word:<8}", role)]
        first_clause, _, _ = group.cause.partition("; ")
        if not group.pattern:
            return [*start, (group.cause, "text")]
        barred = group.pattern in self.session.state.steering.rules
        room = width - width_of(start)
        pattern = [("  excluded " if barred else "  all have ", "dim"), (group.pattern, "second")]
        return [
            *start,
            (fit(first_clause, max(room * 2 // 5, room - width_of(pattern))), "text"),
            *pattern,
        ]

    def _member_card(self, width: int, height: int) -> Card:
        group = self.selected
        member = self.member
        if group is None or member is None:
            return Card()
        if isinstance(member, Candidate):
            lines = failure_report(self.session, member, width, height)
        else:
            text = f"It was pruned, and cost no trial: {member.reason}"
            lines = [*wrap(text, width, "warn"), *wrap(describe(member.config), width, "dim")]
        lines += self._other_members(group, height - len(lines))
        place = f"{self._member % len(group.members) + 1:,} of {len(group.members):,}"
        return Card(lines, f"Schedule {member.id[:8]}", place)

    def _other_members(self, group: Group, height: int) -> list[Line]:
        """The members that follow the one in sight, in whatever room its log has left."""
        count = min(height - 2, len(group.members) - 1)
        if count < 1:
            return []
        lines: list[Line] = [BLANK, [("Others in this group", "title")]]
        for step in range(1, count + 1):
            other = group.members[(self._member + step) % len(group.members)]
            lines.append([(f"{other.id[:8]}  ", "dim"), (describe(other.config), "text")])
        return lines

    def _values_card(self, width: int, height: int) -> Card:
        """For each knob value, how many of its schedules are in the selected group."""
        group = self.selected
        tried = self.session.analyses.get(all_value_counts)
        if group is None or tried is None:
            return Card()
        lines = share_lines(group.counts, tried, width, height)
        return Card(lines, "By knob value", "in this group, of all with the value")

    def move_to(self, index: int) -> None:
        super().move_to(index)
        self._member = 0

    def move_across(self, step: int) -> None:
        self._member += step

    def do_open(self) -> None:
        if isinstance(self.member, Candidate):
            open_log(self.session, self.member)

    def do_copy(self) -> None:
        member = self.member
        commands = reproduce_commands(self.session, member) if isinstance(member, Candidate) else []
        if commands:
            copy(self.shell, "the command that reproduces it", commands[0])
        else:
            self.shell.show_message("There is no command that reproduces this one.", "warn")


def open_log(session: Session, failed: Candidate) -> None:
    parts = [
        failed.reason,
        describe(failed.config),
        "\n".join(reproduce_commands(session, failed)),
        failed.log,
    ]
    session.shell.open(
        Pager(session.shell, f"Log of {failed.id[:8]}", {"": "\n\n".join(filter(None, parts))})
    )


def reproduce_commands(session: Session, failed: Candidate) -> list[str]:
    """Shell commands that reproduce a failure, the most useful first."""
    can = session.problem.device.can
    compile_commands = [failed.trial.command] if failed.trial.command else []
    if not can.runs_kernels or (failed.status == Status.COMPILE_ERROR and compile_commands):
        return compile_commands
    reproduce = ["ktui", "reproduce", str(session.study.folder), failed.id[:8]]
    if failed.shape and len(session.state.shapes) > 1:
        reproduce += ["--shape", session.state.revision.shape_names[failed.shape]]
    commands = [shlex.join(reproduce)]
    if can.debugger and failed.status in (Status.CRASH, Status.TIMEOUT):
        # gdb cannot load a script, which `ktui` is.
        commands.append(shlex.join([*can.debugger, sys.executable, "-m", *reproduce]))
    return commands + compile_commands


def failure_report(session: Session, failed: Candidate, width: int, height: int) -> list[Line]:
    """A failure's reason, its schedule, the commands that reproduce it, and its log's start."""
    lines = wrap(f"{failed.status.replace('_', ' ')}: {failed.reason}", width, "bad")
    where = (
        f" at {session.state.revision.shape_names[failed.shape]}"
        if len(session.state.shapes) > 1
        else ""
    )
    lines += wrap(describe(failed.config) + where, width, "dim")
    commands = reproduce_commands(session, failed)
    if commands and width >= 60:
        lines.append([])
        lines += [[("$ ", "dim"), (command, "accent")] for command in commands]
    if failed.log:
        lines.append([])
    for log_line in failed.log.splitlines()[:height]:
        lines += fold([(log_line.expandtabs(4), "text")], width)
    return lines
