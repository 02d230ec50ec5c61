"""The advice page: what to try next, what each worker is doing, and the engine's notes."""

import math
from collections.abc import Iterator

from ktui.analysis.advice import Advice, advise
from ktui.core.formatting import clock
from ktui.core.states import Stage, WorkerState
from ktui.core.study.live_status import WorkerStatus
from ktui.formats.export.winners import warnings
from ktui.ui.actions.steer import describe_action
from ktui.ui.modals.base import copy
from ktui.ui.model.session import Session
from ktui.ui.pages.base import ListPage
from ktui.ui.widgets.base import Hint
from ktui.ui.widgets.cell_grid import Line, Sheet, cells_in, fitting, wrap
from ktui.ui.widgets.study_header import telemetry


def advice_for(session: Session) -> list[Advice]:
    return session.analyses.get(advise, session.shape, str(session.study.folder)) or []


class AdvicePage(ListPage[Advice]):
    def footer(self) -> Iterator[Hint]:
        if self.selected and self.selected.action:
            yield "act", "act on it"
        if self.selected and self.selected.command:
            yield "copy", "copy command"
        yield "back"

    def draw(self, sheet: Sheet) -> None:
        self.set_items(advice_for(self.session), lambda item: item.topic)
        upper, lower = sheet.above(max(sheet.height // 2, 9))
        self._draw_advice(upper.box("Advice", margin=0))
        if workers := self._workers():
            middle, lower = lower.above(min(len(workers) + 2, max(lower.height - 3, 3)))
            self._draw_workers(middle, workers)
        inside = lower.box("Notes")
        inside.lines(self._notes(inside.width))

    def _draw_advice(self, sheet: Sheet) -> None:
        if (item := self.selected) is None:
            sheet.notice("Nothing to suggest.")
            return
        width = sheet.width - 3
        detail = wrap(item.text, width, "strong") if cells_in(item.text) > width else []
        detail += wrap(f"Evidence: {item.evidence}", width, "dim")
        if item.action:
            detail.append([(self.shell.keymap.key("act"), "key"), (f" {describe_action(item.action)}", "text")])
        if item.command:
            detail.append([("$ ", "dim"), (item.command, "accent")])
        items, below = sheet.above(min(len(self.items), max(sheet.height - len(detail) - 1, 2)))
        for index, row in self.visible(items, len(self.items)):
            row.put(0, 0, self.items[index].text)
        below.part(2, 1).lines(detail)

    def _workers(self) -> list[WorkerStatus]:
        """The devices, and one line for all compilers, which shows the oldest compile."""
        if not (activity := self.session.activity) or not activity.workers:
            return []
        compiling = [job for job in activity.jobs if job.stage == Stage.COMPILING]
        if oldest := min(compiling, key=lambda job: job.since, default=None):
            return [*activity.workers, WorkerStatus("compilers", WorkerState.COMPILING, oldest.since, oldest.id)]
        return [*activity.workers, WorkerStatus("compilers", WorkerState.IDLE, 0.0)]

    def _draw_workers(self, sheet: Sheet, workers: list[WorkerStatus]) -> None:
        """Draw the workers, in as many columns as they need."""
        busy = sum(worker.doing not in (WorkerState.IDLE, WorkerState.LOST) for worker in workers)
        inside = sheet.box("Workers", f"{busy} of {len(workers)} busy")
        height, names = max(inside.height, 1), max(len(worker.name) for worker in workers)
        width = max(inside.width // math.ceil(len(workers) / height), names + 26)
        for index, worker in enumerate(workers):
            role = {WorkerState.LOST: "bad", WorkerState.IDLE: "dim"}.get(worker.doing, "accent")
            age = clock(max(self.shell.now() - worker.since, 0)) if worker.since else ""
            state, job = f" {worker.doing:<10}", f"{worker.id[:8]:<9}{age}"
            doing = [(worker.name.ljust(names), "text"), (state, role), (job, "dim")]
            parts = [doing, *telemetry(worker.telemetry), [(worker.telemetry.note, "dim")]]
            inside.part(index // height * width, index % height, width - 1, 1).line(0, fitting(width - 1, parts))

    def _notes(self, width: int) -> list[Line]:
        """The current warnings, then the engine's notes, newest first."""
        session, problem = self.session, self.session.problem
        search_warning = session.activity.search_warning if session.activity else ""
        current = filter(None, [*(session.analyses.get(warnings) or []), search_warning])
        lines = [line for text in current for line in wrap(text, width, "warn")]
        for note in session.state.notes[:-40:-1]:
            lines += wrap(f"{clock(note.elapsed_s)} {note.text}", width, indent="      ")
        facts = problem.compiler, problem.device.timer, f"seed {session.state.settings.seed}", str(session.study.folder)
        return lines + wrap(" · ".join(filter(None, facts)), width, "dim")

    def do_open(self) -> None:
        self.shell.perform("act")

    def do_copy(self) -> None:
        if self.selected and self.selected.command:
            copy(self.shell, "the command", self.selected.command)
        else:
            self.shell.show_message("This advice has no command.", "warn")
