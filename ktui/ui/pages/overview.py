"""The first page: the table of trials, with summaries of three other pages."""

from functools import partial

from textual.app import ComposeResult
from textual.containers import Vertical

from ktui.ui.model.session import Row
from ktui.ui.pages.base import Page
from ktui.ui.pages.failures import Failures
from ktui.ui.pages.schedule import strip_card, summary_card
from ktui.ui.shell import Handler, Hint
from ktui.ui.widgets.panel import Panel
from ktui.ui.widgets.progress_charts import BestSoFar
from ktui.ui.widgets.trial_table.table import Table

SCHEDULE_HINTS: tuple[Hint, ...] = ("pin", "exclude", "retime", "export", "edit", "compare")


class Overview(Page):
    hints = (*SCHEDULE_HINTS, "filter", "sort", "mark", "pause", "freeze", "exclude_rule", "hold")

    def __init__(self, table: Table, failures: Failures) -> None:
        super().__init__(table.session)
        self._table = table
        self._failures = failures
        self._causes = Panel(
            failures.summary, id="failure-summary", classes="framed", link="show_failures"
        )

    def compose(self) -> ComposeResult:
        session = self.session
        table = self._table
        with Vertical():
            yield table
            yield Panel(
                lambda *size: strip_card(session, table.current, *size),
                id="strip",
                link="show_schedule",
            )
            yield self._causes
        with Vertical(id="beside-table"):
            yield Panel(
                lambda *size: summary_card(session, table.current, *size),
                classes="framed",
                link="show_schedule",
            )
            yield BestSoFar(session, "Best so far", id="best-summary", link="show_progress")

    def catch_up(self) -> None:
        self._failures.catch_up()
        self._causes.styles.height = self._failures.count + 2
        self._causes.set_class(not self._failures.count, "-empty")

    def chosen(self) -> list[Row]:
        return self._table.chosen()

    def handler(self, command: str) -> Handler | None:
        if command == "open":
            return partial(self.shell.perform, "show_schedule")
        return self._table.handler(command)
