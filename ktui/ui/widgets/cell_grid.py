"""A grid of cells to draw a frame on. Whatever is put here is text: it is never read as markup or escape codes."""

import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from copy import copy

from rich.cells import get_character_cell_size

from ktui.core.formatting import plain

Span = tuple[str, str]
"""Text, and the theme's roles that style it, with spaces between them."""
Line = Sequence[Span]
Click = Callable[[], object]
FILLER = "\0"


class Sheet:
    """A rectangle of a frame. Drawing is clipped to it."""

    def __init__(self, width: int, height: int) -> None:
        self.left, self.top, self.width, self.height = 0, 0, width, height
        self.cells = [[" "] * width for _ in range(height)]
        """The characters, by row and column. The second cell of a wide character is empty."""
        self.roles = [["text"] * width for _ in range(height)]
        self._targets: list[tuple[Sheet, Click]] = []

    def part(self, x: int = 0, y: int = 0, width: int | None = None, height: int | None = None) -> "Sheet":
        part, x, y = copy(self), min(max(x, 0), self.width), min(max(y, 0), self.height)
        part.left, part.top = self.left + x, self.top + y
        part.width = max(min(self.width - x, self.width if width is None else width), 0)
        part.height = max(min(self.height - y, self.height if height is None else height), 0)
        return part

    def beside(self, width: int) -> tuple["Sheet", "Sheet"]:
        return self.part(width=width), self.part(x=width)

    def above(self, height: int) -> tuple["Sheet", "Sheet"]:
        return self.part(height=height), self.part(y=height)

    def put(self, x: int, y: int, text: str, role: str = "text") -> int:
        """Draw text, and return the column after it. Text that does not fit ends in an ellipsis."""
        if not (0 <= y < self.height and x >= 0 and (cells := _clipped(text, self.width - x))):
            return x
        row, start = self.cells[self.top + y], self.left + x
        end = start + len(cells)
        if not row[start]:
            row[start - 1] = " "
        if end < len(row) and not row[end]:
            row[end] = " "
        row[start:end], self.roles[self.top + y][start:end] = cells, [role] * len(cells)
        return x + len(cells)

    def line(self, y: int, line: Line, x: int = 0) -> int:
        for text, role in line:
            x = self.put(x, y, text, role)
        return x

    def right(self, y: int, line: Line) -> int:
        """Draw a line aligned right, and return the column where it starts."""
        self.line(y, line, x := max(self.width - width_of(line), 0))
        return x

    def lines(self, lines: Iterable[Line]) -> "Sheet":
        """Draw lines from the top, and return the area left under them."""
        count = 0
        for count, line in enumerate(lines, 1):
            if count > self.height:
                break
            self.line(count - 1, line)
        return self.part(y=count)

    def notice(self, text: str) -> None:
        """Draw a centred sentence, for a panel with nothing to show."""
        lines = wrap(text, min(self.width, 64), "dim")
        for y, line in enumerate(lines, max((self.height - len(lines)) // 2, 0)):
            self.line(y, line, max((self.width - width_of(line)) // 2, 0))

    def clear(self, role: str = "text") -> None:
        for y in range(self.height):
            self.put(0, y, " " * self.width, role)

    def tint(self, y: int, role: str) -> None:
        if 0 <= y < self.height:
            roles, span = self.roles[self.top + y], slice(self.left, self.left + self.width)
            roles[span] = [f"{under} {role}" for under in roles[span]]

    def fade(self) -> None:
        for y in range(self.height):
            self.roles[self.top + y][self.left : self.left + self.width] = ["border"] * self.width

    def box(self, title: str, note: str = "", foot: Line = (), role: str = "border", margin: int = 1) -> "Sheet":
        """Draw a frame with a title and a note in its top edge, and `foot` in its bottom one. Returns the inside."""
        self.put(0, 0, f"╭{'─' * (self.width - 2)}╮", role)
        for y in range(1, self.height - 1):
            self.put(0, y, "│", role)
            self.put(self.width - 1, y, "│", role)
        self.put(0, self.height - 1, f"╰{'─' * (self.width - 2)}╯", role)
        edge = self.part(x=1, width=self.width - 3)
        end = edge.put(1, 0, f" {title} " if title else "", "title")
        if note and end + cells_in(note) + 3 <= edge.width:
            edge.part(x=end + 1).right(0, [(f" {note} ", "dim")])
        if foot:
            edge.line(self.height - 1, [(" ", "text"), *foot, (" ", "text")], 1)
        return self.part(1 + margin, 1, self.width - 2 - 2 * margin, self.height - 2)

    def on_click(self, click: Click) -> None:
        self._targets.append((self, click))

    def click_at(self, x: int, y: int) -> Click | None:
        """The click handler at a cell; where several overlap, the one that was drawn last."""
        for part, click in reversed(self._targets):
            if 0 <= x - part.left < part.width and 0 <= y - part.top < part.height:
                return click
        return None


def cells_in(text: str) -> int:
    return len(text) if text.isascii() and text.isprintable() else len(_cells(text))


def width_of(line: Line) -> int:
    return sum(cells_in(text) for text, _ in line)


def fit(text: str, width: int, align: str = "<") -> str:
    """Exactly `width` cells: cut short, or padded as by a format's `<`, `>` or `^`."""
    cells = _clipped(text, width)
    spare = width - len(cells)
    before = {"<": 0, "^": spare // 2, ">": spare}[align]
    return " " * before + "".join(cells) + " " * (spare - before)


def wrap(text: str, width: int, role: str = "text", indent: str = "") -> list[Line]:
    """Wrap text to a width. Continuation lines start with `indent`, or else as far in as their paragraph."""
    lines: list[Line] = []
    for paragraph in plain(text).expandtabs(4).split("\n"):
        if cells_in(paragraph) <= width:
            lines.append([(paragraph, role)])
            continue
        # textwrap counts characters, so a wide one gets a filler, and a cell to spare should the two be parted.
        filled = "".join(cell or FILLER for cell in _cells(paragraph))
        hang = indent or " " * min(len(filled) - len(filled.lstrip()), width // 4)
        room = max(width - (FILLER in filled), len(hang) + 1)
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


def _cells(text: str) -> list[str]:
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in plain(text))
    if text.isascii():
        return list(text)
    cells: list[str] = []
    for character in text:
        if size := get_character_cell_size(character):
            cells += (character, "")[:size]
        elif cells and unicodedata.combining(character):
            cells[-1 if cells[-1] else -2] += character
    return cells


def _clipped(text: str, room: int) -> list[str]:
    """The cells of a text, cut to `room` with an ellipsis if it is longer."""
    if room <= 0:
        return []
    if len(cells := _cells(text[: 4 * room + 64])) <= room:
        return cells
    return [*cells[: room - 1], "…"] if cells[room - 1] else [*cells[: room - 2], "…", " "]
