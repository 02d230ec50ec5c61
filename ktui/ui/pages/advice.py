"""The advice page: what to try next, the engine's notes, the workers, and the study's set-up."""

import math
from collections.abc import Iterator
from functools import partial

from textual.app import ComposeResult
from textual.containers import Vertical

from ktui.analysis.advice import Advice, advise
from ktui.core.formatting import clock
from ktui.core.search_protocol import SETTLED_CHANCE
from ktui.core.states import Phase, Stage, WorkerState
from ktui.core.study.actions import Finish
from ktui.core.study.live_status import WorkerStatus
from ktui.formats.export.winners import warnings
from ktui.ui.actions.steer import describe_action
from ktui.ui.modals.pager import copy
from ktui.ui.model.session import Session
from ktui.ui.pages.base import ListPage
from ktui.ui.pages.best_steps import best_steps_card
from ktui.ui.pages.study_facts import study_facts
from ktui.ui.shell import Hint
from ktui.ui.text import BLANK, Line, Span, clip, fitting, indented, notice, wrap
from ktui.ui.widgets.panel import Card, Panel
from ktui.ui.widgets.row_list import ListRow, RowList
from ktui.ui.widgets.study_header import telemetry
from ktui.ui.widgets.text_view import ScrollingPanel

ROOM_FOR_TWO_COLUMNS = 120
ROOM_FOR_ALL_EVIDENCE = 36
FACTS_WIDTH = 58
MOST_NOTE_LINES = 8


def advice_for(session: Session) -> list[Advice]:
    found = session.analyses.get(advise, session.shape, str(session.study.folder)) or []
    return [item for item in found if not _is_overtaken(session, item)]


def _is_overtaken(session: Session, item: Advice) -> bool:
    """Whether the engine's live status overrules advice, which is drawn from the log alone."""
    if isinstance(item.action, Finish) and session.phase == Phase.FINAL:
        return True
    may_gain = session.gain_chance is not None and session.gain_chance >= SETTLED_CHANCE
    return item.topic == "converged" and may_gain


class AdvicePage(ListPage[Advice]):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._list = RowList(self, self._rows)
        self._advice_panel = Panel(
            self._advice_card, self._list, id="advice", classes="framed flush"
        )
        self._facts_panel = ScrollingPanel(
            lambda width, _: Card(study_facts(session, width), "Study"), id="study-facts"
        )
        self._notes_panel = ScrollingPanel(self._notes_card, id="notes")
        self._steps_panel = Panel(partial(best_steps_card, session), classes="framed")
        self._workers_panel = Panel(self._workers_card, id="workers", classes="framed")

    def compose(self) -> ComposeResult:
        yield Vertical(
            self._advice_panel, self._workers_panel, self._notes_panel, self._steps_panel
        )
        yield self._facts_panel

    @property
    def _has_two_columns(self) -> bool:
        return self.app.size.width >= ROOM_FOR_TWO_COLUMNS

    def catch_up(self) -> None:
        self.set_items(advice_for(self.session), lambda item: item.topic)
        self._facts_panel.display = self._has_two_columns
        self._advice_panel.display = bool(self.items)
        width = self.app.size.width
        if self._has_two_columns:
            width -= FACTS_WIDTH
        self._facts_panel.styles.width = FACTS_WIDTH
        self._advice_panel.styles.height = sum(map(len, self._rows(width - 4))) + 2
        self._share_room_with_steps(len(self._notes(width - 4)))
        workers = self._workers()
        self._workers_panel.display = bool(workers)
        self._workers_panel.styles.height = len(workers) + 2

    def _share_room_with_steps(self, note_lines: int) -> None:
        """In a large window the notes take only what they need, and the steps take the rest."""
        is_large = self._has_two_columns and self.app.size.height >= ROOM_FOR_ALL_EVIDENCE
        self._steps_panel.display = is_large
        self._notes_panel.display = note_lines > 0 or not is_large
        self._notes_panel.styles.height = (
            min(note_lines, MOST_NOTE_LINES) + 2 if is_large else "1fr"
        )

    def footer(self) -> Iterator[Hint]:
        if self.selected and self.selected.action:
            yield "act", describe_action(self.selected.action)
        if self.selected and self.selected.command:
            yield "copy", "copy command"
        if self._notes_panel.overflows or self._facts_panel.overflows:
            yield "right", "scroll"
        yield "back"

    def move_across(self, step: int) -> None:
        self._notes_panel.turn(step)
        self._facts_panel.turn(step)

    def _advice_card(self, width: int, height: int) -> Card:
        place = f"{self.index + 1} of {len(self.items)}" if self.items else ""
        return Card((), "Advice", place)

    def _rows(self, width: int) -> list[ListRow]:
        """Each item with its evidence. In a low window only the selected item has that."""
        is_tall = self.app.size.height >= ROOM_FOR_ALL_EVIDENCE
        rows: list[ListRow] = []
        for item in self.items:
            lines = wrap(item.text, width - 1, indent="  ")
            if is_tall or item is self.selected:
                lines += indented(self._details(item, width - 3), 2)
            rows.append(lines)
        return rows

    def _details(self, item: Advice, width: int) -> list[Line]:
        lines = wrap(f"Evidence: {item.evidence}", width, "dim")
        if item.command:
            lines.append([("$ ", "dim"), (item.command, "accent")])
        return lines

    def _workers(self) -> list[WorkerStatus]:
        """The devices, and one line for all compilers, which shows the oldest compile."""
        activity = self.session.activity
        if not (activity) or not activity.workers:
            return []
        compiling = [job for job in activity.jobs if job.stage == Stage.COMPILING]
        oldest = min(compiling, key=lambda job: job.since, default=None)
        if oldest:
            return [
                *activity.workers,
                WorkerStatus("compilers", WorkerState.COMPILING, oldest.since, oldest.id),
            ]
        return [*activity.workers, WorkerStatus("compilers", WorkerState.IDLE, 0.0)]

    def _workers_card(self, room: int, height: int) -> Card:
        """The workers, in as many columns as they need."""
        workers = self._workers()
        if not (workers):
            return Card()
        busy = sum(worker.doing not in (WorkerState.IDLE, WorkerState.LOST) for worker in workers)
        names = max(len(worker.name) for worker in workers)
        lines = [list[Span]() for _ in range(height)]
        width = max(room // math.ceil(len(workers) / height), names + 26)
        for index, worker in enumerate(workers):
            role = {WorkerState.LOST: "bad", WorkerState.IDLE: "dim"}.get(worker.doing, "accent")
            age = clock(max(self.shell.now() - worker.since, 0)) if worker.since else ""
            state = f" {worker.doing:<10}"
            job = f"{worker.id[:8]:<9}{age}"
            doing = [(worker.name.ljust(names), "text"), (state, role), (job, "dim")]
            parts = [doing, *telemetry(worker.telemetry), [(worker.telemetry.note, "dim")]]
            lines[index % height] += clip(fitting(width - 1, parts), width)
        return Card(lines, "Workers", f"{busy} of {len(workers)} busy")

    def _notes(self, width: int) -> list[Line]:
        """The current warnings, then the engine's notes, newest first."""
        session = self.session
        search_warning = session.activity.search_warning if session.activity else ""
        current = filter(
            None, [session.start_error, *(session.analyses.get(warnings) or []), search_warning]
        )
        lines = [line for text in current for line in wrap(text, width, "warn")]
        for note in session.state.notes[:-40:-1]:
            lines += wrap(f"{clock(note.elapsed_s)} {note.text}", width, indent="      ")
        return lines

    def _notes_card(self, width: int, height: int) -> Card:
        """The notes. Where the study's facts have no column of their own, they follow."""
        lines = self._notes(width)
        if not self._has_two_columns:
            if lines:
                lines.append(BLANK)
            return Card(lines + study_facts(self.session, width), "Notes")
        return Card(
            lines or notice("Warnings and the engine's notes show here.", width, height), "Notes"
        )

    def do_open(self) -> None:
        self.shell.perform("act")

    def do_copy(self) -> None:
        if self.selected and self.selected.command:
            copy(self.shell, "the command", self.selected.command)
        else:
            self.shell.show_message("This advice has no command.", "warn")
