"""The first page: the table of trials, with summaries of the selected schedule, the failures and the progress."""

from collections.abc import Callable
from functools import partial

from ktui.ui.model.session import Row
from ktui.ui.pages.base import Page
from ktui.ui.pages.failures import Failures
from ktui.ui.pages.progress import draw_best_so_far
from ktui.ui.pages.schedule import draw_strip, draw_summary
from ktui.ui.widgets.base import Hint
from ktui.ui.widgets.cell_grid import Sheet
from ktui.ui.widgets.trial_table.table import Table

WIDE, TALL = 110, 24
STRIP_HEIGHT, ROOM_FOR_STRIP = 4, 14
SCHEDULE_HINTS: tuple[Hint, ...] = ("pin", "exclude", "retime", "export", "edit", "compare")


class Overview(Page):
    hints = (*SCHEDULE_HINTS, "filter", "sort", "mark", "pause", "freeze", "exclude_rule", "hold")

    def __init__(self, table: Table, failures: Failures) -> None:
        super().__init__(table.session)
        self._table, self._failures = table, failures

    def chosen(self) -> list[Row]:
        return self._table.chosen()

    def handler(self, command: str) -> Callable[[], None] | None:
        return partial(self.shell.perform, "show_schedule") if command == "open" else self._table.handler(command)

    def draw(self, sheet: Sheet) -> None:
        session, row = self.session, self._table.current
        if sheet.width < WIDE or sheet.height < TALL:
            table, strip = sheet.above(sheet.height - (STRIP_HEIGHT if sheet.height >= ROOM_FOR_STRIP else 0))
            self._table.draw(table)
            draw_strip(self._link(strip, "show_schedule").part(1, 0, strip.width - 2), session, row)
            return
        self._failures.catch_up()
        left, right = sheet.beside(sheet.width - max(40, sheet.width * 35 // 100))
        lower = max(9, sheet.height // 4)
        table, failures = left.above(sheet.height - min(max(self._failures.count, 1) + 2, lower))
        schedule, progress = right.above(sheet.height - lower)
        self._table.draw(table)
        self._failures.draw_summary(self._link(failures, "show_failures"))
        draw_summary(self._link(schedule, "show_schedule"), session, row)
        draw_best_so_far(self._link(progress, "show_progress"), session, self.labelled("Best ms"), by_time=False)

    def _link(self, sheet: Sheet, command: str) -> Sheet:
        sheet.on_click(partial(self.shell.perform, command))
        return sheet
