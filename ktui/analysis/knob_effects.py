"""Estimating each knob's effect on the time, and the quality of the search's predictions."""

import itertools
import math
import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from ktui.analysis.subsample import thin
from ktui.core.schedule import Value, schedule_id
from ktui.core.study.candidate import Candidate
from ktui.core.study.state import StudyState

MIN_TRIALS = 8
SAMPLE = 800
SWEEPS = 8
SHRINKAGE = 1.0
"""The ridge penalty, as a number of trials with no effect, so that one outlier cannot make a value
matter.
"""
RECENT_PREDICTIONS = 200
NEIGHBOURHOOD = 400
MIN_MATCHES = 5
SIBLINGS = 200
IDLE_SPREAD = 0.02


class ValueEffect(NamedTuple):
    value: Value
    ratio: float
    """The fitted time with this value over that with the knob's best value.

    It shows a trend over all trials, slow ones included. Users are shown `value_costs` instead.
    """
    trials: int
    """How many trials the estimate rests on."""


class KnobEffect(NamedTuple):
    knob: str
    importance: float
    """Its share of all the variation that single knobs explain, from 0 to 1."""
    best: Value
    """The best value on average, which need not be the winner's."""
    values: list[ValueEffect]


class PredictionQuality(NamedTuple):
    rank_correlation: float
    trials: int


class IdleKnob(NamedTuple):
    knob: str
    matches: int
    """How many sets of schedules differ in this knob alone."""
    spread: float
    """The largest difference in time within such a set, as a share, leaving out the worst tenth of
    the sets.
    """


def knob_effects(state: StudyState, shape: str, sample: int = SAMPLE) -> list[KnobEffect]:
    """Each knob's effect, most important first. Empty until a few trials have passed.

    A search pairs good values with each other, so a plain average by value credits a knob with its
    companions' work. All knobs are therefore fitted together, as a sum on log time, and values
    count equally however often tried.
    """
    ranking = state.revision.ranking(shape) if state.current else []
    if len(ranking) < MIN_TRIALS:
        return []
    trials = thin(ranking, sample)
    rows = {
        knob: _rows_by_value(trials, knob, values)
        for knob, values in state.revision.problem.knobs.items()
    }
    rows = {knob: by_value for knob, by_value in rows.items() if len(by_value) > 1}
    fitted = _backfit([math.log(trial.median_ms) for trial in trials], rows)
    variances = {knob: statistics.pvariance(levels.values()) for knob, levels in fitted.items()}
    total = sum(variances.values())
    effects = []
    for knob, levels in fitted.items():
        best = min(levels, key=levels.__getitem__)
        values = [
            ValueEffect(v, math.exp(level - levels[best]), len(rows[knob][v]))
            for v, level in levels.items()
        ]
        effects.append(
            KnobEffect(knob, variances[knob] / total if total > 1e-18 else 0.0, best, values)
        )
    return sorted(effects, key=lambda effect: -effect.importance)


def prediction_quality(state: StudyState, shape: str) -> PredictionQuality | None:
    """Spearman's correlation of the latest predictions with the times measured afterwards."""
    tried = state.revision.by_shape.get(shape, {}) if state.current else {}
    predicted = (
        (c.trial.predicted_ms, c.median_ms)
        for c in reversed(tried.values())
        if c.trial.predicted_ms and c.ok
    )
    pairs = list(itertools.islice(predicted, RECENT_PREDICTIONS))
    if len(pairs) < MIN_TRIALS:
        return None
    try:
        correlation = statistics.correlation(
            _ranks([p for p, _ in pairs]), _ranks([m for _, m in pairs])
        )
    except statistics.StatisticsError:  # One side is constant.
        return None
    return PredictionQuality(correlation, len(pairs))


def idle_knobs(state: StudyState, shape: str) -> list[IdleKnob]:
    """Knobs that change nothing among the faster schedules.

    An average of zero can hide effects that cancel, so this compares schedules that differ in the
    one knob alone.
    """
    knobs = state.revision.problem.knobs
    ranking = state.revision.ranking(shape)
    tried = state.revision.by_shape[shape]
    idle = []
    leaders = [c for c in ranking[:NEIGHBOURHOOD] if c.config.keys() == knobs.keys()]
    rows = [(tuple(c.config[knob] for knob in knobs), c.median_ms) for c in leaders]
    for index, (knob, values) in enumerate(knobs.items()):
        if len(values) == 1:
            continue
        sets: dict[tuple[Value, ...], dict[Value, float]] = {}
        for row, ms in rows:
            other_knobs = row[:index] + row[index + 1 :]
            sets.setdefault(other_knobs, {})[row[index]] = ms
        matched = [times for times in sets.values() if len(times) > 1]
        compared_values = {value for times in matched for value in times}
        if len(matched) < MIN_MATCHES or not compared_values.issuperset(values):
            continue
        spreads = sorted(max(times.values()) / min(times.values()) - 1 for times in matched)
        spread = spreads[-1 - len(spreads) // 10]
        if spread <= IDLE_SPREAD and not _has_slow_sibling(leaders, knob, values, tried):
            idle.append(IdleKnob(knob, len(matched), spread))
    return idle


def _has_slow_sibling(
    leaders: list[Candidate], knob: str, values: list[Value], tried: dict[str, Candidate]
) -> bool:
    """Whether changing the knob often makes a leader fail, or fall out of the leaders."""
    pairs = itertools.product(leaders, values)
    changes = ((leader, value) for leader, value in pairs if value != leader.config[knob])
    slower = []
    for leader, value in itertools.islice(changes, SIBLINGS):
        sibling = tried.get(schedule_id(leader.config | {knob: value}))
        if sibling:
            slower.append(sibling.median_ms > leader.median_ms * (1 + IDLE_SPREAD))
    return sum(slower) > len(slower) // 10


def _rows_by_value(
    trials: Sequence[Candidate], knob: str, values: Sequence[Value]
) -> dict[Value, list[int]]:
    rows: dict[Value, list[int]] = {value: [] for value in values}
    for index, trial in enumerate(trials):
        value = trial.config.get(knob)
        if (value) in rows:
            rows[value].append(index)
    return {value: found for value, found in rows.items() if found}


def _backfit(
    targets: list[float], rows: dict[str, dict[Value, list[int]]]
) -> dict[str, dict[Value, float]]:
    """Ridge regression on each knob's values in turn, on what the others leave unexplained."""
    mean = statistics.fmean(targets)
    residuals = [target - mean for target in targets]
    levels = {knob: dict.fromkeys(by_value, 0.0) for knob, by_value in rows.items()}
    for _ in range(SWEEPS):
        for knob, by_value in rows.items():
            for value, indices in by_value.items():
                unexplained = (
                    sum(map(residuals.__getitem__, indices)) - SHRINKAGE * levels[knob][value]
                )
                step = unexplained / (len(indices) + SHRINKAGE)
                levels[knob][value] += step
                for index in indices:
                    residuals[index] -= step
    return levels


def _ranks(values: Sequence[float]) -> list[float]:
    ordered = sorted(values)
    return [(bisect_left(ordered, value) + bisect_right(ordered, value)) / 2 for value in values]
