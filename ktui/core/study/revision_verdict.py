"""Compares revisions of a kernel: what changed between them, and which is the best."""

import math
from typing import Literal

from ktui.core.dependencies import kind_of
from ktui.core.formatting import listing
from ktui.core.states import Status
from ktui.core.statistics import compare
from ktui.core.study.events import Judged, Opened
from ktui.core.study.revision import Revision
from ktui.core.study.state import StudyState

TASK_PARTS = {"arguments", "reference", "tolerance"}
"""The parts of a revision that say what is to be computed. The other parts say how."""
UNCONFIRMED = "the version of ktui, which cannot confirm what the earlier results depended on"
SAME_ANSWER = 1e-5
"""The relative change in a reference's answer that is ignored. Another BLAS can cause as much."""


def verdict(revision: Revision) -> Literal["kept", "reverted", "failed", "open"]:
    """A revision's outcome.

    - kept: it beat the best earlier revision, or had a final and nothing to beat.
    - reverted: it was not measurably faster.
    - failed: no schedule passed.
    - open: it has had no final yet.
    """
    if not revision.trials:
        return "open"
    if not revision.statuses[Status.OK]:
        return "failed"
    judged = revision.judged
    if judged and (judged.comparisons or judged.missing):
        return "kept" if is_improvement(judged) else "reverted"
    return "kept" if revision.finals else "open"


def is_improvement(judged: Judged) -> bool:
    """Whether the judged revision is faster on some shape, and loses on none."""
    verdicts = {comparison.verdict for comparison in judged.comparisons.values()}
    return "faster" in verdicts and not lost_in(judged)


def lost_in(judged: Judged) -> list[str]:
    """The shapes on which the judged revision is slower than its rival, or lacks a winner."""
    slower = [shape for shape, result in judged.comparisons.items() if result.verdict == "slower"]
    return slower + judged.missing


def changed_parts(old: Opened, new: Opened) -> list[str]:
    """The names of what differs between two revisions, such as "source" or "flags"."""
    if old.identity_version != new.identity_version:
        return [UNCONFIRMED]
    changed = []
    for name in new.parts | old.parts:
        if old.parts.get(name) != new.parts.get(name):
            changed.append(name)
    if _has_edited_launches(old, new):
        changed.append("source")
    for name, state in new.reads.items():
        if name in old.reads and old.reads[name] != state:
            changed.append(kind_of(name))
    return list(dict.fromkeys(changed))


def _has_edited_launches(old: Opened, new: Opened) -> bool:
    """Whether a captured kernel has another grid function, hook or pruning on a shared key."""
    if old.autotuned is None or new.autotuned is None:
        return False
    old_keys = old.autotuned.keys
    for shape, key in new.autotuned.keys.items():
        if shape in old_keys and old_keys[shape].launch_digest != key.launch_digest:
            return True
    return False


def answers_differ(old: Opened, new: Opened) -> bool:
    """Whether the reference's answer has changed on a shape that both revisions have."""
    for shape in old.answers.keys() & new.answers.keys():
        old_moments = old.answers[shape]
        new_moments = new.answers[shape]
        if len(old_moments) != len(new_moments):
            return True
        for before, now in zip(old_moments, new_moments, strict=True):
            if not math.isclose(before, now, rel_tol=SAME_ANSWER):
                return True
    return False


def better_revision(state: StudyState) -> tuple[int, list[str]] | None:
    """The number of a revision that beats the current one, and the shapes on which it does.

    It is either the earlier revision that won their race, or a later one whose edit was undone.
    """
    judged = state.revision.judged
    if judged and lost_in(judged):
        return judged.against, lost_in(judged)

    current = state.revision.problem
    best = best_revision(state).problem
    if best.number <= current.number or not _is_same_task(current, best):
        return None
    verdicts = _stored_verdicts(state.at_revision(best.number), state)
    faster = [shape for shape, found in verdicts.items() if found == "faster"]
    if not faster:
        return None
    return best.number, faster


def better_revision_warning(state: StudyState) -> str:
    """A warning that another revision has better winners. Empty if none has."""
    better = better_revision(state)
    if better is None:
        return ""
    number, shapes = better

    quality = "faster"
    caveat = ""
    judged = state.revision.judged
    if judged and judged.against == number:
        if judged.missing:
            quality = "better"
        if not judged.interleaved:
            caveat = ", which have not taken this revision's check"
    # A problem without shapes has one shape, whose key is empty.
    where = f" at {listing(shapes)}" if shapes[0] else ""
    finding = f"Revision {number} is {quality}{where}."
    if state.revision.problem.autotuned:
        # A captured kernel's winners apply only to the source that they were tuned with.
        return f"{finding} To have its speed back, undo your edit and tune again."
    return f"{finding} `--revision {number}` exports its winners{caveat}."


def best_earlier_revision(state: StudyState, shape: str | None = None) -> Revision | None:
    """The best revision before the current one, with the same device model and environment.

    With `shape`, only revisions in which a schedule passed on that shape count.
    """
    current = state.revision.number
    earlier = [revision for revision in state.revisions.values() if revision.number < current]
    if shape is not None:
        earlier = [revision for revision in earlier if revision.ranking(shape)]
    return _best_of(state, earlier)


def best_revision(state: StudyState) -> Revision:
    """The best of all revisions with the current one's device model and environment."""
    return _best_of(state, list(state.revisions.values())) or state.revision


def _best_of(state: StudyState, revisions: list[Revision]) -> Revision | None:
    """The best of these revisions that can be compared with the current one.

    Each kept revision beat those before it, so the last is the best unless it has been overtaken.
    """
    current = state.revision.problem
    contenders = [revision for revision in revisions if _is_comparable(revision, current)]
    if not contenders:
        return None

    # A revision that was edited before its final has no verdict, so kept ones come first.
    kept = [revision for revision in contenders if verdict(revision) == "kept"]
    if kept:
        contenders = kept
    # Being faster under a looser tolerance says little once the tolerance is back.
    as_strict = [revision for revision in contenders if _has_same_tolerance(revision, current)]
    if as_strict:
        contenders = as_strict

    last = contenders[-1]
    for earlier in contenders[:-1]:
        if _has_overtaken(state, earlier, last):
            return earlier
    return last


def _is_comparable(revision: Revision, current: Opened) -> bool:
    """Whether a revision has a passing schedule, timed on the same device model and environment."""
    return (
        revision.problem.parts.get("device") == current.parts.get("device")
        and revision.problem.variables == current.variables
        and revision.statuses[Status.OK] > 0
    )


def _has_same_tolerance(revision: Revision, current: Opened) -> bool:
    return "tolerance" not in changed_parts(revision.problem, current)


def _is_same_task(old: Opened, new: Opened) -> bool:
    """Whether two revisions must compute the same outputs, and pass the same checks."""
    return (
        TASK_PARTS.isdisjoint(changed_parts(old, new))
        and old.edge_shapes == new.edge_shapes
        and not answers_differ(old, new)
    )


def _has_overtaken(state: StudyState, earlier: Revision, later: Revision) -> bool:
    """Whether `earlier` lost to `later`, was tuned further, and now beats it on every shape."""
    judged = later.judged
    if judged is None or judged.against != earlier.number or not judged.comparisons:
        return False
    has_newer_final = any(final.at > judged.at for final in earlier.finals.values())
    if not has_newer_final:
        return False
    verdicts = _stored_verdicts(state.at_revision(earlier.number), state.at_revision(later.number))
    covers_the_race = verdicts.keys() >= judged.comparisons.keys()
    return covers_the_race and set(verdicts.values()) == {"faster"}


def _stored_verdicts(state: StudyState, other: StudyState) -> dict[str, str]:
    """By shape, how the winner in `state` compares with that in `other`, by their finals."""
    verdicts = {}
    for shape in state.shapes:
        if shape not in other.shapes:
            continue
        final = state.final(shape)
        other_final = other.final(shape)
        if final and other_final:
            samples = final.standings[0].samples_ms
            other_samples = other_final.standings[0].samples_ms
            verdicts[shape] = compare(samples, other_samples).verdict
    return verdicts
