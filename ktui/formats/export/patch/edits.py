"""The replacements that a patch is made of."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple


class Unwritable(Exception):
    """The winner cannot be written into the source. The message is a clause that says why."""


class Span(NamedTuple):
    """A part of a source's text."""

    path: str
    start: int
    end: int

    def holds(self, other: "Span") -> bool:
        return self.path == other.path and self.start <= other.start <= other.end <= self.end


class Edit(NamedTuple):
    """The text that a span must have for one knob's value. It may have that text already."""

    span: Span
    text: str
    knob: str = ""


def edited(text: str, edits: Iterable[Edit]) -> str:
    """`text` with the edits made. Raises Unwritable if two want different text in one place."""
    distinct = {(edit.span, edit.text): edit for edit in edits}
    ordered = sorted(distinct.values(), key=lambda edit: edit.span)
    for first, second in pairwise(ordered):
        if second.span.start < first.span.end:
            raise Unwritable(
                f"the source has one value for both {first.knob} and {second.knob}, which differ"
            )
    for edit in reversed(ordered):
        text = text[: edit.span.start] + edit.text + text[edit.span.end :]
    return text
