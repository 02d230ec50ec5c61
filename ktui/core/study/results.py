"""A study's headline results: times, ratios, gains and its phase.

Exports, reports and the app all take them from here, so that they agree.
"""

from bisect import bisect_left

from ktui.core.expression import parse
from ktui.core.schedule import differences
from ktui.core.states import Phase, StopReason
from ktui.core.statistics import SAME, Comparison, compare
from ktui.core.study.actions import AddBudget, Finish
from ktui.core.study.candidate import Candidate
from ktui.core.study.events import Standing
from ktui.core.study.live_status import Activity
from ktui.core.study.revision_verdict import best_earlier_revision
from ktui.core.study.state import StudyState
from ktui.core.study.time_spent import TimeSpent

RIVALS = 50
"""How many places behind the best a runner-up is looked for."""
ENDINGS: dict[str, str] = {
    StopReason.TRIALS: "the trials are spent",
    StopReason.TIME: "the time is spent",
    StopReason.EXHAUSTED: "nothing is left to try",
    StopReason.SETTLED: "the search has settled",
}
"""Why a search finished, in words for the user."""


class ShapeResults:
    """The results of one shape. Its best and its final are looked up once, for many candidates."""

    def __init__(self, state: StudyState, shape: str, best: Candidate | None = None) -> None:
        self.state = state
        self.shape = shape
        self.best = best
        self.standings = final_standings(state, shape)

    @property
    def fastest(self) -> Candidate | None:
        """The fastest schedule that passed, even if it is excluded."""
        ranking = self.state.revision.ranking(self.shape)
        return ranking[0] if ranking else None

    @property
    def runner_up(self) -> Candidate | None:
        """The second-best schedule that can win: from the final, or else from the ranking."""
        revision = self.state.revision
        finalists = [revision.by_shape[self.shape][id] for id in self.standings]
        ranking = revision.ranking(self.shape)
        best_place = bisect_left(ranking, self.best) if self.best else 0
        close_behind = ranking[best_place : best_place + RIVALS]
        for rival in finalists + close_behind:
            if rival is not self.best and self.state.can_win(rival):
                return rival
        return None

    def timed(self, candidate: Candidate) -> Candidate | Standing:
        """The times to report for a candidate: those of the final if it ran there, else its own."""
        return self.standings.get(candidate.id, candidate)

    def ratio(self, candidate: Candidate) -> float | None:
        """A candidate's time divided by the best's. None if it failed or there is no best."""
        if candidate.id in self.standings:
            return self.standings[candidate.id].versus.ratio
        if self.best is None or not candidate.ok:
            return None
        return candidate.median_ms / self.best.median_ms

    def versus(self, candidate: Candidate, other: Candidate) -> tuple[Comparison, bool]:
        """Compare two candidates, by a race in which both ran if there was one.

        The second result says whether there was such a race.
        """
        if candidate.id in self.standings and other.id in self.standings:
            in_final = self.standings[candidate.id]
            if other is self.best:
                return in_final.versus, True
            other_samples = self.standings[other.id].samples_ms
            return compare(in_final.samples_ms, other_samples, paired=True), True

        for race in reversed(self.state.revision.races):
            samples = {standing.id: standing.samples_ms for standing in race.standings}
            if race.shape == self.shape and candidate.id in samples and other.id in samples:
                return compare(samples[candidate.id], samples[other.id], paired=True), True
        return compare(candidate.samples_ms, other.samples_ms), False


def final_standings(state: StudyState, shape: str) -> dict[str, Standing]:
    """The results of the shape's final by schedule id; empty where it has no valid final."""
    final = state.final(shape)
    if final is None:
        return {}
    return {entry.id: entry for entry in final.standings}


def standing(state: StudyState, candidate: Candidate) -> Standing | None:
    """A candidate's result in its shape's valid final, if it ran in one."""
    return final_standings(state, candidate.shape).get(candidate.id)


def reported_ms(state: StudyState, candidate: Candidate) -> float:
    """The median time to report for a candidate, from the final if it ran there.

    The search's own samples flatter the leaders, which were chosen for having low ones.
    """
    timed = standing(state, candidate) or candidate
    return timed.median_ms


def reported_samples(state: StudyState, candidate: Candidate) -> list[float]:
    """The samples behind `reported_ms`."""
    timed = standing(state, candidate) or candidate
    return timed.samples_ms


def gain(state: StudyState, shape: str) -> Comparison | None:
    """The default's time over the best's. None where either is missing or failed."""
    return _gain_over(state, state.default(shape))


def gain_over_known(state: StudyState, shape: str) -> Comparison | None:
    """The best known schedule's time over the best's. None where no known schedule has passed."""
    return _gain_over(state, state.best_known(shape))


def gain_over_revision(state: StudyState, shape: str) -> tuple[int, float] | None:
    """The best earlier revision's number, and the current revision's speed-up over it on a shape.

    The speed-up comes from a race between the two once there is one, and from stored times before.
    """
    judged = state.revision.judged
    if judged and state.revision.judged_current and shape in judged.comparisons:
        return judged.against, 1 / judged.comparisons[shape].ratio
    if judged and judged.outdated:
        return None

    earlier = best_earlier_revision(state)
    if earlier is None or shape not in earlier.fields:
        return None
    earlier_state = state.at_revision(earlier.number)
    old_best = earlier_state.best(shape)
    new_best = state.best(shape)
    if old_best is None or new_best is None:
        return None
    return earlier.number, reported_ms(earlier_state, old_best) / reported_ms(state, new_best)


def _gain_over(state: StudyState, other: Candidate | None) -> Comparison | None:
    """`other`'s time over that of its shape's winner. None where either is missing or failed."""
    if other is None or not other.ok:
        return None
    winner = state.winner(other.shape)
    if winner is None:
        return None
    in_final = standing(state, other)
    if in_final:
        return in_final.versus
    if other is winner:
        return SAME
    return compare(other.samples_ms, winner.samples_ms)


def cache_state(state: StudyState) -> str:
    """The word "cold" if the device's cache is flushed before each sample, and else "warm"."""
    if state.settings.cold and state.revision.problem.device.cache_bytes:
        return "cold"
    return "warm"


def strategy_used(state: StudyState) -> str:
    """The name of the search strategy, or "plan" where a fixed plan chose the trials."""
    return "plan" if state.settings.plan else state.strategy


def phase(state: StudyState, activity: Activity | None) -> Phase:
    """The study's phase. `activity` is its engine's live status, or None if no engine runs."""
    if activity is None:
        if state.stopped is None:
            return Phase.DEAD
        return state.stopped.reason.phase
    # The log learns of a pause, and of its end, before the live status does.
    if state.steering.paused:
        return Phase.PAUSED
    if activity.phase == Phase.PAUSED:
        return Phase.SEARCHING
    return activity.phase


def gain_chance(state: StudyState, activity: Activity | None) -> float | None:
    """The chance that more trials gain over 2%: the running search's estimate, or else its last.

    None where there is no estimate, or no schedule is left to try.
    """
    chance = state.stopped.gain_chance if state.stopped else None
    if activity and activity.gain_chance is not None:
        chance = activity.gain_chance
    if chance is None or has_tried_everything(state):
        return None
    return chance


def has_tried_everything(state: StudyState) -> bool:
    """Whether every valid schedule is known to have been tried or pruned on every searched shape.

    The search cannot say so if its budget ends with the last schedule.
    """
    problem = state.revision.problem
    if not problem.valid_exact or not _has_outcomes_for_whole_space(state):
        return False
    searched = [shape for shape in problem.shapes if not shape.held_out]
    # `valid` counts the schedules of the first shape, and a rule may allow more on another.
    named_in_rules = set().union(*(parse(rule).names for rule in problem.rules))
    for shape in searched:
        if named_in_rules & differences(shape.fields, problem.shapes[0].fields).keys():
            return False
    return all(_outcomes_in_space(state, shape.key) >= problem.valid for shape in searched)


def _has_outcomes_for_whole_space(state: StudyState) -> bool:
    """Whether there are as many outcomes as valid schedules. Some may be of an earlier space."""
    revision = state.revision
    searched_shapes = sum(not shape.held_out for shape in revision.problem.shapes)
    outcomes = revision.trial_count + len(revision.pruned)
    return 0 < revision.problem.valid * searched_shapes <= outcomes


def _outcomes_in_space(state: StudyState, shape: str) -> int:
    revision = state.revision
    configs = [candidate.config for candidate in revision.by_shape[shape].values()]
    configs += [pruned.config for pruned in revision.pruned.values() if pruned.shape == shape]
    return sum(revision.in_space(config, shape) for config in configs)


def time_spent(state: StudyState, activity: Activity | None) -> TimeSpent | None:
    """Where the time of the present or the last run has gone. A replay's would say nothing."""
    if not state.revision.problem.device.can.runs_kernels:
        return None
    if activity and activity.time_spent:
        return activity.time_spent
    return state.stopped.time_spent if state.stopped else None


def stop_reason(state: StudyState) -> str:
    """One word for why the last run ended, or "unfinished" if it has not."""
    if state.stopped is None:
        return "unfinished"
    # Finish works by lowering the budget of trials, but it is the user who stopped the search.
    if state.stopped.reason == StopReason.TRIALS and _was_finished_by_user(state):
        return str(StopReason.STOPPED)
    return str(state.stopped.reason)


def is_exhausted(state: StudyState) -> bool:
    """Whether the search has finished with nothing left to try, whatever reason it stored."""
    if not state.finished:
        return False
    return stop_reason(state) == StopReason.EXHAUSTED or has_tried_everything(state)


def ending_text(state: StudyState) -> str:
    """Why the last run ended, in words for the user."""
    if is_exhausted(state) and _has_outcomes_for_whole_space(state):
        return "the space is exhausted"
    reason = stop_reason(state)
    if reason == StopReason.STOPPED and state.finished:
        return "you ended the search"
    return ENDINGS.get(reason, reason)


def _was_finished_by_user(state: StudyState) -> bool:
    """Whether the user's latest change to the budget was to finish early."""
    for entry in reversed(state.actions.values()):
        if isinstance(entry.action, AddBudget | Finish):
            return isinstance(entry.action, Finish)
    return False
