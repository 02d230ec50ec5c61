"""What a captured kernel adds to the winners file, and to its warnings.

`ktui apply` reads these parts.
"""

from typing import Any

from ktui.core.formatting import counted, listing
from ktui.core.problem.autotuned import AutotunedKernel
from ktui.core.schedule import describe
from ktui.core.study.candidate import Candidate
from ktui.core.study.proposals import proposal
from ktui.core.study.state import StudyState
from ktui.core.study.trust import BITS_VARY, LEAST_GAIN, ruled_out

MOST_NAMED = 3
SCRATCH_HINT = (
    "If that output holds partial results that differ by config, make it `scratch` in the "
    "problem file."
)


def kernel_entries(state: StudyState, kernel: AutotunedKernel) -> dict[str, Any]:
    identity = {"kernel": kernel.name, "digest": kernel.digest}
    if kernel.tuner_digest:
        identity["tuner"] = kernel.tuner_digest
    if kernel.compiler:
        identity["compiler"] = kernel.compiler
    return {
        "triton": identity,
        "left_to_triton": [
            _left(state, shape) for shape in state.shapes if not state.winner(shape)
        ],
        "ruled_out": ruled_out(state.revision, state.steering),
        "approved": list(state.steering.approved),
        "proposals": _proposals(state),
        "check": {"rtol": kernel.rtol, "atol": kernel.atol, "scratch": kernel.scratch},
    }


def winner_entries(state: StudyState, shape: str) -> dict[str, Any]:
    authors_best = state.authors_best(shape)
    final = state.final(shape)
    return {
        "authors_best": authors_best.config if authors_best else None,
        "constants": final.constants if final else [],
    }


def captured_warnings(state: StudyState, kernel: AutotunedKernel) -> list[str]:
    found = [kernel.failure] if kernel.failure else []
    found += kernel.notes
    found += filter(None, [bug_warning(state)])
    found += _left_keys(state)
    if kernel.why_results_differ and _found_differences(state):
        found.append(kernel.why_results_differ)
    found += _passed_over(state)
    revision = state.revision
    unlisted = [config for config in kernel.configs if not revision.lists(config)]
    if unlisted:
        named = listing([describe(config) for config in unlisted], MOST_NAMED)
        found.append(
            f"The problem file's space leaves out {counted(len(unlisted), 'config')} of the "
            f"author's: {named}."
        )
    return found


def _found_differences(state: StudyState) -> bool:
    return any(vote.outvoted or vote.golden is None for vote in state.revision.votes.values())


def _left(state: StudyState, shape: str) -> dict[str, Any]:
    revision = state.revision
    return {
        "shape": revision.fields[shape],
        "reason": _why_left(state, shape),
        "configs_disagree": revision.has_no_majority(shape) or shape in revision.disputed,
    }


def _why_left(state: StudyState, shape: str) -> str:
    return (
        state.why_left_to_triton(shape)
        or "none of the author's configs has passed and is allowed to win"
    )


def _proposals(state: StudyState) -> list[dict[str, Any]]:
    entries = []
    for shape in state.shapes:
        found = proposal(state, shape)
        if found:
            entries.append(
                {
                    "shape": state.revision.fields[shape],
                    "id": found.candidate.id,
                    "config": found.candidate.config,
                    "knobs": found.knobs,
                    "gain": found.gain,
                    "checks": found.checks,
                    "final": found.is_final,
                }
            )
    return entries


def bug_warning(state: StudyState) -> str:
    """Names the author's configs that a majority has outvoted. Empty if there is none."""
    revision = state.revision
    wrong: dict[str, Candidate] = {}
    for shape, vote in revision.votes.items():
        for id in vote.outvoted:
            candidate = revision.by_shape[shape][id]
            if not candidate.ok:
                wrong.setdefault(id, candidate)
    if not wrong:
        return ""
    first, *others = wrong.values()
    text = (
        f"The program seems to have a bug: at {describe(revision.fields[first.shape])}, the "
        f"author's config {describe(first.config)} is wrong ({first.reason}). Triton's own "
        "autotuning may pick it."
    )
    if others:
        text += (
            " The same goes for "
            f"{listing([describe(other.config) for other in others], MOST_NAMED)}."
        )
    return f"{text} {SCRATCH_HINT}"


def _left_keys(state: StudyState) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for shape in state.shapes:
        if not state.winner(shape):
            by_reason.setdefault(_why_left(state, shape), []).append(
                describe(state.revision.fields[shape])
            )
    groups = list(by_reason.items())
    lines = [
        f"Left to Triton at {listing(keys, MOST_NAMED)}: {reason}."
        for reason, keys in groups[:MOST_NAMED]
    ]
    rest = sum(len(keys) for _, keys in groups[MOST_NAMED:])
    if rest:
        lines.append(
            f"Left to Triton at {counted(rest, 'other key')}; the winners file gives each reason."
        )
    return lines


def _passed_over(state: StudyState) -> list[str]:
    """One line for each reason that kept a faster config of ktui's from winning."""
    lines: dict[str, str] = {}
    for shape in state.shapes:
        for id, why in _passed_over_at(state, shape).items():
            config = describe(state.revision.by_shape[shape][id].config)
            key = describe(state.revision.fields[shape])
            lines.setdefault(why, f"{config} is faster at {key}, but may not win: {why}.")
    return list(lines.values())


def _passed_over_at(state: StudyState, shape: str) -> dict[str, str]:
    """Why each faster config may not win, by id.

    They are those that the final passed over, and the fastest whose bits the search saw vary.
    """
    final = state.final(shape)
    winner = state.winner(shape)
    if final is None or winner is None:
        return {}
    for candidate in state.revision.ranking(shape):
        if candidate.median_ms * LEAST_GAIN > winner.median_ms:
            break
        if (state.can_win(candidate) or state.is_proposal(candidate)) and state.loses_repeatability(
            candidate
        ):
            return {candidate.id: BITS_VARY} | final.passed_over
    return final.passed_over
