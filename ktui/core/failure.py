"""Why a schedule failed."""

import re

from msgspec import Struct

from ktui.core.states import Status

MAX_LOG_CHARACTERS = 16_000
MAX_REASON_CHARACTERS = 600
_VARIES = re.compile(r"\[[^\]]*\]|(?<![A-Za-z_\d])[-+]?(?:0x[\da-fA-F]+|\d[\d,]*\.?\d*(?:e[-+]?\d+)?|nan\b|inf\b)")


class Failure(Struct, frozen=True):
    status: Status
    reason: str
    log: str = ""
    culprit: str = ""
    """The id of the schedule at fault, where several were running in turn."""
    fatal: bool = False
    """The process that ran it can no longer be trusted."""


def cause(status: Status, reason: str) -> str:
    """What failures of the same kind have in common: the reason, less its numbers and whatever follows a semicolon."""
    return f"{status}: {_VARIES.sub('#', reason.split('; ')[0])}"


def clip(text: str, limit: int = MAX_LOG_CHARACTERS) -> str:
    """Text fit to store: both ends of it, where compilers put the first error and programs their last words."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [... {len(text) - limit:,} characters left out ...] {text[-limit // 2 :]}"
    return text.encode(errors="replace").decode()


def stored_reason(reason: str) -> str:
    """On one line, and short enough for a table."""
    return clip(" ".join(reason.split()), MAX_REASON_CHARACTERS)
