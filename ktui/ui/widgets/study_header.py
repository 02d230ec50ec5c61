"""The two lines at the top of a study: what is being tuned, and how far it has come."""

from ktui.analysis.roofline import rate, roofline
from ktui.core.device_info import Telemetry
from ktui.core.formatting import clock, duration
from ktui.core.search_protocol import SETTLED_CHANCE
from ktui.core.states import Phase, Status
from ktui.core.study.candidate import Candidate
from ktui.core.study.results import cache_state, gain_over_revision
from ktui.core.study.revision_verdict import better_revision
from ktui.core.study.wording import outlook_text
from ktui.ui.model.session import Session
from ktui.ui.text import Line, cells_in, fit, fitting, spread, width_of
from ktui.ui.widgets.charts import gauge
from ktui.ui.widgets.footer import title_bar
from ktui.ui.widgets.panel import Card

NARROW = 60
WIDE = 100
LONGEST_DEVICE_NAME = 32
PHASE_ROLES: dict[str, str] = {
    Phase.FINISHED: "good",
    Phase.PAUSED: "warn",
    Phase.STOPPED: "warn",
    Phase.FAILED: "bad",
    Phase.DEAD: "bad",
}


def header_card(session: Session, width: int, height: int) -> Card:
    counts, *extras = _counts(session, wide=width >= WIDE)
    result = [(" ", "text"), *fitting(width - width_of(counts) - 4, _result(session))]
    right = [
        (" ", "text"),
        *fitting(width - width_of(result) - 4, [counts, *extras]),
        (" ", "text"),
    ]
    second = spread(result, right, width) if width_of(result) + width_of(right) <= width else result
    return Card([title_bar(_subject(session, width), _progress(session, width), width), second])


def telemetry(readings: Telemetry) -> list[Line]:
    """A device's readings, with the warnings about what spoils timings first."""
    figures = []
    if readings.clock_mhz:
        figures.append(f"{readings.clock_mhz} MHz")
    if readings.capped_mhz:
        figures.append("at its power cap")
    if readings.temperature_c:
        figures.append(f"{readings.temperature_c} C")
    if readings.power_w:
        figures.append(f"{readings.power_w:.0f} W")
    if readings.memory_bytes:
        figures.append(f"{readings.memory_bytes / 2**30:.1f} GiB")
    return [*_alarms(readings), *([(text, "dim")] for text in figures)]


def _alarms(readings: Telemetry) -> list[Line]:
    causes = {"throttled:": readings.throttled, "shared with": readings.other_processes}
    return [[(f"{label} {cause}", "warn")] for label, cause in causes.items() if cause]


def _subject(session: Session, width: int) -> list[Line]:
    """What is being tuned, and on what. The parts that matter most come first."""
    problem = session.problem
    shapes = session.state.shapes
    revision = f" rev {problem.number}" if len(session.state.revisions) > 1 else ""
    parts: list[Line] = [[(problem.name, "strong"), (revision, "dim")]]
    if session.edited:
        parts.append([("SOURCE CHANGED", "strong warn")])
    better = better_revision(session.state)
    if better:
        parts.append([(f"rev {better[0]} is better", "strong warn")])
    if session.shape_name:
        place = f"[{shapes.index(session.shape) + 1}/{len(shapes)}] " if len(shapes) > 1 else ""
        name = fit(session.shape_name, min(cells_in(session.shape_name), width // 2 - 8))
        parts.append([(place, "key"), (name, "text")])
    return parts + _devices(session)


def _devices(session: Session) -> list[Line]:
    """Any worker's alarms, then the device's name, then the first worker's readings."""
    workers = session.activity.workers if session.activity else []
    alarms = [alarm for worker in workers for alarm in _alarms(worker.telemetry)][:2]
    name = session.problem.device.name
    if len(workers) > 1:
        name = f"{len(workers)} x {name}"
    if len(name) > LONGEST_DEVICE_NAME:
        name = f"{name[: LONGEST_DEVICE_NAME - 1]}…"
    readings = telemetry(workers[0].telemetry) if workers else []
    return [*alarms, [(name, "dim")], *(part for part in readings if part not in alarms)]


def _progress(session: Session, width: int) -> Line:
    state = session.state
    phase = session.phase
    seconds = state.budget.seconds
    tried = state.revision.trial_count
    total = state.expected_trials
    done = max(tried / total if total else 0, session.elapsed_s / seconds if seconds else 0)
    role = PHASE_ROLES.get(phase, "accent")
    if width < NARROW:
        return [
            (phase.upper(), f"strong {role}"),
            (f" {done:.0%}" if phase == Phase.SEARCHING else "", "text"),
        ]
    time = clock(session.elapsed_s) + (f" of {clock(seconds)}" if seconds else "")
    count = f"  {tried:,}/{total:,}" if total and phase != Phase.FINISHED else ""
    meter = gauge(1 if phase == Phase.FINISHED else done, 12 if width >= WIDE else 6, role)
    return [(f"{phase.upper()} ", f"strong {role}"), *meter, (f" {time}{count}", "text")]


def _result(session: Session) -> list[Line]:
    """The best time, and what it is worth. The parts that matter most come first."""
    best = session.best
    if best is None:
        return [[("no result is allowed", "warn") if session.fastest else ("no result yet", "dim")]]
    parts = [_best_time(session, best), *_gains(session, best)]
    rates = _rates(session, best)
    chance = session.gain_chance
    if chance is None:
        return parts + rates
    outlook = [(outlook_text(chance), "good" if chance < SETTLED_CHANCE else "dim")]
    if session.phase == Phase.FINISHED:
        return [*parts, *rates, outlook]
    return [*parts, outlook, *rates]


def _best_time(session: Session, best: Candidate) -> Line:
    problem = session.problem
    line = [
        ("winner " if session.standings else "best ", "dim"),
        (duration(session.timed(best).median_ms), "strong good"),
        (f" {session.timing_label}".rstrip(), "warn"),
    ]
    # A captured kernel's outputs are checked against the author's configs.
    if problem.device.can.runs_kernels and problem.autotuned is None:
        if problem.verified == "none":
            line.append(("  UNVERIFIED", "strong warn"))
        elif problem.verified == "default":
            line.append(("  NO REFERENCE", "strong warn"))
    return line


def _gains(session: Session, best: Candidate) -> list[Line]:
    """The best's speed-up over an earlier revision, over known schedules and over the default."""
    state = session.state
    parts: list[Line] = []
    if len(state.revisions) > 1:
        earlier = session.analyses.get(gain_over_revision, session.shape)
        if earlier:
            number, ratio = earlier
            role = "strong" if ratio >= 1 else "warn"
            parts.append([(f"{ratio:.2f}x", role), (f" over rev {number}", "dim")])
    if session.problem.autotuned is not None:
        authors_best = state.authors_best(session.shape)
        if authors_best is best:
            return [*parts, [("the author's config", "dim")]]
        rivals = {"the author's": authors_best}
    else:
        rivals = {"known": state.best_known(session.shape)}
        if state.default(session.shape) is not best:
            rivals["default"] = state.default(session.shape)
    for name, rival in rivals.items():
        gain = session.ratio(rival) if rival else None
        if gain:
            parts.append([(f"{gain:.2f}x", "strong"), (f" over {name}", "dim")])
    return parts


def _rates(session: Session, best: Candidate) -> list[Line]:
    """The best's throughput, of bytes where memory is its limit, and its share of the peak."""
    figures = roofline(session.state, best)
    if figures is None:
        return []
    parts: list[Line] = []
    if figures.bytes_per_s and (figures.bound == "memory" or not figures.flops_per_s):
        parts.append([(rate(figures.bytes_per_s, "B/s"), "text")])
    elif figures.flops_per_s:
        parts.append([(rate(figures.flops_per_s, "FLOP/s"), "text")])
    if figures.share_of_peak:
        parts.append([(f"{figures.share_of_peak:.0%} of peak", "dim")])
    return parts


def _counts(session: Session, wide: bool) -> list[Line]:
    state = session.state
    problem = session.problem
    passed = state.revision.statuses[Status.OK]
    failed = len(state.revision.trials) - passed
    tried = f"{passed + failed:,} tried: " if wide else ""
    return [
        [(f"{tried}{passed:,} ok, ", "dim"), (f"{failed:,} failed", "bad" if failed else "dim")],
        [(f"space {'' if problem.valid_exact else '≈'}{problem.valid:,}", "dim")],
        [(state.strategy, "dim")],
        [(f"{cache_state(state)} cache", "dim")] if problem.device.cache_bytes else [],
    ]
