"""Putting a study's results and steering into the terms of the search."""

import math
from collections.abc import Iterable, Mapping

from ktui.core.expression import parse
from ktui.core.search_protocol import REPORTS, Guidance, Observation
from ktui.core.study.candidate import Candidate
from ktui.core.study.revision import Revision
from ktui.core.study.state import StudyState
from ktui.core.study.steering import Steering, hold_rule


def observations(
    state: StudyState, results: Iterable[tuple[str, str]], shape_indices: Mapping[str, int]
) -> list[Observation]:
    """The latest outcome of each pair of a shape and a schedule's id.

    Pruned schedules come first, then trials in the order that they ran, then deferred builds.
    """
    revision = state.revision
    findings_rules = Steering(rules=state.steering.rules_on_findings)
    numbered: list[tuple[float, Observation]] = []
    for shape, id in sorted(results):
        if shape not in shape_indices:
            continue  # The search never sees a held-out shape.
        index = shape_indices[shape]
        candidate = revision.get(shape, id)
        pruned = revision.pruned.get((shape, id))
        if candidate:
            values = candidate.findings | revision.fields[shape]
            is_ruled_out = findings_rules.excludes(id, candidate.config, values)
            numbered.append((candidate.number, _of_trial(candidate, index, is_ruled_out)))
        elif pruned:
            reports = _compiler_reports(pruned.metrics)
            observation = Observation(index, pruned.config, None, pruned.build_s, reports=reports)
            numbered.append((0, observation))
        else:
            deferred = revision.deferred_builds[shape, id]
            observation = Observation(index, deferred.config, None, deferred.build_s, deferred=True)
            numbered.append((math.inf, observation))
    numbered.sort(key=lambda pair: pair[0])
    return [observation for _, observation in numbered]


def guidance(state: StudyState, shape_fields: Iterable[str], at_random: bool) -> Guidance:
    """What the search may propose, and how it is to choose."""
    steering = state.steering
    knobs = state.revision.problem.knobs
    # A rule on a result, such as the size of the error, cannot be tested before the trial.
    known_names = {*knobs, *shape_fields}
    excluded_rules = [rule for rule in steering.rules if parse(rule).names <= known_names]
    for knob, held in steering.holds.items():
        if knob in knobs:
            excluded_rules.append(hold_rule(knob, held, knobs[knob]))
    excluded_rules += _rules_for_closed_shapes(state.revision)

    trials_left = None
    if state.budget.trials is not None:
        trials_left = max(state.budget.trials - state.revision.trial_count, 0)
    return Guidance(
        strategy="random" if at_random else state.strategy,
        pins=list(steering.pins.values()),
        excluded=list(steering.excluded.values()),
        excluded_rules=excluded_rules,
        trials_left=trials_left,
    )


def _of_trial(candidate: Candidate, shape_index: int, is_ruled_out: bool) -> Observation:
    """To the search, a schedule that the user's rules on results exclude has failed."""
    trial = candidate.trial
    has_time = candidate.ok and not is_ruled_out
    return Observation(
        shape_index,
        candidate.config,
        time_ms=candidate.median_ms if has_time else None,
        build_s=trial.build_s,
        run_s=trial.run_s,
        digest=trial.digest,
        reports=_compiler_reports(trial.metrics),
    )


def _compiler_reports(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if name in REPORTS}


def _rules_for_closed_shapes(revision: Revision) -> list[str]:
    """A rule for each captured key that is finished, or on which no config of ktui's can win."""
    rules = []
    for key in revision.authors:
        has_no_reference = revision.has_no_majority(key) or revision.has_no_answers(key)
        is_finished = key in revision.finished_keys.keys
        if has_no_reference or is_finished or revision.is_authors_only(key):
            terms = [f"{name} == {value!r}" for name, value in revision.fields[key].items()]
            rules.append(" and ".join(terms))
    return rules
