"""The parts that every screen has: the title bar, the footer of key hints, and the message line."""

from collections.abc import Iterable
from functools import partial

from ktui.ui.keymap import COMMANDS
from ktui.ui.widgets.base import Hint, Shell
from ktui.ui.widgets.cell_grid import Line, Sheet, Span, fitting, width_of, wrap

MESSAGE_LINES = 3
PAIRS = {"down": ["down", "up"], "right": ["left", "right"]}
"""A hint for one of these names the opposite key too."""


def hint(shell: Shell, given: Hint) -> Line:
    name, label = (given, COMMANDS[given].label) if isinstance(given, str) else given
    key = "/".join(shell.keymap.key(one) for one in PAIRS.get(name, [name]))
    return [(key, "key"), (f" {label}", "dim")]


def draw_hints(sheet: Sheet, shell: Shell, hints: Iterable[Hint]) -> None:
    """Draw as many key hints as fit on one line. Each can be clicked."""
    x = 0
    for given in hints:
        line = [(" ", "text"), *hint(shell, given), (" ", "text")]
        if x + width_of(line) > sheet.width:
            return
        command = given if isinstance(given, str) else given[0]
        sheet.part(x, 0, width_of(line), 1).on_click(partial(shell.perform, command))
        x = sheet.line(0, line, x)


def draw_title(sheet: Sheet, subject: Iterable[Line], status: Line) -> None:
    """The top line of a screen, with as many parts of `subject` as fit."""
    title = sheet.part(7, 0, sheet.width - 8)
    room = title.right(0, status) - 2
    title.part(width=room).line(0, fitting(room, subject))
    sheet.tint(0, "bar")
    sheet.put(0, 0, " ktui ", "badge")


def draw_footer(sheet: Sheet, shell: Shell, hints: Iterable[Hint]) -> None:
    always = ("palette", "help", "quit") if sheet.width >= 100 else ("help", "quit")
    left, right = sheet.beside(sheet.width - sum(width_of(hint(shell, name)) + 2 for name in always))
    draw_hints(left, shell, hints)
    draw_hints(right, shell, always)
    sheet.tint(0, "bar")


def draw_long_message(sheet: Sheet, message: Span | None) -> None:
    """Draw a message that is too long for the last line over the lines above it too."""
    if message and len(lines := wrap(message[0], sheet.width - 2, message[1])[:MESSAGE_LINES]) > 1:
        (foot := sheet.part(y=sheet.height - len(lines))).clear()
        foot.part(x=1).lines(lines)
