"""What trials, races and finals all work with."""

from dataclasses import dataclass, field

from ktui.bench.orders import STANDARD, Case, Entrant
from ktui.bench.worker import Worker, WorkerLost
from ktui.core.errors import KtuiError
from ktui.core.failure import Failure
from ktui.core.program import Program
from ktui.core.schedule import Config, Fields, describe, schedule_id
from ktui.core.study import StudyState
from ktui.engine.crew import Crew
from ktui.engine.journal import Journal


class StandardFailed(KtuiError):
    """With no reference, a default that fails leaves nothing to check against."""

    def __init__(self, fields: Fields, reason: str) -> None:
        where = f" at {describe(fields)}" if fields else ""
        super().__init__(
            f"The default schedule fails{where}: {reason}. With no `reference`, every output is compared with the "
            "default's, so fix the kernel, choose another default or add a reference."
        )


@dataclass
class Rig:
    journal: Journal
    crew: Crew
    _standards: dict[tuple[str, str], Entrant] = field(default_factory=dict)

    @property
    def state(self) -> StudyState:
        return self.journal.state

    async def entrant(self, worker: Worker, config: Config, fields: Fields, earlier: Program | None = None) -> Entrant:
        try:
            build = await worker.build(config, fields, earlier)
        except WorkerLost as error:
            self.crew.lose(worker, str(error))
            raise
        return Entrant(("old " if earlier else "") + schedule_id(config), config, build, earlier)

    async def case(self, worker: Worker, fields: Fields, seed: int = 0, stress: str = "") -> Case:
        problem = self.state.revision.problem
        if problem.verified != "default" or problem.default is None:
            return Case(fields, seed, stress)
        if (key := (worker.site, describe(fields))) not in self._standards:
            self._standards[key] = await self.entrant(worker, problem.default, fields)
        if (standard := self._standards[key]).build.status != "ok":
            raise StandardFailed(fields, standard.build.reason)
        return Case(fields, seed, stress, standard)

    def require_standard(self, case: Case, result: object) -> None:
        if isinstance(result, Failure) and result.culprit == STANDARD:
            raise StandardFailed(case.fields, result.reason)
