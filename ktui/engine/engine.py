"""The engine's one asyncio loop: the user's requests first, then races, then the search, then the final."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec import structs

from ktui.bench.worker import WorkerLost
from ktui.client.validation import validate_action
from ktui.core.errors import DeviceError, KtuiError
from ktui.core.failure import cause
from ktui.core.states import Phase, Stage, StopReason
from ktui.core.study import actions as a
from ktui.core.study.events import Event, Noted, Steered, Stopped, Trial
from ktui.core.study.live_status import Activity, Job
from ktui.engine.peaks import calibrate, needs_calibration
from ktui.engine.racing import retime
from ktui.engine.racing.final import Final
from ktui.engine.racing.race import Superseded
from ktui.engine.schedule_builder import Rig
from ktui.engine.trials.required_trials import RequiredTrials
from ktui.engine.trials.scheduler import TrialScheduler
from ktui.engine.trials.search_client import SearchClient

ABANDONED_S = 1800.0
"""A paused search that nobody watches gives its device back after this long, as does one with no worker left."""


class Engine:
    def __init__(self, rig: Rig, required: RequiredTrials, search: SearchClient, searching: bool) -> None:
        self._rig, self._state, self._required, self._search = rig, rig.state, required, search
        self._changed = asyncio.Event()
        self._scheduler = TrialScheduler(rig, required, search, self._spawn, self._wake)
        self._scheduler.searching = searching
        self._tasks: set[asyncio.Task[None]] = set()
        self._races: dict[str, asyncio.Task[None]] = {}
        self._final: Final | None = None
        self._final_done_at = -1
        self._epoch = 0
        """Counts whatever changes who belongs in a final."""
        self._unwatched_trials = 0
        self._calibrated = False
        self._waiting_since: float | None = None
        self.ending: Stopped | None = None
        self.on_change: Callable[[], None] = lambda: None
        self.is_watched: Callable[[], bool] = lambda: False
        rig.writer.listeners += [search.on_event, self._on_event]
        rig.pool.on_change = self._wake
        rig.pool.on_loss = lambda text: rig.writer.record(Noted(text, "worker"))

    async def run(self) -> Stopped:
        try:
            while True:
                self._changed.clear()
                for task in [task for task in self._tasks if task.done()]:
                    self._tasks.remove(task)
                    task.result()
                self.ending = self.ending or self._advance()
                if self.ending:
                    return self.ending
                seconds_left = self._required.search_seconds_left(self._rig.writer.elapsed_s)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(max(seconds_left, 0.05), 10.0) if seconds_left > 0 else 10.0):
                        await self._changed.wait()
        finally:
            self.ending = self.ending or Stopped(StopReason.FAILED)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def steer(self, action: a.Action) -> int:
        """Returns the action's position in the log."""
        action = validate_action(self._state, action)
        if a.resumes_search(action) and (started := self._state.started) and started.requests_only:
            self._rig.writer.record(structs.replace(started, requests_only=False))
        self._rig.writer.record(Steered(action))
        self._rig.writer.set_clock(running=not self._state.steering.paused)
        if not isinstance(action, a.Retime):
            self._epoch += 1
            self._scheduler.searching |= a.resumes_search(action)
            self._scheduler.steered(rethink=isinstance(action, a.Pause | a.SetStrategy | a.Finish | a.Undo))
            self._scheduler.fill_requests()
        return self._state.position

    def stop(self, reason: StopReason) -> None:
        self.ending = self.ending or Stopped(reason)
        self._wake()

    def activity(self) -> Activity:
        state, revision = self._state, self._state.revision
        phase = Phase.PAUSED if state.steering.paused else Phase.FINAL if self._final else Phase.SEARCHING
        racing = list(self._final.field) if self._final else []
        for action in state.requests.values():
            if isinstance(action, a.Retime):
                racing += [revision.by_shape[action.shape][id] for id in action.ids]
        return Activity(
            state.position,
            Phase.STOPPING if self.ending else phase,
            self._rig.writer.elapsed_s,
            self._scheduler.jobs + [Job(c.id, c.shape, c.config, Stage.RACING) for c in racing],
            list(self._rig.pool.shown.values()),
            self._search.warning,
        )

    def _advance(self) -> Stopped | None:
        """Start whatever can start. Returns how the run ends, once nothing is left to do."""
        state, scheduler, pool = self._state, self._scheduler, self._rig.pool
        scheduler.fill()
        if pool.workers:
            self._start_races()
        elif not pool.open_to_joiners:
            raise DeviceError("Every worker is lost. Run the same command to resume.")
        if not pool.workers or (state.steering.paused and not self.is_watched()):
            self._waiting_since = self._waiting_since or time.monotonic()
            if time.monotonic() - self._waiting_since > ABANDONED_S or (not pool.workers and scheduler.limit_reached):
                why = "It was paused and unwatched" if pool.workers else "It had no worker"
                return Stopped(
                    StopReason.STOPPED, f"{why} for too long, so it gave up. Run the same command to resume."
                )
            return None
        self._waiting_since = None
        if state.steering.paused or not scheduler.idle or self._races:
            return None
        if not scheduler.searching:
            return Stopped(StopReason.STOPPED)
        if self._final_done_at != self._epoch or any(map(state.needs_final, state.shapes)):
            self._race("final", self._run_final())
            return None
        if not any(map(state.best, state.shapes)):
            raise KtuiError(self._why_no_winner())
        return Stopped(scheduler.limit_reached or StopReason.EXHAUSTED)

    def _start_races(self) -> None:
        state = self._state
        retimes = [(position, action) for position, action in state.requests.items() if isinstance(action, a.Retime)]
        if retimes and "retime" not in self._races:
            self._race("retime", retime.retime(self._rig, *retimes[0]))
        if not self._calibrated and needs_calibration(state):
            self._calibrated = True
            self._race("calibration", calibrate(self._rig))
        due = self._unwatched_trials >= retime.WATCH_EVERY_TRIALS * len(self._rig.pool.workers)
        if due and "watch" not in self._races and not (self._scheduler.limit_reached or state.steering.paused):
            self._unwatched_trials = 0
            self._race("watch", retime.check_drift(self._rig, state.revision.trials[-1].shape))

    async def _run_final(self) -> None:
        epoch = self._epoch
        self._final = Final(self._rig, lambda: self._epoch != epoch)
        try:
            await self._final.run()
            self._final_done_at = epoch
        finally:
            self._final = None

    def _race(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        async def carry() -> None:
            try:
                with contextlib.suppress(Superseded, WorkerLost):  # It starts again, if it is still wanted.
                    await work
            finally:
                del self._races[name]

        self._races[name] = self._spawn(carry())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(lambda _: self._wake())
        return task

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Trial):
            self._epoch += 1
            # A recording cannot drift, and with no races between its trials one seed gives one sequence.
            self._unwatched_trials += self._state.revision.problem.device.timing != "recorded"
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self.on_change()

    def _why_no_winner(self) -> str:
        revision = self._state.revision
        failed = [candidate for candidate in revision.trials if not candidate.ok]
        if not revision.trials and self._scheduler.limit_reached:
            return "The search was ended before its first trial. `ktui extend` gives it a budget again."
        if any(revision.ranking(shape) for shape in self._state.shapes) or not (failed or revision.pruned):
            return "No schedule is left to win: all are excluded. Lift an exclusion with `ktui undo`."
        if not failed:
            return f"No schedule fits the device: {next(iter(revision.pruned.values())).reason}."
        causes = [cause(candidate.status, candidate.reason) for candidate in failed]
        [(commonest, count)] = Counter(causes).most_common(1)
        example = failed[causes.index(commonest)]
        return f"No schedule passed. {count} of {len(failed)} failed like this: {example.status}: {example.reason}."
