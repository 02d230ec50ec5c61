"""The words for a study's results. The app, the commands and the reports all use these."""

import math

from ktui.core.formatting import duration, time_unit
from ktui.core.search_protocol import GAIN, SETTLED_CHANCE
from ktui.core.statistics import NEGLIGIBLE, TIE_PRECISION, Comparison
from ktui.core.study.events import Opened

LIKELY_CHANCE = 0.5
LEAST_CHANCE = 0.01
"""An estimate is never certain, so a chance is never shown as 0% or 100%."""
TIE_RULE = (
    f"Tied means under {NEGLIGIBLE:.1%} apart, or no clear gap when measured to "
    f"{TIE_PRECISION:.0%}."
)
CHECKED_AGAINST = {
    "reference": "the reference",
    "verify": "the problem's verify function",
    "command": "the command's own check",
    "default": "the default schedule, which may be wrong too",
    "none": "nothing",
}


def labelled_time(problem: Opened, ms: float) -> str:
    """A time, marked as recorded, emulated or synthetic unless it was measured."""
    timing = problem.device.timing
    if timing == "measured":
        return duration(ms)
    return f"{duration(ms)} {timing}"


def interval_text(low_ms: float, high_ms: float) -> str:
    """A range of times in one unit, such as "1.795 to 1.812 µs"."""
    unit = time_unit(low_ms)
    return f"{unit.figure(low_ms)} to {unit.figure(high_ms)} {unit.name}"


def ratio_text(ratio: float) -> str:
    """A ratio with three digits."""
    if ratio < 9.995:
        return f"{ratio:.2f}x"
    if ratio < 99.95:
        return f"{ratio:.1f}x"
    return f"{ratio:.0f}x"


def noise_text(noise: float) -> str:
    """The scatter of a schedule's samples, as a share of their median."""
    if noise < 0.0995:
        return f"{noise:.1%}"
    if noise < 0.995:
        return f"{noise:.0%}"
    return ">99%"


def tie_margin(*ties: Comparison) -> str:
    """How far apart tied schedules may be: the furthest end of any interval, rounded up."""
    furthest = max(max(tie.high - 1, 1 - tie.low) for tie in ties)
    tenths_of_percent = max(math.ceil(round(furthest * 1000, 6)), 1)
    return f"{tenths_of_percent / 1000:.1%}"


def verdict_text(comparison: Comparison) -> str:
    """A comparison's verdict. A tie says how close it is, as in "tied within 0.6%"."""
    if comparison.verdict == "tied":
        return f"tied within {tie_margin(comparison)}"
    return comparison.verdict


def outlook_text(chance: float) -> str:
    """Whether to search on, given the chance that more trials find a faster schedule."""
    if chance < SETTLED_CHANCE:
        return "more gain unlikely"
    if chance < LIKELY_CHANCE:
        return "more gain possible"
    return "more gain likely"


def outlook_sentence(chance: float) -> str:
    """`outlook_text`, with the estimate behind it."""
    shown = min(max(chance, LEAST_CHANCE), 1 - LEAST_CHANCE)
    return (
        f"{outlook_text(chance).capitalize()}: about {shown * 100:.0f} in 100 searches like this "
        f"one would gain over {GAIN:.0%} by going on."
    )


def checked_against(problem: Opened) -> str:
    """What a schedule's outputs are compared with."""
    if problem.autotuned and problem.verified != "reference":
        return "the author's configs"
    return CHECKED_AGAINST.get(problem.verified, problem.verified)
