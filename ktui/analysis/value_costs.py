"""What each knob value costs: the time of the fastest schedule that has it, over the best's.

That is a measured figure, and the ratio in that schedule's own row of the table. Where few
schedules with a value were tried, a faster one may be untried, so the true cost may be lower.
"""

from collections import Counter
from typing import NamedTuple

from ktui.analysis.knob_effects import SAMPLE, knob_effects
from ktui.core.schedule import Value
from ktui.core.study.candidate import Candidate
from ktui.core.study.results import ShapeResults
from ktui.core.study.state import StudyState


class Cost(NamedTuple):
    """The results of all schedules that have one value, or one pair of values."""

    trials: int = 0
    failures: int = 0
    fastest: Candidate | None = None
    """None if no such schedule is allowed to win, or could be approved."""
    ratio: float | None = None


class KnobCosts(NamedTuple):
    knob: str
    importance: float | None
    """The knob's share of the variation in time. None until a few trials have passed."""
    costs: dict[Value, Cost]


def knob_costs(state: StudyState, shape: str, sample: int = SAMPLE) -> list[KnobCosts]:
    """The cost of every value of each knob that has several, the most important knob first."""
    importances = {effect.knob: effect.importance for effect in knob_effects(state, shape, sample)}
    finder = CostFinder(state, shape)
    knobs = []
    for knob, values in state.revision.values.items():
        if len(values) > 1:
            tried = finder.costs(knob)
            costs = {value: tried.get((value,), Cost()) for value in values}
            knobs.append(KnobCosts(knob, importances.get(knob), costs))
    return sorted(knobs, key=lambda entry: -(entry.importance or 0))


def pair_costs(
    state: StudyState, shape: str, first: str, second: str
) -> dict[tuple[Value, ...], Cost]:
    """The cost of each pair of two knobs' values that has been tried."""
    return CostFinder(state, shape).costs(first, second)


class CostFinder:
    """Ranks a shape's schedules once, to give the costs of any number of knobs."""

    def __init__(self, state: StudyState, shape: str) -> None:
        best = state.best(shape)
        self._results = ShapeResults(state, shape, best)
        self._tried = list(state.revision.by_shape[shape].values())
        self._failed = [candidate for candidate in self._tried if not candidate.ok]
        self._ranked: list[Candidate] = []
        """The best, and then the other allowed schedules by their ratio to it."""
        if best:
            ranking = state.revision.ranking(shape)
            allowed = [each for each in ranking if state.can_win(each) or state.is_proposal(each)]
            self._ranked = [best, *sorted(allowed, key=lambda each: self._results.ratio(each) or 0)]

    def costs(self, *knobs: str) -> dict[tuple[Value, ...], Cost]:
        """The cost of each combination of these knobs' values that has been tried."""
        failures = Counter(_values_of(self._failed, knobs))
        slowest_first = self._ranked[::-1]
        fastest_with = dict(zip(_values_of(slowest_first, knobs), slowest_first, strict=True))
        costs = {}
        for values, trials in Counter(_values_of(self._tried, knobs)).items():
            fastest = fastest_with.get(values)
            ratio = self._results.ratio(fastest) if fastest else None
            costs[values] = Cost(trials, failures[values], fastest, ratio)
        return costs


def _values_of(candidates: list[Candidate], knobs: tuple[str, ...]) -> list[tuple[Value, ...]]:
    """Each candidate's values of the knobs."""
    columns = []
    for knob in knobs:
        columns.append([candidate.config.get(knob, "") for candidate in candidates])
    return list(zip(*columns, strict=True))
