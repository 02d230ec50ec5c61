"""One schedule's way from the queue to the log: compile, wait for a device, check and time."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import structs

from ktui.bench.protocol import BuiltSchedule, Timing
from ktui.bench.worker import Worker
from ktui.core.failure import Failure, clip, stored_reason
from ktui.core.states import Origin, Stage, Status, WorkerState
from ktui.core.study.events import Pruned, Trial
from ktui.core.study.live_status import Job
from ktui.engine.schedule_builder import Rig
from ktui.engine.workers.pool import Priority

USERS = (Origin.USER, Origin.PIN)
TURNS = {Origin.DEFAULT: 0, Origin.USER: 1, Origin.PIN: 1, Origin.KNOWN: 2}
"""By origin: who reaches a device first, however long they take to compile. The search comes last."""


class TrialRun:
    def __init__(self, rig: Rig, job: Job, predicted_ms: float | None, on_change: Callable[[], None]) -> None:
        self._rig, self.job, self.predicted_ms, self._on_change = rig, job, predicted_ms, on_change
        self.site = ""
        self.dropped = False
        """Set by steering. The run ends at its next step, and leaves no trace."""

    def claim(self, origin: Origin) -> None:
        """The schedule is wanted, or wanted again, while it is already under way."""
        self.job, self.dropped = structs.replace(self.job, origin=origin), False
        self._on_change()

    def goes_before(self, other: "TrialRun") -> bool:
        mine, theirs = (TURNS.get(run.job.origin, len(TURNS)) for run in (self, other))
        return mine < theirs and self.job.stage != Stage.RUNNING

    async def run(
        self, builder: Worker, twins: dict[tuple[str, str], str], may_start: Callable[[], Awaitable[None]]
    ) -> None:
        """`may_start` is awaited between compiling and running, and holds back whatever must not overtake."""
        rig, job = self._rig, self.job
        fields = rig.state.revision.fields[job.shape]
        self._enter(Stage.COMPILING)
        entrant = await rig.entrant(builder, job.config, fields)
        self._enter(Stage.READY)
        await may_start()
        if self.dropped:
            return
        if entrant.build.status == Status.PRUNED:
            rig.writer.record(Pruned(job.id, job.shape, job.config, entrant.build.reason))
            return
        if entrant.build.status != Status.OK:
            self._record(entrant, Failure(entrant.build.status, entrant.build.reason, entrant.build.log))
            return
        case = await rig.case(builder, fields)
        priority = Priority.USER if self.job.origin in USERS else Priority.SEARCH
        async with rig.pool.borrow(
            lambda worker: worker.site == builder.site, priority, WorkerState.TIMING, job.id
        ) as worker:
            if self.dropped:
                return
            twin = rig.state.revision.get(job.shape, twins.get((job.shape, entrant.build.digest), ""))
            if twin and twin.ok:
                self._record(
                    entrant, Timing({job.id: twin.trial.samples_ms}, twin.trial.metrics), same_binary_as=twin.id
                )
                return
            self._enter(Stage.RUNNING)
            best = rig.state.best(job.shape)
            result = await worker.call("measure", case, entrant, best.median_ms if best else math.inf)
            if isinstance(result, Timing):
                rig.pool.report(worker, result.telemetry)
            if not (case.standard and case.standard.id == job.id):
                rig.require_standard(case, result)
            if not self.dropped:
                self._record(entrant, result, worker=worker.name)
                if entrant.build.digest:
                    twins.setdefault((job.shape, entrant.build.digest), job.id)
            rig.require_standard(case, result)

    def _enter(self, stage: Stage) -> None:
        self.job = structs.replace(self.job, stage=stage, since=time.time())
        self._on_change()

    def _record(self, entrant: BuiltSchedule, result: Timing | Failure, **more: Any) -> None:
        job, build = self.job, entrant.build
        if isinstance(result, Failure):
            reason = stored_reason(result.reason)
            more |= {"status": result.status, "reason": reason, "log": clip(result.log), "command": build.command}
        else:
            more |= {"samples_ms": result.samples_ms[job.id], "dropped": result.dropped, "disturbed": result.disturbed}
        metrics = getattr(result, "metrics", {}) | build.metrics
        predicted = self.predicted_ms
        self._rig.writer.record(
            Trial(
                job.id,
                job.shape,
                job.config,
                origin=job.origin,
                predicted_ms=float(predicted) if predicted is not None and math.isfinite(predicted) else None,
                metrics={name: float(value) for name, value in metrics.items() if math.isfinite(value)},
                digest=build.digest,
                **more,
            )
        )
