"""The data of a study's report. `ktui report --json` prints it, and the pages are drawn from it."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec

from ktui.analysis.advice import advise
from ktui.analysis.best_so_far import progress
from ktui.analysis.bootstrap import geometric_gain
from ktui.analysis.failure_groups import failure_groups
from ktui.analysis.knob_effects import prediction_quality
from ktui.analysis.profiling.profile import Profile, availability
from ktui.analysis.profiling.summary import catalog
from ktui.analysis.revision_diffs import history
from ktui.analysis.roofline import roofline
from ktui.analysis.subsample import thin
from ktui.analysis.value_costs import knob_costs
from ktui.core.problem.shape import Shape, pick_shapes
from ktui.core.statistics import compare, median_interval
from ktui.core.study import results
from ktui.core.study.candidate import Candidate
from ktui.core.study.portfolio import Portfolio
from ktui.core.study.state import StudyState
from ktui.core.study.wording import checked_against
from ktui.reports.reportability import Demands, reasons_against, verdict

VERSION = 1
SAMPLE = 10_000
"""How many trials the knob effects and failure patterns use: over ten times what the live app can
afford.
"""
DETAILED_SHAPES = 6
LEADERS = 8
PLOTTED_TRIALS = 1200
Record = dict[str, Any]


def build_report(
    state: StudyState,
    study: str,
    profiles: Sequence[Profile] = (),
    demands: Demands | None = None,
    detailed: Sequence[str] = (),
    is_current: bool = True,
) -> Record:
    """The report: every shape's winner, and details on some shapes.

    Those are the shapes in `detailed`, or else the ones that the study's policy picks.
    """
    revision = state.revision
    problem = state.revision.problem
    shapes = problem.shapes
    picked = shapes
    if len(shapes) > DETAILED_SHAPES:
        picked = pick_shapes(shapes, state.settings.shape_policy)
    profiles = [profile for profile in profiles if profile.revision == revision.number]
    keys = detailed or [shape.key for shape in picked[:DETAILED_SHAPES]]
    reasons = reasons_against(state, profiles, demands)
    winners = []
    for shape in shapes:
        best = state.winner(shape.key)
        if best:
            winners.append(_winner(state, shape, best))
    report = {
        "version": VERSION,
        "study": study,
        "problem": problem.name,
        "revision": revision.number,
        "timing_source": problem.device.timing,
        "winners": winners,
        "across_shapes": _across_shapes(state) if len(winners) > 1 else None,
        "shapes": [_detail(state, key, study, is_current) for key in keys],
        "history": [
            result._asdict() | {"best": {shape: best.id for shape, best in result.best.items()}}
            for result in history(state)
        ],
        "failures": [
            group._asdict() | {"members": len(group.members), "example": _example(group.example)}
            for group in failure_groups(state, SAMPLE)
        ],
        "profiles": [
            msgspec.structs.asdict(p) | {"bottlenecks": p.bottlenecks()} for p in profiles
        ],
        "counter_availability": availability(profiles),
        "opportunities": catalog(state, profiles),
        "search": _search(state),
        "environment": _environment(state),
        "notes": _notes(state, is_current),
        "verdict": verdict(reasons),
        "reasons": reasons,
    }
    return dict(as_data(report))


def as_data(value: Any) -> Any:
    """`value` as JSON-ready data, with named tuples and structs as dictionaries."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(item) for item in value]
    return msgspec.to_builtins(value)


def _timed(state: StudyState, candidate: Candidate) -> Record:
    samples = results.reported_samples(state, candidate)
    return {
        "id": candidate.id,
        "config": candidate.config,
        "median_ms": results.reported_ms(state, candidate),
        "interval_ms": median_interval(samples) if len(samples) > 1 else None,
        "samples": len(samples),
    }


def _winner(state: StudyState, shape: Shape, best: Candidate) -> Record:
    final = state.final(shape.key)
    return {
        "shape": shape.key,
        "shape_name": state.revision.shape_names[shape.key],
        "weight": shape.weight,
        "class": shape.label,
        "held_out": shape.held_out,
        **_timed(state, best),
        "gain": results.gain(state, shape.key),
        "final": final is not None,
        "checks": final.checks if final else [],
        "metrics": best.trial.metrics,
        "roofline": roofline(state, best),
    }


def _detail(state: StudyState, shape: str, study: str, is_current: bool) -> Record:
    """The section of the report on one shape's search."""
    advice = advise(state, shape, study)
    if not is_current:
        # A command acts on the current revision, so it would not do what this advice says.
        advice = [item._replace(action=None, command=None) for item in advice]
    default = state.default(shape)
    default_record = None
    if default and default.ok:
        default_record = _timed(state, default) | {"roofline": roofline(state, default)}
    tried = list(state.revision.by_shape[shape].values())
    times = [(number, c.median_ms if c.ok else None) for number, c in enumerate(tried, 1)]
    return {
        "shape": shape,
        "shape_name": state.revision.shape_names[shape],
        "trials": len(tried),
        "leaders": _leaders(state, shape),
        "default": default_record,
        "progress": progress(state, shape),
        "some_trials": thin(times, PLOTTED_TRIALS),
        "knob_effects": _knob_effects(state, shape),
        "prediction_quality": prediction_quality(state, shape),
        "advice": [item._asdict() | {"text": item.text} for item in advice],
    }


def _knob_effects(state: StudyState, shape: str) -> list[Record]:
    """Each knob's importance, and the cost of each of its values that an allowed schedule has."""
    best = state.best(shape)
    effects = []
    for knob, importance, costs in knob_costs(state, shape, SAMPLE):
        if best is None or importance is None:
            continue
        values = []
        for value, cost in costs.items():
            if cost.ratio:
                passed = cost.trials - cost.failures
                values.append({"value": value, "ratio": cost.ratio, "trials": passed})
        effects.append(
            {"knob": knob, "importance": importance, "best": best.config[knob], "values": values}
        )
    return effects


def _notes(state: StudyState, is_current: bool) -> list[str]:
    following = None if is_current else state.revisions.get(state.revision.number + 1)
    since = state.revision.opened_at
    until = following.opened_at if following else math.inf
    return list(dict.fromkeys(note.text for note in state.notes if since <= note.at < until))


def _leaders(state: StudyState, shape: str) -> list[Record]:
    """The finalists or, before the final, the fastest schedules so far."""
    best = state.best(shape)
    final = state.final(shape)
    default = state.default(shape)
    if best is None:
        return []
    if final:
        leaders = [
            (state.revision.by_shape[shape][entry.id], entry.versus) for entry in final.standings
        ]
    else:
        fastest = [*islice(state.leaders(shape), LEADERS), *state.mandatory_finalists(shape)]
        leaders = [(c, compare(c.samples_ms, best.samples_ms)) for c in dict.fromkeys(fastest)]
    return [
        _timed(state, candidate)
        | {
            "samples_ms": thin(results.reported_samples(state, candidate), 100),
            "versus_winner": None if candidate is best else versus,
            "default": candidate is default,
            "pinned": candidate.id in state.steering.pins,
        }
        for candidate, versus in leaders
        if state.can_win(candidate)
    ]


def _across_shapes(state: StudyState) -> Record:
    portfolio = Portfolio(state)

    def judged(ids: list[str]) -> Record:
        regrets = {
            "regret": portfolio.weighted_regret(ids),
            "held_out_regret": portfolio.weighted_regret(ids, True),
        }
        return {"ids": ids, **regrets}

    single = portfolio.best_single()
    within = state.settings.within_percent
    return {
        "gain": geometric_gain(state),
        "best_single": judged([single]) if single else None,
        "smallest_set": judged(portfolio.smallest_set(within / 100)) | {"within_percent": within},
    }


def _example(failed: Candidate) -> Record:
    return {name: getattr(failed, name) for name in ("id", "shape", "config", "reason", "log")}


def _search(state: StudyState) -> Record:
    revision = state.revision
    return {
        "strategy": results.strategy_used(state),
        "seed": state.settings.seed,
        "trials": revision.trial_count,
        "statuses": dict(+revision.statuses),
        "pruned": len(revision.pruned),
        "valid_schedules": revision.problem.valid,
        "seconds": revision.elapsed_s,
        "stop_reason": results.stop_reason(state),
        "priors": state.settings.priors,
        "rules": revision.problem.rules,
        "excluded": [*state.steering.rules, *state.steering.excluded],
    }


def _environment(state: StudyState) -> dict[str, str]:
    problem = state.revision.problem
    device = state.revision.problem.device
    started = state.started

    facts = {
        "device": device.name,
        "kind": device.kind,
        "architecture": device.arch,
        "driver": device.driver,
        "timer": device.timer,
        "cache": results.cache_state(state),
        "compiler": problem.compiler,
        "flags": " ".join(
            dict.fromkeys(flag for launch in problem.program.launches for flag in launch.flags)
        ),
        "verified against": checked_against(problem),
        "problem file": problem.path,
        "revision key": problem.key,
    }
    if started:
        facts |= {"host": started.host, "ktui": started.version, **started.environment}
    if state.updated_at:
        updated = datetime.fromtimestamp(state.updated_at, UTC)
        facts["last change"] = f"{updated:%Y-%m-%d %H:%M} UTC"
    return {name: fact for name, fact in facts.items() if fact}
