"""Whether a revision of the kernel improved on the best earlier revision."""

from typing import Literal

from ktui.core.formatting import listing
from ktui.core.states import Status
from ktui.core.study.events import Judged, Opened
from ktui.core.study.revision import Revision
from ktui.core.study.state import StudyState


def verdict(revision: Revision) -> Literal["kept", "reverted", "failed", "open"]:
    """The outcome: kept, reverted (not measurably faster), failed (nothing passed) or open (no final yet)."""
    if not revision.statuses[Status.OK]:
        return "failed" if revision.trials else "open"
    if (judged := revision.judged) and (judged.comparisons or judged.missing):
        return "kept" if is_improvement(judged) else "reverted"
    return "kept" if revision.finals else "open"


def is_improvement(judged: Judged) -> bool:
    verdicts = {comparison.verdict for comparison in judged.comparisons.values()}
    return "faster" in verdicts and "slower" not in verdicts and not judged.missing


def changed_parts(old: Opened, new: Opened) -> list[str]:
    return [name for name in new.parts | old.parts if old.parts.get(name) != new.parts.get(name)]


def shapes_lost(revision: Revision) -> list[str]:
    """The shapes on which the revision that this one was raced against is faster, or alone has a winner."""
    if not (judged := revision.judged):
        return []
    return [shape for shape, result in judged.comparisons.items() if result.verdict == "slower"] + judged.missing


def better_revision_warning(revision: Revision) -> str:
    if not revision.judged or not (lost := shapes_lost(revision)):
        return ""
    number, where = revision.judged.against, f" at {listing(lost)}" if lost[0] else ""
    word = "better" if revision.judged.missing else "faster"
    unchecked = "" if revision.judged.interleaved else ", which have not taken this revision's check"
    return f"Revision {number} is {word}{where}. `--revision {number}` exports its winners{unchecked}."


def best_earlier_revision(state: StudyState) -> Revision | None:
    """The best revision before the current one, among those with the same device model and environment."""
    return _best_of(
        state, [revision for revision in state.revisions.values() if revision.number < state.revision.number]
    )


def best_revision(state: StudyState) -> Revision:
    """The best of all revisions with the current one's device model and environment."""
    return _best_of(state, list(state.revisions.values())) or state.revision


def _best_of(state: StudyState, revisions: list[Revision]) -> Revision | None:
    current = state.revision.problem
    alike = [
        revision
        for revision in revisions
        if revision.problem.parts.get("device") == current.parts.get("device")
        and revision.problem.variables == current.variables
        and revision.statuses[Status.OK]
    ]
    # A revision that was edited before its final has no verdict, and is used only if none was ever kept.
    kept = [revision for revision in alike if verdict(revision) == "kept"] or alike
    # One that was faster under a looser tolerance says little once the tolerance is back.
    as_strict = [revision for revision in kept if "tolerance" not in changed_parts(revision.problem, current)]
    return (as_strict or kept)[-1] if kept else None
