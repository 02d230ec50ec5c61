"""Formatting numbers for reports and comparisons. None stays None, which is an empty cell."""

from collections.abc import Mapping, Sequence
from typing import Any

from ktui.reports.render.document import Table, table

NO_INTERVAL = 100
"""An interval whose ends differ by this factor rests on too few samples, and is not shown."""


def times(ratio: float | None) -> str | None:
    return None if ratio is None else f"{ratio:.2f}x"


def percent(share: float | None, places: int = 1) -> str | None:
    return None if share is None else f"{share:.{places}%}"


def with_interval(ratio: Mapping[str, Any] | None) -> str | None:
    if ratio is None:
        return None
    text = f"{ratio['ratio']:.2f}x"
    if ratio["high"] < NO_INTERVAL * ratio["low"]:
        text += f" ({ratio['low']:.2f} to {ratio['high']:.2f})"
    return text


def time_heading(timing_source: str) -> str:
    return "time" if timing_source == "measured" else f"time, {timing_source}"


def opportunity_table(opportunities: Sequence[Mapping[str, Any]]) -> Table:
    return table(
        {
            "bottleneck": entry["tag"],
            "schedules": entry["occurrences"],
            "winners": entry["winners"],
            "regret": percent(entry["regret"]),
            "what to do": entry["action"],
        }
        for entry in opportunities
    )
