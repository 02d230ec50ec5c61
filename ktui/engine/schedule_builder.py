"""What trials, races and finals all work with."""

import time
from dataclasses import dataclass, field

from msgspec import structs

from ktui.bench.protocol import STANDARD, BuiltSchedule, InputSpec
from ktui.bench.worker import Worker, WorkerLost
from ktui.core.errors import KtuiError
from ktui.core.failure import Failure
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields, describe, schedule_id
from ktui.core.states import Status
from ktui.core.study.state import StudyState
from ktui.devices.compile_cache import IN_USE_S, digest
from ktui.engine.workers.pool import WorkerPool
from ktui.storage.writer import StudyWriter


class StandardFailed(KtuiError):
    """What others are compared with has failed: the reference kernel, or the default where there is no reference."""

    def __init__(self, fields: Fields, reason: str, is_reference: bool = False) -> None:
        where = f" at {describe(fields)}" if fields else ""
        super().__init__(
            f"The reference kernel fails{where}: {reason}."
            if is_reference
            else f"The default schedule fails{where}: {reason}. With no `reference`, every output is compared with the "
            "default's, so fix the kernel, choose another default or add a reference."
        )


@dataclass
class Rig:
    writer: StudyWriter
    pool: WorkerPool
    _standards: dict[tuple[str, str], tuple[BuiltSchedule, float]] = field(default_factory=dict)
    """The standard's build, and when to ask for it again so that the cache keeps it."""

    @property
    def state(self) -> StudyState:
        return self.writer.state

    async def entrant(
        self, worker: Worker, config: Config, fields: Fields, earlier: Program | None = None
    ) -> BuiltSchedule:
        try:
            build = await worker.build(config, fields, earlier)
        except WorkerLost as error:
            self.pool.lose(worker, str(error))
            raise
        if build.digest and (knobs := self.state.revision.problem.argument_knobs) and not earlier:
            # The same binary with other arguments is another launch, and shares no timing.
            build = structs.replace(build, digest=digest(build.digest, [config[knob] for knob in knobs]))
        return BuiltSchedule(("old " if earlier else "") + schedule_id(config), config, build, earlier)

    async def case(self, worker: Worker, fields: Fields, seed: int = 0, stress: str = "") -> InputSpec:
        problem = self.state.revision.problem
        if problem.standard is None:
            return InputSpec(fields, seed, stress)
        standard, fresh_until = self._standards.get(key := (worker.site, describe(fields)), (None, 0.0))
        if standard is None or time.monotonic() > fresh_until:
            standard = await self.entrant(worker, problem.standard, fields, problem.program.reference)
            self._standards[key] = standard, time.monotonic() + IN_USE_S / 2
        if standard.build.status != Status.OK:
            raise StandardFailed(fields, standard.build.reason, bool(standard.program))
        return InputSpec(fields, seed, stress, standard)

    @staticmethod
    def require_standard(case: InputSpec, result: object) -> None:
        if isinstance(result, Failure) and result.culprit == STANDARD:
            raise StandardFailed(case.fields, result.reason, bool(case.standard and case.standard.program))
