"""The table's columns: how each is shown, sorted and named in a filter."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ktui.client.selectors import typed_condition
from ktui.core.expression import parse
from ktui.core.formatting import TIME_UNITS, duration
from ktui.core.schedule import Value
from ktui.core.states import Origin, Phase, Stage, Status
from ktui.core.statistics import noise
from ktui.core.study.candidate import Candidate
from ktui.core.study.events import Pruned
from ktui.core.study.steering import ERRORS, REPEATABLE
from ktui.core.study.wording import noise_text, ratio_text
from ktui.ui.formatting import NOISE_SAMPLES, byte_size, error_text
from ktui.ui.model.constant_figures import SAMPLE_COUNT
from ktui.ui.model.session import Row, Session
from ktui.ui.text import Span, cells_in

ID_WIDTH = 8
TIME_WIDTH = len("720.0 ms")
TIME_WITH_UNIT = re.compile(r"""('[^']*'|"[^"]*")|(?<![\w.])(\d+\.?\d*) ?(ns|[uµ]s|ms|s)\b""")
"""A string, or a time in a filter such as `500us`."""
WIDEST_KNOB = 18
NOISY = 0.05
STATUS_WORDS = {Status.COMPILE_ERROR: "compile", Status.LAUNCH_ERROR: "launch"}


class Column(NamedTuple):
    name: str
    """The unique heading. Where a knob has the same name as a figure, the figure gets a `#` before
    it.
    """
    width: int
    value: Callable[[Row], Value | None]
    """The row's value for filters, and for sorting unless there is a `rank`. None where it has
    none.
    """
    text: Callable[[Row], str]
    rank: Callable[[Row], float | None] | None = None
    figure: str = ""
    """Which figure the column shows, such as "time"; empty for a knob."""

    @property
    def is_knob(self) -> bool:
        return not self.figure


METRICS: dict[str, tuple[str, int, Callable[[float], str]]] = {
    "registers": ("regs", 4, "{:.0f}".format),
    "spill_bytes": ("spill", 5, byte_size),
    "shared_bytes": ("smem", 5, byte_size),
    "occupancy": ("occ", 4, "{:.0%}".format),
    "max_rel_error": ("rel_err", 7, error_text),
    "max_abs_error": ("abs_err", 7, error_text),
    REPEATABLE: (REPEATABLE, 3, lambda same: "yes" if same else "no"),
}
ERROR_COLUMNS = {METRICS[name][0]: name for name in ERRORS}
"""The name in a rule of each column of errors."""


def columns(session: Session) -> list[Column]:
    """All columns. Those between the first three and the note scroll sideways."""

    def figure(
        name: str,
        width: int,
        get: Callable[[Candidate], float | None],
        show: Callable[[float], str],
    ) -> Column:
        def value(row: Row) -> float | None:
            number = get(row) if isinstance(row, Candidate) else None
            return None if number == math.inf else number

        def text(row: Row) -> str:
            number = value(row)
            return "-" if number is None else show(number)

        return Column(title(name), max(width, len(title(name))), value, text, figure=name)

    def title(name: str) -> str:
        return f"#{name}" if name in session.problem.knobs else name

    def word(row: Row) -> str:
        return note(session, row)[0]

    def scatter(candidate: Candidate) -> float | None:
        samples = session.timed(candidate).samples_ms
        return noise(samples) if candidate.ok and len(samples) >= NOISE_SAMPLES else None

    def metric(name: str, candidate: Candidate) -> float | None:
        return candidate.trial.metrics.get(name)

    fastest = session.fastest
    knobs = session.problem.knobs
    in_order = sorted(knobs, key=lambda name: len(knobs[name]) == 1)
    return [
        Column(
            title("id"),
            ID_WIDTH,
            lambda row: row.id,
            lambda r: r.id[:ID_WIDTH],
            lambda r: int(r.id, 16),
            "id",
        ),
        figure("time", TIME_WIDTH, lambda c: session.timed(c).median_ms, duration),
        figure("ratio", 6, session.ratio, ratio_text),
        *(_knob(name, knobs[name]) for name in in_order),
        *(
            figure(heading, width, partial(metric, name), show)
            for name, (heading, width, show) in METRICS.items()
            if fastest and name in fastest.trial.metrics
        ),
        figure("noise", 5, scatter, noise_text),
        figure("n", 4, lambda c: len(session.timed(c).samples_ms), str),
        figure("p95", TIME_WIDTH, lambda c: session.timed(c).p95_ms, duration),
        figure("trial", 6, lambda c: c.number, str),
        Column(title("note"), 9, word, word, _status_rank, "note"),
    ]


def varying_columns(session: Session) -> list[Column]:
    """The columns that tell rows apart. The table has no room for any other."""
    constant = session.constant_figures
    hidden = {heading for name, (heading, _, _) in METRICS.items() if name in constant}
    samples = constant.get(SAMPLE_COUNT)
    if samples and not session.state.revision.races:
        hidden.add("n")
        if samples < NOISE_SAMPLES:
            hidden.add("noise")
        if samples == 1:
            hidden.add("p95")
    values = session.state.revision.values
    shown = []
    for column in columns(session):
        is_fixed_knob = column.is_knob and len(values[column.name]) == 1
        if not is_fixed_knob and column.figure not in hidden:
            shown.append(column)
    return shown


def note(session: Session, row: Row) -> Span:
    """The text and role of a row's note column: the most important fact about it."""
    if not isinstance(row, Candidate):
        return status(row), "accent" if status(row) == Stage.RUNNING else "dim"
    if not row.ok:
        role = "warn" if row.status == Status.DIFFERS else "bad"
        return STATUS_WORDS.get(row.status, row.status), role
    if is_excluded(session, row):
        return "excluded", "dim"
    if any(
        (job.id, job.shape, job.stage) == (row.id, row.shape, Stage.RACING) for job in session.jobs
    ):
        return "in final" if session.phase == Phase.FINAL else "re-timing", "accent"
    if row is session.best:
        return "winner" if session.standings else "best", "good"
    if session.state.is_proposal(row):
        gains = session.best is None or row.median_ms < session.best.median_ms
        return ("proposal", "accent") if gains else ("unapproved", "dim")
    verdict = closeness(session, row)
    if verdict:
        return verdict, "good" if verdict == "tied" else "warn"
    samples = session.timed(row).samples_ms
    facts = (
        (not session.state.revision.in_space(row.config, row.shape), "off-space", "dim"),
        (session.state.revision.is_authors(row), "author's", "second"),
        (row.config == session.problem.default, "default", "second"),
        (row.id in session.state.revision.known, "known", "second"),
        (row.retimed, "re-timed", "accent"),
        (row.trial.origin == Origin.USER, "yours", "accent"),
        (row.trial.metrics.get("spill_bytes"), "spills", "warn"),
        (not row.is_repeatable, "bits vary", "warn"),
        (row.trial.disturbed, "disturbed", "warn"),
        (len(samples) >= NOISE_SAMPLES and noise(samples) > NOISY, "noisy", "dim"),
        (row.trial.same_binary_as, "same code", "dim"),
    )
    return next(((word, role) for holds, word, role in facts if holds), ("", "dim"))


def closeness(session: Session, candidate: Candidate) -> str:
    """The word "tied" or "unclear" if a race could not separate the candidate from the best.

    It is empty otherwise.
    """
    if candidate.standing is None or session.best is None or candidate is session.best:
        return ""
    comparison, raced = session.versus(candidate, session.best)
    return comparison.verdict if raced and comparison.verdict in ("tied", "unclear") else ""


def is_excluded(session: Session, row: Row) -> bool:
    if isinstance(row, Candidate):
        return session.state.is_excluded(row)
    return session.state.steering.excludes(
        row.id, row.config, session.state.revision.fields[row.shape]
    )


def status(row: Row) -> str:
    if isinstance(row, Candidate):
        return row.status
    if isinstance(row, Pruned):
        return Status.PRUNED
    return row.stage


def filter_names(session: Session) -> dict[str, Callable[[Row], Value | None]]:
    """The names that a filter may use, with their getters.

    A knob takes precedence over a column.
    """
    shown = columns(session)
    fields = session.state.revision.fields[session.shape]
    return {
        **{column.name: column.value for column in shown},
        "ms": next(column.value for column in shown if column.figure == "time"),
        **{
            ERROR_COLUMNS[column.figure]: column.value
            for column in shown
            if column.figure in ERROR_COLUMNS
        },
        "status": status,
        "origin": lambda row: row.trial.origin if isinstance(row, Candidate) else "",
        "pinned": lambda row: row.id in session.state.steering.pins,
        "excluded": partial(is_excluded, session),
        **{name: partial(lambda name, _: fields[name], name) for name in fields},
        **{column.name: column.value for column in shown if column.is_knob},
    }


def make_filter(session: Session, text: str) -> Callable[[Row], bool]:
    """Compile a filter, or raise InputError.

    A row that lacks a figure which the filter names does not match.
    """
    if not text:
        return lambda row: True
    known = filter_names(session)
    if text not in known and 4 <= len(text) <= 16 and set(text) <= set("0123456789abcdef"):
        return lambda row: row.id.startswith(text)
    condition = TIME_WITH_UNIT.sub(_in_milliseconds, typed_condition(session.state, text, known))
    expression = parse(condition)
    expression.check_names(known, "filter")

    def matches(row: Row) -> bool:
        values = {name: known[name](row) for name in expression.names}
        return expression.holds(
            {name: value for name, value in values.items() if value is not None}
        )

    return matches


def _in_milliseconds(match: re.Match[str]) -> str:
    string, figure, unit_name = match.groups()
    if string:
        return string
    unit = next(unit for unit in TIME_UNITS if unit.name == unit_name.replace("u", "µ"))
    return repr(float(figure) * unit.in_ms)


def _knob(name: str, values: list[Value]) -> Column:
    places = {
        value: place
        for place, value in enumerate(sorted(values, key=lambda v: (isinstance(v, str), v)))
    }
    width = min(
        max(cells_in(name), *(cells_in(str(value)) for value in (*values[:64], values[-1]))),
        WIDEST_KNOB,
    )
    return Column(
        name,
        width,
        lambda row: row.config.get(name),
        lambda row: str(row.config.get(name, "-")),
        lambda row: places.get(row.config.get(name, "")),
    )


def _status_rank(row: Row) -> float:
    return list(Status).index(row.status if isinstance(row, Candidate) else Status.PRUNED)
