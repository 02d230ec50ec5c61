"""The app's commands and their keys.

The bindings, footer, help, palette and docs/keys.md are built from them. A screen, page or dialog
carries out the command `NAME` with its method `do_NAME`. `python -m ktui.ui.keymap` prints
docs/keys.md.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ktui.core.errors import InputError, did_you_mean

NAMED_KEY = re.compile(
    r"((ctrl|alt)\+)+(shift\+)?\w|((ctrl|alt|shift)\+)*"
    r"(up|down|left|right|home|end|pageup|pagedown|tab|enter|escape|space|backspace|delete|insert|f\d\d?)"
)
SHORT_KEYS = {"escape": "esc"}


class Command(NamedTuple):
    name: str
    keys: str
    """The default keys, with spaces between them."""
    label: str
    """The short name shown in the footer."""
    summary: str


GROUPS = {
    "Move": [
        Command("down", "j down", "down", "Next row"),
        Command("up", "k up", "up", "Previous row"),
        Command("left", "h left", "left", "Previous column"),
        Command("right", "l right", "right", "Next column"),
        Command("page_down", "pagedown ctrl+d", "page down", "A screenful down"),
        Command("page_up", "pageup ctrl+u", "page up", "A screenful up"),
        Command("first", "g home", "first", "First row"),
        Command("last", "G end", "last", "Last row"),
        Command("best", "b", "best", "Go to the best schedule, and follow it"),
        Command("previous_shape", "[", "shape", "Previous shape"),
        Command("next_shape", "]", "shape", "Next shape"),
        Command("open", "enter", "open", "Open what is under the cursor"),
        Command("back", "escape", "back", "Go back; clear the marks, or the filter"),
    ],
    "Pages": [
        Command("show_table", "1", "Table", "Table of candidates"),
        Command("show_schedule", "2", "Schedule", "The selected schedule, and its samples"),
        Command("show_failures", "3", "Failures", "Failures by cause, with logs"),
        Command("show_progress", "4", "Progress", "Progress, spread of times and predictions"),
        Command("show_knobs", "5", "Knobs", "The cost of each knob value, and a heat map"),
        Command("show_shapes", "6", "Shapes", "Shape-by-schedule matrix"),
        Command("show_history", "7", "History", "History of revisions, with diffs"),
        Command("show_advice", "8", "Advice", "Advice, notes, workers and the set-up"),
        Command("next_page", "tab", "next page", "Next page"),
        Command("previous_page", "shift+tab", "previous page", "Previous page"),
    ],
    "Steer": [
        Command("pin", "p", "pin", "Pin or unpin"),
        Command("exclude", "x", "exclude", "Exclude, or lift that; skip a program's kernel"),
        Command("exclude_rule", "X", "exclude rule", "Exclude by a rule or a failure's pattern"),
        Command("hold", "H", "hold", "Hold a knob at a value or range"),
        Command("widen", "w", "widen", "Widen a knob: add values to the space"),
        Command("approve", "A", "approve", "Approve a proposal's knobs"),
        Command("retime", "r", "re-time", "Re-time against the best"),
        Command("edit", "n", "edit+try", "Edit the knobs, and try the result next"),
        Command("mark", "space", "mark", "Mark a row, to act on several"),
        Command("undo", "u", "undo", "Undo the latest steering"),
        Command("lift", "U", "lift", "Lift a pin, exclusion, hold or approval"),
        Command("act", "a", "act", "Act on the advice shown"),
    ],
    "View": [
        Command("filter", "/", "filter", "Filter the table by an expression"),
        Command("sort", "s", "sort", "Sort by this column; again to reverse"),
        Command("compare", "c", "compare", "Compare with the best, or with the marked"),
        Command("freeze", "f", "freeze", "Freeze the rows while tuning goes on"),
        Command("listings", "v", "source", "View source, PTX, SASS or assembly"),
        Command("profile", "N", "profile", "Profile with Nsight Compute"),
    ],
    "Output": [
        Command("verify", "V", "verify", "Check a program's winners inside the program"),
        Command("export", "e", "export", "Export the winners as JSON"),
        Command("export_as", "E", "export as", "Export in a format, to a file you name"),
        Command("copy", "y", "copy", "Copy as #define lines; or the command or text"),
        Command("copy_json", "Y", "copy JSON", "Copy as JSON"),
    ],
    "Study": [
        Command("pause", "P", "pause", "Pause the search, or let it go on"),
        Command("extend", "+", "more", "Add trials or time to the budget"),
        Command("strategy", "S", "strategy", "Change the search strategy"),
        Command("finish", "F", "finish", "Finish now and run the final"),
        Command("resume", "R", "resume", "Resume; after an edit, start a new revision"),
        Command("priors", "W", "warm start", "Warm start from a matching study"),
        Command("stop", "Z", "stop", "Stop the engine; it can be resumed"),
    ],
    "App": [
        Command("palette", ": ctrl+p", "commands", "Command palette"),
        Command("help", "? f1", "help", "Help"),
        Command("theme", "T", "theme", "Change the theme"),
        Command("home", "o", "home", "The program, or home; the search goes on"),
        Command("repaint", "ctrl+l", "repaint", "Paint the screen again"),
        Command("suspend", "ctrl+z", "suspend", "Suspend to the shell; the search goes on"),
        Command("quit", "q ctrl+c", "quit", "Quit; the search can go on or stop"),
    ],
}
COMMANDS = {command.name: command for group in GROUPS.values() for command in group}


class Keymap:
    """The default keys with the user's bindings applied.

    A key that the user binds loses its default command.
    """

    def __init__(self, chosen: Mapping[str, object] | None = None) -> None:
        chosen_keys = {name: _keys(name, given) for name, given in (chosen or {}).items()}
        self.commands: dict[str, str] = {}
        """The command of each key."""
        for name, command in COMMANDS.items():
            if name not in chosen_keys:
                self.commands |= dict.fromkeys(command.keys.split(), name)
        taken: dict[str, str] = {}
        for name, keys in chosen_keys.items():
            for key in keys:
                if taken.setdefault(key, name) != name:
                    raise InputError(
                        f"the key {key} is given to both {taken[key]} and {name}. Keep one."
                    )
        self.commands |= taken
        self.bound: dict[str, list[str]] = {name: [] for name in COMMANDS}
        """The keys of each command."""
        for key, name in self.commands.items():
            self.bound[name].append(key)

    def keys(self, name: str) -> list[str]:
        return [SHORT_KEYS.get(key, key) for key in self.bound[name]]

    def key(self, name: str) -> str:
        """The key to show in a hint; for a command with no key, what to type in the palette."""
        return next(iter(self.keys(name)), f":{name}")


def _keys(name: str, given: object) -> list[str]:
    """The keys that config.toml gives a command, as a list or with spaces between them."""
    if name not in COMMANDS:
        raise InputError(f"there is no command {name}. {did_you_mean(name, COMMANDS)}")
    if isinstance(given, str):
        given = given.split()
    keys = given if isinstance(given, list) else [given]
    return [_key(key, name) for key in keys]


def _key(given: object, command: str) -> str:
    """Normalise a key's name: `Ctrl+P` is `ctrl+p`, and `shift+p` is `P`."""
    if isinstance(given, str) and len(given) == 1 and given.isprintable():
        return "space" if given == " " else given
    key = given.lower() if isinstance(given, str) else ""
    key = "escape" if key == "esc" else key
    if re.fullmatch(r"shift\+[a-z]", key):
        return key[-1].upper()
    if not NAMED_KEY.fullmatch(key):
        raise InputError(
            f"{given!r}, for {command}, is not a key. Write one like 'p', 'ctrl+p' or 'f2'."
        )
    return key


def reference() -> str:
    lines = [
        "# Keys",
        "",
        "`?` shows this list in the app, and `:` finds any command by name. To change a key, "
        "give the command's name",
        "in `config.toml`: see [the app](app.md#themes-and-keys-of-your-own).",
    ]
    for group, commands in GROUPS.items():
        lines += ["", f"## {group}", "", "| Keys | Does | Name |", "|---|---|---|"]
        for command in commands:
            keys = " ".join(f"`{key}`" for key in command.keys.split())
            lines.append(f"| {keys} | {command.summary} | `{command.name}` |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
