"""Measuring, cutting and wrapping styled lines.

Their text is never read as markup or escape codes.
"""

import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from rich.cells import get_character_cell_size

from ktui.core.formatting import plain

Span = tuple[str, str]
"""Text, and the theme's roles that style it, with spaces between them."""
Line = Sequence[Span]
FILLER = "\0"
BLANK: Line = ()
HANGING_INDENT = 4


def cells_in(text: str) -> int:
    return len(text) if text.isascii() and text.isprintable() else len(_cells(text))


def width_of(line: Line) -> int:
    return sum(cells_in(text) for text, _ in line)


def fit(text: str, width: int, align: str = "<") -> str:
    """Exactly `width` cells: cut short, or padded as by a format's `<`, `>` or `^`."""
    if len(text) <= width and text.isascii() and text.isprintable():
        return text.ljust(width) if align == "<" else format(text, f"{align}{width}")
    cells = _clipped(text, width)
    spare = width - len(cells)
    before = {"<": 0, "^": spare // 2, ">": spare}[align]
    return " " * before + "".join(cells) + " " * (spare - before)


def wrap(text: str, width: int, role: str = "text", indent: str = "") -> list[Line]:
    """Wrap text to a width.

    Continuation lines start with `indent`, or else as far in as their paragraph.
    """
    lines: list[Line] = []
    for paragraph in plain(text).expandtabs(4).split("\n"):
        if cells_in(paragraph) <= width:
            lines.append([(paragraph, role)])
            continue
        # textwrap counts characters, so a wide one gets a filler, and a cell to spare should the
        # two be parted.
        filled = "".join(cell or FILLER for cell in _cells(paragraph))
        hang = indent or " " * min(len(filled) - len(filled.lstrip()), width // 4)
        spare_cells = 1 if FILLER in filled else 0
        room = max(width - spare_cells, len(hang) + 1)
        parts = textwrap.wrap(filled, room, subsequent_indent=hang, break_on_hyphens=False)
        lines += [[(part.replace(FILLER, ""), role)] for part in parts]
    return lines


def fitting(width: int, parts: Iterable[Line], gap: str = "  ") -> list[Span]:
    """Those of `parts` that fit side by side, the earlier ones first."""
    line: list[Span] = []
    for part in parts:
        longer = [*line, (gap, "dim"), *part] if line else list(part)
        if part and (not line or width_of(longer) <= width):
            line = longer
    return line


def flow(width: int, parts: Iterable[Line], gap: str = "  ") -> list[Line]:
    """`parts` side by side, on as many lines as that takes."""
    lines: list[Line] = []
    for part in filter(None, parts):
        if lines and width_of(lines[-1]) + len(gap) + width_of(part) <= width:
            lines[-1] = [*lines[-1], (gap, "dim"), *part]
        else:
            lines.append(part)
    return lines


def clip(line: Line, width: int) -> list[Span]:
    """The line without control characters, padded or cut to exactly `width` cells."""
    spans: list[Span] = []
    for text, role in line:
        if len(text) <= width and text.isascii() and text.isprintable():
            width -= len(text)
        else:
            cells = _clipped(text, width)
            text = "".join(cells)
            width = width - len(cells)
        if text:
            spans.append((text, role))
    return [*spans, (" " * width, "text")] if width > 0 else spans


def spread(left: Line, right: Line, width: int) -> list[Span]:
    """One line with `right` at its end, and as much of `left` as fits before that."""
    return [*clip(left, width - width_of(right)), *right]


def tint(line: Line, role: str, width: int) -> list[Span]:
    """The line in `width` cells, with one more role over each of its own."""
    return [(text, f"{under} {role}") for text, under in clip(line, width)]


def indented(lines: Iterable[Line], cells: int = 1) -> list[Line]:
    return [[(" " * cells, "text"), *line] for line in lines]


def notice(text: str, width: int, height: int) -> list[Line]:
    """A centred sentence, for a panel with nothing to show."""
    lines = wrap(text, max(min(width, 64), 2), "dim")
    centred: list[Line] = [
        [(" " * ((width - width_of(line)) // 2), "text"), *line] for line in lines
    ]
    return [BLANK] * ((height - len(lines)) // 2) + centred


def fold(line: Line, width: int) -> list[Line]:
    """A line of code on as many lines as it takes, broken after a space where there is one.

    Continuation lines start a little further in than the line itself.
    """
    if width_of(line) <= width:
        return [line]
    cells: list[Span] = []
    for text, role in line:
        cells += [(cell, role) for cell in _cells(text)]
    indent = next((place for place, (cell, _) in enumerate(cells) if cell != " "), 0)
    hang = [(" ", "text")] * min(indent + HANGING_INDENT, width // 2)
    end = _line_end(cells, indent, width)
    lines: list[Line] = [cells[:end]]
    while end < len(cells):
        start = end
        end = _line_end(cells, start, start + width - len(hang))
        lines.append(hang + cells[start:end])
    return lines


def _line_end(cells: Sequence[Span], start: int, limit: int) -> int:
    """Where to break cells that may reach up to `limit`: after the last space past `start`."""
    if limit >= len(cells):
        return len(cells)
    for end in range(limit, start + 1, -1):
        if cells[end - 1][0] == " ":
            return end
    is_inside_wide_character = not cells[limit][0]
    return limit - 1 if is_inside_wide_character else limit


def _cells(text: str) -> list[str]:
    """The text as one string a cell. A wide character is followed by an empty string."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in plain(text))
    if text.isascii():
        return list(text)
    cells: list[str] = []
    for character in text:
        size = get_character_cell_size(character)
        if size:
            cells += (character, "")[:size]
        elif cells and unicodedata.combining(character):
            cells[-1 if cells[-1] else -2] += character
    return cells


def _clipped(text: str, room: int) -> list[str]:
    """The cells of a text, cut to `room` with an ellipsis if it is longer."""
    if room <= 0:
        return []
    # Combining marks take no cell, so more characters than cells may be needed.
    cells = _cells(text[: 4 * room + 64])
    if len(cells) <= room:
        return cells
    if cells[room - 1]:
        return [*cells[: room - 1], "…"]
    return [*cells[: room - 2], "…", " "]  # The cut falls inside a wide character.
