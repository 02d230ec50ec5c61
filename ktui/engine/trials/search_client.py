"""The engine's side of the search, which runs in a child so that no model can stall a timing."""

import contextlib
from collections.abc import Sequence

from msgspec import structs

from ktui.client.priors import launch_grid, revision_prior
from ktui.core.errors import KtuiError
from ktui.core.problem.problem import Problem
from ktui.core.search_protocol import Prior, Proposal, SearchService, SearchSpec, Step
from ktui.core.study import events as e
from ktui.core.study.live_status import Job
from ktui.core.study.revision_verdict import best_earlier_revision
from ktui.core.study.state import StudyState
from ktui.engine.trials.search_inputs import guidance, observations
from ktui.process.deadline import SLOW_WORK_S
from ktui.process.shared import SharedProcess, Tenant
from ktui.process.supervisor import ProcessDied

ASK_S = 120.0
FAILURES_BEFORE_RANDOM = 2
"""After this many failures in a row of the search's process, it picks at random."""
MOST_FAILURES = 6
"""After this many, the run ends."""
RANDOM_STEPS = 25
"""After this many steps at random, the model is tried again."""
MODEL_FAILS = "The model keeps failing, so schedules are picked at random."


def search_process() -> SharedProcess:
    one_thread = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return SharedProcess("SearchServer", one_thread)


async def start_search(process: SharedProcess) -> Tenant[SearchService]:
    """Make a study's search in the process. If that fails, the first call to it tries again."""
    search: Tenant[SearchService] = Tenant(process, "ktui.search.server:SearchServer")
    with contextlib.suppress(ProcessDied, RuntimeError, KtuiError):
        async with process.turn:
            await search.start()
    return search


class SearchClient:
    def __init__(
        self,
        search: Tenant[SearchService],
        state: StudyState,
        problem: Problem,
        opened: e.Opened,
        seed: int,
    ) -> None:
        """`state` need not have `opened` applied yet."""
        self.warning = ""
        self.gain_chance: float | None = None
        """The search's latest estimate of the chance that more trials find a faster schedule."""
        if state.stopped and state.revision.number == opened.number:
            self.gain_chance = state.stopped.gain_chance
        self.expected_gain: float | None = None
        """Its latest `Step.expected_gain`."""
        self._search = search
        self._state = state
        self._unsent: set[tuple[str, str]] = set()
        """The pairs of a shape and a schedule's id whose latest result the search has not seen."""
        self._opened_with: object = None
        self._failures = 0
        self._random_steps = 0
        shapes = [shape for shape in opened.shapes if not shape.held_out]
        self._shape_indices = {shape.key: index for index, shape in enumerate(shapes)}
        self._spec = SearchSpec(
            knobs=opened.knobs,
            rules=opened.rules,
            shapes=shapes,
            listed=problem.listed,
            seed=seed,
            features=opened.features,
            flops=opened.flops,
            bytes=opened.bytes,
            grid=launch_grid(opened),
            units=opened.device.units,
        )

    async def use_priors(self, priors: list[Prior]) -> None:
        """Give the search its priors. If one does not fit, take none and raise InputError."""
        if not priors:
            return
        spec = structs.replace(self._spec, priors=priors)
        async with self._search.shared.turn:
            await self._search.call_within(SLOW_WORK_S, SearchService.open, spec, [])
        self._spec = spec

    def on_event(self, event: e.Event) -> None:
        """Note each result, to send it with the next request for proposals."""
        if isinstance(event, e.Trial | e.Pruned | e.Deferred | e.Rejected):
            self._unsent.add((event.shape, event.id))
        elif isinstance(event, e.Sampled):
            self._unsent.update((event.shape, id) for id in event.samples_ms)

    async def ask(
        self, count: int, pending: Sequence[Job], at_random: bool
    ) -> list[tuple[str, Proposal]]:
        """Up to `count` proposals, each with the key of its shape. `pending` are under way."""
        under_way = []
        for job in pending:
            if job.shape in self._shape_indices:
                under_way.append(Proposal(self._shape_indices[job.shape], job.config, job.origin))

        step = None
        while step is None:
            async with self._search.shared.turn:
                try:
                    step = await self._step(count, under_way, at_random or self._model_fails)
                except (ProcessDied, RuntimeError) as error:
                    self._note_failure(error)

        self.warning = MODEL_FAILS if self._model_fails else step.warning
        is_exhausted = not step.proposals and not under_way
        self.gain_chance = None if is_exhausted else step.gain_chance
        self.expected_gain = step.expected_gain
        self._note_success()
        return [(self._spec.shapes[proposal.shape].key, proposal) for proposal in step.proposals]

    @property
    def _model_fails(self) -> bool:
        return self._failures >= FAILURES_BEFORE_RANDOM

    def _note_failure(self, error: Exception) -> None:
        """Have the search's process replaced. Raises KtuiError once that has often been in vain."""
        self._search.shared.process.close()
        if isinstance(error, ProcessDied) and error.killed:
            return  # A signal from outside is no fault of the model's.
        self._failures += 1
        if self._failures >= MOST_FAILURES:
            raise KtuiError(
                f"The search keeps failing, even at random. It last said: {error}"
            ) from None

    def _note_success(self) -> None:
        """Forget past failures, unless they have made the search random and it is to stay so."""
        if self._model_fails and self._random_steps + 1 < RANDOM_STEPS:
            self._random_steps += 1
            self._failures = FAILURES_BEFORE_RANDOM
        else:
            self._random_steps = 0
            self._failures = 0

    async def _step(self, count: int, under_way: list[Proposal], at_random: bool) -> Step:
        await self._open_if_outdated()
        results = observations(self._state, self._unsent, self._shape_indices)
        self._unsent = set()
        steering = guidance(self._state, self._spec.shapes[0].fields, at_random)
        return await self._search.call_within(
            ASK_S, SearchService.step, results, count, under_way, steering
        )

    async def _open_if_outdated(self) -> None:
        """Start the search afresh if its process is new, or what it was told no longer holds.

        That is so when a knob has gained a value, or the rules on results have changed.
        """
        revision = self._state.revision
        knobs = revision.problem.knobs
        terms = knobs, self._state.steering.rules_on_findings
        if self._opened_with == terms and self._search.exists:
            return
        self._spec = structs.replace(self._spec, knobs=knobs)
        earlier = best_earlier_revision(self._state)
        earlier_results = []
        if earlier and earlier.problem.knobs.keys() == knobs.keys():
            earlier_results.append(revision_prior(earlier, f"revision {earlier.number}"))
        await self._search.call_within(SLOW_WORK_S, SearchService.open, self._spec, earlier_results)
        self._unsent = {(candidate.shape, candidate.id) for candidate in revision.trials}
        self._unsent.update(revision.pruned, revision.deferred_builds)
        self._opened_with = terms
