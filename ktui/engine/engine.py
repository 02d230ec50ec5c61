"""The engine's loop. It serves the user's requests first, then races, the search and the final."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec import structs

from ktui.bench.worker import WorkerLost
from ktui.client.validate_action import validate_action, widenings
from ktui.core.errors import DeviceError, KtuiError
from ktui.core.states import Phase, Stage, StopReason
from ktui.core.study import actions as a
from ktui.core.study.events import Event, Noted, Steered, Stopped, Trial
from ktui.core.study.live_status import Activity, Job
from ktui.core.study.results import has_tried_everything
from ktui.engine.allowance import Allowance
from ktui.engine.idle_knob_watch import IdleKnobWatch
from ktui.engine.no_winner import why_no_winner
from ktui.engine.peaks import PeakWatch
from ktui.engine.racing.drift import DRIFT_CHECK_EVERY_TRIALS, check_drift
from ktui.engine.racing.final import Final
from ktui.engine.racing.race_device import RaceDevice, Superseded
from ktui.engine.racing.retime import retime
from ktui.engine.racing.vote import Vote
from ktui.engine.trials.required_trials import RequiredTrials
from ktui.engine.trials.scheduler import TrialScheduler
from ktui.engine.trials.search_client import SearchClient
from ktui.engine.viewers import Viewers
from ktui.engine.workers.dispatcher import Dispatcher

ABANDONED_S = 1800.0
"""The engine ends when it has been paused with no viewer, or has had no worker, for this long."""
SHORTEST_SLEEP_S = 0.05
LONGEST_SLEEP_S = 10.0
Work = Coroutine[Any, Any, None]


class Engine:
    def __init__(
        self,
        dispatcher: Dispatcher,
        required: RequiredTrials,
        search: SearchClient,
        viewers: Viewers,
        allowance: Allowance,
        searching: bool,
    ) -> None:
        """Unless `searching`, the engine only serves the user's requests, and then ends."""
        self.ending: Stopped | None = None
        self._dispatcher = dispatcher
        self._writer = dispatcher.writer
        self.state = dispatcher.writer.state
        self._pool = dispatcher.pool
        self._changed = dispatcher.pool.changed
        """Setting this wakes the loop."""
        self._required = required
        self._search = search
        self._viewers = viewers
        self._allowance = allowance
        self._searching = searching
        self._scheduler = TrialScheduler(
            dispatcher, required, search, allowance, self._spawn, self._changed.set
        )
        self._peaks = PeakWatch(dispatcher)

        self._tasks: set[asyncio.Task[None]] = set()
        self._races: set[str] = set()
        """The kinds of race that are under way. There is one of each at most."""
        self._final: Final | None = None
        self._awaits_final = False
        self._epoch = 0
        """Goes up with each trial or action that may change who belongs in a final."""
        self._epoch_of_last_final: int | None = None
        self._trials_since_drift_check = 0
        self._latest_shape = self.state.shapes[0]
        self._stalled_since: float | None = None
        idle_knobs = IdleKnobWatch(self._writer)
        self._writer.listeners += [search.on_event, self._on_event, idle_knobs.on_event]

    async def run(self) -> Stopped:
        """Start whatever can start, and sleep until something changes, until the run is over."""
        self._pool.time_account.end_start()
        try:
            while True:
                notes = [Noted(text, "worker") for text in self._pool.take_notes()]
                if notes:
                    self._writer.record(*notes)
                self._changed.clear()
                self._viewers.notify_soon(self.activity)
                self._reap_tasks()
                if self.ending is None:
                    self.ending = self._advance()
                    self._report_needs()
                if self.ending:
                    return structs.replace(self.ending, time_spent=self._pool.time_account.total())
                await self._wait_for_change()
        finally:
            self.stop(StopReason.FAILED)  # An ending that is already known stays.
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def steer(self, action: a.Action) -> int:
        """Store and apply one of the user's actions, and return its position in the log."""
        state = self.state
        action = validate_action(state, action)
        if a.resumes_search(action) and state.started and state.started.requests_only:
            self._writer.record(structs.replace(state.started, requests_only=False))
        if isinstance(action, a.Try) and action.widen:
            for config in action.configs:
                for widening in widenings(state, config):
                    self._writer.record(Steered(widening))
        self._writer.record(Steered(action))
        self._writer.clock.set_running(not state.steering.paused)
        self._pool.time_account.set_paused(state.steering.paused)

        only_times_again = isinstance(action, a.Retime) and not action.retry
        if not only_times_again:
            self._reschedule(action)
        return state.position

    def stop(self, reason: StopReason, message: str = "") -> None:
        if self.ending is None:
            self.ending = Stopped(reason, message)
        self._changed.set()

    def wake(self) -> None:
        """Have the loop look again at what its allowance lets it start."""
        self._changed.set()

    def activity(self) -> Activity:
        """What the engine is doing now, for viewers."""
        return Activity(
            self.state.position,
            self.phase,
            self._writer.elapsed_s,
            jobs=self._scheduler.jobs + self._racing_jobs(),
            workers=list(self._pool.statuses.values()),
            search_warning=self._search.warning,
            gain_chance=self._search.gain_chance,
            time_spent=self._pool.time_account.total(),
        )

    @property
    def phase(self) -> Phase:
        if self.ending:
            return Phase.STOPPING
        if self.state.steering.paused:
            return Phase.PAUSED
        if self._final or self._awaits_final:
            return Phase.FINAL
        return Phase.SEARCHING

    def _racing_jobs(self) -> list[Job]:
        """The finalists, and the schedules that the user has asked to re-time."""
        racing = list(self._final.field) if self._final else []
        for action in self.state.requests.values():
            if isinstance(action, a.Retime) and not action.retry:
                candidates = self.state.revision.by_shape[action.shape]
                racing += [candidates[id] for id in action.ids]
        return [Job(each.id, each.shape, each.config, Stage.RACING) for each in racing]

    def _reschedule(self, action: a.Action) -> None:
        """Have an action govern the next trial, and cut short any final or vote under way."""
        self._epoch += 1
        if a.resumes_search(action):
            self._searching = True
        self._scheduler.steered()
        if isinstance(action, a.Pause | a.SetStrategy | a.Finish | a.Undo):
            self._scheduler.drop_waiting()
        self._scheduler.fill_requests()

    def _advance(self) -> Stopped | None:
        """Start whatever can start. Returns how the run ends, once nothing is left to do."""
        self._awaits_final = False
        self._scheduler.fill(self._searching)
        if not self._pool.workers:
            return self._wait_for_workers()
        self._start_retime()
        self._start_measuring_peaks()
        self._start_drift_check()

        is_paused = self.state.steering.paused
        # A program's engine has viewers of its own, and gives up by itself.
        if is_paused and not self._viewers.connected and not self._allowance.is_shared:
            return self._give_up_in_time("It was paused with no viewer")
        self._stalled_since = None
        if is_paused or not self._scheduler.idle or self._races:
            return None
        if not self._searching:
            return Stopped(StopReason.STOPPED)
        return self._conclude()

    def _conclude(self) -> Stopped | None:
        """With no trial left to run: hold any vote, then the final, and then end."""
        state = self.state
        revision = state.revision
        if revision.disputed:
            self._start_race("vote", self._run_vote(min(revision.disputed)))
            return None
        if self._epoch_of_last_final != self._epoch or any(map(state.needs_final, state.shapes)):
            self._start_final()
            return None
        if not any(state.best(shape) or revision.has_no_majority(shape) for shape in state.shapes):
            budget_is_spent = self._scheduler.budget.limit_reached is not None
            raise KtuiError(why_no_winner(revision, budget_is_spent))
        reason = self._scheduler.ending
        if reason == StopReason.EXHAUSTED or has_tried_everything(state):
            return Stopped(StopReason.EXHAUSTED)
        return Stopped(reason, gain_chance=self._search.gain_chance)

    def _wait_for_workers(self) -> Stopped | None:
        """With no worker left, wait for one to join, if one can and there is budget for it."""
        if not self._pool.open_to_joiners:
            raise DeviceError("Every worker is lost. Run the same command to resume.")
        if self._scheduler.budget.limit_reached:
            return _abandoned("It had no worker")
        return self._give_up_in_time("It had no worker")

    def _give_up_in_time(self, why: str) -> Stopped | None:
        """Note that the engine is stalled, and end it if it has been so for too long."""
        now = time.monotonic()
        if self._stalled_since is None:
            self._stalled_since = now
        if now - self._stalled_since > ABANDONED_S:
            return _abandoned(why)
        return None

    def _report_needs(self) -> None:
        needs = self._scheduler.needs()
        is_in_final = "final" in self._races
        self._allowance.report(
            needs._replace(awaits_final=self._awaits_final, is_in_final=is_in_final)
        )

    def _start_final(self) -> None:
        """Start the final once it is this study's turn. One with nothing to race needs no turn."""
        has_races = any(map(self.state.needs_final, self.state.shapes))
        self._awaits_final = has_races and not self._allowance.may_start_final()
        if not self._awaits_final:
            self._start_race("final", self._run_final())

    def _start_retime(self) -> None:
        """Start the oldest re-time whose failed schedules have all been tried again."""
        if "retime" in self._races:
            return
        for position, action in self.state.requests.items():
            if isinstance(action, a.Retime) and not any(self._required.retries(action)):
                self._start_race("retime", retime(self._dispatcher, position, action))
                return

    def _start_measuring_peaks(self) -> None:
        if "peaks" in self._races or self._final:
            return
        if self._peaks.is_due(self._latest_shape):
            self._start_race("peaks", self._peaks.run(self._latest_shape))

    def _start_drift_check(self) -> None:
        state = self.state
        if not state.revision.problem.device.drifts:
            return
        if self._trials_since_drift_check < DRIFT_CHECK_EVERY_TRIALS * len(self._pool.workers):
            return
        if "drift" in self._races or state.steering.paused or self._scheduler.budget.limit_reached:
            return
        self._trials_since_drift_check = 0
        self._start_race("drift", check_drift(self._dispatcher, state.revision.trials[-1].shape))

    async def _run_vote(self, shape: str) -> None:
        device = RaceDevice(self._dispatcher, self._test_for_later_epoch())
        await Vote(device, shape).run()
        self._scheduler.steered()

    async def _run_final(self) -> None:
        epoch = self._epoch
        device = RaceDevice(self._dispatcher, self._test_for_later_epoch())
        self._final = Final(device, self._allowance.share_of_finals())
        try:
            await self._final.run()
            await self._peaks.after_final()
            self._epoch_of_last_final = epoch
        finally:
            self._final = None

    def _test_for_later_epoch(self) -> Callable[[], bool]:
        """A function that says whether any trial or action has come since this call."""
        epoch = self._epoch
        return lambda: self._epoch != epoch

    def _start_race(self, kind: str, work: Work) -> None:
        """Run a race as a task. One that is cut short is started again, if it is still wanted."""

        async def see_through() -> None:
            try:
                with contextlib.suppress(Superseded, WorkerLost):
                    await work
            finally:
                self._races.remove(kind)

        self._races.add(kind)
        self._spawn(see_through())

    def _spawn(self, work: Work) -> "asyncio.Task[None]":
        """Start a task that wakes the loop when it ends."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._changed.set())
        self._tasks.add(task)
        return task

    def _reap_tasks(self) -> None:
        """Forget the tasks that have ended, and raise the exception of any that failed."""
        ended = [task for task in self._tasks if task.done()]
        for task in ended:
            self._tasks.remove(task)
            task.result()

    async def _wait_for_change(self) -> None:
        """Sleep until something happens, or the search's time is up."""
        sleep_s = LONGEST_SLEEP_S
        seconds_left = self._scheduler.budget.seconds_left()
        if 0 < seconds_left < sleep_s:
            sleep_s = max(seconds_left, SHORTEST_SLEEP_S)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(sleep_s):
                await self._changed.wait()

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Trial):
            self._epoch += 1
            self._latest_shape = event.shape
            self._trials_since_drift_check += 1
        self._changed.set()


def _abandoned(why: str) -> Stopped:
    message = f"{why} for too long, so it gave up. Run the same command to resume."
    return Stopped(StopReason.STOPPED, message)
