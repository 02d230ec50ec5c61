"""The schedule page: one schedule's times, resources, checks and samples."""

from collections.abc import Iterable

from textual.app import ComposeResult

from ktui.analysis.roofline import roofline
from ktui.core.formatting import counted, duration
from ktui.core.schedule import describe
from ktui.core.states import Origin
from ktui.core.statistics import median_interval, noise
from ktui.core.study.candidate import Candidate
from ktui.core.study.events import Pruned
from ktui.core.study.live_status import Job
from ktui.core.study.wording import checked_against, interval_text, noise_text, verdict_text
from ktui.ui.formatting import NOISE_SAMPLES, byte_size
from ktui.ui.model.session import Row, Session
from ktui.ui.pages.base import Page
from ktui.ui.pages.failures import failure_report, open_log
from ktui.ui.pages.schedule_tables import (
    VERDICT_ROLES,
    final_table,
    other_shapes,
    similar_schedules,
)
from ktui.ui.shell import Handler, Hint
from ktui.ui.text import BLANK, Line, Span, fitting, flow, notice, width_of, wrap
from ktui.ui.widgets.charts import SamplesChart, Series, gauge, sample_histograms
from ktui.ui.widgets.panel import Card, Panel
from ktui.ui.widgets.text_view import ScrollingPanel
from ktui.ui.widgets.trial_table.columns import note
from ktui.ui.widgets.trial_table.table import Table

ORIGINS = {
    Origin.DEFAULT: "the problem's default",
    Origin.KNOWN: "a known schedule of the problem",
    Origin.USER: "asked for by you",
    Origin.PIN: "tried because it is pinned",
    Origin.PLAN: "from the plan",
    Origin.REVISION: "a leader of an earlier revision",
    Origin.CROSS: "fast on another shape",
    Origin.START: "from the space-filling start",
}
FEWEST_SIMILAR = 5
GAUGE_WIDTH = 24
ROOM_FOR_GAUGES = 24
MOVES = ("down", "up", "page_down", "page_up", "first", "last", "best")


class Schedule(Page):
    hints = (
        ("down", "next"),
        "pin",
        "exclude",
        "retime",
        "edit",
        "compare",
        "listings",
        "copy",
        "profile",
        "back",
    )

    def __init__(self, table: Table) -> None:
        super().__init__(table.session)
        self._table = table
        self._details = ScrollingPanel(self._facts_card, id="facts")
        self._final = Panel(lambda width, _: Card([BLANK, *self._standings(width)]))

    def compose(self) -> ComposeResult:
        yield self._details
        chart = SamplesChart(self._sample_series)
        yield Panel(self._samples_card, chart, self._final, id="samples", classes="framed")

    @property
    def _timed(self) -> Candidate | None:
        """The table's current row, if that is a trial that passed."""
        row = self._table.current
        return row if isinstance(row, Candidate) and row.ok else None

    def catch_up(self) -> None:
        self.set_class(not self._timed, "-untimed")
        self._final.display = bool(self.session.standings)
        width = self._final.size.width or self.app.size.width // 2
        self._final.styles.height = len(self._standings(width)) + 1

    def footer(self) -> Iterable[Hint]:
        hints: list[Hint] = list(self.hints)
        if self._details.overflows:
            hints.insert(1, ("right", "scroll"))
        return hints

    def move_across(self, step: int) -> None:
        self._details.turn(step)

    def chosen(self) -> list[Row]:
        self._table.following = False
        row = self._table.current
        return [row] if row else []

    def handler(self, command: str) -> Handler | None:
        return self._table.handler(command) if command in MOVES else super().handler(command)

    def _facts_card(self, width: int, height: int) -> Card:
        session = self.session
        row = self._timed
        if row is None:
            return summary_card(session, self._table.current, width, height)
        sections = [part(session, row, width) for part in (_times, _knobs, _facts, _checks)]
        is_tall = height >= ROOM_FOR_GAUGES
        if is_tall:
            sections.append(_gauges(session, row, width))
        sections.append(other_shapes(session, row))
        lines: list[Line] = []
        for section in filter(None, sections):
            lines += section
            if is_tall:
                lines.append(BLANK)
        similar_count = max(height - len(lines) - 2, FEWEST_SIMILAR)
        lines += similar_schedules(session, row, similar_count, width)
        return Card(lines, f"Schedule {row.id}", note(session, row)[0])

    def _sample_series(self) -> list[Series]:
        row = self._timed
        return _series(self.session, row) if row else []

    def _samples_card(self, width: int, height: int) -> Card:
        row = self._timed
        count = _sample_count(self.session, row) if row else ""
        return Card((), self.session.labelled("Samples"), foot=[(count, "dim")])

    def _standings(self, width: int) -> list[Line]:
        row = self._timed
        return final_table(self.session, row, width) if row else []

    def do_open(self) -> None:
        row = self._table.current
        if isinstance(row, Candidate) and not row.ok:
            open_log(self.session, row)


def summary_card(session: Session, row: Row | None, width: int, height: int) -> Card:
    """The panel beside the table: a schedule's time, samples and facts, or its failure."""
    if row is None:
        return Card(
            notice("The selected schedule's samples will show here.", width, height), "Schedule"
        )
    if isinstance(row, Candidate) and row.ok:
        lines = [*_times(session, row, width), BLANK]
        facts = _facts(session, row, width)
        chart_height = max(min(height - len(lines) - len(facts) - 2, 12), 6)
        lines += sample_histograms(_series(session, row), width, chart_height)
        lines += [[(_sample_count(session, row), "dim")], *facts, BLANK]
        knobs = _knobs(session, row, width)
        if len(lines) + len(knobs) <= height:
            lines += knobs
        gauges = _gauges(session, row, width)
        if len(lines) + len(gauges) < height:
            lines += [BLANK, *gauges]
    elif isinstance(row, Candidate):
        lines = failure_report(session, row, width, height)
    else:
        lines = [*wrap(_why_untimed(row), width, "warn"), BLANK, *_knobs(session, row, width)]
    return Card(lines, f"Schedule {row.id[:8]}", note(session, row)[0])


def strip_card(session: Session, row: Row | None, width: int, height: int) -> Card:
    """A schedule's summary for a small screen: a line of figures, and flat histograms."""
    if row is None:
        return Card()
    if isinstance(row, Candidate) and row.ok:
        median, interval = _median(session, row)
        name = [(row.id[:8], "title")]
        count = [(_sample_count(session, row), "dim")]
        figures = fitting(width, [name, median, *_verdict(session, row)[:1], interval, count])
        return Card([figures, *sample_histograms(_series(session, row), width, height - 1)])
    why = f"{row.status}: {row.reason}" if isinstance(row, Candidate) else _why_untimed(row)
    lines = wrap(f"{row.id[:8]}  {why}", width, "bad" if isinstance(row, Candidate) else "warn")
    return Card([*lines[: height - 1], [(describe(row.config), "dim")]])


def _why_untimed(row: Pruned | Job) -> str:
    if isinstance(row, Pruned):
        return f"It was pruned, and cost no trial: {row.reason}"
    return "It is pinned, and has not been tried on this shape."


def _series(session: Session, candidate: Candidate) -> list[Series]:
    """The histograms to draw: the candidate with the best, or the best with the runner-up."""
    own = session.timed(candidate).samples_ms
    best = session.best
    if best and candidate is not best:
        return [("selected", own, "second"), ("the best", session.timed(best).samples_ms, "good")]
    rival = session.runner_up if best else None
    if rival:
        return [("the best", own, "good"), ("runner-up", session.timed(rival).samples_ms, "dim")]
    return [("the best" if best else "selected", own, "good")]


def _sample_count(session: Session, candidate: Candidate) -> str:
    kept = counted(len(session.timed(candidate).samples_ms), "sample")
    if candidate.id in session.standings:
        return f"{kept} from the final"
    return f"{kept}, {candidate.trial.dropped} retaken" if candidate.trial.dropped else kept


def _times(session: Session, candidate: Candidate, width: int) -> list[Line]:
    return flow(width, _median(session, candidate)) + flow(width, _verdict(session, candidate), " ")


def _median(session: Session, candidate: Candidate) -> list[Line]:
    timed = session.timed(candidate)
    median = [
        (duration(timed.median_ms), "strong"),
        (f" {session.timing_label}".rstrip(), "warn"),
    ]
    interval = f"95%: {interval_text(*median_interval(timed.samples_ms))}"
    return [median, [(interval if len(timed.samples_ms) > 1 else "no interval", "dim")]]


def _verdict(session: Session, candidate: Candidate) -> list[Line]:
    """How the candidate compares with the best, in parts that may go on separate lines."""
    best = session.best
    if best is None:
        return []
    if candidate is not best:
        versus, raced = session.versus(candidate, best)
        ratio = versus.ratio if raced else session.ratio(candidate)
        if raced:
            hint = "(raced)"
        elif versus.verdict != "slower":
            hint = f"({session.shell.keymap.key('retime')} races them)"
        else:
            hint = ""
        role = VERDICT_ROLES[versus.verdict]
        return [
            [(f"{ratio:.3f}x the best: ", "text"), (verdict_text(versus), role)],
            [(hint, "dim")],
        ]
    if not session.standings:
        return [[("The best so far", "good")]]
    rivals = [standing for id, standing in session.standings.items() if id != candidate.id]
    verdicts = [standing.versus.verdict for standing in rivals]
    close = [f"{verdicts.count(word)} {word}" for word in ("tied", "unclear") if word in verdicts]
    text = f"Won the final: {', '.join(close)}" if close else "Won the final"
    return [[(text, "good")]]


def _knobs(session: Session, row: Row, width: int) -> list[Line]:
    """The row's knob values, with those that differ from the best's highlighted."""
    best = session.best.config if session.best else row.config
    parts: list[Line] = []
    for knob, value in row.config.items():
        role = "text" if best.get(knob) == value else "second"
        part = [(f"{knob}=", "dim"), (str(value), role)]
        parts += [part] if width_of(part) <= width else wrap(f"{knob}={value}", width, role)
    return flow(width, parts)


def _facts(session: Session, candidate: Candidate, width: int) -> list[Line]:
    """A trial's rates, resources, checks and origin."""
    lines: list[Line] = []
    figures = roofline(session.state, candidate)
    if figures:
        lines += flow(width, [[(part, "text")] for part in figures.describe().split(", ")], ", ")
    lines += flow(width, [[span] for span in _resources(candidate)], ", ")
    lines += _verification(session, candidate, width)
    if not candidate.is_repeatable:
        lines += wrap("its results' bits differ from launch to launch", width, "warn")
    if candidate.trial.disturbed:
        lines += wrap(f"disturbed: {candidate.trial.disturbed}", width, "warn")
    return lines + wrap(_origin(candidate), width, "dim")


def _resources(candidate: Candidate) -> list[Span]:
    metrics = candidate.trial.metrics
    spans = []
    if "registers" in metrics:
        spans.append((f"{metrics['registers']:.0f} regs", "text"))
    if "shared_bytes" in metrics:
        spans.append((f"{byte_size(metrics['shared_bytes'])} smem", "text"))
    if metrics.get("spill_bytes"):
        spans.append((f"{metrics['spill_bytes']:,.0f} bytes spilled", "warn"))
    elif "spill_bytes" in metrics:
        spans.append(("no spills", "text"))
    if "occupancy" in metrics:
        spans.append((f"{metrics['occupancy']:.0%} occupancy", "text"))
    return spans


def _verification(session: Session, candidate: Candidate, width: int) -> list[Line]:
    """What the candidate's output was compared with."""
    problem = session.problem
    metrics = candidate.trial.metrics
    if problem.verified in ("reference", "verify", "command"):
        parts = [[("output ok", "good")]]
        if "max_rel_error" in metrics:
            parts.append([(f"max rel error {metrics['max_rel_error']:.1e}", "dim")])
        return flow(width, parts, ", ")
    if problem.autotuned:
        return wrap(f"output agrees with {checked_against(problem)}", width, "good")
    if problem.device.can.runs_kernels:
        check = "matches the default's" if problem.verified == "default" else "not verified"
        return wrap(f"output {check}", width, "warn")
    return []


def _origin(candidate: Candidate) -> str:
    trial = candidate.trial
    origin = ORIGINS.get(trial.origin, f"proposed by {trial.origin or 'the search'}")
    text = f"trial {candidate.number:,}, {origin}"
    if trial.predicted_ms:
        text += f", predicted {duration(trial.predicted_ms)}"
    if trial.same_binary_as:
        text += f"; same binary as {trial.same_binary_as[:8]}"
    return text


def _checks(session: Session, candidate: Candidate, width: int) -> list[Line]:
    timed = session.timed(candidate)
    final = session.state.final(session.shape)
    if len(timed.samples_ms) >= NOISE_SAMPLES:
        scatter = f"noise {noise_text(noise(timed.samples_ms))}"
    else:
        scatter = "too few samples to tell the noise"
    lines = wrap(f"p95 {duration(timed.p95_ms)}, {scatter}", width, "dim")
    if final and final.checks and candidate is session.best:
        lines += wrap(f"Also checked on: {'; '.join(final.checks)}", width, "dim")
    elif final and candidate.id == final.proposal:
        lines += wrap(f"Also checked on: {'; '.join(final.proposal_checks)}", width, "dim")
    elif final and candidate.id in final.passed_over:
        lines += wrap(f"It may not win: {final.passed_over[candidate.id]}.", width, "warn")
    return lines


def _gauges(session: Session, candidate: Candidate, width: int) -> list[Line]:
    """A bar for the schedule's share of each of the device's known limits."""
    shares = {}
    figures = roofline(session.state, candidate)
    if figures and figures.peaks and figures.flops_per_s:
        shares["peak FLOP/s"] = figures.flops_per_s / figures.peaks.flops_per_s
    if figures and figures.peaks and figures.bytes_per_s:
        shares["peak bandwidth"] = figures.bytes_per_s / figures.peaks.bytes_per_s
    if "occupancy" in candidate.trial.metrics:
        shares["occupancy"] = candidate.trial.metrics["occupancy"]
    label_width = max(map(len, shares), default=0) + 1
    lines: list[Line] = []
    for name, share in shares.items():
        bar = gauge(share, min(GAUGE_WIDTH, width - label_width - 5))
        lines.append([(name.ljust(label_width), "dim"), *bar, (f"{share:5.0%}", "text")])
    return lines
