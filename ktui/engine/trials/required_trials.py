"""The trials that run whatever the search proposes, such as the user's and the default's."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator

from ktui.core.schedule import Config, Fields
from ktui.core.states import Origin
from ktui.core.study.actions import Retime, Try
from ktui.core.study.live_status import Job
from ktui.core.study.revision_verdict import best_earlier_revision
from ktui.core.study.state import StudyState
from ktui.engine.trials.wanted_jobs import wanted_jobs
from ktui.formats.winners_reader import shape_distance

OLD_LEADERS = 3
"""How many of an earlier revision's fastest schedules a new revision tries first, on each shape."""
ShapeAndConfig = tuple[str, Config]


class RequiredTrials:
    """Every list leaves out what has been tried, and what is excluded or outside the space."""

    def __init__(self, state: StudyState, plan: list[Config] | None) -> None:
        self.has_plan = plan is not None
        """With a plan, only the plan's schedules are tried, and the search proposes none."""
        self._state = state
        self._old_leaders = _old_leaders(state)
        self._plan: deque[ShapeAndConfig] = deque()
        for config in plan or []:
            self._plan.extend((shape, config) for shape in state.shapes)
        self._passed_in_plan: list[ShapeAndConfig] = []
        """The start of the plan, which has been tried or is excluded, and is now skipped."""

    def requested(self) -> Iterator[Job]:
        """The user's tries and pins, which run even when the budget is spent."""
        state = self._state
        for action in state.requests.values():
            yield from self.retries(action)
            if isinstance(action, Try):
                yield from wanted_jobs(state, action.configs, [action.shape], Origin.USER)
        yield from self._jobs(state.trials_of_added_values(), Origin.USER)
        yield from wanted_jobs(state, state.steering.pins.values(), state.shapes, Origin.PIN)

    def retries(self, action: Retime | Try) -> Iterator[Job]:
        """The failed trials that an action asks to take again."""
        for shape, id in action.retry:
            failed = self._state.revision.by_shape[shape][id]
            yield from wanted_jobs(self._state, [failed.config], [shape], Origin.USER)

    def first_trials(self) -> Iterator[Job]:
        """The trials that come before the search's own, in their order."""
        state = self._state
        problem = state.revision.problem
        yield from self._captured_trials()
        if problem.default:
            yield from wanted_jobs(state, [problem.default], state.shapes, Origin.DEFAULT)
        yield from wanted_jobs(state, problem.known, state.shapes, Origin.KNOWN)
        yield from self._old_leaders_trials()
        yield from self._planned_trials()

    def steered(self) -> None:
        """Go through the plan from its start again, since the new steering may allow more."""
        self._plan.extendleft(reversed(self._passed_in_plan))
        self._passed_in_plan.clear()

    def _captured_trials(self) -> Iterator[Job]:
        """A captured kernel's own configs, and then the old leaders that are ktui's.

        A key has no winner until all its own are timed. So they go key by key, and a short search
        still completes the costliest keys.
        """
        revision = self._state.revision
        if revision.problem.autotuned is None:
            return
        for shape in revision.problem.autotuned.keys:
            authors = revision.authors.get(shape, {})
            leaders = [id for id in self._old_leaders.get(shape, {}) if id in authors]
            for id in dict.fromkeys([*leaders, *authors]):
                if revision.get(shape, id):
                    continue
                config = authors[id]
                origin = Origin.DEFAULT if config == revision.problem.default else Origin.KNOWN
                yield from wanted_jobs(self._state, [config], [shape], origin)
        yield from self._old_leaders_trials()

    def _old_leaders_trials(self) -> Iterator[Job]:
        for shape, leaders in self._old_leaders.items():
            yield from wanted_jobs(self._state, leaders.values(), [shape], Origin.REVISION)

    def _planned_trials(self) -> Iterator[Job]:
        while self._plan and not any(self._jobs([self._plan[0]], Origin.PLAN)):
            self._passed_in_plan.append(self._plan.popleft())
        yield from self._jobs(self._plan, Origin.PLAN)

    def _jobs(self, pairs: Iterable[ShapeAndConfig], origin: Origin) -> Iterator[Job]:
        for shape, config in pairs:
            yield from wanted_jobs(self._state, [config], [shape], origin)


def _old_leaders(state: StudyState) -> dict[str, dict[str, Config]]:
    """By shape and id, the leaders of the best earlier revision.

    A captured kernel's new key gets the leaders of the nearest key that has been tuned.
    """
    earlier = best_earlier_revision(state)
    old_state = state.at_revision(earlier.number) if earlier else None
    revision = state.revision
    leaders = {}
    for shape in state.shapes:
        fields = revision.fields[shape]
        if old_state and shape in old_state.revision.fields:
            leaders[shape] = _leaders(old_state, shape)
        elif revision.finished_keys.keys:
            leaders[shape] = _nearest_leaders(state, revision.finished_keys.keys, fields)
        elif old_state and revision.authors:
            leaders[shape] = _nearest_leaders(old_state, old_state.shapes, fields)
    return leaders


def _nearest_leaders(state: StudyState, shapes: Iterable[str], fields: Fields) -> dict[str, Config]:
    tuned = state.revision.fields
    nearest = min(sorted(shapes), key=lambda shape: shape_distance(tuned[shape], fields))
    return _leaders(state, nearest)


def _leaders(state: StudyState, shape: str) -> dict[str, Config]:
    """A shape's winner and its fastest schedules, by id."""
    fastest = itertools.islice(state.leaders(shape), OLD_LEADERS)
    return {leader.id: leader.config for leader in (state.best(shape), *fastest) if leader}
