"""Reading the time that a match of `time` points at: the whole number, in the unit that is printed after it."""

import math
import re

from ktui.formats.recordings.common import ms_per_unit

_CONTEXT = 64
_NUMBER = re.compile(r"(?:(?<![\w-])[-+])?(?:\d+(?:\.\d*)?|(?<![\w.])\.\d+)(?:[eEdD][-+]?\d+)?")
_WITH_COMMAS = re.compile(r"(?<![\d.,])(?:[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?|\d+,\d+)(?![.,]?\d)")
_WITH_MINUTES = re.compile(r"(?<![\w.])(?:(\d+)h ?)?(\d+)m(?:in)? ?(\d+(?:\.\d+)?) ?s\b")
_DIGITS_CLASS = re.compile(r"\[(?!\^)[^\]]*(?:\\d|0-9)[^\]]*\]|\{\d*,\d*\}")
_UNIT = re.compile(r"[ \t]*[(\[]?([^\W\d]+)(?![\w=:])")


def milliseconds(match: re.Match[str], unit: str) -> float:
    """Raises ValueError, with the cause, where the match is no time or could be read in two ways."""
    output, named = match.string, match.re.groupindex
    others = (group for group in range(1, match.re.groups + 1) if group != named.get("unit"))
    group = named.get("time") or next(others, 0)
    text, (start, end) = (match[group] or "").strip(), match.span(group)
    if long := _overlapping(_WITH_MINUTES, output, start, end):
        hours, minutes, seconds = map(float, long.groups("0"))
        return _checked(((hours * 60 + minutes) * 60 + seconds) * 1e3, long[0])
    commas = _overlapping(_WITH_COMMAS, output, start, end)
    if commas and "," not in text and "," in _DIGITS_CLASS.sub("", match.re.pattern):
        commas = None  # The pattern takes that comma as a separator.
    number = commas or _overlapping(_NUMBER, output, start, end)
    word = number and _UNIT.match(output, number.end())
    printed = word[1] if word and ms_per_unit(word[1]) else None
    if (
        not number
        or output[start : number.start()].strip()
        or output[number.end() : end].strip(" .,") not in ("", printed)
    ):
        raise ValueError(f"`time` matched {text[:40]!r}, which is not a plain number; put just that in its group")
    unit = match["unit"] if "unit" in named else printed or unit
    if not (scale := ms_per_unit(unit or "")):
        raise ValueError(f"the program printed a time in {unit!r:.40}, which is not ns, us, ms or s")
    if commas and not _has_thousands(commas[0], is_whole="," in text, is_ns=scale == ms_per_unit("ns")):
        raise ValueError(
            f"the program printed {commas[0]!r}, which is not a plain number. For thousands, let the group be "
            "[\\d,.]+; if the comma separates two numbers, write it beside the group; for a decimal comma, set LC_ALL=C"
        )
    return _checked(float(number[0].lower().replace("d", "e").replace(",", "")) * scale, number[0])


def _checked(ms: float, printed: str) -> float:
    if not 0 < ms < math.inf:
        raise ValueError(
            f"the program printed the time {printed[:40]}, which cannot be a kernel's; does it need more digits?"
        )
    return ms


def _overlapping(number: re.Pattern[str], output: str, start: int, end: int) -> re.Match[str] | None:
    """The number that the group has all or part of, since `[\\d.]+` takes only a part of 1.5D-03."""
    near = number.finditer(output, max(start - _CONTEXT, 0), end + _CONTEXT)
    return next((found for found in near if found.start() < end and start < found.end()), None)


def _has_thousands(text: str, is_whole: bool, is_ns: bool) -> bool:
    """Whether these commas surely group digits. 1,234 may be a fraction, though hardly of nanoseconds."""
    is_grouped = bool(re.fullmatch(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", text))
    return is_grouped and (is_ns or (is_whole and ("." in text or text.count(",") > 1)))
