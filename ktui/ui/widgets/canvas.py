"""The widget that shows frames, and sends the terminal only the cells that changed.

Textual repaints a changed line from its widget's left edge and restates the style of every segment, which is several
times what a slow link carries. So it paints whole frames (at the start, and after a resize), and the frames between go
out as patches.
"""

from collections.abc import Callable, Iterator
from itertools import groupby

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from ktui.ui.theme import Theme
from ktui.ui.widgets.cell_grid import Sheet

SHORTEST_JUMP = 6
"""Moving the cursor takes about as many bytes as this many cells."""
BRAILLE = {chr(0x2800 + dots): "'" if not dots & 0xE4 else "." if not dots & 0x1B else "*" for dots in range(1, 256)}
ASCII = BRAILLE | dict(zip("╭╮╰╯└┬┤─│┃━…·▸◂▲▼●◆█▇▆▅▄▃▂▁≈", "+++++++-|#=~-><^v*o####=___~", strict=True))


class Canvas(Widget):
    DEFAULT_CSS = "Canvas { width: 100%; height: 100%; }"

    def __init__(self, draw: Callable[[Sheet], None], theme: Theme, ascii: bool) -> None:
        super().__init__()
        self._draw, self.look, self._ascii = draw, theme, ascii
        self.sheet = Sheet(0, 0)
        """The frame that the terminal now shows."""

    def render_lines(self, crop: Region) -> list[Strip]:
        if (self.sheet.width, self.sheet.height) != self.size:
            self.sheet = self._frame()
        return [self._strip(y).crop(crop.x, crop.right) for y in crop.line_range]

    def patch(self) -> str:
        """Draw the next frame, and return the escape codes that turn the previous frame into it."""
        if (self.sheet.width, self.sheet.height) != self.size:
            self.refresh()
            return ""
        before, self.sheet = self.sheet, self._frame()
        parts, current = [], ""
        for y, start, end in _changes(before, self.sheet):
            parts.append(f"\x1b[{y + 1};{start + 1}H")
            for text, role in self._runs(y, start, end):
                if (codes := self.look.codes(role)) != current:
                    parts.append(current := codes)
                parts.append(text)
        return "".join(parts) + "\x1b[0m" * bool(parts)

    def _frame(self) -> Sheet:
        self._draw(sheet := Sheet(*self.size))
        if self._ascii:
            for row in sheet.cells:
                row[:] = [cell if cell and cell.isascii() else ASCII.get(cell, "?") for cell in row]
        return sheet

    def _strip(self, y: int) -> Strip:
        runs = self._runs(y, 0, self.sheet.width) if y < self.sheet.height else ()
        return Strip([Segment(text, self.look.style(role)) for text, role in runs])

    def _runs(self, y: int, start: int, end: int) -> Iterator[tuple[str, str]]:
        for role, run in groupby(self.sheet.roles[y][start:end]):
            length = len(list(run))
            yield "".join(self.sheet.cells[y][start : start + length]), role
            start += length


def _changes(before: Sheet, after: Sheet) -> Iterator[tuple[int, int, int]]:
    """The stretches that differ, as row, start and end. None splits a wide character."""
    for y, (cells, roles) in enumerate(zip(after.cells, after.roles, strict=True)):
        old_cells, old_roles = before.cells[y], before.roles[y]
        if cells == old_cells and roles == old_roles:
            continue
        changed = [x for x in range(after.width) if cells[x] != old_cells[x] or roles[x] != old_roles[x]]
        start = changed[0]
        for x, following in zip(changed, [*changed[1:], after.width + SHORTEST_JUMP], strict=True):
            if following - x > SHORTEST_JUMP:
                yield y, start - (not cells[start]), x + 1 + (cells[x + 1 : x + 2] == [""])
                start = following
