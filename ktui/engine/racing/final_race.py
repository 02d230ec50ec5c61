"""The final's race, which drops beaten schedules and ends when no other can take the lead."""

import math

from ktui.core.statistics import NEGLIGIBLE, Comparison
from ktui.core.study.candidate import Candidate
from ktui.core.study.state import StudyState
from ktui.core.study.trust import is_clear_gain
from ktui.engine.racing.race import BATCH_S, Race

FEWEST_ROUNDS = 10
USUAL_ROUNDS = 30
"""Before this many rounds, the race ends only if the leader has a clear gain over all others."""
MOST_ROUNDS = 1000
GROWTH = 1.4
"""Each stage of the race takes the count of rounds up by this factor."""
MOST_SAMPLES = 2000
"""For all finalists together. As the slow ones drop out, the rest get their share."""
PRECISION = 0.004
"""A schedule whose ratio to the leader is known this well needs no more samples."""
BEATEN_RATIO = 1.02


async def race_finalists(
    race: Race, state: StudyState, finalists: list[Candidate], seconds: float
) -> None:
    """Run the race in stages, and look at the results after each."""
    if state.settings.final_samples:
        await race.run_to(state.settings.final_samples, math.inf)
        return
    trust = {finalist.id: _trust(state, finalist) for finalist in finalists}
    rounds = USUAL_ROUNDS
    while True:
        # A slow kernel's stage takes several batches, and the answer may be known after the first.
        await race.run_to(rounds, min(race.spent_s + BATCH_S, seconds))
        if not race.running:
            return
        if race.rounds >= FEWEST_ROUNDS and _drop_beaten_and_decide(race, trust):
            return
        if race.spent_s >= seconds:
            return
        if race.rounds >= rounds:
            rounds = _rounds_after_next_stage(race, rounds)
            if rounds <= race.rounds:
                return


def _drop_beaten_and_decide(race: Race, trust: dict[str, int]) -> bool:
    """Drop the schedules that need no more samples. Returns whether the answer is then known."""
    comparisons = _against_rivals(race, trust)
    race.running = [id for id in race.running if not _is_beaten(comparisons[id])]
    if race.rounds >= USUAL_ROUNDS:
        return all(_is_settled(comparisons[id]) for id in race.running)
    leader = race.ranked()[0]
    others = [id for id in race.running if id != leader]
    return all(is_clear_gain(race.versus(leader, id)) for id in others)


def _rounds_after_next_stage(race: Race, rounds: int) -> int:
    """The next stage's last round. It is not past `rounds` once the race's samples are spent."""
    samples_taken = sum(len(samples) for samples in race.samples.values())
    rounds_left = (MOST_SAMPLES - samples_taken) // len(race.running)
    return min(int(rounds * GROWTH), rounds + rounds_left, MOST_ROUNDS)


def _against_rivals(race: Race, trust: dict[str, int]) -> dict[str, Comparison]:
    """Compare each running schedule with the fastest one that is trusted at least as much.

    So a config that may yet be barred never pushes out the one that would win in its place.
    """
    fastest_first = [id for id in race.ranked() if id in race.running]
    comparisons = {}
    for id in race.running:
        rivals = [other for other in fastest_first if trust[other] >= trust[id]]
        comparisons[id] = race.versus(id, rivals[0])
    return comparisons


def _is_beaten(comparison: Comparison) -> bool:
    """Whether a schedule is so surely slower than its rival that it needs no more samples."""
    if comparison.verdict == "slower":
        return True
    return comparison.low > 1 and comparison.ratio > BEATEN_RATIO


def _is_settled(comparison: Comparison) -> bool:
    """Whether a schedule's ratio to its rival is precise, or rules out any gain that matters."""
    if comparison.precision <= PRECISION:
        return True
    return comparison.verdict != "unclear" and comparison.low >= 1 - NEGLIGIBLE


def _trust(state: StudyState, candidate: Candidate) -> int:
    """A captured kernel's own configs are trusted most, and those that await approval least."""
    if state.revision.is_authors(candidate):
        return 2
    if state.is_proposal(candidate):
        return 0
    return 1
