"""The trials that run whatever the search proposes: the user's, the default, a plan's, and leaders on other shapes."""

import itertools
from collections.abc import Iterator

from ktui.core.schedule import Config, schedule_id
from ktui.core.states import Origin, Stage
from ktui.core.study.actions import Retime, Try
from ktui.core.study.live_status import Job
from ktui.core.study.revision_verdict import best_earlier_revision
from ktui.core.study.state import StudyState

OLD_LEADERS = 3
CROSS_SHARE = 0.3
"""The most of a budget that goes on measuring each shape's leader on the other shapes."""


class RequiredTrials:
    """Lists those trials. Every list leaves out what has been tried, and what is excluded or outside the space."""

    def __init__(self, state: StudyState, plan: list[Config] | None) -> None:
        self._state, self.has_plan = state, plan is not None
        self._plan = [(shape, config) for config in reversed(plan or []) for shape in state.shapes]
        self._passed_over: list[tuple[str, Config]] = []
        self._inherited: list[tuple[str, Config]] = []
        if before := best_earlier_revision(state):
            old = state.at_revision(before.number)
            for shape in state.shapes:
                leaders = (
                    [old.best(shape), *itertools.islice(old.leaders(shape), OLD_LEADERS)]
                    if shape in before.fields
                    else []
                )
                self._inherited += [(shape, leader.config) for leader in leaders if leader]

    def requested(self) -> Iterator[Job]:
        """The user's tries and pins, which run even when the budget is spent."""
        for action in self._state.requests.values():
            yield from self.retries(action)
            if isinstance(action, Try):
                yield from self._jobs(((action.shape, config) for config in action.configs), Origin.USER)
        pins = self._state.steering.pins.values()
        yield from self._jobs(((shape, config) for config in pins for shape in self._state.shapes), Origin.PIN)

    def retries(self, action: Retime | Try) -> Iterator[Job]:
        by_shape = self._state.revision.by_shape
        return self._jobs(((shape, by_shape[shape][id].config) for shape, id in action.retry), Origin.USER)

    def first_trials(self) -> Iterator[Job]:
        if default := self._state.revision.problem.default:
            yield from self._jobs(((shape, default) for shape in self._state.shapes), Origin.DEFAULT)
        known = self._state.revision.problem.known
        yield from self._jobs(((shape, config) for config in known for shape in self._state.shapes), Origin.KNOWN)
        yield from self._jobs(iter(self._inherited), Origin.REVISION)
        while self._plan and not any(self._jobs(iter([self._plan[-1]]), Origin.PLAN)):
            self._passed_over.append(self._plan.pop())
        yield from self._jobs(reversed(self._plan), Origin.PLAN)

    def steered(self) -> None:
        """Put back the plan's schedules that were skipped, which the new steering may allow."""
        self._plan += reversed(self._passed_over)
        self._passed_over.clear()

    def cross_shape_trials(self) -> list[Job]:
        """Each calibration shape's leader on all the other shapes, those that lead the most weight first."""
        state, weights = self._state, dict[str, float]()
        shapes = sorted(state.revision.problem.shapes, key=lambda shape: shape.held_out)
        configs: dict[str, Config] = {}
        for shape in shapes if len(shapes) > 1 else []:
            if not shape.held_out and (best := state.best(shape.key)):
                configs[best.id], weights[best.id] = best.config, weights.get(best.id, 0.0) + shape.weight
        order = sorted(weights, key=lambda id: (-weights[id], self._mean_ratio(id)))
        return list(self._jobs(((shape.key, configs[id]) for id in order for shape in shapes), Origin.CROSS))

    def cross_shape_trials_due(self, wanted: int, trials_left: int | None, elapsed_s: float) -> bool:
        trials, seconds = self._state.budget
        if trials and trials_left is not None and trials_left <= min(wanted, CROSS_SHARE * trials):
            return True
        if seconds is None:
            return False
        needed_s = wanted * elapsed_s / max(self._state.revision.trial_count, 1)
        return self.search_seconds_left(elapsed_s) <= min(needed_s, CROSS_SHARE * seconds)

    def search_seconds_left(self, elapsed_s: float) -> float:
        return self._state.search_ends_s - elapsed_s

    def still_wanted(self, job: Job) -> bool:
        state = self._state
        if job.origin == Origin.USER and not state.awaits_retry(job.shape, job.id):
            tries = (action for action in state.requests.values() if isinstance(action, Try))
            if not any(job.config in action.configs for action in tries):
                return False
        if job.origin == Origin.PIN and job.id not in state.steering.pins:
            return False
        fields = state.revision.fields[job.shape]
        if job.origin in (Origin.USER, Origin.PIN, Origin.DEFAULT, Origin.KNOWN, Origin.CROSS):
            return not state.steering.excludes(job.id, job.config, fields)
        return state.steering.allows_proposal(job.id, job.config, fields)

    def _jobs(self, pairs: Iterator[tuple[str, Config]], origin: Origin) -> Iterator[Job]:
        for shape, config in pairs:
            job, revision = Job(schedule_id(config), shape, config, Stage.QUEUED, origin), self._state.revision
            is_known = revision.get(shape, job.id) or (shape, job.id) in revision.pruned
            is_due = not is_known or (origin == Origin.USER and self._state.awaits_retry(shape, job.id))
            if is_due and revision.in_space(config, shape) and self.still_wanted(job):
                yield job

    def _mean_ratio(self, id: str) -> float:
        state = self._state
        judged = [shape.key for shape in state.revision.problem.shapes if not shape.held_out]
        pairs = [(state.revision.get(shape, id), state.best(shape)) for shape in judged]
        ratios = [mine.median_ms / best.median_ms for mine, best in pairs if mine and best]
        return sum(ratios) / len(ratios)
