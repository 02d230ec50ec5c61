"""The app's model of one open study: its state, the shape in view, and requests to its engine."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Iterable

from ktui.client.start_or_attach import StartOrAttach
from ktui.client.study import Study
from ktui.core.errors import KtuiError
from ktui.core.formatting import counted
from ktui.core.states import Phase
from ktui.core.study import events as e
from ktui.core.study.actions import Action
from ktui.core.study.candidate import Candidate
from ktui.core.study.live_status import Activity, Job
from ktui.core.study.results import (
    ShapeResults,
    ending_text,
    final_standings,
    gain_chance,
    is_exhausted,
    phase,
)
from ktui.core.study.wording import labelled_time
from ktui.formats.edits import changed_files, watched_files
from ktui.storage.event_log import read_events
from ktui.ui.messages import ShowDialog
from ktui.ui.modals.pager import Pager
from ktui.ui.model.analysis_cache import AnalysisCache
from ktui.ui.model.constant_figures import ConstantFigures
from ktui.ui.screens.loading import WaitStatus
from ktui.ui.shell import Shell, WorkerGroup
from ktui.ui.threads import in_thread

Row = Candidate | e.Pruned | Job
"""A line of the table. A job is queued or running, or is a pin that this shape has yet to try."""
POLL_S = 0.5
"""How often a study with no engine is read: another viewer may steer or resume it."""
EDITS_EVERY_S = 1.0
LONGEST_MESSAGE = 75
"""A longer error is shown in a dialog."""


class Session(ShapeResults):
    """One open study. A worker follows its engine, and applies each new event to `state`.

    All that can block, such as reading the log, runs in a thread. The state only ever changes on
    the app's own thread.
    """

    def __init__(self, shell: Shell, study: Study) -> None:
        super().__init__(study.state, study.state.shapes[0])
        self.shell = shell
        self.study = study
        self.analyses = AnalysisCache(shell, self.state)
        self.activity: Activity | None = None
        """What the engine last said that it is doing. None while there is no engine."""
        if study.engine:
            self.activity = Activity(0, Phase.SEARCHING, self.state.revision.elapsed_s)
        self.starter: StartOrAttach | None = None
        """The engine that this viewer is starting."""
        self.error = ""
        self.start_error = ""
        """Why the latest attempt to resume, or to tune an edit, failed."""
        self.best_message: object = None
        """The latest message that announced a new best."""
        self.edited: list[str] = []
        """The files that differ from the revision's copy."""
        self.listeners: list[Callable[[e.Event], None]] = []
        self._activity_at = shell.now()
        self._waits: list[WaitStatus] = []
        self._events_read = self.state.position
        self._reading = asyncio.Lock()
        self._requesting = asyncio.Lock()
        self._edits_due_at = 0.0
        self._is_checking_edits = False
        self._file_stamps: object = None
        self._constant_figures: dict[tuple[int, str], ConstantFigures] = {}
        self.gain_chance: float | None = None
        """The chance that more trials gain. It and `ending` are too slow to work out each frame."""
        self.ending = ""
        """Why the search finished, in words."""
        self.is_exhausted = False
        self._update_outlook()
        self._update_best()
        self._follower = shell.start_worker(WorkerGroup.FOLLOWER, self._follow)

    def close(self) -> None:
        self._follower.cancel()

    @property
    def problem(self) -> e.Opened:
        return self.state.revision.problem

    @property
    def busy(self) -> str:
        """What a slow request is doing, such as starting an engine."""
        for wait in self._waits:
            text = wait.describe()
            if text:
                return text
        return ""

    @property
    def phase(self) -> Phase:
        if self.starter and not self.activity:
            return Phase.STARTING
        return phase(self.state, self.activity)

    @property
    def elapsed_s(self) -> float:
        """The search's clock, which runs on between the engine's reports."""
        if self.activity is None or self.activity.phase == Phase.STARTING:
            return self.state.revision.elapsed_s
        if self.phase == Phase.PAUSED:
            return self.activity.elapsed_s
        return self.activity.elapsed_s + (self.shell.now() - self._activity_at)

    @property
    def jobs(self) -> list[Job]:
        return self.activity.jobs if self.activity else []

    @property
    def timing_label(self) -> str:
        """The label for times that were not measured here, such as "recorded"; else empty."""
        timing = self.problem.device.timing
        return "" if timing == "measured" else timing

    @property
    def why_no_best(self) -> str:
        if self.fastest:
            return "No schedule that passed is allowed."
        return "No schedule has passed yet."

    @property
    def shape_name(self) -> str:
        return self.state.revision.shape_names[self.shape]

    @property
    def constant_figures(self) -> dict[str, float]:
        """The metrics and the sample count on which all passing trials of the shape agree."""
        key = (self.problem.number, self.shape)
        figures = self._constant_figures.setdefault(key, ConstantFigures(self.shape))
        figures.catch_up(self.state.revision)
        return figures.values or {}

    def labelled(self, title: str) -> str:
        return f"{title}, {self.timing_label}" if self.timing_label else title

    def time_text(self, candidate: Candidate) -> str:
        return labelled_time(self.problem, self.timed(candidate).median_ms)

    def latest(self, candidate: Candidate) -> Candidate | None:
        """A candidate with its latest samples. None if it is of another shape or revision."""
        found = self.state.revision.get(self.shape, candidate.id)
        if found and found.trial is candidate.trial:
            return found
        return None

    def show_shape(self, shape: str) -> None:
        self.shape = shape
        self._update_best()

    def steer(self, action: Action, message: str) -> None:
        """Send an action to the engine, and show `message` once it is stored."""
        self.shell.start_worker(WorkerGroup.ENGINE, self._send, action, message)

    @contextlib.asynccontextmanager
    async def request(self, doing: Callable[[], str]) -> AsyncIterator[None]:
        """A turn with the engine, for a worker. Turns come in the order of the user's keys.

        The status line shows what `doing` returns meanwhile. An error is shown to the user.
        """
        wait = WaitStatus(self.shell, doing)
        self._waits.append(wait)
        try:
            async with self._requesting:
                yield
        except (KtuiError, OSError) as error:
            self._show_failure(str(error))
        finally:
            self._waits.remove(wait)
            self.shell.redraw_soon()

    async def catch_up(self) -> None:
        """Apply every event that is in the log by now."""
        async with self._reading:
            events = await in_thread(self._read_new_events)
            self._events_read += len(events)
            if events:
                self._apply(events)

    def on_activity(self, activity: Activity | None) -> None:
        self.activity = activity
        self._activity_at = self.shell.now()
        if activity:
            self.error = activity.error
        self.gain_chance = gain_chance(self.state, activity)

    def check_for_edits(self) -> None:
        """Start a worker that updates `edited`, unless one has done so a moment ago."""
        if self._is_checking_edits or self.shell.now() < self._edits_due_at:
            return
        self._is_checking_edits = True
        self._edits_due_at = self.shell.now() + EDITS_EVERY_S
        self.shell.start_worker(WorkerGroup.FILES, self._update_edited)

    async def _send(self, action: Action, message: str) -> None:
        doing = "" if self.activity else "asking the engine"
        async with self.request(lambda: doing):
            await in_thread(self.study.steer, action)
            await self.catch_up()
            self.shell.show_message(message)
            if self.state.finished and not self.study.engine:
                await in_thread(self.study.reconsider)
                await self.catch_up()

    def _show_failure(self, text: str) -> None:
        if len(text) <= LONGEST_MESSAGE and "\n" not in text:
            self.shell.show_message(text, "bad")
            return
        offers = {"resume": "try again"} if self.start_error else {}
        pager = Pager(self.shell, "The request failed; no result is lost", {"": text}, offers)
        self.shell.post_message(ShowDialog(pager))

    async def _follow(self) -> None:
        while True:
            try:
                await self._follow_engine()
            except (KtuiError, OSError) as error:
                self.error = str(error)
            await asyncio.sleep(POLL_S)

    async def _follow_engine(self) -> None:
        """Take in the engine's reports until it ends, and then the rest of the log."""
        reports = self.study.watch()
        while True:
            activity = await in_thread(lambda: next(reports, None))
            if activity is None:
                break
            if activity.position > self._events_read:
                await self.catch_up()
            self.on_activity(activity)
        await self.catch_up()
        if not self.study.engine:
            self.on_activity(None)

    def _read_new_events(self) -> list[e.Event]:
        return list(read_events(self.study.folder, self._events_read))

    async def _update_edited(self) -> None:
        problem = self.problem
        try:
            edited = await in_thread(self._find_edits, problem)
        finally:
            self._is_checking_edits = False
        if edited is None or (problem.at, problem.key) != (self.problem.at, self.problem.key):
            return
        if self.edited and not edited:
            self.start_error = ""
        self.edited = edited

    def _find_edits(self, problem: e.Opened) -> list[str] | None:
        """The files that differ from the revision's copy. None if no file's date has changed."""
        stamps = (problem.at, problem.key, [_stamp(path) for path in watched_files(problem)])
        if stamps == self._file_stamps:
            return None
        self._file_stamps = stamps
        return changed_files(problem)

    def _apply(self, events: list[e.Event]) -> None:
        for event in events:
            self.state.apply(event)
            for listener in self.listeners:
                listener(event)
            if isinstance(event, e.Steered | e.Stopped | e.Raced):
                self.analyses.expire()
            if isinstance(event, e.Opened):
                self.edited = []
                self.start_error = ""
            if isinstance(event, e.Started) and self.activity is None:
                self.on_activity(Activity(0, Phase.STARTING))
        self._update_outlook()
        trials = [event for event in events if isinstance(event, e.Trial)]
        if self.best and not self.standings and len(trials) == len(events):
            self._challenge_best(self.best, trials)
        else:
            self._update_best()

    def _challenge_best(self, best: Candidate, trials: list[e.Trial]) -> None:
        """Update `best` from new trials alone, without testing the excluded ones again."""
        tried = self.state.revision.by_shape[self.shape]
        newcomers = [tried[trial.id] for trial in trials if trial.shape == self.shape]
        self.best = min([best, *filter(self.state.can_win, newcomers)])

    def _update_outlook(self) -> None:
        self.gain_chance = gain_chance(self.state, self.activity)
        self.ending = ending_text(self.state) if self.state.finished else ""
        self.is_exhausted = is_exhausted(self.state)

    def _update_best(self) -> None:
        if self.shape not in self.state.shapes:
            self.shape = self.state.shapes[0]
        self.standings = final_standings(self.state, self.shape)
        self.best = self.state.best(self.shape)


def name_of(ids: Iterable[str]) -> str:
    """The short id of one schedule, or the count of several."""
    first, *rest = ids
    return counted(1 + len(rest), "schedule") if rest else first[:8]


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
