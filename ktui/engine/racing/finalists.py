"""Choosing who runs in a shape's final."""

import itertools
from statistics import median_high

from ktui.core.states import RacePurpose
from ktui.core.statistics import noise
from ktui.core.study.candidate import Candidate
from ktui.core.study.state import StudyState
from ktui.engine.racing.drift import DRIFT
from ktui.engine.racing.places import CONTENDERS_PER_PLACE, Places
from ktui.engine.racing.race import Race
from ktui.engine.racing.race_device import RaceDevice

QUALIFYING_ROUNDS = 10
"""The rounds of a stage in which they all run. A stage with fewer has more rounds."""
AUTHORS_PLACES = 3
PROPOSAL_PLACES = 2


def close_contenders(state: StudyState, shape: str, places: Places) -> list[Candidate]:
    """The schedules that noise and drift could be hiding the winner among.

    It is empty if the final has a place for each of them.
    """
    leaders = _distinct_leaders(state, shape, places.qualifying)
    if len(leaders) <= places.final:
        return []
    usual_noise = median_high(noise(leader.samples_ms) for leader in leaders)
    slowest_ms = leaders[0].median_ms * (1 + DRIFT + 2 * usual_noise)
    contenders = [leader for leader in leaders if leader.median_ms <= slowest_ms]
    return contenders if len(contenders) > places.final else []


async def qualify(
    device: RaceDevice, contenders: list[Candidate], places: int, seconds: float
) -> list[Candidate]:
    """Race in stages, and drop the slower half after each, until the final has a place for all."""
    if not contenders:
        return []
    state = device.writer.state
    shape = contenders[0].shape
    samples_per_stage = QUALIFYING_ROUNDS * places * CONTENDERS_PER_PLACE
    race = Race(device, shape, RacePurpose.QUALIFYING)
    await race.enter(candidate.config for candidate in contenders)
    while len(race.running) > places:
        await race.run_to(race.rounds + samples_per_stage // len(race.running), seconds)
        fastest_first = [id for id in race.ranked() if id in race.running]
        kept = max(len(race.running) // 2, places)
        race.running = fastest_first[:kept]
    return [state.revision.by_shape[shape][id] for id in race.running]


def choose_finalists(
    state: StudyState, shape: str, qualified: list[Candidate], places: int
) -> list[Candidate]:
    """Fill the places with the qualified and then the fastest. Add those that always run."""
    in_line = [candidate for candidate in qualified if state.can_win(candidate)]
    in_line += _distinct_leaders(state, shape, places)
    finalists = _each_once(in_line)[:places]
    finalists += state.mandatory_finalists(shape)
    if state.revision.problem.autotuned:
        finalists += _authors_and_proposals(state, shape, places)
    return _each_once(finalists)


def _authors_and_proposals(state: StudyState, shape: str, places: int) -> list[Candidate]:
    """For a captured kernel: the author's fastest configs, and the fastest that await approval."""
    revision = state.revision
    authors = filter(revision.is_authors, state.leaders(shape))
    proposals = filter(state.is_proposal, revision.ranking(shape))
    repeatable_proposals = itertools.filterfalse(state.loses_repeatability, proposals)
    return [
        *itertools.islice(authors, min(AUTHORS_PLACES, places)),
        *itertools.islice(repeatable_proposals, min(PROPOSAL_PLACES, places)),
    ]


def _distinct_leaders(state: StudyState, shape: str, count: int) -> list[Candidate]:
    """The fastest `count` schedules that can win, counting identical builds once."""
    by_binary: dict[str, Candidate] = {}
    for leader in state.leaders(shape):
        if len(by_binary) >= count:
            break
        if not state.loses_repeatability(leader):
            by_binary.setdefault(leader.trial.digest or leader.id, leader)
    return list(by_binary.values())


def _each_once(candidates: list[Candidate]) -> list[Candidate]:
    return list(dict.fromkeys(candidates))
