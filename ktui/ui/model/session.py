"""One open study: its state as the screen knows it, the shape in view, and the way to its engine."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from ktui.client.problem_files import changed_files, watched_files
from ktui.client.start_or_attach import StartOrAttach
from ktui.core.errors import KtuiError
from ktui.core.formatting import counted, milliseconds
from ktui.core.states import Phase
from ktui.core.statistics import Comparison, compare
from ktui.core.study import events as e
from ktui.core.study.actions import Action
from ktui.core.study.live_status import Activity, Job
from ktui.core.study.revision import Candidate
from ktui.core.study.state import StudyState
from ktui.ui.modals.base import Pager
from ktui.ui.model.analysis_cache import Findings
from ktui.ui.model.event_reader import Feed
from ktui.ui.model.loader import OpenStudy
from ktui.ui.screens.loading import Wait
from ktui.ui.widgets.base import Shell

T = TypeVar("T")
Row = Candidate | e.Pruned | Job
"""A line of the table. A job is queued or running, or is a pin that this shape has yet to try."""
EDITS_EVERY_S = 1.0
RIVALS = 50
"""How far behind the best a runner-up is looked for."""
VETTED_AT_ONCE = 2000
ENGINE_LANE = "engine"
"""Requests reach the engine in the order of the keys."""
PROFILE_LANE = "profile"


class Session:
    def __init__(self, shell: Shell, study: OpenStudy) -> None:
        self.shell, self.study, self.state = shell, study, study.state
        self.shape = self.state.shapes[0]
        self.findings = Findings(shell, self.state)
        self.activity = Activity(0, Phase.SEARCHING, self.state.revision.elapsed_s) if study.engine else None
        self._waits: list[Wait] = []
        self.claim: StartOrAttach | None = None
        """The engine that this viewer is starting."""
        self.trouble = ""
        self.edited: list[str] = []
        """The files that differ from the revision's copy."""
        self.listeners: list[Callable[[e.Event], None]] = []
        self.best: Candidate | None = None
        self.standings: dict[str, e.Standing] = {}
        """Of the shape's final, while it stands."""
        self._heard_at, self._edits_due = shell.now(), 0.0
        self._stamps: object = None
        self._take_stock()
        self._feed = Feed(study, shell.post, self._apply, self.hear, self._lose_touch)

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
        """The engine's phase. The study's own record of a pause is newer than the engine's latest notice."""
        if self.activity and self.state.steering.paused:
            return Phase.PAUSED
        if self.activity:
            return Phase.SEARCHING if self.activity.phase == Phase.PAUSED else self.activity.phase
        if self.claim:
            return Phase.STARTING
        return self.state.stopped.reason.phase if self.state.stopped else Phase.DEAD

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
    def fastest(self) -> Candidate | None:
        """Excluded or not."""
        return next(iter(self.state.revision.ranking(self.shape)), None)

    @property
    def why_no_best(self) -> str:
        return "No schedule that passed is allowed." if self.fastest else "No schedule has passed yet."

    @property
    def runner_up(self) -> Candidate | None:
        revision, ranking = self.state.revision, self.state.revision.ranking(self.shape)
        at = bisect_left(ranking, self.best) if self.best else 0
        rivals = [*(revision.by_shape[self.shape][id] for id in self.standings), *ranking[at : at + RIVALS]]
        return next((rival for rival in rivals if rival is not self.best and self.state.can_win(rival)), None)

    def timed(self, candidate: Candidate) -> Candidate | e.Standing:
        """Where its times are read from: a finalist's are the fresh ones of the final, as in the export."""
        return self.standings.get(candidate.id, candidate)

    def time_text(self, candidate: Candidate) -> str:
        return f"{milliseconds(self.timed(candidate).median_ms)} ms {self.timing_label}".rstrip()

    def ratio(self, candidate: Candidate) -> float | None:
        if standing := self.standings.get(candidate.id):
            return standing.versus.ratio
        return candidate.median_ms / self.best.median_ms if self.best and candidate.ok else None

    def versus(self, candidate: Candidate, other: Candidate) -> tuple[Comparison, bool]:
        """The verdict, and whether it comes from a race in which the two took turns."""
        if candidate.id in self.standings and other.id in self.standings:
            mine, theirs = self.standings[candidate.id], self.standings[other.id]
            return mine.versus if other is self.best else compare(mine.samples_ms, theirs.samples_ms, paired=True), True
        for race in reversed(self.study.races):
            samples = {standing.id: standing.samples_ms for standing in race.standings}
            if race.shape == self.shape and candidate.id in samples and other.id in samples:
                return compare(samples[candidate.id], samples[other.id], paired=True), True
        return compare(candidate.samples_ms, other.samples_ms), False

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
            self.study.remember(event)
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
        final, ranking, end = state.final(self.shape), state.revision.ranking(self.shape), start + VETTED_AT_ONCE
        self.standings = {standing.id: standing for standing in final.standings} if final else {}
        if final or end >= len(ranking) or any(map(state.can_win, ranking[start:end])):
            self.best = state.best(self.shape)
            return
        if self.best and not (self.best is state.revision.get(self.shape, self.best.id) and state.can_win(self.best)):
            self.best = None
        self.shell.post(partial(self._take_stock, end), False)

    def _lose_touch(self, why: str) -> None:
        self.trouble = why


def name_of(ids: Iterable[str]) -> str:
    first, *rest = ids
    return counted(1 + len(rest), "schedule") if rest else first[:8]


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
