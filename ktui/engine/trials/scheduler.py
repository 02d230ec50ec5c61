"""Choosing which trials start: enough to keep the machine busy, and few enough to steer."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Any

from ktui.bench.protocol import BuiltSchedule
from ktui.bench.worker import Worker, WorkerLost
from ktui.core.schedule import schedule_id
from ktui.core.search_protocol import SETTLED_CHANCE, Proposal
from ktui.core.states import Origin, Stage, StopReason
from ktui.core.study.live_status import Job
from ktui.engine.allowance import Allowance, Needs
from ktui.engine.trials.cross_shape_trials import CrossShapeTrials
from ktui.engine.trials.early_failures import EarlyFailures
from ktui.engine.trials.identical_builds import IdenticalBuilds
from ktui.engine.trials.queue_length import QueueLength
from ktui.engine.trials.required_trials import RequiredTrials
from ktui.engine.trials.search_budget import SearchBudget
from ktui.engine.trials.search_client import SearchClient
from ktui.engine.trials.shared_builds import SharedBuilds
from ktui.engine.trials.trial import TrialRun
from ktui.engine.trials.wanted_jobs import has_outcome, is_wanted
from ktui.engine.workers.dispatcher import Dispatcher, GoldenFailed

TURNS = {Origin.DEFAULT: 0, Origin.USER: 1, Origin.PIN: 1, Origin.KNOWN: 2}
"""The order in which schedules reach a device, however long they take to compile."""
LAST_TURN = 3
Spawn = Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]


class TrialScheduler:
    def __init__(
        self,
        dispatcher: Dispatcher,
        required: RequiredTrials,
        search: SearchClient,
        allowance: Allowance,
        spawn: Spawn,
        wake_engine: Callable[[], None],
    ) -> None:
        """`spawn` starts a task whose exception ends the engine."""
        self._dispatcher = dispatcher
        self._pool = dispatcher.pool
        self._state = dispatcher.writer.state
        self._required = required
        self._search = search
        self._allowance = allowance
        self._spawn = spawn
        self._wake_engine = wake_engine
        self._cross_shape = CrossShapeTrials(self._state)
        self._early_failures = EarlyFailures(self._state)
        self._identical_builds = IdenticalBuilds(dispatcher.writer)
        self._shared_builds = SharedBuilds(self._state)
        self._queue_length = QueueLength(self._state.revision.problem.device.on_host)
        self.budget = SearchBudget(
            self._state, dispatcher.writer.clock, self._cross_shape, allowance
        )

        self._runs: dict[tuple[str, str], TrialRun] = {}
        """By shape and schedule, the trials under way, with dropped ones that have yet to end."""
        self._requeued: list[TrialRun] = []
        """Trials that were interrupted through no fault of theirs, and start again."""
        self._run_moved = asyncio.Event()
        self._steerings = 0
        self._asked_for = 0
        """How many proposals the search is working on."""
        self._held_back = 0
        """How many more trials would have started by now, but for the allowance."""
        self._search_is_done = required.has_plan
        """Whether the search has no more to propose, as things stand."""
        self._has_settled = False
        """Whether the search thinks that more trials would gain nothing."""

    @property
    def jobs(self) -> list[Job]:
        return [run.job for run in self._live_runs()]

    @property
    def idle(self) -> bool:
        """Whether no trial is under way. Once the budget is spent, dropped ones do not count."""
        if self._asked_for or self._held_back:
            return False
        if self.budget.limit_reached:
            return not self._live_runs()
        return not self._runs

    @property
    def ending(self) -> StopReason:
        """Why the search is over, once it is idle."""
        limit = self.budget.limit_reached
        if limit:
            return limit
        return StopReason.SETTLED if self._has_settled else StopReason.EXHAUSTED

    def needs(self) -> Needs:
        """What the trials need of the engine, as of the latest `fill`."""
        pool = self._pool
        return Needs(
            under_way=len(self._live_runs()) + self._asked_for,
            wanted=self._held_back,
            is_asking=self._asked_for > 0,
            queue_length=self._wanted_under_way(),
            devices=max(len(pool.workers), 1),
            trial_s=self._queue_length.trial_s(len(pool.workers), pool.compilers),
            expected_gain=self._search.expected_gain,
            finals_s=self.budget.finals_s(),
        )

    def steered(self) -> None:
        """Drop the trials that the user no longer wants, and let the search propose again."""
        self._steerings += 1
        self.budget.steered()
        self._search_is_done = self._required.has_plan
        self._requeued = []
        self._required.steered()
        self._cross_shape.steered()
        self._shared_builds.steered()
        for run in self._runs.values():
            if not is_wanted(self._state, run.job):
                run.dropped = True

    def drop_waiting(self) -> None:
        """Drop every trial that has not reached a device, unless the user asked for it."""
        for run in self._runs.values():
            if not run.is_on_device and not run.is_requested:
                run.dropped = True

    def fill_requests(self) -> None:
        """Start the schedules that the user asked for, which have a queue of their own."""
        requested = [run for run in self._live_runs() if run.is_requested]
        room = max(len(self._pool.workers) + self._pool.compilers - len(requested), 0)
        # Some of the first jobs may be under way, and need no room.
        for job in itertools.islice(self._required.requested(), room + len(self._runs)):
            run = self._runs.get((job.shape, job.id))
            if run and (run.dropped or not run.is_requested):
                run.adopt(job.origin)
            elif run is None and room > 0:
                self._start(job)
                room -= 1

    def fill(self, searching: bool) -> None:
        """Start trials until the queue is full. Unless `searching`, start only the user's."""
        self._held_back = 0
        limit_reached = self.budget.limit_reached
        if not limit_reached:
            self._early_failures.stop_if_all_fail()
        self._early_failures.stop_if_none_fits()
        if not self._pool.workers:
            return
        self.fill_requests()
        if limit_reached:
            self.drop_waiting()
        elif searching and not self._state.steering.paused:
            self._fill_search()
            self._note_held_back()

    def _fill_search(self) -> None:
        while self._requeued and self._room():
            interrupted = self._requeued.pop()
            self._start(interrupted.job, interrupted.proposal)
        self._start_while_room(self._required.first_trials())
        if self._asked_for or not self._room():
            return
        if self._state.revision.disputed:
            return  # The search waits for the vote, which may change the expected results.

        cross_shape = self._cross_shape_trials_due()
        if cross_shape:
            self._start_while_room(cross_shape)
            return
        self._start_while_room(self._shared_builds.jobs())
        if self._room() and not self._search_is_done:
            self._asked_for = self._room()
            self._spawn(self._ask_search(self._asked_for))

    def _note_held_back(self) -> None:
        """Note how many more trials the study could start, if its allowance were no limit."""
        if not self._allowance.is_shared:
            return
        has_unused_room = self._room() > 0 and not self._asked_for
        if not has_unused_room and self._has_trials_to_start():
            self._held_back = max(self._own_room() - self._asked_for, 0)

    def _has_trials_to_start(self) -> bool:
        is_disputed = bool(self._state.revision.disputed)
        if self._requeued or not (self._search_is_done or is_disputed):
            return True
        if any(map(self._is_due, self._required.first_trials())):
            return True
        return not is_disputed and any(map(self._is_due, self._cross_shape_trials_due()))

    def _cross_shape_trials_due(self) -> list[Job]:
        """They wait until the search is done, or the budget has only just enough left for them."""
        jobs = [job for job in self._cross_shape.jobs() if (job.shape, job.id) not in self._runs]
        if self._search_is_done:
            return jobs
        if self.budget.is_time_for_cross_shape_trials(len(jobs), len(self.jobs)):
            return jobs
        return []

    def _room(self) -> int:
        """How many more trials may start now."""
        room = self._own_room()
        return min(room, self._allowance.trials(len(self._live_runs()) + self._asked_for))

    def _own_room(self) -> int:
        """How many more trials the study's own queue and budget have room for."""
        under_way = len(self._live_runs())
        room = max(self._wanted_under_way() - under_way, 0)
        trials_left = self.budget.trials_left(under_way)
        return room if trials_left is None else min(room, trials_left)

    def _wanted_under_way(self) -> int:
        pool = self._pool
        # A plan's schedules are fixed, so it loses nothing by a long queue.
        trial_budget = None if self._required.has_plan else self._state.budget.trials
        return self._queue_length.wanted(len(pool.workers), pool.compilers, trial_budget)

    async def _ask_search(self, count: int) -> None:
        """Ask the search for `count` proposals, and start their trials."""
        state = self._state
        steerings = self._steerings
        position = state.position
        at_random = self._early_failures.are_suspicious
        try:
            proposals = await self._search.ask(count, self.jobs, at_random)
        finally:
            self._asked_for = 0
        if steerings != self._steerings or self.budget.limit_reached:
            return

        chance = self._search.gain_chance
        is_hopeless = chance is not None and chance < SETTLED_CHANCE
        self._has_settled = state.stops_when_settled and is_hopeless
        if self._has_settled:
            proposals = []
        has_heard_every_result = position == state.position
        self._search_is_done = not proposals and has_heard_every_result

        trials_left = self.budget.trials_left(len(self.jobs))
        for shape, proposal in proposals[:trials_left]:
            config = proposal.config
            job = Job(schedule_id(config), shape, config, Stage.QUEUED, proposal.origin)
            self._start(job, proposal)

    def _start_while_room(self, jobs: Iterable[Job]) -> None:
        due = filter(self._is_due, jobs)
        for job in itertools.islice(due, self._room()):
            self._start(job)

    def _is_due(self, job: Job) -> bool:
        """Whether a job still needs a trial, and has none under way."""
        run = self._runs.get((job.shape, job.id))
        if run and not run.dropped:
            return False
        if self._state.revision.get(job.shape, job.id):
            return self._state.awaits_retry(job.shape, job.id)
        return True

    def _start(self, job: Job, proposal: Proposal | None = None) -> None:
        if not self._is_due(job):
            return
        dropped = self._runs.get((job.shape, job.id))
        if dropped:
            dropped.adopt(job.origin)
            return
        run = TrialRun(job, proposal, self._dispatcher, self._identical_builds, self._on_move)
        self._runs[job.shape, job.id] = run
        self._spawn(self._see_through(run))

    async def _see_through(self, run: TrialRun) -> None:
        """Run a trial, and queue it again if something other than its schedule stops it."""
        try:
            await run.run(self._least_busy_builder(), partial(self._wait_for_turn, run))
            # The search may want a deferred schedule again, and a new result may unsettle it.
            if run.was_deferred or self._has_settled:
                self._search_is_done = self._required.has_plan
            if not run.dropped:
                self._queue_length.note_trial(run.build_s, run.device_s)
                self._share_build(run)
            if run.device_s:
                self.budget.count_device_time(run.device_s)
        except WorkerLost:
            if not run.dropped:
                self._requeued.append(run)
        except GoldenFailed as error:
            if not self._replace_golden(run, error.golden):
                raise
        finally:
            del self._runs[run.job.shape, run.job.id]
            self._on_move()

    def _share_build(self, run: TrialRun) -> None:
        """Have a build timed on other shapes too, if that takes only device time that is to spare.

        Under a budget of trials no trial is to spare, and the search chooses each one.
        """
        self._shared_builds.note_build(run.job, run.build)
        if run.proposal is None or self._state.budget.trials is not None:
            return
        pool = self._pool
        if self._queue_length.devices_wait_for_builds(len(pool.workers), pool.compilers):
            self._shared_builds.offer(run.job)

    def _least_busy_builder(self) -> Worker:
        """A worker of the site that has the fewest trials for each of its devices."""
        sites = self._pool.sites
        if not sites:
            raise WorkerLost("no worker is left")
        trials = Counter(run.site for run in self._runs.values())
        site = min(sites, key=lambda site: trials[site] / len(sites[site]))
        return sites[site][0]

    def _replace_golden(self, run: TrialRun, failed: BuiltSchedule | None) -> bool:
        """Go on after the schedule that gives the expected results has failed, if that can be done.

        For a captured kernel, the author's next config takes over once the failure is stored.
        Returns whether the search can go on.
        """
        state = self._state
        shape = run.job.shape
        if failed is None or shape not in state.revision.authors:
            return False
        if state.revision.has_no_answers(shape):
            return True  # This key keeps the program's own choice, and the other keys go on.
        if not has_outcome(state, shape, failed.id):
            # Its own trial will store the failure.
            origin = run.job.origin if run.is_requested else Origin.DEFAULT
            self._start(Job(failed.id, shape, failed.config, Stage.QUEUED, origin))
        elif state.golden(shape) == failed.config:
            return False
        if not run.dropped:
            self._requeued.append(run)
        return True

    async def _wait_for_turn(self, run: TrialRun) -> None:
        while any(_goes_before(other, run) for other in self._runs.values()):
            await self._run_moved.wait()

    def _on_move(self) -> None:
        """Wake all that wait for a trial to reach another stage, or to end."""
        self._run_moved.set()
        self._run_moved.clear()
        self._wake_engine()

    def _live_runs(self) -> list[TrialRun]:
        return [run for run in self._runs.values() if not run.dropped]


def _goes_before(first: TrialRun, second: TrialRun) -> bool:
    """Whether `second` has to wait for `first` to get a device."""
    first_turn = TURNS.get(first.job.origin, LAST_TURN)
    second_turn = TURNS.get(second.job.origin, LAST_TURN)
    return first_turn < second_turn and not first.is_on_device
