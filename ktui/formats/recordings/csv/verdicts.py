"""Finding the columns of a table, beside its status, that say whether each result was right."""

import re
from collections.abc import Mapping, Sequence

from ktui.core.states import Status
from ktui.formats.recordings.common import failure_status, normalize_word
from ktui.formats.recordings.csv.columns import plain_name

_PASSES = {"pass", "passed", "ok", "correct", "success", "match", "verified"}
_FAILS = {"fail", "failed", "incorrect", "wrong", "mismatch", "error"}
_YES, _NO = {"true", "yes", "y", "1", "1.0"}, {"false", "no", "n", "0", "0.0"}
_SILENT = {"", "-", "n/a", "na", "nan", "none", "null", "skipped", "not_verified", "not_run"}
_IS_RIGHT = re.compile(
    r"(?:is |results? |output |all )?(?:correct|correctness|verified|valid|validated|match|matches|close|allclose|ok)"
    r"|(?:\w+ )?(?:passed|success)|pass|disposition"
)
_IS_FAULT = re.compile(r"failed|errors|mismatches|error occurred|(?:exit|return) ?(?:code|status)")
_COMPLAINT = re.compile(r"error(?: message| msg)?")


def failing_cells(headings: Sequence[str], cells: Mapping[int, set[str]]) -> dict[int, set[str]]:
    """Of these columns, by position, those that give a verdict, each with its cells that mean a failure."""
    found = {}
    for at, column in cells.items():
        words = {cell: word for cell in column if (word := normalize_word(cell)) not in _SILENT}
        if (failing := _failing_words(plain_name(headings[at]), set(words.values()))) is not None:
            found[at] = {cell for cell, word in words.items() if word in failing}
    return found


def failure_of(heading: str, cell: str) -> Status:
    name = plain_name(heading)
    return failure_status(cell) if _IS_FAULT.fullmatch(name) or _COMPLAINT.fullmatch(name) else Status.WRONG


def _failing_words(name: str, words: set[str]) -> set[str] | None:
    if _IS_FAULT.fullmatch(name):
        return words - _NO
    if _COMPLAINT.fullmatch(name):  # A number there is the size of an error, which may be small enough.
        return {word for word in words - _NO - _PASSES if re.match(r"[^\W\d]", word) and word != "no error"}
    # The heading alone is not enough: `pass` may be forward or backward, and `correct` a count.
    if _IS_RIGHT.fullmatch(name) and (words <= _YES | _NO or words & (_PASSES | _FAILS) or not words):
        return words - _YES - _PASSES
    return words & _FAILS if words and words <= _PASSES | _FAILS else None
