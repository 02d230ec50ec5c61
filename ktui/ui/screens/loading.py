"""The loading screen, and the text that says what the user is waiting for."""

import shlex
from collections.abc import Callable
from pathlib import Path

from textual.app import ComposeResult

from ktui.core.errors import KtuiError
from ktui.core.formatting import clock
from ktui.ui.messages import OpeningFailed, StudyOpened
from ktui.ui.modals.quit import QuitQuestion
from ktui.ui.model.loader import Opening
from ktui.ui.screens.base import View
from ktui.ui.shell import Shell, WorkerGroup
from ktui.ui.text import notice
from ktui.ui.threads import in_thread
from ktui.ui.widgets.footer import title_bar
from ktui.ui.widgets.panel import Card, Panel

SLOW_S = 2.0


class WaitStatus:
    """The text of a wait: the current step from `doing`, with its age once it is slow."""

    def __init__(self, shell: Shell, doing: Callable[[], str]) -> None:
        self._shell = shell
        self._doing = doing
        self._step = doing()
        self._since = shell.now()

    def describe(self) -> str:
        now = self._shell.now()
        step = self._doing()
        if step != self._step:
            self._step = step
            self._since = now
        age = f" {clock(now - self._since)}" if now - self._since >= SLOW_S else ""
        return f"{step[:1].upper()}{step[1:]}…{age}" if step else ""


class LoadingScreen(View):
    """Shown while an engine starts or a study is read.

    The user may leave an engine that is still starting. It ends if the app fails meanwhile.
    """

    hints = ("home",)

    def __init__(self, shell: Shell, opening: Opening) -> None:
        super().__init__()
        self._shell = shell
        self._opening = opening
        self._began = shell.now()
        self._wait = WaitStatus(shell, lambda: opening.step)
        self._cancels_on_close = True
        self._has_left = False
        self._is_stopping = False

    def body(self) -> ComposeResult:
        yield Panel(self._header, id="header")
        yield Panel(self._step_card, classes="framed")

    def on_mount(self) -> None:
        # After the frame: reading a large study would share the interpreter with painting it.
        self.call_after_refresh(self._shell.start_worker, WorkerGroup.FILES, self._load)

    def keep_engine(self) -> None:
        """Let the engine outlive this screen, now that the study is open."""
        self._cancels_on_close = False

    def close(self) -> None:
        if self._cancels_on_close:
            self._opening.cancel()

    def do_quit(self) -> None:
        if self._opening.starts_engine:
            question = QuitQuestion(self._shell, "starting", self._leave_running, self._stop)
            self._shell.open(question)
        else:
            self._shell.leave()

    def do_home(self) -> None:
        self.keep_engine()
        self._has_left = True
        self._shell.do_home()
        if self._opening.starts_engine:
            self._shell.show_message("The search goes on starting, and will be listed here.")

    def _leave_running(self) -> None:
        self.keep_engine()
        self._has_left = True
        self._shell.leave()

    def _stop(self) -> None:
        self._is_stopping = True
        self._shell.start_worker(WorkerGroup.ENGINE, in_thread, self._opening.stop)
        self._shell.leave()

    def exit_message(self) -> str:
        if self._has_left and self._opening.starts_engine:
            return f"The search goes on. Reattach: ktui {shlex.quote(self._opening.launch.folder)}"
        return ""

    async def _load(self) -> None:
        try:
            study = await in_thread(self._opening.wait)
        except (KtuiError, OSError) as error:
            if self._is_stopping:
                return
            if self._has_left:
                self._shell.show_message(f"The search did not start. {error}", "bad")
            self._shell.post_message(OpeningFailed(self, error))
        else:
            self._shell.post_message(StudyOpened(self, study, self._opening.options_ignored))

    def _header(self, width: int, height: int) -> Card:
        launch = self._opening.launch
        name = Path(launch.path or launch.folder).name
        phase = "STARTING" if self._opening.starts_engine else "OPENING"
        age = clock(self._shell.now() - self._began)
        status = [(phase, "strong accent"), (f" {age}", "text")]
        return Card([title_bar([[(name, "strong")]], status, width)])

    def _step_card(self, width: int, height: int) -> Card:
        return Card(notice(self._wait.describe(), width, height))
