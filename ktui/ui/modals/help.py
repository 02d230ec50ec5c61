"""The help dialog and the command palette, both built from the keymap's commands."""

from collections.abc import Callable
from functools import partial
from itertools import zip_longest

from ktui.ui.keymap import COMMANDS, GROUPS
from ktui.ui.modals.base import Choice, Pager, Picker
from ktui.ui.widgets.base import Shell
from ktui.ui.widgets.cell_grid import Line, Span, width_of

COLUMN, KEYS = 57, 10
MARKS = (("*", "pin", "pinned"), ("x", "bad", "excluded"), ("=", "good", "tied with the best"), ("+", "key", "marked"))
LEGEND: list[Line] = [
    [span for mark, role, meaning in MARKS for span in ((mark, role), (f" {meaning}  ", "text"))],
    [("Faint knob values are the same as the best's.", "dim")],
    [],
]


def open_help(shell: Shell) -> None:
    def lines(width: int) -> list[Line]:
        blocks = {group: _block(shell, group) for group in GROUPS}
        left = [line for group in ("Steer", "View", "Output", "Study") for line in blocks.pop(group)]
        right = [line for block in blocks.values() for line in block]
        if width < 2 * COLUMN:
            return LEGEND + left + right
        pairs = zip_longest(LEGEND + left, right, fillvalue=list[Span]())
        return [[*first, (" " * (COLUMN - width_of(first)), "text"), *second] for first, second in pairs]

    shell.open(Pager(shell, "Keys", {"": lines}))


def open_palette(shell: Shell, available: Callable[[str], object]) -> None:
    moves = {command.name for command in GROUPS["Move"][:8]} | {"open", "back", "palette"}
    ordered = sorted(COMMANDS.values(), key=lambda command: command in GROUPS["Move"] + GROUPS["Pages"])
    choices = [
        Choice(c.summary, partial(shell.perform, c.name), " ".join(shell.keymap.keys(c.name)[:1]), c.name)
        for c in ordered
        if c.name not in moves and available(c.name)
    ]
    shell.open(Picker(shell, "Commands", choices))


def _block(shell: Shell, group: str) -> list[Line]:
    keys = [" ".join(shell.keymap.keys(command.name)) for command in GROUPS[group]]
    keys = [both if len(both) < KEYS else both.partition(" ")[0] for both in keys]
    rows = [[(f"{key} ".ljust(KEYS), "key"), (c.summary, "text")] for key, c in zip(keys, GROUPS[group], strict=True)]
    return [[(group, "title")], *rows, []]
