"""What a search achieved on one shape: its times, its gain over the default, and how it got there."""

import math
from typing import NamedTuple

from ktui.core.events import Standing
from ktui.core.revision import Candidate
from ktui.core.statistics import SAME, Comparison, compare
from ktui.core.study import StudyState


class Step(NamedTuple):
    trial: int
    """Counted from 1 among the shape's trials."""
    ms: float


def standing(state: StudyState, candidate: Candidate) -> Standing | None:
    """Its result in the shape's final, while that stands."""
    final = state.final(candidate.shape)
    return next((entry for entry in final.standings if entry.id == candidate.id), None) if final else None


def reported_ms(state: StudyState, candidate: Candidate) -> float:
    """The final's median where it ran in one: the search's own samples flatter whoever they picked."""
    return (standing(state, candidate) or candidate).median_ms


def reported_samples(state: StudyState, candidate: Candidate) -> list[float]:
    return (standing(state, candidate) or candidate).samples_ms


def gain(state: StudyState, shape: str) -> Comparison | None:
    """The default's time over the best's. None where either is missing or failed."""
    best, default = state.best(shape), state.default(shape)
    if not best or not default or not default.ok:
        return None
    if raced := standing(state, default):
        return raced.versus
    return SAME if default is best else compare(default.samples_ms, best.samples_ms)


def progress(state: StudyState, shape: str) -> list[Step]:
    """Each trial that beat all before it, among those that can still win."""
    steps, best_ms = [], math.inf
    for number, candidate in enumerate(state.revision.by_shape[shape].values(), 1):
        if candidate.median_ms < best_ms and state.can_win(candidate):
            best_ms = candidate.median_ms
            steps.append(Step(number, best_ms))
    return steps
