"""What a page of the study screen is."""

from collections.abc import Iterable

from ktui.ui.model.session import Row, Session
from ktui.ui.widgets.base import Hint, Rows


class Page(Rows):
    def __init__(self, session: Session) -> None:
        self.session, self.shell = session, session.shell

    def chosen(self) -> list[Row]:
        """The schedules that a key acts on. A page that shows none has none, so a key cannot hit an unseen row."""
        return []

    def footer(self) -> Iterable[Hint]:
        return self.hints

    def labelled(self, title: str) -> str:
        return f"{title}, {label}" if (label := self.session.timing_label) else title
