"""The figures that a study is quoted by, worked out once so that exports, reports and the app agree."""

from ktui.core.states import StopReason
from ktui.core.statistics import SAME, Comparison, compare
from ktui.core.study.events import Standing
from ktui.core.study.revision import Candidate
from ktui.core.study.state import StudyState

ENDINGS: dict[str, str] = {
    StopReason.TRIALS: "the trials are spent",
    StopReason.TIME: "the time is spent",
    StopReason.EXHAUSTED: "nothing is left to try",
}
"""Why a search finished, in words for the user."""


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
    return _gain_over(state, state.default(shape))


def gain_over_known(state: StudyState, shape: str) -> Comparison | None:
    """The best known schedule's time over the best's. None where no known schedule has passed."""
    return _gain_over(state, state.best_known(shape))


def _gain_over(state: StudyState, other: Candidate | None) -> Comparison | None:
    if not other or not other.ok or not (best := state.best(other.shape)):
        return None
    if raced := standing(state, other):
        return raced.versus
    return SAME if other is best else compare(other.samples_ms, best.samples_ms)


def cache_state(state: StudyState) -> str:
    return "cold" if state.settings.cold and state.revision.problem.device.cache_bytes else "warm"


def strategy_used(state: StudyState) -> str:
    """A plan leaves the strategy nothing to choose."""
    return "plan" if state.settings.plan else state.strategy


def stop_reason(state: StudyState) -> str:
    return str(state.stopped.reason) if state.stopped else "unfinished"
