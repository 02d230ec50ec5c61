"""The Textual app: it routes keys to the view on top, and decides when to draw."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial

from rich.color import ColorSystem
from rich.console import COLOR_SYSTEMS
from textual import events
from textual.app import App, ComposeResult
from textual.driver import Driver
from textual.filter import LineFilter

from ktui.client.protocol import LaunchRequest
from ktui.client.study import Study
from ktui.core.errors import InputError, KtuiError
from ktui.ui.config import config_file
from ktui.ui.keymap import Keymap
from ktui.ui.modals.base import MAX_TYPED, Choice, Pager, Picker, Prompt, Question
from ktui.ui.modals.help import open_help, open_palette
from ktui.ui.model.background import WorkQueues
from ktui.ui.model.loader import Opening
from ktui.ui.model.session import ENGINE_QUEUE, PROFILE_QUEUE
from ktui.ui.screens.home import HomeScreen
from ktui.ui.screens.loading import LoadingScreen
from ktui.ui.screens.study import StudyScreen
from ktui.ui.terminal.driver import driver_for
from ktui.ui.theme import DEFAULT, FEW_COLOURS, load_theme, theme_files
from ktui.ui.widgets.base import View
from ktui.ui.widgets.canvas import Canvas
from ktui.ui.widgets.cell_grid import Sheet, Span

TICK_S, CLOCK_S = 0.25, 1.0
LIVE_BYTES_PER_S = 6000
"""Frames that no key caused are delayed so that their output stays under this rate."""
MESSAGE_S = 6.0
SMALLEST = (40, 10)
WHEEL_ROWS, LEFT_BUTTON = 3, 1


class Ktui(App[None]):
    CSS = "Screen { background: ansi_default; overflow: hidden hidden; }"
    ENABLE_COMMAND_PALETTE = ALLOW_SELECT = False
    TITLE = "ktui"

    def __init__(
        self,
        opening: Opening | None,
        theme: str | None = None,
        keymap: Keymap | None = None,
        ascii: bool = False,
        offered: Sequence[LaunchRequest] = (),
    ) -> None:
        super().__init__(driver_class=driver_for(partial(setattr, self, "_terminal")), ansi_color=True)
        self._terminal: Driver | None = None
        self.keymap = keymap or Keymap()
        self.message: Span | None = None
        self.failure: BaseException | None = None
        """What ended the app, for the command to raise."""
        self.view: View = View()
        self.dialog: View | None = None
        self.queues = WorkQueues(self.post, self._report)
        self._colours = COLOR_SYSTEMS.get(self.console.color_system or "", ColorSystem.EIGHT_BIT)
        fitting = FEW_COLOURS if self._colours == ColorSystem.STANDARD else DEFAULT
        self.canvas = Canvas(self._draw, load_theme(theme or fitting, self._colours), ascii)
        self._opening, self._offered = opening, offered
        self._stale = self._frame_asked = self._leaving = False
        self._drawn_at = self._next_frame_at = self._message_until = 0.0

    def compose(self) -> ComposeResult:
        yield self.canvas

    def get_line_filters(self) -> Sequence[LineFilter]:
        """No filters: the theme alone sets colours. Textual's NO_COLOR filter would reach frames but not patches."""
        return ()

    def on_mount(self) -> None:
        self._events = asyncio.get_running_loop()
        if self._opening:
            self._wait_for(self._opening, self.fail)
        else:
            self.do_home()
        self.app_resume_signal.subscribe(self, lambda _: self.do_repaint())
        self.set_interval(TICK_S, self._tick)

    def on_unmount(self) -> None:
        self.view.close()

    async def on_event(self, event: events.Event) -> None:
        """Handle input at once and in order, without passing it through Textual's focus."""
        if isinstance(event, events.Key):
            printable = event.is_printable and event.key != "space" and not event.key.startswith(("ctrl+", "alt+"))
            self._run(partial(self._press, event.character if printable and event.character else event.key))
        elif isinstance(event, events.Paste):
            self._run(partial(self._paste, event.text))
        elif isinstance(event, events.MouseScrollDown | events.MouseScrollUp):
            for _ in range(WHEEL_ROWS):
                self._run(partial(self.perform, "down" if isinstance(event, events.MouseScrollDown) else "up"))
        elif isinstance(event, events.MouseDown) and event.button == LEFT_BUTTON:
            self._run(self.canvas.sheet.click_at(event.x, event.y) or (lambda: None))
        elif not isinstance(event, events.MouseEvent):
            await super().on_event(event)

    def now(self) -> float:
        return time.time()

    def show_message(self, text: str, role: str = "good") -> None:
        self.message, self._message_until = (text, role), time.monotonic() + MESSAGE_S

    def open(self, dialog: View) -> None:
        self.dialog, self.message = dialog, None

    def dismiss(self) -> None:
        self.dialog = None

    def perform(self, command: str) -> None:
        if self.dialog and (handler := self.dialog.handler(command)):
            handler()
        elif self.dialog and command in ("back", "quit", "help"):
            self.dismiss()
        elif not self.dialog and (handler := self._handler(command)):
            handler()

    def post(self, call: Callable[[], object], urgent: bool = True) -> None:
        with contextlib.suppress(RuntimeError):  # The app has closed.
            self._events.call_soon_threadsafe(self.call_later, self._run, call, urgent)

    def leave(self) -> None:
        if self._leaving:
            self.exit()
            return
        self._leaving = True
        if not self.queues.is_idle(PROFILE_QUEUE):
            self.show_message(f"Waiting for the profiler. {self.keymap.key('quit')} again leaves at once.", "warn")
        # A running profile has paused the search, and must finish in order to unpause it.
        self._after(PROFILE_QUEUE, partial(self._after, ENGINE_QUEUE, self.exit))

    def _after(self, queue: str, then: Callable[[], object]) -> None:
        self.queues.run(lambda: None, lambda _: then(), queue=queue)

    do_quit = leave

    def do_home(self) -> None:
        self._show(HomeScreen(self, self._launch, self._offered))

    def do_help(self) -> None:
        open_help(self)

    def do_palette(self) -> None:
        open_palette(self, self._handler)

    def do_repaint(self) -> None:
        self.canvas.refresh()

    def do_suspend(self) -> None:
        self.action_suspend_process()

    def do_theme(self) -> None:
        def apply(name: str) -> None:
            self.canvas.look = load_theme(name, self._colours)
            self.canvas.refresh()
            self.show_message(f'To keep it, put theme = "{name}" in {config_file()}', "text")

        choices = [Choice(name, partial(apply, name)) for name in theme_files()]
        self.open(Question(self, f"Theme, now {self.canvas.look.name}", choices))

    def _handler(self, command: str) -> Callable[[], None] | None:
        return self.view.handler(command) or getattr(self, f"do_{command}", None)

    def _paste(self, text: str) -> None:
        """Type pasted text into an open text field. It is never treated as commands."""
        if isinstance(self.dialog, Prompt | Picker):
            for character in " ".join(text[:MAX_TYPED].split()):
                self.dialog.type(character)

    def _press(self, key: str) -> None:
        command = self.keymap.commands.get(key)
        if _is_too_small(self.canvas.sheet) and command not in ("quit", "suspend"):
            return  # It would act on what cannot be seen.
        if not (self.dialog and self.dialog.type(key)) and command:
            self.perform(command)

    def _show(self, view: View) -> None:
        self.view.close()
        self.view, self.dialog, self.message = view, None, None

    def _launch(self, launch: LaunchRequest) -> None:
        def failed(error: KtuiError) -> None:
            self.do_home()
            self.open(Pager(self, "That did not start", {"": str(error)}))

        self._wait_for(Opening(launch), failed)

    def _wait_for(self, opening: Opening, failed: Callable[[KtuiError], None]) -> None:
        def opened(study: Study) -> None:
            if not waiting.is_over:
                waiting.is_over = True
                self._show(StudyScreen(self, study))
                if opening.options_ignored:
                    self.show_message("The study was running already, so it keeps its original options.", "warn")

        def refused(error: KtuiError) -> None:
            if not waiting.is_over:
                failed(error)

        self._show(waiting := LoadingScreen(self, opening))
        # After the frame: reading a large study would share the interpreter with painting it.
        self.call_after_refresh(self.queues.run, opening.wait, opened, refused)

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.exit()

    def _report(self, error: Exception) -> None:
        """Show an error that the user can act on as a message. Any other is a bug, and ends the app."""
        if isinstance(error, KtuiError | OSError):
            self.show_message(str(error), "warn" if isinstance(error, InputError) else "bad")
        else:
            self.fail(error)

    def _run(self, call: Callable[[], object], urgent: bool = True) -> None:
        try:
            call()
        except Exception as error:
            self._report(error)
        self._stale = True
        if urgent and not self._frame_asked:
            # Keys that arrived together are all handled first, and share one frame.
            self._frame_asked = self.call_later(self.paint)

    def _tick(self) -> None:
        now = time.monotonic()
        try:
            self.view.tick()
        except Exception as error:
            self._report(error)
        if self.message and now > self._message_until:
            self.message, self._stale = None, True
        if now >= self._next_frame_at and (self._stale or now - self._drawn_at >= CLOCK_S - TICK_S / 2):
            self.paint()

    def paint(self) -> None:
        self._stale = self._frame_asked = False
        patch, self._drawn_at = self.canvas.patch(), time.monotonic()
        self._next_frame_at = self._drawn_at + len(patch.encode()) / LIVE_BYTES_PER_S
        if patch and self._terminal:
            self._terminal.write(patch)
            self._terminal.flush()

    def _draw(self, sheet: Sheet) -> None:
        if _is_too_small(sheet):
            sheet.notice("ktui needs a window of at least {} by {}.".format(*SMALLEST))
            return
        try:
            self.view.draw(sheet)
            if self.dialog:
                self.dialog.draw(sheet)
        except Exception as error:
            self.fail(error)


def _is_too_small(sheet: Sheet) -> bool:
    """Whether the window is too small to use. Before the first frame, when it has no width, it is not."""
    return sheet.width > 0 and (sheet.width < SMALLEST[0] or sheet.height < SMALLEST[1])
