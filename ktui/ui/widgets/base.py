"""What screens, pages and dialogs have in common, and what they ask of the app."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

from ktui.ui.keymap import Keymap
from ktui.ui.model.background import Lanes
from ktui.ui.widgets.cell_grid import Sheet, Span

Hint = str | tuple[str, str]
"""A command for the footer, with another label where the table's does not say enough."""


class View:
    hints: tuple[Hint, ...] = ()

    def draw(self, sheet: Sheet) -> None:
        raise NotImplementedError

    def handler(self, command: str) -> Callable[[], None] | None:
        return getattr(self, f"do_{command}", None)

    def type(self, key: str) -> bool:
        """Offered each key before it counts as a command. Returns whether the view took it."""
        return False

    def tick(self) -> None:
        """Called a few times a second."""

    def farewell(self) -> str:
        """What to print after the app has closed."""
        return ""

    def close(self) -> None:
        """The view has left the screen for good."""


class Shell(Protocol):
    keymap: Keymap
    lanes: Lanes
    message: Span | None

    def now(self) -> float:
        """Seconds since the epoch."""

    def say(self, text: str, role: str = "good") -> None:
        """Show a message for a few seconds."""

    def open(self, dialog: View) -> None: ...

    def dismiss(self) -> None: ...

    def perform(self, command: str) -> None: ...

    def post(self, call: Callable[[], object], urgent: bool = True) -> None:
        """From any thread: call this on the app's, then draw, at once if it is urgent."""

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
        """Each row in view and the line to draw it on, which is then marked if the cursor is there."""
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
