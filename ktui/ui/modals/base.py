"""Dialogs over the screen: a line to type, a list to pick from and a text to read.

They take each key as it comes, with no focus to hand over, so what is typed ahead on a slow link lands in the dialog.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ktui.core.errors import InputError
from ktui.ui.terminal import clipboard
from ktui.ui.widgets.base import Hint, Rows, Shell, View
from ktui.ui.widgets.cell_grid import Line, Sheet, cells_in, fit, width_of, wrap
from ktui.ui.widgets.footer import draw_hints

Preview = Callable[[str, int], list[Line]]
MAX_TYPED = 2000
PROMPT_WIDTH = 72
FRAME = 6
"""The columns of the screen that a panel's frame and margins take."""


def panel(
    sheet: Sheet, shell: Shell, title: str, size: tuple[int, int], hints: Sequence[Hint], note: str = ""
) -> Sheet:
    """Draw an empty dialog box over the screen and return its inside, of `size` if that fits."""
    sheet.on_click(partial(shell.perform, "back"))
    sheet.fade()
    if shell.message:
        (foot := sheet.part(y=sheet.height - 2)).clear()
        foot.line(1, [shell.message], 1)
    width, height = min(size[0] + 4, sheet.width - 2), min(size[1] + 2, sheet.height - 2)
    outer = sheet.part((sheet.width - width) // 2, min((sheet.height - height) // 2, sheet.height // 4), width, height)
    outer.clear()
    outer.on_click(lambda: None)
    inside = outer.box(title, note, role="accent")
    draw_hints(outer.part(2, height - 1, width - 4), shell, hints)
    return inside


class Field:
    """One line of text being edited, with the keys of a shell."""

    def __init__(self, text: str = "", selected: bool = False) -> None:
        self.text, self._at = text, len(text)
        self._selected = selected and bool(text)
        """Whether the text is selected, so that typing replaces it."""

    def type(self, key: str) -> bool:
        before, after = self.text[: self._at], self.text[self._at :]
        key = " " if key == "space" else key
        if self._selected and (len(key) == 1 or key in ("backspace", "delete")):
            before = after = ""
        edits = {
            "backspace": (before[:-1], after),
            "delete": (before, after[1:]),
            "left": (before[:-1], before[-1:] + after),
            "right": (before + after[:1], after[1:]),
            "home": ("", self.text),
            "ctrl+a": ("", self.text),
            "end": (self.text, ""),
            "ctrl+e": (self.text, ""),
            "ctrl+u": ("", after),
            "ctrl+k": (before, ""),
            "ctrl+w": (before[: before.rstrip().rfind(" ") + 1], after),
        }
        if len(key) != 1 and key not in edits:
            return False
        before, after = edits.get(key, (before + key * (len(self.text) < MAX_TYPED), after))
        self.text, self._at, self._selected = before + after, len(before), False
        return True

    def draw(self, sheet: Sheet, placeholder: str = "") -> None:
        start, at = max(self._at - sheet.width, 0), self._at
        while start < at and cells_in(self.text[start:at]) > sheet.width - 5:
            start += 1
        role = "strong cursor" if self._selected else "strong"
        line = [(self.text[start:at], role), (self.text[at : at + 1] or " ", "caret"), (self.text[at + 1 :], role)]
        sheet.line(0, [("> ", "accent"), *line, ("" if self.text else placeholder, "dim")])


class Prompt(View):
    """A dialog for a line of text. `preview` and `accept` raise InputError for bad text, which keeps it open."""

    def __init__(
        self, shell: Shell, title: str, accept: Callable[[str], object], preview: Preview, field: Field, verb: str
    ) -> None:
        self._shell, self._title, self._accept, self._preview, self._field = shell, title, accept, preview, field
        self.hints = (("open", verb), ("back", "cancel"))
        self._shown: tuple[str, list[Line]] | None = None
        self._width = PROMPT_WIDTH

    def draw(self, sheet: Sheet) -> None:
        if self._width != (width := min(PROMPT_WIDTH, sheet.width - FRAME)):
            self._width, self._shown = width, None
        if self._shown is None or self._shown[0] != self._field.text:
            try:
                self._shown = self._field.text, self._preview(self._field.text.strip(), self._width)
            except InputError as error:
                self._shown = self._field.text, wrap(str(error), self._width, "warn")
        lines = self._shown[1]
        inside = panel(sheet, self._shell, self._title, (self._width, 2 + max(len(lines), 2)), self.hints)
        self._field.draw(inside)
        inside.part(y=2).lines(lines)

    def type(self, key: str) -> bool:
        return self._field.type(key)

    def do_open(self) -> None:
        self._shell.dismiss()
        try:
            self._accept(self._field.text.strip())
        except InputError as error:
            self._shown = self._field.text, wrap(str(error), self._width, "bad")
            self._shell.open(self)


class Choice(NamedTuple):
    label: str
    choose: Callable[[], object]
    key: str = ""
    """A key shown beside the label. In a `Question`, pressing it picks this choice."""
    detail: str = ""


class Question(Rows):
    def __init__(self, shell: Shell, title: str, choices: Sequence[Choice], text: str = "") -> None:
        self._shell, self._title, self._choices, self._text = shell, title, list(choices), text
        self.count = len(choices)
        self.hints = (("open", "choose"), ("back", "cancel"))

    def draw(self, sheet: Sheet) -> None:
        column = max(cells_in(choice.label) for choice in self._choices) + 2
        rows = [
            [(key and f"{key}  ", "key"), (fit(label, column), "text"), (detail, "dim")]
            for label, _, key, detail in self._choices
        ]
        width = max(56, max(map(width_of, rows)) + 2)
        text = [*wrap(self._text, min(width, sheet.width - FRAME)), []] if self._text else []
        inside = panel(sheet, self._shell, self._title, (width, len(text) + len(rows)), self.hints)
        for index, row in self.visible(inside.lines(text), len(rows)):
            row.line(0, rows[index])

    def type(self, key: str) -> bool:
        for index, choice in enumerate(self._choices):
            if key == choice.key:
                self.click(index)
                return True
        return False

    def click(self, index: int) -> None:
        self.index = index
        self.do_open()

    def do_open(self) -> None:
        if self._choices:
            self._shell.dismiss()
            self._choices[self.index].choose()


class Picker(Question):
    """A long list, narrowed by typing."""

    def __init__(self, shell: Shell, title: str, choices: Sequence[Choice]) -> None:
        super().__init__(shell, title, choices)
        self._all, self._field = list(choices), Field()

    def draw(self, sheet: Sheet) -> None:
        inside = panel(sheet, self._shell, self._title, (68, 2 + min(len(self._all), 14)), self.hints)
        self._field.draw(inside, "type to search")
        for index, row in self.visible(inside.part(y=2), len(self._choices)):
            label, _, key, _ = self._choices[index]
            row.part(width=row.right(0, [(f" {key} ", "key")])).put(0, 0, label)
        if not self._choices:
            inside.part(y=2).notice("Nothing matches.")

    def type(self, key: str) -> bool:
        if not self._field.type(key):
            return False
        typed = self._field.text.lower().strip()
        found = [c for c in self._all if all(word in f"{c.label} {c.detail}".lower() for word in typed.split())]
        self._choices = sorted(found, key=lambda c: (c.detail != typed, not c.label.lower().startswith(typed)))
        self.count, self.index = len(found), 0
        return True


class Text(Rows):
    """Lines that scroll."""

    def show(self, sheet: Sheet, lines: Sequence[Line]) -> None:
        height = sheet.height - (len(lines) > sheet.height)
        self.count, self.page = max(len(lines) - height, 0) + 1, max(height - 1, 1)
        self.move_to(self.index)
        below = sheet.lines(lines[self.index : self.index + height])
        if more := self.count - 1 - self.index:
            below.right(0, [(f"▼ {more:,} more", "accent")])


Section = str | Callable[[int], list[Line]]
"""Plain text, or what makes lines for a width."""


class Pager(Text):
    """A dialog that shows one scrolling text, or several as tabs."""

    def __init__(self, shell: Shell, title: str, sections: Mapping[str, Section]) -> None:
        self._shell, self._title = shell, title
        self.replace(sections)

    def replace(self, sections: Mapping[str, Section]) -> None:
        self._sections, self._tab = list(sections.items()) or [("", "There is nothing to show.")], 0
        self._lines: dict[tuple[int, int], list[Line]] = {}

    def draw(self, sheet: Sheet) -> None:
        section, width, tabs = self._sections[self._tab][1], min(sheet.width - FRAME, 132), len(self._sections) > 1
        if (lines := self._lines.get((self._tab, width))) is None:
            lines = wrap(section.rstrip(), width) if isinstance(section, str) else section(width)
            self._lines[self._tab, width] = lines
        hints: list[Hint] = [("right", "next tab")] * tabs
        hints += ["copy"] * isinstance(section, str)
        snug = max(48, cells_in(self._title) + 4, *map(width_of, lines)) if len(lines) < 200 and not tabs else width
        size = snug, sheet.height if tabs else len(lines)
        inside = panel(sheet, self._shell, self._title, size, [*hints, ("back", "close")])
        x = 0
        for index, (name, _) in enumerate(self._sections if tabs else []):
            inside.part(x, 0, len(name) + 2, 1).on_click(partial(self._turn, index))
            x = inside.put(x, 0, f" {name} ", "badge" if index == self._tab else "dim")
        self.show(inside.part(y=2 * tabs), lines)

    def _turn(self, tab: int) -> None:
        self._tab, self.index = tab % len(self._sections), 0

    def move_across(self, step: int) -> None:
        self._turn(self._tab + step)

    do_next_page, do_previous_page = Rows.do_right, Rows.do_left

    def do_open(self) -> None:
        self._shell.dismiss()

    def do_copy(self) -> None:
        if isinstance(text := self._sections[self._tab][1], str):
            clipboard.send(self._shell, text)


def copy(shell: Shell, what: str, text: str) -> None:
    """Copy the text, and show it."""
    clipboard.send(shell, text)
    shell.open(Pager(shell, f"Copied {what}", {"": text}))
