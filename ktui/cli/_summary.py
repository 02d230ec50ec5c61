"""The text that `ktui run` prints: its heading, progress line and closing summary."""

import shlex
from pathlib import Path
from typing import Any

from ktui.analysis.failure_groups import failure_groups
from ktui.analysis.roofline import rate
from ktui.core.expression import parse
from ktui.core.formatting import clock, counted, listing
from ktui.core.schedule import describe, shape_key
from ktui.core.states import Status
from ktui.core.study import wording
from ktui.core.study.live_status import Activity
from ktui.core.study.proposals import proposal
from ktui.core.study.results import (
    ending_text,
    final_standings,
    gain_chance,
    reported_ms,
    time_spent,
)
from ktui.core.study.revision_verdict import verdict
from ktui.core.study.state import StudyState
from ktui.formats.export.winners import winners_document

BAR_CELLS = 20
MOST_CAUSES = 5


def heading(state: StudyState) -> str:
    """The first line of a run: the problem, the device and the size of the space."""
    problem = state.revision.problem
    label = "" if problem.device.timing == "measured" else f" ({problem.device.timing} times)"
    size = ("" if problem.valid_exact else "about ") + counted(problem.valid, "schedule")
    return (
        f"Tuning {problem.name} on {problem.device.name}{label}: {size}, "
        f"{counted(len(problem.shapes), 'shape')}."
    )


def progress_line(state: StudyState, activity: Activity) -> str:
    """A bar, followed by the phase, the counts and the best time."""
    revision = state.revision
    total = state.expected_trials
    seconds = state.budget.seconds
    share_of_trials = revision.trial_count / total if total else 0
    share_of_time = activity.elapsed_s / seconds if seconds else 0
    done = min(max(share_of_trials, share_of_time), 1)
    bar = ("#" * int(done * BAR_CELLS)).ljust(BAR_CELLS)
    tried = f"{revision.trial_count:,}/{total:,}" if total else f"{revision.trial_count:,}"
    parts = [
        f"[{bar}] {activity.phase} {clock(activity.elapsed_s)}",
        f"{tried} tried",
        f"{len(revision.trials) - revision.statuses[Status.OK]:,} failed",
    ]
    best = state.best(state.shapes[0]) if len(state.shapes) == 1 else None
    if best:
        parts.append(f"best {labelled_time(state, best.median_ms)}")
    chance = gain_chance(state, activity)
    if chance is not None:
        parts.append(wording.outlook_text(chance))
    return ", ".join(parts)


def summary(state: StudyState, folder: Path) -> str:
    """What a run prints at its end."""
    document = winners_document(state)
    lines = []
    for winner in document["winners"]:
        lines += _winner(state, winner)
    for shape in state.shapes:
        lines += _proposal(state, shape, folder)
    lines += _across_shapes(document)
    lines += _against_earlier_revision(state)
    lines += _ending(state)
    lines += _failures(state)
    lines += [f"Warning: {warning}" for warning in document["warnings"]]
    lines.append(f"Study: {shlex.quote(str(folder))}")
    return "\n".join(lines)


def _across_shapes(document: dict[str, Any]) -> list[str]:
    lines = []
    single = document.get("best_single")
    if single:
        behind = f"{single['weighted_regret']:.1%} behind their own"
        lines.append(f"Best for all shapes, {behind}: {describe(single['config'])}")
    smallest = document.get("smallest_set")
    if smallest:
        ids = ", ".join(schedule["id"][:8] for schedule in smallest["schedules"])
        lines.append(f"Within {smallest['within_percent']:g}% on every shape: {ids}")
    return lines


def _against_earlier_revision(state: StudyState) -> list[str]:
    """The verdict on an edit, and its speed-up on each shape."""
    revision = state.revision
    judged = revision.judged
    if judged is None:
        return []
    opening = f"Revision {revision.number} is {verdict(revision)}"
    if judged.outdated:
        return [f"{opening}, and not compared with {judged.against}:", f"  {judged.outdated}"]
    gains = []
    for shape, comparison in judged.comparisons.items():
        where = f" at {revision.shape_names[shape]}" if len(state.shapes) > 1 else ""
        gains.append(f"{1 / comparison.ratio:.2f}x ({comparison.verdict}){where}")
    if judged.missing:
        gains.append(f"no winner at {listing(judged.missing)}")
    ratios = ", ".join(gains) or "no shape in common"
    lines = [f"{opening}. Against revision {judged.against}: {ratios}."]
    before = state.at_revision(judged.against)
    has_new_winner = any(
        _best_id(state, shape) != _best_id(before, shape) for shape in judged.comparisons
    )
    if verdict(revision) == "kept" and has_new_winner:
        lines.append(
            "  Its winner has other knob values, so the gain may be the search's and not the "
            "edit's."
        )
    return lines


def _ending(state: StudyState) -> list[str]:
    revision = state.revision
    spent = f"{counted(revision.trial_count, 'trial')} in {clock(revision.elapsed_s)}"
    lines = [f"{spent}; {ending_text(state)}."]
    chance = gain_chance(state, None)
    if chance is not None:
        lines.append(f"  {wording.outlook_sentence(chance)}")
    shares = time_spent(state, None)
    if shares:
        lines.append(f"  Time: {shares.describe()}")
    if revision.still_deferred:
        builds = counted(len(revision.still_deferred), "build")
        lines.append(f"  {builds} took far longer than the leaders' did: deferred, not failed")
    return lines


def _failures(state: StudyState) -> list[str]:
    """The commonest causes of failure with their patterns, and a line on pruned schedules."""
    revision = state.revision
    groups = [group for group in failure_groups(state) if group.status != Status.DIFFERS]
    lines = []
    for group in groups[:MOST_CAUSES]:
        first = f"{group.example.id[:8]}: {group.status}: {group.cause}"
        lines.append(f"  {len(group.members):,} failed like {first}")
        if group.pattern:
            lines.append(f"    All of them have {group.pattern}")
    others = sum(len(group.members) for group in groups[MOST_CAUSES:])
    if others:
        lines.append(
            f"  {others:,} failed in other ways; `ktui export --format csv` has every reason"
        )
    if revision.pruned:
        example = next(iter(revision.pruned.values()))
        lines.append(
            f"  {len(revision.pruned):,} pruned, at the cost of no trial, such as: {example.reason}"
        )
    return lines


def _proposal(state: StudyState, shape: str, folder: Path) -> list[str]:
    found = proposal(state, shape)
    if found is None:
        return []
    candidate = found.candidate
    time = labelled_time(state, reported_ms(state, candidate))
    return [
        f"Proposal at {state.revision.shape_names[shape]}: {candidate.id[:8]} "
        f"{describe(candidate.config)}",
        f"  {time}, {found.gain:.2f}x over the {'winner' if found.is_final else 'leader'}",
        f"  Passed on: {'; '.join(found.checks)}",
        f"  It is not applied, since none of the author's configs has {found.values} beside its "
        "other values.",
        f"  If the program is right with any {listing(found.knobs)} in the space: "
        f"{found.command(str(folder))}",
    ]


def _best_id(state: StudyState, shape: str) -> str | None:
    best = state.best(shape)
    return best.id if best else None


def _winner(state: StudyState, winner: dict[str, Any]) -> list[str]:
    """Two lines on an entry of the winners file: its schedule, and its figures."""
    facts = [_time_with_interval(state, winner), *_flop_rate(state, winner), *_gains(state, winner)]
    shape = shape_key(winner["shape"])
    if winner["ties"]:
        standings = final_standings(state, shape)
        margin = wording.tie_margin(*(standings[tie["id"]].versus for tie in winner["ties"]))
        facts.append(f"tied with {counted(len(winner['ties']), 'other')} within {margin}")
    if winner["too_close_to_call"]:
        facts.append(f"{len(winner['too_close_to_call'])} too close to call")
    title = "Winner" if winner["final"] else "Leader"
    where = f" at {state.revision.shape_names[shape]}" if winner["shape"] else ""
    return [
        f"{title}{where}: {winner['id'][:8]} {describe(winner['config'])}",
        f"  {', '.join(facts)}",
    ]


def _time_with_interval(state: StudyState, winner: dict[str, Any]) -> str:
    time = labelled_time(state, winner["median_ms"])
    if not winner["interval_ms"]:
        return f"{time} (one sample)"
    return f"{time} (95% interval {wording.interval_text(*winner['interval_ms'])})"


def _flop_rate(state: StudyState, winner: dict[str, Any]) -> list[str]:
    formula = state.revision.problem.flops
    if not formula:
        return []
    flops = float(parse(formula).evaluate(winner["shape"] | winner["config"]))
    return [rate(flops / winner["median_ms"] * 1e3, "FLOP/s")]


def _gains(state: StudyState, winner: dict[str, Any]) -> list[str]:
    gains = []
    if "authors_best" in winner:
        gains.append(_against_authors(state, winner))
    else:
        if winner["gain_over_default"]:
            gains.append(f"{winner['gain_over_default']:.2f}x over the default")
        if winner.get("best_known"):
            gains.append(_against_known(winner))
    if winner["speedup_over_baseline"]:
        gains.append(f"{winner['speedup_over_baseline']:.2f}x the baseline")
    return gains


def _against_known(winner: dict[str, Any]) -> str:
    if winner["best_known"]["id"] == winner["id"]:
        return "itself a known schedule"
    interval = winner["gain_over_known_interval"]
    if interval and interval[0] <= 1:
        return "no measurable gain over the best known schedule"
    return f"{winner['gain_over_known']:.2f}x over the best known schedule"


def _against_authors(state: StudyState, winner: dict[str, Any]) -> str:
    authors_best = state.authors_best(shape_key(winner["shape"]))
    if authors_best is None:
        return "with all of the author's configs ruled out"
    if authors_best.id == winner["id"]:
        return "the best of the author's configs"
    return (
        f"{reported_ms(state, authors_best) / winner['median_ms']:.2f}x over the best of the "
        "author's configs"
    )


def labelled_time(state: StudyState, ms: float) -> str:
    return wording.labelled_time(state.revision.problem, ms)
