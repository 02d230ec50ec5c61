"""One open study: its state as the screen knows it, the shape in view, and the way to its engine."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from ktui.client.problem_files import changed_files, watched_files
from ktui.client.start_or_attach import StartOrAttach
from ktui.client.study import Study
from ktui.core.errors import KtuiError
from ktui.core.formatting import counted, milliseconds
from ktui.core.states import Phase
from ktui.core.study import events as e
from ktui.core.study.actions import Action
from ktui.core.study.live_status import Activity, Job
from ktui.core.study.results import ShapeResults, final_standings, phase
from ktui.core.study.revision import Candidate
from ktui.core.study.state import StudyState
from ktui.ui.modals.base import Pager
from ktui.ui.model.analysis_cache import Findings
from ktui.ui.model.event_reader import Feed
from ktui.ui.screens.loading import Wait
from ktui.ui.widgets.base import Shell

T = TypeVar("T")
Row = Candidate | e.Pruned | Job
"""A line of the table. A job is queued or running, or is a pin that this shape has yet to try."""
EDITS_EVERY_S = 1.0
VETTED_AT_ONCE = 2000
ENGINE_LANE = "engine"
"""Requests reach the engine in the order of the keys."""
PROFILE_LANE = "profile"


class Session(ShapeResults):
    def __init__(self, shell: Shell, study: Study) -> None:
        super().__init__(study.state, study.state.shapes[0])
        self.shell, self.study = shell, study
        self.findings = Findings(shell, self.state)
        self.activity = Activity(0, Phase.SEARCHING, self.state.revision.elapsed_s) if study.engine else None
        self._waits: list[Wait] = []
        self.claim: StartOrAttach | None = None
        """The engine that this viewer is starting."""
        self.trouble = ""
        self.best_message: object = None
        """The latest message that announced a new best."""
        self.edited: list[str] = []
        """The files that differ from the revision's copy."""
        self.listeners: list[Callable[[e.Event], None]] = []
        self._heard_at, self._edits_due = shell.now(), 0.0
        self._stamps: object = None
        self._take_stock()
        self._feed = Feed(study, shell.post, self._apply, self.hear, partial(setattr, self, "trouble"))

    def close(self) -> None:
        self._feed.close()

    @property
    def problem(self) -> e.Opened:
        return self.state.revision.problem

    @property
    def busy(self) -> str:
        """What a slow request is doing, such as starting an engine."""
        return self._waits[0].describe() if self._waits else ""

    @property
    def phase(self) -> Phase:
        return Phase.STARTING if self.claim and not self.activity else phase(self.state, self.activity)

    @property
    def elapsed_s(self) -> float:
        if self.activity is None or self.activity.phase == Phase.STARTING:
            return self.state.revision.elapsed_s
        return self.activity.elapsed_s + (self.shell.now() - self._heard_at) * (self.phase != Phase.PAUSED)

    @property
    def jobs(self) -> list[Job]:
        return self.activity.jobs if self.activity else []

    @property
    def timing_label(self) -> str:
        """Goes beside times that were not measured here."""
        return "" if (timing := self.problem.device.timing) == "measured" else timing

    @property
    def why_no_best(self) -> str:
        return "No schedule that passed is allowed." if self.fastest else "No schedule has passed yet."

    def time_text(self, candidate: Candidate) -> str:
        return f"{milliseconds(self.timed(candidate).median_ms)} ms {self.timing_label}".rstrip()

    def latest(self, candidate: Candidate) -> Candidate | None:
        """The up-to-date version of a candidate kept from earlier; None if it is of another shape or revision."""
        found = self.state.revision.get(self.shape, candidate.id)
        return found if found and found.trial is candidate.trial else None

    def show_shape(self, shape: str) -> None:
        self.shape = shape
        self._take_stock()

    def steer(self, action: Action, said: str) -> None:
        def work() -> None:
            self.study.steer(action)
            self._feed.catch_up()
            self.shell.post(lambda: self.shell.say(said))
            if not self.study.engine and self.current_state().finished:
                self.study.reconsider()

        self.request("" if self.activity else "asking the engine", work)

    def request(
        self, doing: str | Callable[[], str], work: Callable[[], T], done: Callable[[T], object] = lambda _: None
    ) -> None:
        """Do something to the engine in a thread. An error is shown, and the study stays as it was."""
        wait = Wait(self.shell, doing if callable(doing) else lambda: doing)

        def carry() -> T:
            with ExitStack() as afterwards:
                afterwards.callback(self.shell.post, end_wait)
                afterwards.callback(self._feed.catch_up)
                return work()

        def end_wait() -> None:
            self._waits = [other for other in self._waits if other is not wait]

        def fail(error: KtuiError) -> None:
            if len(text := str(error)) < 76 and "\n" not in text:
                self.shell.say(text, "bad")
            else:
                self.shell.open(Pager(self.shell, "That did not work; no result is lost", {"": text}))

        if doing:
            self._waits.append(wait)
        self.shell.lanes.run(carry, done, fail, ENGINE_LANE)

    def current_state(self) -> StudyState:
        """From another thread: a copy of the state, with everything that is in the log by now."""
        self._feed.catch_up()
        taken: Future[StudyState] = Future()
        self.shell.post(lambda: taken.set_result(self.findings.snapshot()), False)
        return taken.result()

    def hear(self, activity: Activity | None) -> None:
        self.activity, self._heard_at = activity, self.shell.now()
        self.trouble = activity.error if activity else self.trouble

    def look_for_edits(self) -> None:
        """Files are read only when their dates have changed, and in a thread: they may lie on a slow server."""
        if self.shell.now() < self._edits_due:
            return
        problem, self._edits_due = self.problem, self.shell.now() + EDITS_EVERY_S

        def look() -> None:
            stamps = problem.at, problem.key, [_stamp(path) for path in watched_files(problem)]
            if stamps != self._stamps:
                self._stamps, edited = stamps, changed_files(problem)
                self.shell.post(lambda: setattr(self, "edited", edited if problem is self.problem else []))

        self.shell.lanes.run(look, lane="edits")

    def _apply(self, events: list[e.Event]) -> None:
        for event in events:
            self.state.apply(event)
            for listener in self.listeners:
                listener(event)
            if isinstance(event, e.Steered | e.Stopped | e.Raced):
                self.findings.hurry()
            if isinstance(event, e.Opened):
                self.edited = []
            if isinstance(event, e.Started) and self.activity is None:
                self.hear(Activity(0, Phase.STARTING))
        trials = [event for event in events if isinstance(event, e.Trial)]
        if self.best and not self.standings and len(trials) == len(events):
            # Only a newcomer can have taken the lead, which spares a walk past whatever is excluded.
            newcomers = (self.state.revision.by_shape[t.shape][t.id] for t in trials if t.shape == self.shape)
            self.best = min([self.best, *filter(self.state.can_win, newcomers)])
        else:
            self._take_stock()

    def _take_stock(self, start: int = 0) -> None:
        """A rule may exclude nearly every trial, so the best is sought a stretch at a time, with keys in between."""
        state = self.state
        if self.shape not in state.shapes:
            self.shape = state.shapes[0]
        ranking, end = state.revision.ranking(self.shape), start + VETTED_AT_ONCE
        self.standings = final_standings(state, self.shape)
        if self.standings or end >= len(ranking) or any(map(state.can_win, ranking[start:end])):
            self.best = state.best(self.shape)
            return
        former = self.best and self.latest(self.best)
        self.best = former if former and state.can_win(former) else None
        self.shell.post(partial(self._take_stock, end), False)


def name_of(ids: Iterable[str]) -> str:
    first, *rest = ids
    return counted(1 + len(rest), "schedule") if rest else first[:8]


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
