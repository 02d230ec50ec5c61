"""Failed trials, grouped by cause, each group with the knob values that set it apart."""

from functools import lru_cache
from typing import NamedTuple

from ktui.analysis.failure_patterns import MIN_MEMBERS, PatternFinder, Row
from ktui.analysis.subsample import thin
from ktui.core.failure import cause
from ktui.core.states import Status
from ktui.core.study.candidate import Candidate
from ktui.core.study.state import StudyState

LEADERS = 10
"""A pattern never matches this many of each shape's fastest schedules, nor a pin or the default
that passed.
"""
SAMPLE = 600
GROUPS_EXPLAINED = 8

_cause = lru_cache(maxsize=2**16)(cause)


class FailureGroup(NamedTuple):
    status: Status
    cause: str
    """The example's reason. The other members' reasons may have other numbers."""
    example: Candidate
    members: list[Candidate]
    pattern: str | None
    """An expression that holds for the members and for next to no passing trial: a rule for
    `ExcludeRule`.
    """


def failure_groups(state: StudyState, sample: int = SAMPLE) -> list[FailureGroup]:
    """The groups, largest first.

    In a large study, patterns use `sample` members and twice as many passing trials.
    """
    if state.current is None:
        return []
    shapes = set(state.shapes)
    by_cause: dict[str, list[Candidate]] = {}
    for candidate in [
        c for c in state.revision.trials if c.status != Status.OK and c.shape in shapes
    ]:
        by_cause.setdefault(_cause(candidate.status, candidate.reason), []).append(candidate)
    groups: list[FailureGroup] = []
    finder = None
    # Where nothing passes, the shape is at fault, and its failures say nothing about knobs.
    with_passes = {shape for shape in shapes if state.revision.ranking(shape)}
    for members in sorted(by_cause.values(), key=len, reverse=True):
        example = members[0]
        some = thin(members, sample)
        pattern = None
        if len(members) >= MIN_MEMBERS and len(groups) < GROUPS_EXPLAINED:
            finder = finder or _pattern_finder(state, sample)
            pattern = finder.pattern(_rows(state, [c for c in some if c.shape in with_passes]))
        groups.append(FailureGroup(example.status, example.reason, example, members, pattern))
    return groups


def _pattern_finder(state: StudyState, sample: int) -> PatternFinder:
    revision = state.revision
    share = max(sample // len(state.shapes), LEADERS)
    protected: list[Candidate] = []
    others: list[Candidate] = []
    for shape in state.shapes:
        ranking = revision.ranking(shape)
        protected += ranking[:LEADERS] + state.mandatory_finalists(shape)
        others += ranking[:share] + thin(ranking[share:], share)
    fields = [revision.fields[shape] for shape in state.shapes]
    varying = [
        name
        for name, value in fields[0].items()
        if any(other.get(name) != value for other in fields)
    ]
    passing = list(dict.fromkeys(protected + others))
    return PatternFinder(
        _rows(state, passing), len(set(protected)), [*revision.problem.knobs, *varying]
    )


def _rows(state: StudyState, candidates: list[Candidate]) -> list[Row]:
    return [state.revision.fields[candidate.shape] | candidate.config for candidate in candidates]
