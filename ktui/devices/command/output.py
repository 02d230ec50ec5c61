"""Judging one run of a benchmark from how it ended and what it printed, and reading its times."""

import math
import re

from ktui.core.failure import clip
from ktui.core.formatting import listing
from ktui.core.problem.command import MS_PER_UNIT, Command
from ktui.core.states import Status
from ktui.devices.command.child import Ended
from ktui.devices.protocol import KernelFailure

_EXPONENT = re.compile(r"[eE][-+]?\d{1,3}\b")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+\.\d*|[1-9]\d{0,2}(?:,\d{3}){2,}")
_ERROR = re.compile(r"^.{0,150}\b(?:error\b|panicked|assert|fail|mismatch).{0,150}", re.IGNORECASE | re.MULTILINE)
_SEARCHED_CHARACTERS = 20_000
_COMPLAINT = re.compile(r"fail|mismatch|incorrect|wrong|not passed", re.IGNORECASE)


def samples_of(ended: Ended, command: Command, timeout_s: float) -> list[float]:
    """The times of a run that passed, in milliseconds. Raises KernelFailure for any other."""

    def failure(status: Status, reason: str, quote: bool = True) -> KernelFailure:
        last = ended.output.rstrip().rpartition("\n")[2].strip()
        said = f"; it last printed {last[:200]!r}" if last else "; it printed nothing"
        if complaint := _ERROR.search(ended.output[-_SEARCHED_CHARACTERS:]):
            said = f"; it printed {complaint[0].strip()!r}"
        return KernelFailure(status, reason + said * quote, clip(ended.output))

    if ended.timed_out:
        raise failure(Status.TIMEOUT, f"no result after {timeout_s:g} s; --timeout sets the limit for a run", False)
    unchecked = command.passed is not None and not _prints(command.passed, ended.output)
    # A program whose check fails often exits with 1 as well.
    if ended.flooded or ended.status < 0 or (ended.status and not (unchecked and _COMPLAINT.search(ended.output))):
        raise failure(Status.CRASH, f"the program {ended.how}")
    if unchecked:
        raise failure(Status.WRONG, f"the program did not print {command.passed!r}")
    if ended.left_behind:
        reason = f"the program left {listing(ended.left_behind, 3)} running, which would slow the schedules after it"
        raise failure(Status.LAUNCH_ERROR, reason, False)
    if command.time is None:
        return [ended.ms]
    try:
        samples = [
            _milliseconds(match, command.unit) for match in re.finditer(command.time, ended.output, re.MULTILINE)
        ]
    except ValueError as error:
        raise failure(Status.LAUNCH_ERROR, str(error), False) from None
    if not samples:
        raise failure(Status.LAUNCH_ERROR, "the program printed no time that `time` matches")
    return samples


def _prints(text: str, output: str) -> bool:
    """Whether the output has this text, other than as the end of a word (INCORRECT) or after a "not"."""
    start = r"(?<!\w)(?<!(?i:not) )" if text[0].isalnum() else ""
    return bool(re.search(start + re.escape(text), output))


def _milliseconds(match: re.Match[str], unit: str) -> float:
    named = match.re.groupindex
    others = (group for group in range(1, match.re.groups + 1) if group != named.get("unit"))
    group = named.get("time") or next(others, 0)
    text = (match[group] or "").strip().removesuffix(".")
    # `[\d.]+` takes only the first part of 1.5e-05.
    if text and (exponent := _EXPONENT.match(match.string, match.end(group))):
        text += exponent[0]
    elif text and re.search(r"\d[eE][-+]?$", match.string[max(match.start(group) - 3, 0) : match.start(group)]):
        raise ValueError(f"`time` matched only the exponent of a number; let its group be {r'[-+.eE0-9]+'}")
    if _GROUPED.fullmatch(text):
        text = text.replace(",", "")
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"`time` matched {text[:40]!r}, which is not a plain number; put just that in its group")
    if "unit" in named and (unit := match["unit"]) not in MS_PER_UNIT:
        raise ValueError(f"the program printed a time in {unit!r:.40}, which is not ns, us, ms or s")
    if not 0 < (ms := float(text.lower().replace("d", "e")) * MS_PER_UNIT[unit]) < math.inf:
        raise ValueError(
            f"the program printed the time {text[:40]}, which cannot be a kernel's; does it need more digits?"
        )
    return ms
