"""The Textual app: its screens and dialogs, and the handlers of its keys and messages.

Every key has a priority binding, whose action Textual runs in the app's own message loop. So keys
are handled strictly in order, and one that was typed ahead reaches the screen that the key before
it opened.
"""

import contextlib
import string
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial

from textual import events
from textual.actions import SkipAction
from textual.app import App
from textual.binding import Binding
from textual.driver import Driver
from textual.filter import LineFilter
from textual.notifications import SeverityLevel
from textual.screen import ModalScreen
from textual.widgets import Input
from textual.worker import Worker, WorkerState

from ktui.client.protocol import LaunchRequest
from ktui.core.errors import InputError, KtuiError
from ktui.core.formatting import plain
from ktui.ui.bindings import textual_keymap
from ktui.ui.config import config_file
from ktui.ui.keymap import Keymap
from ktui.ui.messages import (
    CloseDialog,
    OpeningFailed,
    Redraw,
    RowClicked,
    RunCommand,
    ShowDialog,
    StudyOpened,
)
from ktui.ui.modals.dialog import Dialog
from ktui.ui.modals.help import HelpDialog
from ktui.ui.modals.pager import Pager
from ktui.ui.modals.palette import Palette
from ktui.ui.modals.prompt import MAX_TYPED
from ktui.ui.modals.question import Choice, Question
from ktui.ui.modals.quit import QuitQuestion
from ktui.ui.model.loader import Opening, ProgramOpening
from ktui.ui.model.program_session import ProgramSession
from ktui.ui.screens.base import View, is_too_small
from ktui.ui.screens.home import HomeScreen
from ktui.ui.screens.loading import LoadingScreen
from ktui.ui.screens.program import ProgramScreen
from ktui.ui.screens.study import StudyScreen
from ktui.ui.shell import Commands, Handler, P, WorkerGroup
from ktui.ui.styling import textual_theme
from ktui.ui.terminal.driver import TerminalDriver
from ktui.ui.terminal.filters import AsciiOnly, ThemeColours
from ktui.ui.text import Span, cells_in
from ktui.ui.theme import DEFAULT, FEW_COLOURS, load_theme, theme_files
from ktui.ui.widgets.panel import redraw

TICK_S = 0.5
"""How often new results are drawn. A shorter time would send too much over a slow link."""
MESSAGE_S = 6.0
WHEEL_ROWS = 3
SEVERITIES: dict[str, SeverityLevel] = {"warn": "warning", "bad": "error"}


class Ktui(App[None], inherit_bindings=False):
    """The app. It starts on the study that `opening` loads, or else on the home screen."""

    BINDINGS = [
        Binding(key, f"shortcut('{key}')", priority=True)
        for key in string.ascii_lowercase + string.digits
    ]
    CSS_PATH = "app.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (64, "-medium"), (110, "-wide")]
    VERTICAL_BREAKPOINTS = [(0, "-low"), (19, "-short"), (29, "-tall")]
    ENABLE_COMMAND_PALETTE = False  # Its key is in the table of commands, with the others.
    ALLOW_SELECT = False
    AUTO_FOCUS = "Input"
    TITLE = "ktui"

    def __init__(
        self,
        opening: Opening | ProgramOpening | None,
        theme: str | None = None,
        keymap: Keymap | None = None,
        ascii: bool = False,
    ) -> None:
        super().__init__(ansi_color=True)
        self.animation_level = "none"
        self.keymap = keymap or Keymap()
        self.message: Span | None = None
        self.failure: BaseException | None = None
        """What ended the app, for the command to raise."""
        self.exit_message = ""
        """What to print after the app has closed."""
        self.view = View()
        """The screen under any dialog."""
        self._opening = opening
        self._program: ProgramSession | None = None
        """The program whose screen, or one of whose kernels, is shown."""
        self._ascii = ascii
        self._has_shown_home = False
        self._is_leaving = False
        self._ticks = 0
        self._notification: Span | None = None
        self._message_expires_at = 0.0
        default_theme = FEW_COLOURS if self.console.color_system == "standard" else DEFAULT
        self._use_theme(theme or default_theme)

    def get_driver_class(self) -> type[Driver]:
        return TerminalDriver

    def get_line_filters(self) -> Sequence[LineFilter]:
        """The theme alone sets colours: NO_COLOR has been taken into account in choosing it."""
        return self._line_filters

    def on_mount(self) -> None:
        self.set_keymap(textual_keymap(self.keymap))
        if isinstance(self._opening, ProgramOpening):
            self._open_program(self._opening)
        elif self._opening:
            self._show(LoadingScreen(self, self._opening))
        else:
            self.do_home()
        self.app_resume_signal.subscribe(self, lambda _: self.do_repaint())
        self.set_interval(TICK_S, self._tick)

    def on_unmount(self) -> None:
        self.view.close()
        self.exit_message = self.view.exit_message()

    def on_resize(self) -> None:
        self.redraw_soon()

    def on_mouse_scroll_down(self) -> None:
        for _ in range(WHEEL_ROWS):
            self.action_command("down")

    def on_mouse_scroll_up(self) -> None:
        for _ in range(WHEEL_ROWS):
            self.action_command("up")

    async def on_event(self, event: events.Event) -> None:
        """Put typed and pasted text straight into the focused field.

        In the field's own queue of messages, the text could be overtaken by a later Enter.
        """
        if not isinstance(event, events.Key | events.Paste) or not self.is_running:
            await super().on_event(event)
            return
        text = _typed_text(event)
        field = self.focused
        if text and isinstance(field, Input):
            field.replace(text, *field.selection)
        elif isinstance(event, events.Key):
            await super().on_event(event)
        self.redraw_soon()

    def action_shortcut(self, key: str) -> None:
        """Give a letter or digit to the open dialog, if it has its own use for that key."""
        dialog = self.dialog
        if not isinstance(dialog, Dialog) or is_too_small(self.size):
            raise SkipAction
        handler = dialog.shortcut(key)
        if handler is None:
            raise SkipAction
        with self._user_input():
            handler()

    def action_command(self, command: str) -> None:
        if not self.is_running:
            return
        if is_too_small(self.size) and command not in ("quit", "suspend"):
            return  # The command would act on what cannot be seen.
        with self._user_input():
            self.perform(command)

    def on_run_command(self, message: RunCommand) -> None:
        self.action_command(message.command)

    def on_row_clicked(self, message: RowClicked) -> None:
        with self._user_input():
            message.cursor.click(message.index)

    def on_show_dialog(self, message: ShowDialog) -> None:
        if self.is_running and message.replaces in (None, self.dialog):
            self.open(message.dialog)

    def on_close_dialog(self, message: CloseDialog) -> None:
        if message.dialog is self.dialog:
            self.dismiss()

    def on_study_opened(self, message: StudyOpened) -> None:
        if not self.is_running or message.loading_screen is not self.view:
            return
        message.loading_screen.keep_engine()
        was_quitting = isinstance(self.dialog, QuitQuestion)
        with self._user_input():
            self._show(StudyScreen(self, message.study))
            if was_quitting:
                self.perform("quit")  # The user's answer may be on its way.
        if message.options_ignored:
            text = "The study was running already, so it keeps its original options."
            self.show_message(text, "warn")

    def on_opening_failed(self, message: OpeningFailed) -> None:
        if not self.is_running or message.loading_screen is not self.view:
            return
        if not self._has_shown_home and not self._program:
            self.fail(message.error)
            return
        self.do_home()
        self.post_message(ShowDialog(Pager(self, "That did not start", {"": str(message.error)})))

    def on_worker_state_changed(self, message: Worker.StateChanged) -> None:
        error = message.worker.error
        if message.state == WorkerState.ERROR and error:
            self._report(error)
        if self._is_leaving:
            self._exit_if_done()

    def on_redraw(self) -> None:
        self.paint()

    @property
    def dialog(self) -> ModalScreen[None] | None:
        screens = self.screen_stack
        if screens and isinstance(screens[-1], ModalScreen):
            return screens[-1]
        return None

    @property
    def status(self) -> Span | None:
        if self.message is None or self.dialog:
            return None
        text, role = self.message
        if role in SEVERITIES or cells_in(text) > self.size.width - 2:
            return None
        return self.message

    @property
    def is_in_program(self) -> bool:
        return self._program is not None

    def now(self) -> float:
        return time.time()

    def show_message(self, text: str, role: str = "good") -> None:
        self.message = (text, role)
        self._message_expires_at = time.monotonic() + MESSAGE_S

    def open(self, dialog: ModalScreen[None]) -> None:
        self.dismiss()
        self.message = None
        self._notify_of(None)
        self.draw_when_mounted(self.push_screen(dialog))

    def dismiss(self) -> None:
        if self.dialog:
            self.pop_screen()

    def draw_when_mounted(self, *mountings: Awaitable[object]) -> None:
        self.call_next(self._mount_and_draw, mountings)

    def redraw_soon(self) -> None:
        self.post_message(Redraw())

    def handler(self, command: str) -> Handler | None:
        return self.view.handler(command) or getattr(self, f"do_{command}", None)

    def perform(self, command: str) -> None:
        dialog = self.dialog
        if command == "quit" and self._program and not dialog:
            self._return_to_program()  # It is the whole program's search that goes on or stops.
        receiver = dialog if isinstance(dialog, Commands) else self
        handler = receiver.handler(command)
        if handler:
            handler()
        elif command in ("back", "quit", "help"):
            self.dismiss()

    def start_worker(
        self,
        group: WorkerGroup,
        work: Callable[P, Awaitable[None]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Worker[None]:
        async def run() -> None:
            await work(*args, **kwargs)

        return self.run_worker(run, group=group, exit_on_error=False)

    def is_working(self, group: WorkerGroup) -> bool:
        return any(worker.group == group and not worker.is_finished for worker in self.workers)

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.exit()

    def leave(self) -> None:
        if self._is_leaving:
            self.exit()
            return
        self._is_leaving = True
        if self.is_working(WorkerGroup.PROFILER):
            key = self.keymap.key("quit")
            self.show_message(f"Waiting for a run to end. {key} again leaves at once.", "warn")
        self._exit_if_done()

    def do_quit(self) -> None:
        self.leave()

    def do_home(self) -> None:
        """Go up: from a kernel to its program, and from anything else to the home screen."""
        if self._program and not isinstance(self.view, ProgramScreen):
            self._show(ProgramScreen(self._program, self._launch))
            return
        if self._program:
            self._program.close()
            self._program = None
        self._has_shown_home = True
        self._show(HomeScreen(self, self._launch, self._open_program))

    def do_help(self) -> None:
        if not self.is_screen_installed("help"):
            self.install_screen(HelpDialog(self), "help")
        self.open(self.get_screen("help", HelpDialog))

    def do_palette(self) -> None:
        self.open(Palette(self))

    def do_repaint(self) -> None:
        if self.is_running:
            self.screen.refresh()

    def do_suspend(self) -> None:
        self.action_suspend_process()

    def do_theme(self) -> None:
        choices = [Choice(name, partial(self._try_theme, name)) for name in theme_files()]
        self.open(Question(self, f"Theme, now {self.look.name}", choices))

    def paint(self, advance: bool = True) -> None:
        """Bring the widgets up to date. Each has Textual send only its lines that changed.

        With `advance`, the cursor may also follow a new best. That would change what a key that
        is still queued acts on.
        """
        if not self.is_running:
            return
        try:
            if advance:
                self.view.advance()
            for screen in self.screen_stack[1:]:
                redraw(screen)
        except Exception as error:
            self.fail(error)
        self._notify_of(None if self.status else self.message)

    def _tick(self) -> None:
        if not self.is_running:
            return
        if time.monotonic() > self._message_expires_at:
            self.message = None
        try:
            self.view.tick()
        except Exception as error:
            self._report(error)
        self._ticks += 1
        # Any change behind a dialog makes Textual send the whole screen, so draw half as often.
        if not self.dialog or self._ticks % 2 == 0:
            self.redraw_soon()

    async def _mount_and_draw(self, mountings: Sequence[Awaitable[object]]) -> None:
        with self.batch_update():
            for mounting in mountings:
                await mounting
            self.paint(advance=False)
        self.do_repaint()
        self.redraw_soon()

    def _notify_of(self, message: Span | None) -> None:
        """Make `message` the only notification on the screen."""
        if message is self._notification:
            return
        self._notification = message
        self.clear_notifications()
        if message:
            text, role = message
            severity = SEVERITIES.get(role, "information")
            # It is cleared with the message, long before its own timeout.
            self.notify(plain(text), severity=severity, timeout=10 * MESSAGE_S, markup=False)

    def _try_theme(self, name: str) -> None:
        self._use_theme(name)
        self.show_message(f'To keep it, put theme = "{name}" in {config_file()}', "text")

    def _use_theme(self, name: str) -> None:
        self.look = load_theme(name)
        self._line_filters: list[LineFilter] = [ThemeColours(self.look)]
        if self._ascii:
            self._line_filters.append(AsciiOnly())
        theme = textual_theme(self.look)
        self.register_theme(theme)
        self.theme = theme.name

    def _show(self, view: View) -> None:
        """Replace the screen, and close any dialog."""
        self.dismiss()
        self.view.close()
        self.view = view
        self.message = None
        # The first screen of the stack is Textual's own.
        if len(self.screen_stack) > 1:
            self.draw_when_mounted(self.switch_screen(view))
        else:
            self.draw_when_mounted(self.push_screen(view))

    def _open_program(self, opening: ProgramOpening) -> None:
        self._program = ProgramSession(self, opening)
        self._show(ProgramScreen(self._program, self._launch))

    def _return_to_program(self) -> None:
        if not isinstance(self.view, ProgramScreen):
            self.do_home()

    def _launch(self, launch: LaunchRequest) -> None:
        self._show(LoadingScreen(self, Opening(launch)))

    def _exit_if_done(self) -> None:
        # A running profile has paused the search, and must finish in order to unpause it.
        if not self.is_working(WorkerGroup.ENGINE) and not self.is_working(WorkerGroup.PROFILER):
            self.exit()

    @contextlib.contextmanager
    def _user_input(self) -> Iterator[None]:
        """Report any error from handling a key or a click, and then draw its effect."""
        try:
            yield
        except Exception as error:
            self._report(error)
        self.redraw_soon()

    def _report(self, error: BaseException) -> None:
        """Show an error that the user can act on. Any other is a bug, and ends the app."""
        if isinstance(error, InputError):
            self.show_message(str(error), "warn")
        elif isinstance(error, KtuiError | OSError):
            self.show_message(str(error), "bad")
        else:
            self.fail(error)


def _typed_text(event: events.Key | events.Paste) -> str:
    """The text that a key or a paste puts into a field, on one line and with no escape codes."""
    if isinstance(event, events.Paste):
        words = event.text[:MAX_TYPED].split()
        return plain(" ".join(words))
    if event.is_printable and event.character:
        return event.character
    return ""
