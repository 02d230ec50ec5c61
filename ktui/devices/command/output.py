"""Judging one run of a benchmark from how it ended and what it printed, and reading its times."""

import re

from ktui.core.failure import clip
from ktui.core.formatting import listing
from ktui.core.problem.command import Command
from ktui.core.states import Status
from ktui.devices.command.child import Ended
from ktui.devices.command.printed_time import milliseconds
from ktui.devices.protocol import KernelFailure

_ERROR = re.compile(
    r"^.{0,150}\b(?:error\b|panicked|assert|fail|mismatch).{0,150}(?:(?<=:)\n.{1,150})?", re.IGNORECASE | re.MULTILINE
)
_SEARCHED_CHARACTERS = 20_000
_COMPLAINT = re.compile(r"fail|mismatch|incorrect|wrong|not passed", re.IGNORECASE)


def samples_of(ended: Ended, command: Command, timeout_s: float) -> list[float]:
    """The times of a run that passed, in milliseconds. Raises KernelFailure for any other."""

    def failure(status: Status, reason: str, quote: bool = True) -> KernelFailure:
        last = ended.output.rstrip().rpartition("\n")[2].strip()
        said = f"; it last printed {last[:200]!r}" if last else "; it printed nothing"
        if complaint := _ERROR.search(ended.output[-_SEARCHED_CHARACTERS:]):
            said = f"; it printed {' '.join(complaint[0].split())!r}"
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
        samples = [milliseconds(match, command.unit) for match in re.finditer(command.time, ended.output, re.MULTILINE)]
    except ValueError as error:
        raise failure(Status.LAUNCH_ERROR, str(error), False) from None
    if not samples:
        raise failure(Status.LAUNCH_ERROR, "the program printed no time that `time` matches")
    return samples


def _prints(text: str, output: str) -> bool:
    """Whether the output has this text, other than as the end of a word (INCORRECT) or after a "not"."""
    start = r"(?<!\w)(?<!(?i:not) )" if text[0].isalnum() else ""
    return bool(re.search(start + re.escape(text), output))
