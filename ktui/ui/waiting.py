"""The first frame, shown while an engine starts or a study is read."""

from pathlib import Path

from ktui.ui.feed import Opening
from ktui.ui.sheet import Sheet
from ktui.ui.view import Shell, View, draw_footer, draw_title


class Waiting(View):
    """Leaving ends an engine that is still starting."""

    def __init__(self, shell: Shell, opening: Opening) -> None:
        self._shell, self._opening, self._began, self.is_over = shell, opening, shell.now(), False

    def draw(self, sheet: Sheet) -> None:
        launch, waited = self._opening.launch, self._shell.now() - self._began
        phase = "STARTING" if self._opening.starts_engine else "OPENING"
        draw_title(sheet, [[(Path(launch.path or launch.folder).name, "strong")]], [(phase, "strong accent")])
        doing = "Starting: reading the problem, opening the device and computing the reference."
        doing = doing if self._opening.starts_engine else "Reading the study."
        sheet.part(y=1, height=sheet.height - 2).box("").notice(doing + (f"\n{waited:.0f} s" if waited >= 2 else "\n"))
        draw_footer(sheet.part(y=sheet.height - 1), self._shell, ())

    def close(self) -> None:
        if not self.is_over:
            self.is_over = True
            self._opening.cancel()
