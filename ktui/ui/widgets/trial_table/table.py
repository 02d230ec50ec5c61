"""The table of trials.

Its cursor is a schedule and not a line number, so it stays on it while rows move.
"""

from typing import NamedTuple

from textual import events

from ktui.core.formatting import clock, counted
from ktui.core.states import Stage
from ktui.core.study.candidate import Candidate
from ktui.core.study.live_status import Job
from ktui.ui.messages import RunCommand
from ktui.ui.modals.prompt import Prompt
from ktui.ui.model.session import Row, Session
from ktui.ui.text import BLANK, Line, Span, fit, notice, tint, wrap
from ktui.ui.widgets.cursor import Cursor
from ktui.ui.widgets.panel import Card, Panel
from ktui.ui.widgets.trial_table.columns import (
    Column,
    closeness,
    filter_names,
    is_excluded,
    make_filter,
    note,
    varying_columns,
)
from ktui.ui.widgets.trial_table.row_index import RowIndex

FIXED = 3
"""The columns on the left that never scroll."""
TIME_COLUMN = 1
GUTTER = 3
STAGES = (Stage.RUNNING, Stage.READY, Stage.COMPILING, Stage.QUEUED)
SLOW_S = 5.0
DIVIDER = " above: the final, on fresh samples; below: the rest "


class PlacedColumn(NamedTuple):
    """A column that is in view."""

    number: int
    """Its place among all columns."""
    x: int
    column: Column


class Table(Cursor, Panel):
    """The trials of the current shape, with the queue of jobs below them."""

    def __init__(self, session: Session) -> None:
        super().__init__(classes="framed flush")
        self.session = session
        self.shell = session.shell
        self.top = 0
        self.rows = RowIndex(session)
        self.cursor: str | None = None
        self.following = True
        """Whether the cursor jumps to each new best, as it does until a key moves it or acts on its
        row.
        """
        self.marks: dict[str, None] = {}
        self._column_name = ""
        """The column that the cursor is on. Its place changes as other columns begin to vary."""
        self._first_scrolled = FIXED
        self._line = 0
        self._frozen_jobs: list[Job] = []
        self._heads: list[PlacedColumn] = []
        self._ids: dict[int, str] = {}
        """The schedule on each line as last drawn, which is what a click means."""

    @property
    def current(self) -> Row | None:
        return self.rows.row(self.cursor) if self.cursor else None

    @property
    def knob(self) -> str:
        """The knob that the column cursor is on; empty for any other column."""
        return self.column.name if self.column.is_knob else ""

    @property
    def column(self) -> Column:
        every = varying_columns(self.session)
        return every[self._column_place(every)]

    def _column_place(self, every: list[Column]) -> int:
        names = [column.name for column in every]
        return names.index(self._column_name) if self._column_name in names else TIME_COLUMN

    def chosen(self) -> list[Row]:
        """The marked rows, or else the current one. Acting on them stops following the best."""
        self.following = False
        row = self.current
        return self.marked() or ([row] if row else [])

    def marked(self) -> list[Row]:
        return list(filter(None, map(self.rows.row, self.marks)))

    def catch_up(self, follow: bool) -> None:
        """Update the rows and cursor.

        Only drawing may `follow` the best: a key acts on the row last seen.
        """
        rows = self.rows
        best = self.session.best
        rows.hold(self.cursor)
        rows.catch_up()
        if follow and self.following and not rows.frozen:
            self.cursor = best.id if best and rows.find(best.id) is not None else None
            self.index = 0
            self.top = 0
        found = rows.find(self.cursor) if self.cursor else None
        self.count = len(rows)
        self.index = min(self.index, self.count - 1) if found is None else found
        self.cursor = rows[max(self.index, 0)].id if self.count else None
        rows.hold(self.cursor)
        if self.top:
            # The cursor's row stays on its line while rows arrive above it.
            self.top = max(self.index - self._line, 1)

    def card(self, width: int, height: int) -> Card:
        session = self.session
        jobs = self._frozen_jobs if self.rows.frozen else session.jobs
        shown = self._columns_in(width)
        self._heads = shown
        queue_height = 0
        if height > 7 and (jobs or session.activity):
            queue_height = 4 if height > 16 else 2
        room = max(height - 1 - queue_height, 0)
        body = self._body(shown, width, room) or notice(self._why_empty(), width, room)
        lines = [self._head_line(shown), *body, *[BLANK] * (room - len(body))]
        if queue_height:
            waiting = [job for job in jobs if job.stage in STAGES]
            waiting.sort(key=lambda job: STAGES.index(job.stage))
            lines.append([("·" * width, "border")])
            lines += [self._row_line(job, shown) for job in waiting[: queue_height - 1]]
        tally = self._tally(jobs)
        foot = [(tally, "dim")] if tally else []
        return Card(lines, session.labelled("Candidates"), self._note(), foot)

    def _body(self, shown: list[PlacedColumn], width: int, room: int) -> list[Line]:
        """The rows that fit in `room` lines, with a divider below the finalists."""
        rows = self.rows
        divider = rows.after_finalists if room > 2 else None
        self.count = len(rows)
        self.screenful = max(room if divider is None else room - 1, 1)
        self.top = max(min(self.top, self.count - self.screenful), 0)
        if divider is not None and not self.top <= divider < self.top + room:
            divider = None
        row_room = room if divider is None else room - 1
        indexes = list(range(self.top, min(self.top + row_room, self.count)))
        marker = "▸"
        if indexes and self.index > indexes[-1]:
            # The cursor's row was pushed out of view: show it on the last line.
            indexes[-1] = self.index
            marker = "▼"
        lines: list[Line] = []
        self._ids = {}
        for place, index in enumerate(indexes):
            if self.top + place == divider:
                rest = "─" * (width - GUTTER - len(DIVIDER))
                lines.append([("─" * GUTTER, "border"), (DIVIDER, "dim"), (rest, "border")])
            line = self._row_line(rows[index], shown)
            if index == self.index:
                self._line = place
                line = tint([(marker, "accent"), *line[1:]], "cursor", width)
            lines.append(line)
            self._ids[len(lines)] = rows[index].id
        return lines

    def on_click(self, event: events.Click) -> None:
        clicked = event.get_content_offset(self)
        if clicked is None:
            return
        if clicked.y in self._ids:
            self._click_row(self._ids[clicked.y])
        elif clicked.y == 0:
            self._click_head(clicked.x)
        self.shell.redraw_soon()

    def _tally(self, jobs: list[Job]) -> str:
        """How many jobs are at each stage, with the age of the oldest where it is slow."""
        now = self.shell.now()
        parts = []
        for stage in (*STAGES, Stage.RACING):
            ages_s = [now - (job.since or now) for job in jobs if job.stage == stage]
            if not ages_s:
                continue
            text = f"{len(ages_s)} {stage}"
            is_slow = stage in (Stage.RUNNING, Stage.COMPILING) and max(ages_s) >= SLOW_S
            if is_slow and not self.rows.frozen:
                text += f" for {clock(max(ages_s))}"
            parts.append(text)
        return ", ".join(parts)

    def _note(self) -> str:
        place = f"{self.index + 1:,} of {self.count:,}" if self.count else ""
        if self.rows.frozen:
            return f"FROZEN, {self.rows.waiting:,} waiting · {place}"
        if self.following and place and self.session.activity:
            return f"following the best · {place}"
        return place

    def _why_empty(self) -> str:
        if self.rows.filter:
            return f"No row matches the filter. {self.shell.keymap.key('back')} clears it."
        if self.session.activity:
            return "Waiting for the first results."
        return "Nothing has been tried here."

    def _columns_in(self, width: int) -> list[PlacedColumn]:
        """The columns that fit, scrolled so that the cursor's is among them. The note is last."""
        every = varying_columns(self.session)
        last = len(every) - 1
        current = self._column_place(every)
        self._column_name = every[current].name
        right = width - every[last].width - 1
        if FIXED <= current < self._first_scrolled:
            self._first_scrolled = current
        shown = self._pack_columns(every, right)
        while shown and max(shown[-1].number, self._first_scrolled) < current < last:
            self._first_scrolled += 1
            shown = self._pack_columns(every, right)
        end = shown[-1].x + shown[-1].column.width + 1 if shown else GUTTER
        padding = min((right - end) // max(len(shown), 1), 2)
        padded = [
            placed._replace(x=placed.x + padding * place) for place, placed in enumerate(shown)
        ]
        note_x = min(right + 1, end + padding * len(shown) + 1)
        return [*padded, PlacedColumn(last, note_x, every[last])]

    def _pack_columns(self, every: list[Column], right: int) -> list[PlacedColumn]:
        """The fixed columns and then the scrolled ones, a cell apart, as far as `right`."""
        shown = []
        x = GUTTER
        for number in (*range(FIXED), *range(self._first_scrolled, len(every) - 1)):
            if x + every[number].width >= right:
                break
            shown.append(PlacedColumn(number, x, every[number]))
            x += every[number].width + 1
        return shown

    def _head_line(self, shown: list[PlacedColumn]) -> Line:
        """The headings. The gaps between them have arrows for the sort and for hidden columns."""
        line: list[Span] = []
        previous = -1
        end = 0
        sort_arrow = ""
        for number, x, column in shown:
            hidden_arrow = ""
            if number != previous + 1:
                hidden_arrow = "▸" if number == shown[-1].number else "◂"
            gap = sort_arrow.ljust(x - end - len(hidden_arrow)) + hidden_arrow
            line.append((gap[: x - end], "accent"))
            line.append(
                (
                    _aligned(column.name, column),
                    "key" if column.name == self._column_name else "dim",
                )
            )
            previous = number
            end = x + column.width
            sort_arrow = self._sort_arrow(column)
        return [*line, (sort_arrow, "accent")]

    def _sort_arrow(self, column: Column) -> str:
        is_sorted = column.name == self.rows.sort if self.rows.sort else column.figure == "time"
        if not is_sorted:
            return ""
        return "▼" if self.rows.descending else "▲"

    def _row_line(self, row: Row, shown: list[PlacedColumn]) -> Line:
        best = self.session.best
        is_out = is_excluded(self.session, row)
        has_passed = isinstance(row, Candidate) and row.ok
        line = self._gutter(row, is_out)
        end = len(line)
        for number, x, column in shown[:-1]:
            # Knob values that a row shares with the best are dimmed, so that the others stand out.
            is_shared = column.is_knob and best and column.value(row) == column.value(best)
            if row is best:
                role = "good"
            elif is_shared or is_out or not has_passed or number == 0:
                role = "dim"
            else:
                role = "text"
            line.append((" " * (x - end) + _aligned(column.text(row), column), role))
            end = x + column.width
        return [*line, (" " * (shown[-1].x - end), "text"), note(self.session, row)]

    def _gutter(self, row: Row, is_out: bool) -> list[Span]:
        """The signs before a row, a cell each: room for the cursor, a mark, and its standing."""
        signs = [(" ", "text")]
        if row.id in self.marks:
            signs.append(("+", "key"))
        if row.id in self.session.state.steering.pins:
            signs.append(("*", "pin"))
        elif is_out:
            signs.append(("x", "bad"))
        elif isinstance(row, Candidate) and closeness(self.session, row) == "tied":
            signs.append(("=", "good"))
        return signs

    def move_to(self, index: int) -> None:
        self.following = False
        if len(self.rows):
            self.count = len(self.rows)
            super().move_to(index)
            self.cursor = self.rows[self.index].id
            self.top = max(min(self.top, self.index), self.index - self.screenful + 1)
            self._line = self.index - self.top

    def go_to(self, id: str) -> None:
        self.rows.catch_up()
        self.cursor = id
        self.following = False
        index = self.rows.find(id)
        if (index) is not None:
            self.move_to(index)

    def _click_row(self, id: str) -> None:
        if id == self.cursor and not self.following:
            self.shell.post_message(RunCommand("open"))
        else:
            self.go_to(id)

    def do_best(self) -> None:
        best = self.session.best
        if best:
            self.go_to(best.id)
            if self.rows.filter and self.rows.find(best.id) is None:
                key = self.shell.keymap.key("back")
                self.shell.show_message(f"The filter hides the best. {key} clears it.", "warn")
        self.following = True

    def move_across(self, step: int) -> None:
        every = varying_columns(self.session)
        place = max(min(self._column_place(every) + step, len(every) - 1), 0)
        self._column_name = every[place].name

    def do_sort(self) -> None:
        """Sort by the cursor's column, or reverse the order if it is sorted by that already."""
        column = self.column
        sort = "" if column.figure in ("time", "ratio") else column.name
        self.rows.descending = sort == self.rows.sort and not self.rows.descending
        self.rows.sort = sort
        self.top = 0

    def _click_head(self, x: int) -> None:
        for _, start, column in self._heads:
            if start <= x < start + column.width:
                self._column_name = column.name
                self.do_sort()

    def do_mark(self) -> None:
        if self.cursor:
            if self.cursor in self.marks:
                del self.marks[self.cursor]
            else:
                self.marks[self.cursor] = None
            self.do_down()

    def do_freeze(self) -> None:
        self.rows.frozen = not self.rows.frozen
        self._frozen_jobs = self.session.jobs

    def do_filter(self) -> None:
        def preview(text: str, width: int) -> list[Line]:
            make_filter(self.session, text)
            names = ", ".join(filter_names(self.session))
            knob, values = next(iter(self.session.problem.knobs.items()))
            example = (
                f"Such as {knob}={values[-1]} and ratio < 1.2, or time < 500us, or status != 'ok', "
                "or the start of an id."
            )
            return [
                *wrap(f"{example} Leave it empty for every row.", width),
                [],
                *wrap(names, width, "dim"),
            ]

        def accept(text: str) -> None:
            make_filter(self.session, text)
            self.rows.filter = text
            self.index = 0
            self.top = 0

        names = filter_names(self.session)
        self.shell.open(
            Prompt(self.shell, "Filter", accept, preview, "filter", self.rows.filter, names=names)
        )

    def do_back(self) -> None:
        if self.marks:
            self.shell.show_message(f"Cleared {counted(len(self.marks), 'mark')}.", "text")
            self.marks.clear()
        elif self.rows.filter:
            self.rows.filter = ""
        elif self.shell.is_in_program:
            self.shell.perform("home")


def _aligned(text: str, column: Column) -> str:
    return fit(text, column.width, "<" if column.figure in ("id", "note") else ">")
