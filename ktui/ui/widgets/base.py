"""The base classes of screens, pages and dialogs, and `Shell`, the interface through which they use the app."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

from ktui.ui.keymap import Keymap
from ktui.ui.model.background import WorkQueues
from ktui.ui.widgets.cell_grid import Sheet, Span

Hint = str | tuple[str, str]
"""A command to show in the footer, optionally with a label that replaces the keymap's."""


class View:
    hints: tuple[Hint, ...] = ()

    def draw(self, sheet: Sheet) -> None:
        raise NotImplementedError

    def handler(self, command: str) -> Callable[[], None] | None:
        return getattr(self, f"do_{command}", None)

    def type(self, key: str) -> bool:
        """Handle a key before it is looked up as a command. Returns whether the view used it."""
        return False

    def tick(self) -> None:
        """Called a few times a second."""

    def exit_message(self) -> str:
        """What to print after the app has closed."""
        return ""

    def close(self) -> None:
        """Called when the view leaves the screen for good."""


class Shell(Protocol):
    keymap: Keymap
    queues: WorkQueues
    message: Span | None

    def now(self) -> float:
        """Seconds since the epoch."""

    def show_message(self, text: str, role: str = "good") -> None:
        """Show a message for a few seconds."""

    def open(self, dialog: View) -> None: ...

    def dismiss(self) -> None: ...

    def perform(self, command: str) -> None: ...

    def post(self, call: Callable[[], object], urgent: bool = True) -> None:
        """Run `call` on the app's thread, then redraw, at once if `urgent`. Safe to use from any thread."""

    def copy_to_clipboard(self, text: str) -> None: ...

    def leave(self) -> None:
        """Quit, once the requests made so far have reached the engine; at once when asked a second time."""


class Rows(View):
    """A view with a cursor in a list that may be longer than the screen."""

    count = index = top = 0
    page = 1

    def move_to(self, index: int) -> None:
        self.index = max(min(index, self.count - 1), 0)

    def move_across(self, step: int) -> None:
        """Handle the left (-1) and right (+1) keys, in a view that has a use for them."""

    def visible(self, sheet: Sheet, count: int) -> Iterator[tuple[int, Sheet]]:
        """Yield each visible row's index and the line to draw it on, and mark the cursor's line afterwards."""
        self.count, self.page = count, max(sheet.height, 1)
        self.index = max(min(self.index, count - 1), 0)
        self.top = max(min(self.top, self.index, count - self.page), self.index - self.page + 1, 0)
        for y, index in enumerate(range(self.top, min(self.top + sheet.height, count))):
            row = sheet.part(y=y, height=1)
            row.on_click(partial(self.click, index))
            yield index, row.part(x=2)
            if index == self.index:
                row.put(0, 0, "▸", "accent")
                row.tint(0, "cursor")

    def click(self, index: int) -> None:
        if index == self.index and (open_ := self.handler("open")):
            open_()
        else:
            self.move_to(index)

    def do_down(self) -> None:
        self.move_to(self.index + 1)

    def do_up(self) -> None:
        self.move_to(self.index - 1)

    def do_left(self) -> None:
        self.move_across(-1)

    def do_right(self) -> None:
        self.move_across(1)

    def do_page_down(self) -> None:
        self.move_to(self.index + self.page)

    def do_page_up(self) -> None:
        self.move_to(self.index - self.page)

    def do_first(self) -> None:
        self.move_to(0)

    def do_last(self) -> None:
        self.move_to(self.count - 1)
