"""A program's results as data, for `--json` and the report, and the remarks on each kernel."""

from pathlib import Path
from typing import Any

from ktui.core.formatting import counted, listing
from ktui.core.programs.record import ProgramRecord
from ktui.core.programs.results import KernelResult, KernelState, ProgramResult
from ktui.core.schedule import describe
from ktui.core.states import Status
from ktui.core.study.proposals import Proposal
from ktui.core.study.results import reported_ms
from ktui.core.study.state import StudyState
from ktui.formats.export.winners import warnings

VERSION = 1
NOT_REACHED = "The time ran out before its turn. Give the program more with --time."


def program_document(
    folder: Path, record: ProgramRecord, result: ProgramResult, since: float
) -> dict[str, Any]:
    """`since` is the moment, in seconds since the epoch, from which trials count as new."""
    return {
        "version": VERSION,
        "folder": str(folder),
        "command": record.command,
        "device": result.device,
        "timing": result.timing,
        "before_ms": result.before_ms,
        "after_ms": result.after_ms,
        "gain": result.gain,
        "gain_with_proposals": result.gain_with_proposals,
        "kernels": [_kernel_entry(folder, result, kernel, since) for kernel in result.kernels],
        "warnings": [record.failure] if record.failure else [],
    }


def kernel_warnings(result: KernelResult) -> list[str]:
    """What to know about a kernel before relying on its winners, or why it has none."""
    found = list(result.kernel.notes)
    if result.state == KernelState.FAILED:
        found.append(result.reason)
    if result.state == KernelState.NOT_REACHED:
        found.append(NOT_REACHED)
    if result.study:
        found += warnings(result.study)
    return list(dict.fromkeys(found))


def failure_text(study: StudyState) -> str:
    """How many of a kernel's trials failed, with an example. Empty if none did."""
    sound = (Status.OK, Status.DIFFERS)
    failed = [trial for trial in study.revision.trials if trial.status not in sound]
    if not failed:
        return ""
    first = failed[0]
    example = f"{describe(first.config)}: {first.status}: {first.reason}"
    return f"{counted(len(failed), 'trial')} failed, such as {example}"


def proposal_text(study: StudyState, proposal: Proposal, problem_file: str) -> str:
    """A proposal's gain and checks, and how to approve it."""
    key = describe(study.revision.fields[proposal.candidate.shape])
    rival = "winner" if proposal.is_final else "leader"
    return (
        f"Proposal at {key}: {proposal.values}, {proposal.gain:.2f}x over the {rival}. "
        f"It passed on: {'; '.join(proposal.checks)}. If the program is right with any "
        f"{listing(proposal.knobs)} in the space: {proposal.command(problem_file)}"
    )


def _kernel_entry(
    folder: Path, program: ProgramResult, result: KernelResult, since: float
) -> dict[str, Any]:
    kernel = result.kernel
    study = result.study
    entry = {
        "name": kernel.name,
        "plain": kernel.plain,
        "share": program.share(result),
        "state": result.state,
        "reason": result.reason,
        "calls": kernel.calls,
        "trials": result.trials,
        "new_trials": 0,
        "before_ms": result.times.before_ms,
        "after_ms": result.times.now_ms,
        "gain": result.gain,
        "problem": str(folder / kernel.problem) if kernel.problem else None,
        "winners": [],
        "proposals": [],
        "warnings": kernel_warnings(result),
    }
    if study is None:
        return entry
    trials = [candidate.trial for candidate in study.revision.trials]
    return entry | {
        "new_trials": sum(1 for trial in trials if trial.at >= since),
        "winners": _winners(study),
        "proposals": [_proposal_entry(study, *pair) for pair in result.times.proposals],
    }


def _winners(study: StudyState) -> list[dict[str, Any]]:
    entries = []
    for shape in study.shapes:
        winner = study.winner(shape)
        if winner is None:
            continue
        authors_best = study.authors_best(shape)
        entries.append(
            {
                "shape": study.revision.fields[shape],
                "config": winner.config,
                "median_ms": reported_ms(study, winner),
                "authors_best": authors_best.config if authors_best else None,
                "authors_best_ms": reported_ms(study, authors_best) if authors_best else None,
                "final": study.final(shape) is not None,
            }
        )
    return entries


def _proposal_entry(study: StudyState, proposal: Proposal, saved_ms: float) -> dict[str, Any]:
    candidate = proposal.candidate
    return {
        "shape": study.revision.fields[candidate.shape],
        "id": candidate.id,
        "config": candidate.config,
        "knobs": proposal.knobs,
        "gain": proposal.gain,
        "saved_ms": saved_ms,
        "checks": proposal.checks,
        "final": proposal.is_final,
    }
