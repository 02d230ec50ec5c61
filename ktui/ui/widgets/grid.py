"""Laying out rows of cells as a small table, whose columns are as wide as their contents."""

from collections.abc import Sequence

from ktui.ui.text import Line, Span, cells_in, fit

GAP = "  "


def grid(headings: Sequence[str], rows: Sequence[Sequence[Span]], aligns: str) -> list[Line]:
    """A line of headings, and a line for each row. `aligns` has "<" or ">" for each column."""
    table = [[(heading, "dim") for heading in headings], *rows]
    widths = [max(cells_in(text) for text, _ in column) for column in zip(*table, strict=True)]
    lines: list[Line] = []
    for row in table:
        line: list[Span] = []
        for (text, role), width, align in zip(row, widths, aligns, strict=True):
            line += [(fit(text, width, align), role), (GAP, "text")]
        last_text, last_role = line[-2]
        lines.append([*line[:-2], (last_text.rstrip(), last_role)])
    return lines
