"""The dialog that asks what becomes of a search when the user quits."""

from collections.abc import Callable

from ktui.ui.modals.question import Choice, Question
from ktui.ui.shell import Shell


class QuitQuestion(Question):
    def __init__(
        self, shell: Shell, doing: str, keep: Callable[[], None], stop: Callable[[], None]
    ) -> None:
        """`doing` says how far the search is, such as "starting"."""
        choices = [
            Choice("Keep it running", keep, "k", "`ktui` attaches again"),
            Choice("Stop it", stop, "s", "it can be resumed"),
        ]
        text = f"The search is {doing}. Keep it running, or stop it?"
        super().__init__(shell, "Quit", choices, text)

    def do_quit(self) -> None:
        """A second quit picks the first choice, which keeps the search running."""
        self.click(0)
