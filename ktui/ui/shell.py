"""`Shell`, the interface through which screens, pages and the model use the app."""

from collections.abc import Awaitable, Callable
from enum import StrEnum, auto
from typing import ParamSpec, Protocol, cast

from textual.dom import DOMNode
from textual.message import Message
from textual.screen import ModalScreen
from textual.worker import Worker

from ktui.ui.keymap import Keymap
from ktui.ui.text import Span
from ktui.ui.theme import Theme

P = ParamSpec("P")
Hint = str | tuple[str, str]
"""A command to show in the footer, optionally with a label that replaces the keymap's."""
Handler = Callable[[], object]


class WorkerGroup(StrEnum):
    """What one of Textual's workers is for. Quitting waits for `ENGINE` and `PROFILER`."""

    ENGINE = auto()
    PROFILER = auto()
    FOLLOWER = auto()
    ANALYSIS = auto()
    FILES = auto()


class Shell(Protocol):
    """The app, as its parts see it. They cannot import the app, which imports them."""

    keymap: Keymap
    look: Theme
    message: Span | None

    @property
    def status(self) -> Span | None:
        """The message, if it belongs in the status line.

        Warnings and long messages are notifications.
        """

    @property
    def dialog(self) -> ModalScreen[None] | None:
        """The dialog that is open."""

    @property
    def is_in_program(self) -> bool:
        """Whether the study on the screen was opened from its program's screen."""

    def now(self) -> float:
        """Seconds since the epoch."""

    def show_message(self, text: str, role: str = "good") -> None:
        """Show a message for a few seconds."""

    def open(self, dialog: ModalScreen[None]) -> None:
        """Show a dialog, in place of any that is open. A worker posts `ShowDialog` instead."""

    def dismiss(self) -> None:
        """Close the dialog that is open."""

    def draw_when_mounted(self, *mountings: Awaitable[object]) -> None:
        """Finish mounting new widgets before the next key, and show them in one frame."""

    def redraw_soon(self) -> None:
        """Draw a frame without waiting for the timer."""

    def handler(self, command: str) -> Handler | None:
        """The function that carries out a command on the screen under any dialog."""

    def perform(self, command: str) -> None:
        """Carry out a command in the open dialog, or else on the screen."""

    def post_message(self, message: Message) -> bool:
        """Queue one of the messages in `ktui.ui.messages`."""

    def start_worker(
        self,
        group: WorkerGroup,
        work: Callable[P, Awaitable[None]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Worker[None]:
        """Run an async function as a worker. The app reports any error that it raises."""

    def is_working(self, group: WorkerGroup) -> bool:
        """Whether a worker of the group has yet to finish."""

    def copy_to_clipboard(self, text: str) -> None:
        """Ask the terminal to put text on the clipboard."""

    def fail(self, error: BaseException) -> None:
        """End the app with an error."""

    def do_home(self) -> None:
        """Show the home screen."""

    def leave(self) -> None:
        """Quit once all requests have reached the engine, or at once if asked a second time."""


def shell_of(node: DOMNode) -> Shell:
    return cast(Shell, node.app)


class Commands:
    """Something that carries out the command `NAME` with its method `do_NAME`."""

    hints: tuple[Hint, ...] = ()

    def handler(self, command: str) -> Handler | None:
        return getattr(self, f"do_{command}", None)
