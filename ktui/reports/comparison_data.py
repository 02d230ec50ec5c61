"""The data of `ktui compare`: several studies side by side, with the first as the baseline.

A winner's regret is its time over the best that any study measured on that shape, less one. A
study's speed-up is the geometric mean over the shared shapes, and its 95% bootstrap interval
resamples both shapes and samples. Strategies are compared at the shortest run's number of trials.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ktui.analysis.bootstrap import geometric_gain, geometric_speedup
from ktui.analysis.profiling.profile import Profile
from ktui.analysis.profiling.summary import catalog, merge
from ktui.core.study.results import cache_state, reported_ms, reported_samples, strategy_used
from ktui.core.study.state import StudyState
from ktui.reports.reportability import (
    Reason,
    budgets_match,
    describe_budget,
    measurement_reasons,
    verdict,
)
from ktui.reports.study_data import Record, as_data

VERSION = 1
COMPETITIVE = 0.02
WINNER_COLUMNS = ["study", "shape", "weight", "id", "config", "median_ms"]


class ComparedStudy(NamedTuple):
    name: str
    """Unique among those compared."""
    state: StudyState
    profiles: Sequence[Profile] = ()


def compare_studies(studies: Sequence[ComparedStudy]) -> Record:
    """Compare studies with the first.

    One that is not comparable is listed with its winners, but is in no ratio.
    """
    baseline = studies[0]
    differences = {study.name: list(_differences(baseline, study)) for study in studies}
    peers = [study for study in studies if not differences[study.name]]
    winners = _winners(studies, peers)
    ranked = winners.dropna(subset="regret")
    # Each study's regret is over the same shapes, or lacking a hard shape would improve it.
    common = ranked.groupby("shape").filter(lambda rows: len(rows) == len(peers))
    reasons = [*itertools.chain(*differences.values()), *_budgets(peers)]
    reasons += [
        Reason(code, f"{e.name}: {text}")
        for e in studies
        for code, text in measurement_reasons(e.state)
    ]
    comparison = {
        "version": VERSION,
        "baseline": baseline.name,
        "comparable": len(peers) == len(studies),
        "studies": [_summary(e, baseline, common, not differences[e.name]) for e in studies],
        "winners": _records(winners.drop(columns="weight")),
        "strategies": _strategies(peers),
        "agreement": _agreement(ranked),
        "opportunities": merge(
            entry for e in studies for entry in catalog(e.state, e.profiles, e.name)
        ),
        "verdict": verdict(reasons),
        "reasons": reasons,
    }
    return dict(as_data(comparison))


def regressions(studies: Sequence[ComparedStudy], percent: float) -> list[Record]:
    """Each shape on which a study is over `percent` slower than the first, or has no winner."""
    baseline = studies[0].state
    found: list[Record] = []
    for (name, state, _), shape in itertools.product(studies[1:], baseline.shapes):
        before = baseline.best(shape)
        if before is None:
            continue
        after = state.best(shape) if shape in state.shapes else None
        if after is None:
            found.append({"study": name, "shape": shape, "slower_percent": None})
            continue
        slower = (reported_ms(state, after) / reported_ms(baseline, before) - 1) * 100
        if round(slower, 9) > percent:
            found.append({"study": name, "shape": shape, "slower_percent": slower})
    return found


def _differences(baseline: ComparedStudy, study: ComparedStudy) -> Iterator[Reason]:
    ours = study.state.revision.problem
    theirs = baseline.state.revision.problem
    facts = {
        "device": (ours.device.name, theirs.device.name),
        "timing_source": (ours.device.timing, theirs.device.timing),
        "cache": (cache_state(study.state), cache_state(baseline.state)),
    }
    # Two kernels may have different names and still do the same job, which a shared reference
    # shows.
    reference = ours.verified == "reference" and ours.parts.get("reference")
    if not reference or reference != theirs.parts.get("reference"):
        facts["problem"] = (ours.name, theirs.name)
    opening = f"{study.name} is not comparable with {baseline.name}:"
    for what, (this, that) in facts.items():
        if this != that:
            yield Reason(
                f"different_{what}",
                f"{opening} its {what.replace('_', ' ')} is {this}, not {that}.",
            )
    if set(study.state.shapes).isdisjoint(baseline.state.shapes):
        yield Reason("different_shapes", f"{opening} they have no shape in common.")


def _budgets(peers: Sequence[ComparedStudy]) -> Iterator[Reason]:
    first = peers[0].state.revision
    for name, state, _ in peers[1:]:
        if not budgets_match(first, state.revision):
            text = (
                f"{name} had {describe_budget(state.revision)}, and {peers[0].name} had "
                f"{describe_budget(first)}."
            )
            yield Reason("unmatched_budgets", text)


def _winners(studies: Sequence[ComparedStudy], peers: Sequence[ComparedStudy]) -> pd.DataFrame:
    """A row for each study's winner on each shape.

    A shape takes its weight from the first study that has it.
    """
    weights: dict[str, float] = {}
    for study in studies:
        for shape in study.state.revision.problem.shapes:
            weights.setdefault(shape.key, shape.weight)
    rows = []
    for key, weight in weights.items():
        for name, state, _ in studies:
            best = state.best(key) if key in state.shapes else None
            if best:
                rows.append((name, key, weight, best.id, best.config, reported_ms(state, best)))
    frame = pd.DataFrame(rows, columns=WINNER_COLUMNS).astype({"median_ms": float})
    comparable_ms = frame["median_ms"].where(frame["study"].isin([peer.name for peer in peers]))
    best_ms = comparable_ms.groupby(frame["shape"]).transform("min")
    return frame.assign(regret=comparable_ms / best_ms - 1)


def _summary(
    study: ComparedStudy, baseline: ComparedStudy, common: pd.DataFrame, comparable: bool
) -> Record:
    state = study.state
    rows = common[common["study"] == study.name]
    weighted_regret = None
    if len(rows):
        weighted_regret = float(np.average(rows["regret"], weights=rows["weight"]))
    speedup = None
    if comparable and study is not baseline:
        speedup = geometric_speedup(_paired_samples(baseline.state, state))
    return {
        "study": study.name,
        "problem": state.revision.problem.name,
        "device": state.revision.problem.device.name,
        "timing_source": state.revision.problem.device.timing,
        "revision": state.revision.number,
        "strategy": _strategy(state),
        "trials": state.revision.trial_count,
        "seconds": state.revision.elapsed_s,
        "comparable": comparable,
        "weighted_regret": weighted_regret,
        "speedup": speedup,
        "gain_over_default": geometric_gain(state),
    }


def _paired_samples(
    baseline: StudyState, state: StudyState
) -> list[tuple[Sequence[float], Sequence[float]]]:
    """The samples of both studies' winners, on each shape where both have one."""
    pairs: list[tuple[Sequence[float], Sequence[float]]] = []
    for shape in state.shapes:
        before = baseline.best(shape) if shape in baseline.shapes else None
        after = state.best(shape)
        if before and after:
            pairs.append((reported_samples(baseline, before), reported_samples(state, after)))
    return pairs


def _strategy(state: StudyState) -> str:
    return strategy_used(state) + (" with priors" if state.settings.priors else "")


def _strategies(peers: Sequence[ComparedStudy]) -> list[Record]:
    """What each strategy had found by the time that the shortest search ended.

    Only searches of the baseline's kernel count.
    """
    first = peers[0].state.revision.problem
    searches = [
        peer for peer in peers if _problem_identity(peer.state) == _problem_identity(peers[0].state)
    ]
    shapes = [
        s
        for s in first.shapes
        if all(s.key in e.state.shapes and e.state.best(s.key) for e in searches)
    ]
    if len(searches) < 2 or not shapes:
        return []
    budgets = {
        shape.key: min(len(e.state.revision.by_shape[shape.key]) for e in searches)
        for shape in shapes
    }
    found = np.array(
        [[_best_within(e.state, key, trials) for key, trials in budgets.items()] for e in searches]
    )
    ever = np.array([[_best_within(e.state, key, None) for key in budgets] for e in searches]).min(
        axis=0
    )
    regrets = np.average(found / ever - 1, axis=1, weights=[shape.weight for shape in shapes])
    runs = pd.DataFrame({"strategy": [_strategy(e.state) for e in searches], "regret": regrets})
    summary = runs.groupby("strategy", as_index=False).agg(
        runs=("regret", "size"), mean_regret=("regret", "mean"), worst_regret=("regret", "max")
    )
    return _records(summary.assign(trials=sum(budgets.values())).sort_values("mean_regret"))


def _problem_identity(state: StudyState) -> tuple[object, ...]:
    problem = state.revision.problem
    return problem.key, problem.knobs, problem.rules


def _best_within(state: StudyState, shape: str, trials: int | None) -> float:
    return min(
        c.median_ms for c in itertools.islice(state.revision.by_shape[shape].values(), trials)
    )


def _agreement(ranked: pd.DataFrame) -> list[Record]:
    return [
        {
            "shape": shape,
            "runs": len(rows),
            "commonest_id": rows["id"].value_counts().index[0],
            "same_winner": float(rows["id"].value_counts(normalize=True).iloc[0]),
            "competitive": float((rows["regret"] <= COMPETITIVE).mean()),
            "spread": float(np.ptp(rows["median_ms"]) / rows["median_ms"].median()),
        }
        for shape, rows in ranked.groupby("shape", sort=False)
        if len(rows) > 1
    ]


def _records(frame: pd.DataFrame) -> list[Record]:
    """A frame's rows as dictionaries, with None for infinity and NaN, which JSON lacks."""
    return [
        {
            str(name): None if isinstance(cell, float) and not np.isfinite(cell) else cell
            for name, cell in row.items()
        }
        for row in frame.to_dict("records")
    ]
