"""Writing the winners file. docs/formats.md describes it, and `winners_reader` reads it."""

import json
from typing import Any

import msgspec

import ktui
from ktui.core.device_info import HOST_CLOCK
from ktui.core.errors import KtuiError
from ktui.core.formatting import listing
from ktui.core.problem.shape import Shape
from ktui.core.schedule import Fields, describe
from ktui.core.states import Status
from ktui.core.statistics import Comparison, median_interval
from ktui.core.study.candidate import Candidate
from ktui.core.study.idle_knobs import same_binary_warning
from ktui.core.study.portfolio import Portfolio
from ktui.core.study.proposals import SEARCH_CHECK
from ktui.core.study.results import (
    cache_state,
    gain,
    gain_over_known,
    standing,
    stop_reason,
    strategy_used,
)
from ktui.core.study.revision import Revision
from ktui.core.study.revision_verdict import best_earlier_revision, better_revision_warning
from ktui.core.study.state import StudyState
from ktui.core.study.steering import REPEATABLE
from ktui.formats.edits import edit_warning
from ktui.formats.export.captured import captured_warnings, kernel_entries, winner_entries
from ktui.formats.winners_reader import VERSION

UNVERIFIED = {
    "default": "There is no reference: outputs were only compared with the default schedule's.",
    "none": "There is no reference and no default: outputs were not verified.",
}
NO_PASSED = "The command has no `passed`: only its exit status was checked."


def write(state: StudyState) -> str:
    return json.dumps(winners_document(state), indent=2, allow_nan=False) + "\n"


def winners_document(state: StudyState) -> dict[str, Any]:
    """The contents of the winners file."""
    revision = state.revision
    problem = state.revision.problem
    steering = state.steering
    winners = []
    for shape in problem.shapes:
        best = state.winner(shape.key)
        if best:
            winners.append(_winner(state, shape, best))
    return {
        "version": VERSION,
        "ktui": ktui.__version__,
        "problem": problem.name,
        "winners": winners,
        **(kernel_entries(state, problem.autotuned) if problem.autotuned else {}),
        **(_across_shapes(state) if len(winners) > 1 else {}),
        "pins": [_pin(state, id) for id in steering.pins],
        "excluded": [{"id": id, "config": config} for id, config in steering.excluded.items()],
        "excluded_rules": steering.rules,
        "held": steering.holds,
        **({"widened": steering.added_values} if steering.widenings else {}),
        "retimed": [c.id for c in revision.trials if c.retimed],
        "rules": problem.rules,
        "device": {
            name: getattr(problem.device, name)
            for name in ("kind", "name", "arch", "driver", "uuid")
        },
        "compiler": problem.compiler,
        **({"environment": problem.variables} if problem.variables else {}),
        "revision": {"number": problem.number, "key": problem.key},
        "timing_source": problem.device.timing,
        "timer": problem.device.timer,
        "cache": cache_state(state),
        "stop_reason": stop_reason(state),
        "search": {
            "strategy": strategy_used(state),
            "seed": state.settings.seed,
            "trials": revision.trial_count,
            "failed": len(revision.trials) - revision.statuses[Status.OK],
            "pruned": len(revision.pruned),
            "valid_schedules": problem.valid,
            "seconds": round(revision.elapsed_s, 1),
            "priors": state.settings.priors,
            "shape_policy": state.settings.shape_policy,
        },
        "warnings": warnings(state),
    }


def require_result(state: StudyState) -> None:
    """Like `require_winner`, but that a captured kernel is left to Triton is a result too."""
    if not any(map(state.why_left_to_triton, state.shapes)):
        require_winner(state)


def require_winner(state: StudyState) -> None:
    """Raise KtuiError, with the reason, if no shape has a winner."""
    if any(map(state.winner, state.shapes)):
        return
    for shape in state.shapes:
        reason = state.why_left_to_triton(shape)
        if reason:
            raise KtuiError(f"There is no winner to export: {reason}.")
    message = "There is no winner to export: no schedule has passed, or all that did are ruled out."
    earlier = best_earlier_revision(state)
    if earlier:
        message += f" --revision {earlier.number} exports those of the best revision so far."
    raise KtuiError(message)


def warnings(state: StudyState) -> list[str]:
    """Everything that a user of the winners should know before relying on them."""
    winners = list(filter(None, map(state.winner, state.shapes)))
    return [
        *_problem_warnings(state),
        *_winner_warnings(state, winners),
        *_timing_warnings(state, winners),
    ]


def timing_warning(state: StudyState) -> str:
    """Empty if the times were measured."""
    timing = state.revision.problem.device.timing
    if timing == "measured":
        return ""
    return f"These times are {timing}, not measured on a device by this run."


def _problem_warnings(state: StudyState) -> list[str]:
    revision = state.revision
    problem = revision.problem
    doubts = (edit_warning(problem), better_revision_warning(state), same_binary_warning(revision))
    found = [*problem.warnings, *filter(None, doubts)]
    if timing_warning(state):
        found.append(timing_warning(state))
    if problem.autotuned:
        found += captured_warnings(state, problem.autotuned)
    elif problem.verified in UNVERIFIED and problem.device.can.runs_kernels:
        found.append(
            NO_PASSED if problem.device.can.builds_itself else UNVERIFIED[problem.verified]
        )
    wrong = [c for c in revision.trials if c.id in revision.known and c.status == Status.WRONG]
    if wrong and not revision.votes and not revision.disputed:
        found.append(f"The known schedule {describe(wrong[0].config)} is wrong: {wrong[0].reason}.")
    return found


def _winner_warnings(state: StudyState, winners: list[Candidate]) -> list[str]:
    earlier_failures = {
        winner.id: winner.trial.earlier_failure
        for winner in winners
        if winner.trial.earlier_failure
    }
    found = [
        f"The winner {id[:8]} failed once ({why}), and passed when tried again."
        for id, why in earlier_failures.items()
    ]
    found += _repeatability_warnings(state, winners)
    if any(state.final(winner.shape) is None for winner in winners):
        found.append(
            "The final has not run: these are the leaders so far, without the harder check or a "
            "fresh race."
        )
    unchecked = _unchecked_edges(state, winners)
    if unchecked:
        found.append(f"The winner could not be checked on the edge shape {listing(unchecked)}.")
    missing = [shape for shape in state.shapes if not state.winner(shape)]
    if missing and not state.revision.problem.autotuned:
        where = f" for {listing(missing)}" if missing[0] else ""
        found.append(f"There is no winner{where}.")
    return found


def _timing_warnings(state: StudyState, winners: list[Candidate]) -> list[str]:
    device = state.revision.problem.device
    finals = list(filter(None, (state.final(winner.shape) for winner in winners)))
    found = []
    for why in sorted({final.disturbed for final in finals if final.disturbed}):
        found.append(f"Samples in the final were disturbed: {why}.")
    for caveat in sorted({final.baseline_caveat(device) for final in finals} - {""}):
        found.append(f"The speed-up over the baseline is not a fair figure: {caveat}.")
    capped_mhz = [final.capped_mhz for final in finals if final.capped_mhz]
    if capped_mhz:
        found.append(f"The GPU was at its power cap in the final, at {min(capped_mhz):,} MHz.")
    for why in sorted({final.unwatched for final in finals if final.unwatched}):
        found.append(f"Throttling in the final would have gone unnoticed ({why}).")
    return found


def _repeatability_warnings(state: StudyState, winners: list[Candidate]) -> list[str]:
    """A warning for the first winner whose bits vary. It names the fastest steady schedule."""
    for winner in winners:
        if winner.is_repeatable:
            continue
        text = (
            f"The winner {winner.id[:8]} is not repeatable: its results' bits differ from launch "
            "to launch."
        )
        steady = next(
            (leader for leader in state.leaders(winner.shape) if leader.is_repeatable), None
        )
        if steady:
            text += (
                f" {steady.id[:8]} is, and takes {steady.median_ms / winner.median_ms:.2f}x as "
                "long."
            )
            text += f" To rule such schedules out, exclude '{REPEATABLE} == 0'."
        return [text]
    return []


def _unchecked_edges(state: StudyState, winners: list[Candidate]) -> list[str]:
    """The edge shapes that a winner's rules allow, but on which it could not be checked."""
    revision = state.revision
    finals = [(winner, state.final(winner.shape)) for winner in winners]
    checked = [
        (winner.config, final.checked_shapes)
        for winner, final in finals
        if final and final.checked_shapes
    ]
    return [
        describe(edge)
        for edge in revision.problem.edge_shapes
        if any(edge not in shapes and revision.allows(config, edge) for config, shapes in checked)
    ]


def _winner(state: StudyState, shape: Shape, best: Candidate) -> dict[str, Any]:
    problem = state.revision.problem
    final = state.final(shape.key)
    times = _times(state, best)
    versus = gain(state, shape.key)
    first_check = [SEARCH_CHECK] if problem.device.can.runs_kernels else []
    role = {"weight": shape.weight, "class": shape.label, "held_out": shape.held_out}
    checked_shapes = [shape.fields] if first_check else []
    if final:
        checked_shapes = final.checked_shapes
    speedup_over_baseline = None
    baseline_timer = None
    if final and final.baseline_ms:
        speedup_over_baseline = final.baseline_ms / times["median_ms"]
        baseline_timer = final.baseline_timer or HOST_CLOCK
    return {
        "shape": shape.fields,
        "id": best.id,
        "config": best.config,
        **(winner_entries(state, shape.key) if problem.autotuned else {}),
        **times,
        "verified": problem.verified,
        "final": final is not None,
        "checks": first_check + (final.checks if final else []),
        "checked_shapes": checked_shapes,
        "failed_shapes": _failed_shapes(state.revision, best.id),
        "ties": _other_finalists(state, best, ("tied", "faster")),
        "too_close_to_call": _other_finalists(state, best, ("unclear",)),
        "gain_over_default": versus and versus.ratio,
        "gain_interval": _ratio_interval(versus),
        **(_against_known(state, shape.key) if problem.known else {}),
        "speedup_over_baseline": speedup_over_baseline,
        "baseline_timer": baseline_timer,
        "metrics": best.trial.metrics,
        **(role if len(problem.shapes) > 1 else {}),
    }


def _against_known(state: StudyState, shape: str) -> dict[str, Any]:
    known = state.best_known(shape)
    versus = gain_over_known(state, shape)
    return {
        "best_known": known and {"id": known.id, "config": known.config, **_times(state, known)},
        "gain_over_known": versus and versus.ratio,
        "gain_over_known_interval": _ratio_interval(versus),
    }


def _ratio_interval(versus: Comparison | None) -> list[float] | None:
    """None where the samples are too few to give one."""
    return [versus.low, versus.high] if versus and versus.precision < 9 else None


def _times(state: StudyState, candidate: Candidate) -> dict[str, Any]:
    """A schedule's timing statistics, from the final's samples if it ran in the final."""
    source = standing(state, candidate) or candidate
    samples_ms = source.samples_ms
    return {
        "median_ms": source.median_ms,
        "p95_ms": source.p95_ms,
        "interval_ms": list(median_interval(samples_ms)) if len(samples_ms) > 1 else None,
        "samples": len(samples_ms),
    }


def _failed_shapes(revision: Revision, id: str) -> list[Fields]:
    """The shapes on which a schedule failed or was pruned."""
    failed = []
    for shape, fields in revision.fields.items():
        tried = revision.get(shape, id)
        if (shape, id) in revision.pruned or (tried and not tried.ok):
            failed.append(fields)
    return failed


def _other_finalists(
    state: StudyState, best: Candidate, verdicts: tuple[str, ...]
) -> list[dict[str, Any]]:
    """The other finalists that got one of `verdicts` against the winner."""
    final = state.final(best.shape)
    tried = state.revision.by_shape[best.shape]
    finalists = [(tried[entry.id], entry.versus) for entry in final.standings] if final else []
    return [
        {
            "id": other.id,
            "config": other.config,
            **_times(state, other),
            "versus_winner": msgspec.to_builtins(versus),
        }
        for other, versus in finalists
        if other is not best and versus.verdict in verdicts and state.can_win(other)
    ]


def _pin(state: StudyState, id: str) -> dict[str, Any]:
    results = []
    for shape in state.revision.problem.shapes:
        candidate = state.revision.get(shape.key, id)
        if candidate:
            outcome = _times(state, candidate) if candidate.ok else {"reason": candidate.reason}
            results.append({"shape": shape.fields, "status": candidate.status, **outcome})
    return {"id": id, "config": state.steering.pins[id], "results": results}


def _across_shapes(state: StudyState) -> dict[str, Any]:
    portfolio = Portfolio(state)
    percent = state.settings.within_percent
    configs = {candidate.id: candidate.config for candidate in state.revision.trials}

    def regrets(ids: list[str]) -> dict[str, Any]:
        regret = portfolio.weighted_regret(ids)
        held_out = portfolio.weighted_regret(ids, held_out=True)
        return {"weighted_regret": regret, "held_out_regret": held_out}

    def entry(id: str) -> dict[str, Any]:
        return {"id": id, "config": configs[id], "regret_by_shape": portfolio.regrets[id]}

    single = portfolio.best_single()
    chosen = portfolio.smallest_set(percent / 100)
    return {
        "best_single": single and entry(single) | regrets([single]),
        "smallest_set": {
            "within_percent": percent,
            "schedules": [entry(id) for id in chosen],
            **regrets(chosen),
        },
    }
