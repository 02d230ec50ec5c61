"""The loading screen, and the text that says what the user is waiting for."""

from collections.abc import Callable
from pathlib import Path

from ktui.core.formatting import clock
from ktui.ui.model.loader import Opening
from ktui.ui.widgets.base import Shell, View
from ktui.ui.widgets.cell_grid import Sheet
from ktui.ui.widgets.footer import draw_footer, draw_title

SLOW_S = 2.0


class WaitStatus:
    """The text of a wait: the current step from `doing`, with its age once it is slow."""

    def __init__(self, shell: Shell, doing: Callable[[], str]) -> None:
        self._shell, self._doing = shell, doing
        self._step, self._since = doing(), shell.now()

    def describe(self) -> str:
        now, step = self._shell.now(), self._doing()
        if step != self._step:
            self._step, self._since = step, now
        age = f" {clock(now - self._since)}" if now - self._since >= SLOW_S else ""
        return f"{step[:1].upper()}{step[1:]}…{age}" if step else ""


class LoadingScreen(View):
    """Shown while an engine starts or a study is read. Leaving ends an engine that is still starting."""

    def __init__(self, shell: Shell, opening: Opening) -> None:
        self._shell, self._opening, self._began, self.is_over = shell, opening, shell.now(), False
        self._wait = WaitStatus(shell, lambda: opening.step)

    def draw(self, sheet: Sheet) -> None:
        launch, phase = self._opening.launch, "STARTING" if self._opening.starts_engine else "OPENING"
        status = [(phase, "strong accent"), (f" {clock(self._shell.now() - self._began)}", "text")]
        draw_title(sheet, [[(Path(launch.path or launch.folder).name, "strong")]], status)
        sheet.part(y=1, height=sheet.height - 2).box("").notice(self._wait.describe())
        draw_footer(sheet.part(y=sheet.height - 1), self._shell, ())

    def close(self) -> None:
        if not self.is_over:
            self.is_over = True
            self._opening.cancel()
