"""Classifying the columns of a CSV table by their headings: time, knobs, status and so on."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from ktui.formats.recordings.common import ms_per_unit

_TIME_WORDS = ("median", "time", "runtime", "duration", "latency", "elapsed", "mean", "avg", "average", "min", "best")
"""Where a table has several times, the earlier word wins."""
_QUALIFIERS = {
    "kernel",
    "gpu",
    "device",
    "exec",
    "execution",
    "run",
    "total",
    "wall",
    "measured",
    "computation",
    "real",
    "in",
    "t",
}
_RATE = re.compile(
    r"(?:.* )?(?:per (?:[mun]?s|sec|second)|[kmgt]?flops|[gt]ops|[kmgt]i?bp?s|bandwidth|throughput)(?: .*)?"
)
_NOT_RUN_TIME = re.compile(
    r"(?:.* )?(?:std|stdev|stddev|sd|deviation|var|variance|sem|ci|iqr|err|error|spread|diff|delta|timeout|limit"
    r"|compile|compilation|build|tuning|warmup|setup|init)(?: .*)?"
)
"""A spread, or the time of something else."""
_OTHERS_TIME = {"baseline", "base", "reference", "ref", "naive", "cpu", "host", "total", "wall", "max", "first"}
"""Words that make a time less likely to be the kernel's than one without them."""
_RUN = re.compile(r"(?:(?:run|rep|repeat|repetition|sample|trial|iter|iteration|time|runtime|measurement|(t)) ?)+\d+")
"""The heading of one of several samples, without its unit."""
_COUNTER = re.compile(
    r"(?:dram|lts|l1tex|sm|smsp|gpu|launch)__.*|(?:inst_executed|inst_issued|flop_count|stall)(?:_.*)?"
    r"|inst_(?:fp_\d\d|integer|control|compute_ld_st|misc|bit_convert|per_warp)"
    r"|.*_(?:transactions|utilization|efficiency|throughput|hit_rate|occupancy|overhead)"
)
"""The names of NVIDIA's hardware counters, in Nsight Compute and in CUPTI before it. They follow the time."""
_NO_KNOB = re.compile(
    r"|trial|id|index|idx|row|no|unnamed \d+|timestamp|date|samples|times|runtimes"
    r"|(run|rep|repetition)( (id|no|index))?"
    r"|notes?|comments?|remarks?|description|log|origin|worker"
    r"|(compile|compilation|benchmark|verification|validation|framework|strategy|search) (time|ms|s)"
    r"|bandwidth.*|throughput.*|p\d\d|noise"
    r"|registers|regs|occupancy|spill bytes|shared bytes|memory bytes|max (abs|rel) error|power( w)?|energy( j)?"
    r"|registers count|maximum work group size|(local|private|constant) memory size"
    r"|(.* )?(speedup|pct|mean|avg|std|stddev|intensity)( .*)?|.* (err|error)|error (type|message|msg)"
)
_ROLES = {
    "status": ("status", "invalidity", "result", "outcome"),
    "reason": ("reason", "error", "message", "error message", "error msg"),
    "unit": ("unit", "units", "time unit"),
    "compile": ("compile time", "compile ms", "compile time ms"),
    "samples": ("times", "runtimes", "samples ms"),
    "device": ("device", "device name", "gpu"),
    "version": ("ktui format",),
    "skipped": ("skipped",),
}
_EXPORTED = {"compile": "compile ms", "device": "device", "timing": "timing", "version": "ktui format"}
_EXPORT_ONLY = ("shape", "timing", "pinned", "excluded", "twin", "other processes")


@dataclass(frozen=True)
class Columns:
    """The positions of a table's time, knob and other columns."""

    time: int
    ms_per_unit: float | None
    knobs: list[int]
    roles: dict[str, int]
    """The position of each special column, such as "status" or "device"."""
    is_export: bool = False
    """ktui wrote the table, so its knobs are known for certain."""
    runs: dict[int, float | None] = field(default_factory=dict)
    """The columns that hold one sample each, with their units. `time` is the first, unless another sums them up."""
    sizes: list[int] = field(default_factory=list)
    """The columns that give each row's shape."""
    verdicts: dict[int, set[str]] = field(default_factory=dict)
    """The columns that say whether a result was right, each with its cells that say it was not."""


def _words(heading: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", heading[:200]))
    return re.findall(r"[^\W_]+", spaced.casefold().replace("/", " per "))


def plain_name(heading: str) -> str:
    """A heading as lower-case words: `MaxError (%)` is `max error`."""
    return " ".join(_words(heading))


def is_rate(heading: str) -> bool:
    name = plain_name(heading)
    return bool(_RATE.fullmatch(name) or re.fullmatch(r"(.* )?([kmgt]i?b|[kmgt]?flops?|[kmgt]?bytes) s(ec)?", name))


def _time_rank(words: list[str]) -> tuple[int, float | None] | None:
    """How surely a heading names the kernel's time, lowest first, and its unit."""
    if is_rate(name := " ".join(words)) or _NOT_RUN_TIME.fullmatch(name):
        return None
    words = ["median" if word == "p50" else word for word in words]
    if "per" in words[1:-1]:  # As in ns/op, or time per call (us).
        words = [*words[: words.index("per")], *filter(ms_per_unit, words[-1:])]
    if len(words) > 1 and words[-1] in _TIME_WORDS and words[-2] in ("ms", "us", "μs", "ns", "sec"):
        words = [*words[:-2], words[-1], words[-2]]
    unit = ms_per_unit(words[-1]) if words else None
    rest = set(words[:-1] if unit else words) - _QUALIFIERS
    if rest and rest <= set(_TIME_WORDS):
        last = max(map(_TIME_WORDS.index, rest - {"time"} or rest))
        return (last, unit) if unit or "time" in rest or last <= _TIME_WORDS.index("mean") else None
    # A bare S or NS is more likely a knob than a unit, so these count only where nothing else is a time.
    is_time = unit and (not _NO_KNOB.fullmatch(name) or not rest.isdisjoint(_TIME_WORDS))
    return (len(_TIME_WORDS) + len(rest), unit) if is_time else None


def find_columns(headings: Sequence[str]) -> Columns | None:
    """The columns that these headings describe, or None if no heading names a time."""
    words = [_words(heading) for heading in headings]
    names = [" ".join(each) for each in words]
    if export := _export_columns(names):
        return export
    ranks = {at: rank for at, each in enumerate(words) if (rank := _time_rank(each))}
    rates = {at for at, heading in enumerate(headings) if is_rate(heading)}
    if rates:  # Beside a rate, a table may well have no time, and then a bare S or NS is none.
        ranks = {at: rank for at, rank in ranks.items() if names[at] not in ("s", "ns")}
    runs = _run_columns(words)
    ranks |= {at: (len(_TIME_WORDS) - 1, unit) for at, unit in runs.items()}
    if not ranks:
        return None
    time = min(ranks, key=lambda at: (ranks[at][0], not _OTHERS_TIME.isdisjoint(words[at]), at))
    roles = {role: at for at, name in enumerate(names) for role, known in _ROLES.items() if name in known}
    if "trial" in names and ("id" in names or "shape" in names):  # An export whose columns were moved or removed.
        roles |= {name: names.index(name) for name in _EXPORT_ONLY if name in names}
    other_times = {at for at, (rank, _) in ranks.items() if rank < len(_TIME_WORDS)}
    other_times |= {at for at, each in enumerate(words) if len(each) > 1 and {"ms", "us", "μs"} & set(each)}
    other_times |= {
        at for at, each in enumerate(words) if "time" in each and (each[-1] == "time" or ms_per_unit(each[-1]))
    }
    taken = {time, *other_times, *rates, *roles.values(), *(at for at, name in enumerate(names) if name == "device")}
    knobs = [at for at, name in enumerate(names) if at not in taken and not _NO_KNOB.fullmatch(name)]
    knobs = [at for at in knobs if at < time or not _COUNTER.fullmatch(headings[at][:200].lower().replace(" ", "_"))]
    if {"problem", "provider", "operation", "disposition", "bytes", "runtime"} <= set(names):
        # CUTLASS's profiler: the arguments end at Bytes, sizes are single small letters, and times are in ms.
        sizes = [at for at, heading in enumerate(headings) if re.fullmatch("[a-z]|batch_count", heading)]
        knobs = [at for at in knobs if names.index("problem") != at < names.index("bytes") and at not in sizes]
        return Columns(time, ranks[time][1] or 1.0, knobs, roles, sizes=sizes)
    return Columns(time, ranks[time][1], _in_known_layout(names, knobs), roles, runs=runs)


def _run_columns(words: list[list[str]]) -> dict[int, float | None]:
    runs = {}
    for at, each in enumerate(words):
        unit = ms_per_unit(each[-1]) if each else None
        # With no unit, T1 and T2 are more likely tiles than times.
        if (match := _RUN.fullmatch(" ".join(each[:-1] if unit else each))) and (unit or not match[1]):
            runs[at] = unit
    return runs if len(runs) > 1 else {}


def _in_known_layout(names: list[str], knobs: list[int]) -> list[int]:
    """The knobs among these columns, where the table's headings show which tool wrote it."""
    if {"benchmark", "device name", "skipped"} <= set(names):  # nvbench: the axes, then Skipped, then measurements.
        return [at for at in knobs if at < names.index("skipped") and not names[at].endswith(" pow2")]
    if {"global size", "local size"} <= set(names) and {"kernel name", "registers count"} & set(names):
        # KTT: these, the knobs, then counters, of which the first is enough to recognise.
        rest = [at for at in knobs if names[at] not in ("kernel name", "global size", "local size")]
        first = names.index("local size") + 1
        return list(takewhile(rest.__contains__, range(first, len(names)))) if rest[:1] == [first] else rest
    return knobs


def _export_columns(names: list[str]) -> Columns | None:
    """The columns of ktui's own export, whose knobs lie between two runs of fixed headings. An index may come first."""

    def places(*run: str) -> list[int]:
        return [at for at in range(len(names)) if tuple(names[at : at + len(run)]) == run]

    starts, ends = places("trial", "id", "shape"), places("status", "reason", "median ms")
    if not (starts and ends and starts[0] < ends[-1]):
        return None
    shape, end = starts[0] + 2, ends[-1]
    roles = {"shape": shape, "status": end, "reason": end + 1}
    roles |= {role: names.index(name, end) for role, name in _EXPORTED.items() if name in names[end:]}
    return Columns(end + 2, 1.0, list(range(shape + 1, end)), roles, is_export=True)
