"""One trial, from its proposal to its stored result. `TrialRun.run` has every step."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping

from msgspec import structs

from ktui.bench.protocol import BuiltSchedule, InputSpec, Timing
from ktui.bench.requests import Measure
from ktui.bench.worker import Worker
from ktui.core.device_info import Build
from ktui.core.failure import Failure, clip, stored_reason
from ktui.core.search_protocol import Proposal
from ktui.core.states import Origin, Stage, Status, WorkerState
from ktui.core.study.candidate import Candidate
from ktui.core.study.events import Deferred, Pruned, Trial
from ktui.core.study.live_status import Job
from ktui.core.study.outdated_failures import check_is_gone
from ktui.engine.reads import record_reads
from ktui.engine.trials.identical_builds import IdenticalBuilds
from ktui.engine.workers.device_turns import Priority
from ktui.engine.workers.dispatcher import Dispatcher, require_golden
from ktui.process.memory_limit import limit_bytes


class TrialRun:
    """A trial that is under way."""

    def __init__(
        self,
        job: Job,
        proposal: Proposal | None,
        dispatcher: Dispatcher,
        identical_builds: IdenticalBuilds,
        on_change: Callable[[], None],
    ) -> None:
        """`proposal` is None for a schedule that the search did not choose, such as a pin."""
        self.job = job
        self.proposal = proposal
        self.site = ""
        """Where it is compiled and run. Empty until it has begun."""
        self.dropped = False
        """Set by steering. The run ends at its next step, and leaves no trace."""
        self.was_deferred = False
        """Whether its build overran the search's limit, so that it may be proposed again."""
        self.build = Build()
        self.build_s = 0.0
        self.device_s = 0.0
        """How long it held a device."""
        self._dispatcher = dispatcher
        self._pool = dispatcher.pool
        self._writer = dispatcher.writer
        self._state = dispatcher.writer.state
        self._identical_builds = identical_builds
        self._on_change = on_change
        self._fields = self._state.revision.fields[job.shape]

    @property
    def is_requested(self) -> bool:
        """Whether the user asked for this schedule, by trying or pinning it."""
        return self.job.origin in (Origin.USER, Origin.PIN)

    @property
    def is_on_device(self) -> bool:
        return self.job.stage == Stage.RUNNING

    def adopt(self, origin: Origin) -> None:
        """Keep this run under another origin, as when the user asks for a schedule on its way."""
        self.job = structs.replace(self.job, origin=origin)
        self.dropped = False
        self._on_change()

    async def run(self, builder: Worker, wait_for_turn: Callable[[], Awaitable[None]]) -> None:
        """Compile the schedule at `builder`'s site, check and time it there, and store that."""
        self.site = builder.site
        self._enter(Stage.COMPILING)
        schedule = await self._compile(builder)
        if self.was_deferred:
            return

        self._enter(Stage.READY)
        await wait_for_turn()
        if self.dropped:
            return
        build = schedule.build
        if build.status != Status.OK:
            failure = Failure(build.status, build.reason, build.log)
            await self._store(self._failed_trial(build, failure))
            return

        inputs = await self._dispatcher.inputs(builder, self._fields)
        priority = Priority.USER if self.is_requested else Priority.SEARCH
        async with self._pool.borrow(
            self._is_at_site, priority, WorkerState.TIMING, self.job.id
        ) as worker:
            if self.dropped:
                return
            self._enter(Stage.RUNNING)
            twin = self._identical_builds.timed_twin(self.job, build)
            if twin:
                result: Timing | Failure = _shared_timing(self.job, twin)
            else:
                result = await self._check_and_time(worker, schedule, inputs)

        # If the schedule that gives the expected results has failed, only its own trial says so.
        is_golden = inputs.golden is not None and inputs.golden.id == self.job.id
        if not is_golden:
            require_golden(inputs, result)
        if not self.dropped:
            self._identical_builds.note(self.job, build)
            await self._store(self._finished_trial(build, result, worker, twin))
        require_golden(inputs, result)

    async def _compile(self, builder: Worker) -> BuiltSchedule:
        """Build the schedule. One that overruns the search's limit on builds is deferred."""
        config = self.job.config
        clock = self._writer.clock
        limit_s = self.proposal.build_limit_s if self.proposal else None
        schedule = await self._dispatcher.build(builder, config, self._fields, limit_s=limit_s)
        self.build = schedule.build
        self.build_s = clock.build_seconds(config, self._fields, self.build.seconds)
        timed_out = schedule.build.status == Status.TIMEOUT
        if limit_s and clock.build_overran(self.build_s, limit_s, timed_out):
            self.was_deferred = True
            if not self.dropped:
                self._charge(limit_s)
                self._writer.record(Deferred(self.job.id, self.job.shape, config, limit_s))
        return schedule

    def _is_at_site(self, worker: Worker) -> bool:
        """Whether a worker shares the compile cache that holds this trial's build."""
        return worker.site == self.site

    async def _check_and_time(
        self, worker: Worker, schedule: BuiltSchedule, inputs: InputSpec
    ) -> Timing | Failure:
        best = self._state.best(self.job.shape)
        best_ms = best.median_ms if best else math.inf
        start = time.monotonic()
        result = await worker.send(Measure(inputs, schedule, best_ms))
        self.device_s = time.monotonic() - start
        await record_reads(self._writer, worker)
        if isinstance(result, Timing):
            self._pool.report(worker, result)
        return result

    def _finished_trial(
        self, build: Build, result: Timing | Failure, worker: Worker, twin: Candidate | None
    ) -> Trial | Pruned:
        """The event for a schedule that has reached a device."""
        if isinstance(result, Failure):
            return self._failed_trial(build, result, worker.name)
        return structs.replace(
            self._new_trial(build, result.metrics, "" if twin else worker.name),
            samples_ms=worker.info.independent(result.samples_ms[self.job.id]),
            dropped=result.dropped,
            disturbed=result.disturbed,
            earlier_failure=self._unexplained_failure() or stored_reason(result.earlier_failure),
            same_binary_as=twin.id if twin else "",
        )

    def _failed_trial(
        self, build: Build, failure: Failure, worker_name: str = ""
    ) -> Trial | Pruned:
        """The event for a failure.

        A schedule that is too large for the device is pruned, which costs no trial. If the study
        already holds a failed trial of it, that trial becomes a launch error instead.
        """
        job = self.job
        reason = stored_reason(failure.reason)
        if failure.status == Status.PRUNED:
            if not self._failed_before():
                metrics = _finite(build.metrics)
                return Pruned(job.id, job.shape, job.config, reason, self.build_s, metrics)
            failure = Failure(Status.LAUNCH_ERROR, failure.reason)  # It already counts as a trial.
        return structs.replace(
            self._new_trial(build, {}, worker_name),
            status=failure.status,
            reason=reason,
            log=clip(failure.log),
            command=build.command,
            memory_limit_bytes=limit_bytes() if failure.out_of_memory else 0,
        )

    def _new_trial(self, build: Build, metrics: dict[str, float], worker_name: str) -> Trial:
        """The event with all that passed and failed trials have in common."""
        job = self.job
        failed = self._failed_before()
        return Trial(
            job.id,
            job.shape,
            job.config,
            origin=failed.trial.origin if failed else job.origin,
            retry=failed is not None,
            predicted_ms=self._predicted_ms(),
            metrics=_finite(metrics | build.metrics),
            digest=build.digest,
            worker=worker_name,
            build_s=self.build_s,
            run_s=self._writer.clock.run_seconds(job.config, self._fields, self.device_s),
        )

    async def _store(self, event: Trial | Pruned) -> None:
        if isinstance(event, Trial):
            self._charge(event.build_s + event.run_s)
        await self._writer.record_soon(event)

    def _failed_before(self) -> Candidate | None:
        """The failed trial that this one takes again, if it is a retry."""
        return self._state.revision.get(self.job.shape, self.job.id)

    def _unexplained_failure(self) -> str:
        """For a retry that passed: how it was wrong or crashed, if nothing has changed since."""
        failed = self._failed_before()
        if failed is None or failed.status not in (Status.WRONG, Status.CRASH):
            return ""
        if check_is_gone(self._state, failed):
            return ""
        return f"{failed.status}: {failed.reason}"

    def _predicted_ms(self) -> float | None:
        predicted_ms = self.proposal.predicted_ms if self.proposal else None
        if predicted_ms is None or not math.isfinite(predicted_ms):
            return None
        return float(predicted_ms)

    def _charge(self, seconds: float) -> None:
        """Tell the clock of finished work, which all the workers share."""
        self._writer.clock.charge(seconds / max(len(self._pool.workers), 1))

    def _enter(self, stage: Stage) -> None:
        self.job = structs.replace(self.job, stage=stage, since=time.time())
        self._on_change()


def _shared_timing(job: Job, twin: Candidate) -> Timing:
    """A schedule whose binary has already been timed takes the samples of that timing."""
    trial = twin.trial
    return Timing(
        {job.id: trial.samples_ms},
        trial.metrics,
        disturbed=trial.disturbed,
        earlier_failure=trial.earlier_failure,
    )


def _finite(metrics: Mapping[str, float]) -> dict[str, float]:
    """The metrics that JSON can hold."""
    return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}
