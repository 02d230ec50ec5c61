"""Formats times, counts, lists and untrusted text for display."""

import re
from collections.abc import Collection
from typing import NamedTuple

_CONTROLS = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\(B"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def plain(text: str) -> str:
    """Make text safe for a terminal: colour codes go, and other control characters become "?"."""
    return _CONTROLS.sub(_replacement, text)


def _replacement(control: re.Match[str]) -> str:
    is_escape_sequence = len(control[0]) > 1
    if is_escape_sequence or control[0] == "\r":
        return ""
    return "?"


class TimeUnit(NamedTuple):
    """A unit in which to write times, so that a column or an axis can share one."""

    name: str
    in_ms: float

    def figure(self, ms: float, digits: int = 4) -> str:
        """A time in this unit, without the unit's name."""
        return _significant(ms / self.in_ms, digits)


TIME_UNITS = (TimeUnit("ns", 1e-6), TimeUnit("µs", 1e-3), TimeUnit("ms", 1.0), TimeUnit("s", 1e3))


def time_unit(ms: float, digits: int = 4) -> TimeUnit:
    """The unit in which a time, once rounded to `digits`, lies between 1 and 1000."""
    for unit in TIME_UNITS:
        rounded = float(f"{ms / unit.in_ms:.{digits}g}")
        if abs(rounded) < 1000:
            return unit
    return TIME_UNITS[-1]


def duration(ms: float, digits: int = 4) -> str:
    """A time in the unit that suits it, such as "720.0 µs" or "4.810 ms"."""
    unit = time_unit(ms, digits)
    return f"{unit.figure(ms, digits)} {unit.name}"


def _significant(number: float, digits: int) -> str:
    """A number with this many significant digits, and no exponent."""
    if number == 0:
        return "0"
    # The exponent is read after rounding, so that 9.9996 becomes 10.00.
    _, _, exponent = f"{number:.{digits - 1}e}".partition("e")
    decimals = max(digits - 1 - int(exponent or 0), 0)
    return f"{number:,.{decimals}f}"


def clock(seconds: float) -> str:
    """A duration as MM:SS, or as H:MM:SS from an hour on."""
    minutes, seconds = divmod(int(seconds), 60)
    if minutes < 60:
        return f"{minutes:02}:{seconds:02}"
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 trial" or "1,200 trials"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(values: Collection[object], limit: int = 12) -> str:
    """The values with commas between, ending in "..." if there are more than `limit`."""
    words = [str(value) for value in list(values)[:limit]]
    if len(values) > limit:
        words.append("...")
    return ", ".join(words)
