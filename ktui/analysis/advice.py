"""Advice on what to try next.

Each rule looks at one shape of a study, and gives advice only when it has evidence.
"""

import itertools
import math
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ktui.analysis.best_so_far import progress
from ktui.analysis.failure_groups import FailureGroup, failure_groups
from ktui.analysis.knob_effects import idle_knobs, knob_effects
from ktui.analysis.roofline import roofline
from ktui.core.errors import InputError
from ktui.core.formatting import counted
from ktui.core.problem.kernel import GridKernel
from ktui.core.schedule import Config, Value
from ktui.core.search_protocol import SETTLED_CHANCE
from ktui.core.states import StopReason
from ktui.core.statistics import noise
from ktui.core.study.actions import Action, AddBudget, ExcludeRule, Finish, Hold, Retime, Widen
from ktui.core.study.candidate import Candidate
from ktui.core.study.results import (
    ShapeResults,
    gain,
    gain_chance,
    has_tried_everything,
    reported_ms,
    reported_samples,
)
from ktui.core.study.revision_verdict import verdict
from ktui.core.study.state import StudyState
from ktui.core.study.wording import noise_text, ratio_text

FAILURE_SHARE = 0.4
FAILURE_TRIALS = 10
SMALL_GAIN = 1.1
FAIR_GAIN = 1.5
PLATEAU_REVISIONS = 5
PLATEAU_TRIALS = 50
PLATEAU_GAIN = 0.01
LATE_SHARE = 0.2
LATE_GAIN = 0.03
NEAR_ROOF = 0.9
ABOVE_ROOF = 1.1
MEMORY_BYTES = 10e9
MEMORY_SHARE = 0.8
EDGE_GAIN = 0.02
BLOCK_THREADS = 1024
"""The largest block on any CUDA device. An OpenCL device states its own limit."""
LOW_OCCUPANCY = 0.25
NOISY = 0.05
NOISE_SAMPLES = 5
RIVALS = 4
LEADERS_SEARCHED = 2000
SUPERSEDED_BY = {
    "converged": ("roofline",),
    "improving": ("roofline",),
    "small_gain": ("roofline",),
    "fair_gain": ("roofline", "converged", "improving"),
}
"""For a topic, those that give the same advice or overrule it."""


class Advice(NamedTuple):
    topic: str
    finding: str
    remedy: str
    """What to do about the finding. Where there is an action, it says what that does."""
    evidence: str
    action: Action | None = None
    """The action that follows the advice from within the app."""
    command: str | None = None
    """The shell command that follows the advice."""

    @property
    def text(self) -> str:
        return f"{self.finding} {self.remedy}".rstrip()


class ShapeContext(NamedTuple):
    """What a rule of advice looks at: one shape, and its best schedule."""

    state: StudyState
    shape: str
    best: Candidate
    study: str

    def command(self, name: str, *words: str) -> str:
        return shlex.join(["ktui", name, self.study, *words])

    def on_shape(self, name: str, *words: str) -> str:
        """A command that names this shape, where the study has several."""
        if len(self.state.shapes) > 1:
            shape_name = self.state.revision.shape_names[self.shape]
            return self.command(name, *words, "--shape", shape_name)
        return self.command(name, *words)

    def profile(self, counter_set: str) -> str | None:
        command = self.on_shape("profile", self.best.id[:8], "--set", counter_set)
        return command if self.state.revision.problem.names_gpu_kernels else None

    def fastest(self, wanted: Callable[[Candidate], bool]) -> Candidate | None:
        leaders = self.state.revision.ranking(self.shape)[:LEADERS_SEARCHED]
        return next((c for c in leaders if wanted(c) and self.state.can_win(c)), None)

    def slowdown(self, other: Candidate) -> str:
        ratio = ShapeResults(self.state, self.shape, self.best).ratio(other) or 1.0
        return f"{other.id[:8]}, takes {ratio_text(ratio)} as long"


def advise(state: StudyState, shape: str, study: str = "STUDY") -> list[Advice]:
    """The advice for one shape, most urgent first.

    `study` is the study's name in the suggested commands.
    """
    if state.current is None or not state.revision.trials:
        return [Advice("empty", "Nothing has been tried yet.", "", "0 trials")]
    if not state.revision.by_shape.get(shape):
        return [Advice("empty", "Nothing has been tried on this shape yet.", "", "0 trials")]
    advice = [*_failures(state, shape, study), *_stalled_edits(state)]
    best = state.best(shape)
    if best:
        context = ShapeContext(state, shape, best, study)
        for rule in RULES:
            advice += rule(context)
    return _without_repeats(advice)


def _without_repeats(advice: list[Advice]) -> list[Advice]:
    """Drop each item whose point another item makes on better evidence."""
    topics = {item.topic for item in advice}
    return [item for item in advice if topics.isdisjoint(SUPERSEDED_BY.get(item.topic, ()))]


def _timing_noise(state: StudyState, candidate: Candidate) -> float | None:
    """The spread of a schedule's samples, if that is too wide to rank the schedule.

    None also where a final has ranked it anyway.
    """
    samples = reported_samples(state, candidate)
    if len(samples) < NOISE_SAMPLES or noise(samples) <= NOISY:
        return None
    final = state.final(candidate.shape)
    if final and all(standing.versus.verdict != "unclear" for standing in final.standings):
        return None
    return noise(samples)


def _failures(state: StudyState, shape: str, study: str) -> Iterator[Advice]:
    tried = len(state.revision.by_shape[shape])
    passed = len(state.revision.ranking(shape))
    if (tried < FAILURE_TRIALS and passed) or tried - passed <= FAILURE_SHARE * tried:
        return
    groups = _failure_groups_on(state, shape)
    group = next(
        (g for g in groups if g.pattern and g.pattern not in state.steering.rules), groups[0]
    )
    evidence = (
        f"{tried - passed:,} of {counted(tried, 'trial')} failed; {len(group.members):,} like: "
        f"{group.cause}"
    )
    finding = f"{1 - passed / tried:.0%} of trials fail."
    if group.pattern in state.steering.rules:
        rule = f"not ({group.pattern})"
        remedy = (
            f'{group.pattern} is excluded. To keep it out, add "{rule}" to the problem\'s rules.'
        )
        yield Advice("failures", finding, remedy, evidence)
    elif group.pattern:
        command = shlex.join(["ktui", "exclude", study, group.pattern])
        remedy = f"Exclude {group.pattern}, or fix the kernel for it."
        yield Advice("failures", finding, remedy, evidence, ExcludeRule(group.pattern), command)
    else:
        id = group.example.id[:8]
        remedy = f"No pattern of knob values stands out: start from the log of {id}."
        where = ["--shape", state.revision.shape_names[shape]] if len(state.shapes) > 1 else []
        reproduce = None
        if state.revision.problem.program.launches:
            reproduce = shlex.join(["ktui", "reproduce", study, id, *where])
        yield Advice("failures", finding, remedy, evidence, None, reproduce)


def _failure_groups_on(state: StudyState, shape: str) -> list[FailureGroup]:
    """The failure groups with only this shape's members, largest first.

    Their patterns still rest on all shapes.
    """
    groups = []
    for group in failure_groups(state):
        members = [member for member in group.members if member.shape == shape]
        if members:
            first = members[0]
            groups.append(group._replace(members=members, example=first, cause=first.reason))
    return sorted(groups, key=lambda group: -len(group.members))


def _stalled_edits(state: StudyState) -> Iterator[Advice]:
    verdicts = [(number, verdict(revision)) for number, revision in sorted(state.revisions.items())]
    kept = max((number for number, word in verdicts if word == "kept"), default=0)
    lost = [word for number, word in verdicts if number > kept and word != "open"]
    if len(lost) >= PLATEAU_REVISIONS:
        back = f"Go back to revision {kept} and try" if kept else "Try"
        evidence = f"{lost.count('reverted')} reverted, {lost.count('failed')} failed"
        finding = f"The last {len(lost)} edits were not kept."
        yield Advice("plateau", finding, f"{back} another approach.", evidence)


def _noise(at: ShapeContext) -> Iterator[Advice]:
    spread = _timing_noise(at.state, at.best)
    if spread:
        ids = [leader.id for leader in itertools.islice(at.state.leaders(at.shape), RIVALS)]
        finding = "Timings are noisy, so the leaders' order is unsure."
        remedy = "The final will race them in turns."
        if at.state.final(at.shape):
            finding = "The final could not separate the leaders."
            remedy = "Any will do, or re-time them."
        samples = len(reported_samples(at.state, at.best))
        evidence = f"the best's {samples} samples scatter by {noise_text(spread)}"
        rival = next((id for id in ids if id != at.best.id), at.best.id)
        command = at.on_shape("retime", rival[:8])
        yield Advice("noise", finding, remedy, evidence, Retime(ids, at.shape), command)


def _memory(at: ShapeContext) -> Iterator[Advice]:
    total = at.state.revision.problem.device.memory_bytes
    used = at.best.trial.metrics.get("memory_bytes", 0)
    if used:  # A device that reports none for the best reports none at all, and needs no scan.
        used = max(
            c.trial.metrics.get("memory_bytes", 0)
            for c in at.state.revision.by_shape[at.shape].values()
        )
    if used > MEMORY_BYTES or (total and used > MEMORY_SHARE * total):
        remedy = "Check that the kernel's buffers fit beside the rest of your application."
        of_total = f", {used / total:.0%} of the device's" if total else ""
        evidence = f"{used / 1e9:.1f} GB in use at the peak{of_total}"
        yield Advice("memory", "Memory use is high.", remedy, evidence)


def _near_roofline(at: ShapeContext) -> Iterator[Advice]:
    roof = roofline(at.state, at.best)
    if not roof or not roof.peaks or not roof.share_of_peak or roof.share_of_peak < NEAR_ROOF:
        return
    evidence = f"{roof.describe()} (peaks from {roof.peaks.method})"
    if roof.share_of_peak > ABOVE_ROOF:
        causes = (
            "It uses a cache, tensor cores or more cores, or the problem overstates its flops or "
            "bytes."
        )
        yield Advice("above_roofline", "The best is above the measured roof.", causes, evidence)
    else:
        remedy = "Stop tuning: only doing less work can gain much more."
        finish = _finish(at.state)
        yield Advice("roofline", "The best is near the roofline.", remedy, evidence, finish)


def _convergence(at: ShapeContext) -> Iterator[Advice]:
    """Say when the search has stopped gaining, or was still gaining as its budget ran out."""
    state = at.state
    steps = progress(at.state, at.shape)
    tried = len(state.revision.by_shape[at.shape])
    exhausted = state.stopped and state.stopped.reason == StopReason.EXHAUSTED
    if state.strategy == "exhaustive" or state.settings.plan or exhausted:
        return
    if has_tried_everything(state):
        return
    if any(shape.held_out and shape.key == at.shape for shape in state.revision.problem.shapes):
        return  # It is not searched: its trials are other shapes' leaders.
    out_of_budget = state.stopped and state.stopped.reason in (StopReason.TRIALS, StopReason.TIME)
    reached = next(step.trial for step in steps if step.ms <= steps[-1].ms * (1 + PLATEAU_GAIN))
    earlier = [step.ms for step in steps if step.trial <= tried * (1 - LATE_SHARE)]
    late = earlier[-1] / steps[-1].ms - 1 if earlier else 0.0
    # Where the search has an estimate of its own, advice must not contradict it.
    chance = gain_chance(state, None)
    may_be_done = chance is None or chance < SETTLED_CHANCE
    may_gain = chance is None or chance >= SETTLED_CHANCE
    if may_be_done and tried - reached >= max(PLATEAU_TRIALS, reached):
        remedy = "Edit the kernel or widen the space."
        evidence = (
            f"no gain over {PLATEAU_GAIN:.0%} in the last {tried - reached:,} of {tried:,} trials"
        )
        finding = "The search has stopped gaining."
        yield Advice("converged", finding, remedy, evidence, _finish(state))
    elif may_gain and out_of_budget and late > LATE_GAIN:
        finding = "The search was still gaining when its budget ran out."
        more = max(tried // 2, 20)
        evidence = f"{late:.0%} faster in the last {LATE_SHARE:.0%} of {tried:,} trials"
        action = AddBudget(trials=more)
        command = at.command("extend", "--trials", str(more))
        yield Advice("improving", finding, "Give it more.", evidence, action, command)


def _range_ends(at: ShapeContext) -> Iterator[Advice]:
    """Suggest a further value for each knob whose best value lies at an end of its range."""
    revision = at.state.revision
    margin = 1 + max(EDGE_GAIN, noise(at.best.samples_ms))
    effects = None
    for knob in revision.problem.knobs:
        edge = _edge(at, knob)
        if edge is None:
            continue
        rival = at.fastest(partial(_has_other_value, knob, edge.value))
        if not rival or rival.median_ms <= at.best.median_ms * margin:
            continue
        # The rival may be slow for another knob's sake, so the trend over all trials has to agree.
        if effects is None:
            effects = {effect.knob: effect.values for effect in knob_effects(at.state, at.shape)}
        ratios = {each.value: each.ratio for each in effects.get(knob, [])}
        if ratios.get(edge.value, 0) > ratios.get(edge.neighbour, math.inf):
            continue
        finding = f"The best has the {edge.end} {knob}, {edge.value}."
        remedy = f"Add {edge.beyond} to the space."
        evidence = f"the fastest with {knob}={rival.config[knob]}, {at.slowdown(rival)}"
        if revision.problem.device.can.runs_kernels:
            command = at.command("widen", knob, str(edge.beyond))
            yield Advice("edge", finding, remedy, evidence, Widen(knob, [edge.beyond]), command)
        else:
            yield Advice("edge", finding, remedy, evidence)


class Edge(NamedTuple):
    """The end of a knob's range at which the best schedule lies."""

    end: str
    """Either "largest" or "smallest"."""
    value: float
    neighbour: float
    beyond: Value
    """The next value, which the space lacks."""


def _edge(at: ShapeContext, knob: str) -> Edge | None:
    """None unless the best is at an end of a numeric range that could usefully go on."""
    revision = at.state.revision
    values = revision.problem.knobs[knob]
    inward = sorted(value for value in values if not isinstance(value, str | bool))
    if len(inward) < max(len(values), 3):
        return None
    if at.best.config[knob] == inward[-1]:
        end = "largest"
        inward.reverse()
    elif at.best.config[knob] == inward[0]:
        end = "smallest"
    else:
        return None
    sizes = [size for size in revision.fields[at.shape].values() if type(size) is int]
    if end == "largest" and inward[0] == max(sizes, default=None):
        return None  # A tile that spans the whole problem has nothing to gain from growing.
    beyond = _next_value(*inward[:3])
    if beyond is None or not _could_run(at, at.best.config | {knob: beyond}):
        return None
    return Edge(end, inward[0], inward[1], beyond)


def _has_other_value(knob: str, value: Value, candidate: Candidate) -> bool:
    return candidate.config.get(knob) != value


def _could_run(at: ShapeContext, config: Config) -> bool:
    """Whether the rules, the exclusions and the block size allow a schedule.

    This compiles nothing.
    """
    problem = at.state.revision.problem
    fields = at.state.revision.fields[at.shape]
    if not at.state.revision.allows(config, fields) or at.state.steering.excludes(
        "", config, fields
    ):
        return False
    try:
        blocks = [
            k.geometry(config, fields)[1]
            for k in problem.program.launches
            if isinstance(k, GridKernel)
        ]
    except InputError:
        return False
    return all(
        math.prod(block) <= problem.device.limits.get("work_group_size", BLOCK_THREADS)
        for block in blocks
    )


def _next_value(last: float, second: float, third: float) -> Value | None:
    """The next value past `last` in an arithmetic or geometric series.

    None if a size would drop below one.
    """
    geometric = min(last, second, third) > 0 and abs(last * third - second**2) <= 0.2 * second**2
    by_ratio = geometric and last - second != second - third
    beyond = last * last / second if by_ratio else 2 * last - second
    if isinstance(last, int) and isinstance(second, int):
        beyond = round(beyond)
    if beyond == last or beyond <= 0 <= last:
        return None
    return round(beyond, 9)


def _spills(at: ShapeContext) -> Iterator[Advice]:
    metrics = at.best.trial.metrics
    spilled = metrics.get("spill_bytes")
    if spilled:
        clean = at.fastest(lambda c: c.trial.metrics.get("spill_bytes") == 0)
        evidence = (
            f"{spilled:,.0f} bytes spilled at {metrics.get('registers', 0):.0f} registers per "
            "thread"
        )
        evidence += f"; the fastest without spills, {at.slowdown(clean)}" if clean else ""
        remedy = "Keep fewer values live: less unrolling, or a smaller tile per thread."
        profile = at.profile("memory")
        yield Advice("spills", "The best spills registers.", remedy, evidence, None, profile)


def _occupancy(at: ShapeContext) -> Iterator[Advice]:
    metrics = at.best.trial.metrics
    occupancy = metrics.get("occupancy", 1.0)
    if occupancy < LOW_OCCUPANCY:
        remedy = "That only matters if its warps wait on memory: profile it to see."
        evidence = (
            f"{occupancy:.0%} occupancy, with {metrics.get('registers', 0):.0f} registers and "
            f"{metrics.get('shared_bytes', 0):,.0f} shared bytes"
        )
        profile = at.profile("overview")
        yield Advice("occupancy", "The best has low occupancy.", remedy, evidence, None, profile)


def _idle_knobs(at: ShapeContext) -> Iterator[Advice]:
    for knob, matches, spread in idle_knobs(at.state, at.shape):
        if knob not in at.state.steering.holds:
            value = at.best.config[knob]
            finding = f"{knob} has no effect: check that the kernel uses it."
            evidence = (
                f"{matches} sets of schedules that differ only in {knob} are within {spread:.1%}"
            )
            remedy = f"Hold it at {value}."
            command = at.command("hold", knob, str(value))
            yield Advice("idle_knob", finding, remedy, evidence, Hold(knob, [value]), command)


def _gain_size(at: ShapeContext) -> Iterator[Advice]:
    """Say what the size of the gain over the default suggests."""
    state = at.state
    if state.revision.problem.autotuned:  # Its default is only the first config in a list.
        return
    versus = gain(state, at.shape)
    if not versus or len(state.revision.ranking(at.shape)) < 2:
        return
    final = state.final(at.shape)
    command = None
    if versus.ratio < SMALL_GAIN:
        topic = "small_gain"
        finding = "These knobs gain little or nothing over the default."
        remedy = "Look for the bottleneck elsewhere."
        command = at.profile("overview")
    elif versus.ratio < FAIR_GAIN:
        topic = "fair_gain"
        finding = "A fair gain over the default."
        remedy = "More is likely to take a change to the kernel."
        command = at.profile("overview")
    else:
        topic = "large_gain"
        finding = "A large gain over the default."
        if verdict(state.revision) == "reverted":
            remedy = "An earlier revision was no slower."
        elif final is None:
            remedy = "The final has yet to confirm it."
        else:
            remedy = "Export the winner, and make it the new default."
            command = at.command("export")
    if final and final.baseline_ms:
        baseline_lead = reported_ms(state, at.best) / final.baseline_ms
        if baseline_lead >= SMALL_GAIN:
            finding += f" The baseline is still {baseline_lead:.2f}x as fast."
    evidence = f"{versus.ratio:.2f}x the default's speed"
    if versus.precision < 1:
        evidence += f" (95%: {versus.low:.2f}-{versus.high:.2f}x)"
    yield Advice(topic, finding, remedy, evidence, None, command)


def _finish(state: StudyState) -> Finish | None:
    """The Finish action, for a running study of one shape only: it ends the search on all."""
    return Finish() if state.stopped is None and len(state.shapes) == 1 else None


RULES = (
    _memory,
    _near_roofline,
    _convergence,
    _range_ends,
    _spills,
    _occupancy,
    _idle_knobs,
    _gain_size,
    _noise,
)
"""Noise comes last: it passes with the final, and would otherwise hide all other advice from a
whole search.
"""
