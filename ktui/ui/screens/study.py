"""The screen of one study: its header, pages and status line, and the commands of every page."""

import os
import shlex
from collections.abc import Callable, Iterable
from functools import partial

from textual.app import ComposeResult
from textual.widgets import ContentSwitcher

from ktui.client.study import Study
from ktui.core.errors import InputError
from ktui.core.formatting import counted
from ktui.core.schedule import describe
from ktui.core.study import actions as a
from ktui.core.study.candidate import Candidate
from ktui.core.study.steering import REPEATABLE
from ktui.ui.actions import export, steer
from ktui.ui.actions.engine import EngineControls
from ktui.ui.actions.rules import exclude_by_rule
from ktui.ui.keymap import COMMANDS
from ktui.ui.messages import RunCommand
from ktui.ui.modals.compare import MOST_COMPARED, CompareDialog
from ktui.ui.modals.edit_schedule import ScheduleEditor
from ktui.ui.model.notifications import notify_of_event
from ktui.ui.model.saved_view import VERSION, SavedView, SavedViewFile
from ktui.ui.model.session import Row, Session
from ktui.ui.pages.advice import AdvicePage
from ktui.ui.pages.base import Page
from ktui.ui.pages.failures import Failures
from ktui.ui.pages.history import History
from ktui.ui.pages.knobs import Knobs
from ktui.ui.pages.overview import Overview
from ktui.ui.pages.progress import Progress
from ktui.ui.pages.schedule import Schedule
from ktui.ui.pages.shapes import Shapes
from ktui.ui.screens.base import View
from ktui.ui.shell import Handler, Hint, Shell, WorkerGroup
from ktui.ui.text import Line, width_of, wrap
from ktui.ui.threads import in_thread
from ktui.ui.widgets.captured_banners import captured_banners
from ktui.ui.widgets.panel import Card, Panel
from ktui.ui.widgets.status_line import StatusLine
from ktui.ui.widgets.study_header import header_card
from ktui.ui.widgets.tab_bar import TabBar
from ktui.ui.widgets.trial_table.columns import ERROR_COLUMNS
from ktui.ui.widgets.trial_table.table import Table

TABLE_COMMANDS = ("filter", "sort", "freeze", "best")
"""On another page these go back to the table first."""


class StudyScreen(View):
    def __init__(self, shell: Shell, study: Study) -> None:
        super().__init__()
        session = Session(shell, study)
        self._shell = shell
        self.session = session
        self.table = Table(session)
        self._engine = EngineControls(session)
        self._failures = Failures(session)
        self._knobs = Knobs(session)
        self._advice_page = AdvicePage(session)
        self._pages: dict[str, Page] = {
            "show_table": Overview(self.table, self._failures),
            "show_schedule": Schedule(self.table),
            "show_failures": self._failures,
            "show_progress": Progress(session),
            "show_knobs": self._knobs,
            "show_shapes": Shapes(self.table),
            "show_history": History(session),
            "show_advice": self._advice_page,
        }
        self._on_rows: dict[str, Callable[[Session, list[Row]], None]] = {
            "pin": steer.pin,
            "exclude": steer.exclude,
            "retime": steer.retime,
            "copy": export.copy_defines,
            "copy_json": export.copy_json,
            "listings": export.show_listings,
            "profile": export.profile,
        }
        self._on_study: dict[str, Callable[[], None]] = {
            "next_page": partial(self._turn_page, 1),
            "previous_page": partial(self._turn_page, -1),
            "next_shape": partial(self._turn_shape, 1),
            "previous_shape": partial(self._turn_shape, -1),
            "undo": partial(steer.undo, session),
            "lift": partial(steer.lift, session),
            "extend": partial(steer.extend, session),
            "strategy": partial(steer.change_strategy, session),
            "export_as": partial(export.export_as, session),
        }
        self.page = self._pages["show_table"]
        self._switcher = ContentSwitcher(self.page, initial=self.page.id)
        self._tab_bar = TabBar(len(self._pages), self._tab_labels)
        self._banner = Panel(self._banner_card, id="banner")
        self._status = StatusLine(session, self.table)
        session.listeners.append(partial(notify_of_event, session))
        self._view_file = SavedViewFile(study.folder)
        self._restore_warning = ""
        try:
            self._restore(self._view_file.load())
        except InputError as error:
            self._restore_warning = f"The last view is not restored. {error}"
        self._view_file.mark_saved(self._current_view())

    def on_mount(self) -> None:
        if self._restore_warning:
            self._shell.show_message(self._restore_warning, "warn")

    def on_tab_bar_picked(self, message: TabBar.Picked) -> None:
        command = list(self._pages)[message.index]
        self._shell.post_message(RunCommand(command))

    def close(self) -> None:
        self.session.close()
        self._view_file.wanted = self._current_view()
        self._view_file.save()

    def tick(self) -> None:
        self.session.check_for_edits()
        # A lost connection leaves no time to save.
        view = self._current_view()
        if view != self._view_file.wanted:
            self._view_file.wanted = view
            self._shell.start_worker(WorkerGroup.FILES, in_thread, self._view_file.save)

    def _current_view(self) -> SavedView:
        rows = self.table.rows
        return SavedView(
            VERSION,
            self.session.shape,
            rows.filter,
            rows.sort,
            rows.descending,
            list(self.table.marks),
        )

    def _restore(self, view: SavedView) -> None:
        rows = self.table.rows
        self.session.show_shape(view.shape)
        rows.filter = view.filter
        rows.sort = view.sort
        rows.descending = view.descending
        self.table.marks = dict.fromkeys(view.marks)

    def handler(self, command: str) -> Handler | None:
        """Look for a command's handler in the page first, and then in the screen."""
        self.table.catch_up(follow=False)
        handler = (
            self.page.handler(command) or super().handler(command) or self._engine.handler(command)
        )
        if handler:
            return handler
        if command in self._pages:
            return partial(self._turn_to, self._pages[command])
        if command in self._on_rows:
            return lambda: self._on_rows[command](self.session, self._chosen())
        if command in TABLE_COMMANDS:
            return partial(self._in_table, command)
        return self._on_study.get(command)

    def body(self) -> ComposeResult:
        yield Panel(partial(header_card, self.session), id="header")
        yield from (self._tab_bar, self._switcher, self._banner, self._status)

    def footer(self) -> Iterable[Hint]:
        if self._shell.is_in_program:
            return [("home", "program"), *self.page.footer()]
        return self.page.footer()

    def footer_owner(self) -> object:
        return self.page

    def advance(self) -> None:
        self.table.catch_up(follow=True)

    def redraw(self) -> None:
        self.table.catch_up(follow=False)
        self.page.catch_up()
        self._tab_bar.current = [*self._pages.values()].index(self.page)
        self._status.shows_advice = self.page is not self._advice_page
        height = len(self._banner_card(self.app.size.width - 2, 0).lines)
        self._banner.display = height > 0
        self._banner.styles.height = height
        super().redraw()

    def _banner_card(self, width: int, height: int) -> Card:
        most_lines = min(self.app.size.height // 7, 3)
        lines: list[Line] = []
        for text, role in [*captured_banners(self.session), self._engine.banner()]:
            if text:
                lines += wrap(text, max(width, 2), role)[:most_lines]
        return Card(lines)

    def _tab_labels(self) -> list[Line]:
        """The fullest labels that fit. At the least, only the current tab has its name."""
        for gap in (" ", ""):
            labels = [self._tab_label(command, gap, is_named=True) for command in self._pages]
            if sum(map(width_of, labels)) <= self.app.size.width:
                return labels
        pages = self._pages.items()
        return [self._tab_label(command, " ", page is self.page) for command, page in pages]

    def _tab_label(self, command: str, gap: str, is_named: bool) -> Line:
        key = "".join(self._shell.keymap.keys(command)[:1])
        name = f"{gap}{COMMANDS[command].label}" if is_named or not key else ""
        if self._pages[command] is self.page:
            return [(f" {key}{name} ", "badge")]
        return [(f" {key}", "key"), (f"{name} ", "dim")]

    def _turn_to(self, page: Page) -> None:
        """A page is mounted when it is first shown, so that a study opens sooner."""
        if page.parent is None:
            self._shell.draw_when_mounted(self._switcher.mount(page), self.add_footer(page))
        self.page = page
        self._switcher.current = page.id
        page.catch_up()

    def _chosen(self) -> list[Row]:
        rows = self.page.chosen()
        if not (rows):
            key = self._shell.keymap.key("show_table")
            raise InputError(f"No schedule is selected. Press {key} and pick one in the table.")
        return rows

    def _in_table(self, command: str) -> None:
        self.do_back()
        self._shell.perform(command)

    def _turn_page(self, step: int) -> None:
        pages = list(self._pages.values())
        self._turn_to(pages[(pages.index(self.page) + step) % len(pages)])

    def _turn_shape(self, step: int) -> None:
        session = self.session
        shapes = self.session.state.shapes
        if len(shapes) == 1:
            raise InputError("This study has one shape.")
        session.show_shape(shapes[(shapes.index(session.shape) + step) % len(shapes)])

    def do_back(self) -> None:
        self._turn_to(self._pages["show_table"])

    def do_edit(self) -> None:
        rows = self.page.chosen()
        row = rows[0] if rows else self.session.best
        self._shell.open(ScheduleEditor(self.session, row.config if row else {}, self.table.go_to))

    def do_exclude_rule(self) -> None:
        group = self._failures.selected if self.page is self._failures else None
        if group and group.pattern:
            undo = self._shell.keymap.key("undo")
            message = f"Excluded every schedule with {group.pattern}. {undo} undoes it."
            self.session.steer(a.ExcludeRule(group.pattern), message)
        else:
            exclude_by_rule(self.session, self._suggested_rule())

    def _suggested_rule(self) -> str:
        """The start of a rule on the knob or the column that the cursor is on."""
        if self.page is self._knobs:
            return f"{self._knobs.knob} "
        figure = self.table.column.figure if self.page is self._pages["show_table"] else ""
        if figure in ERROR_COLUMNS:
            return f"{ERROR_COLUMNS[figure]} > "
        if figure == REPEATABLE:
            return f"{REPEATABLE} == 0"
        return ""

    def do_approve(self) -> None:
        steer.approve(self.session, self.page.chosen())

    def do_hold(self) -> None:
        steer.hold(self.session, self._current_knob)

    def do_widen(self) -> None:
        steer.widen(self.session, self._current_knob)

    @property
    def _current_knob(self) -> str:
        return self._knobs.knob if self.page is self._knobs else self.table.knob

    def do_act(self) -> None:
        advice = (
            self._advice_page.selected if self.page is self._advice_page else self._status.advice
        )
        if advice and advice.action:
            steer.steer(self.session, advice.action)
        elif self.page is self._advice_page:
            raise InputError("This advice has no action to apply.")
        else:
            self._turn_to(self._advice_page)

    def do_compare(self) -> None:
        session = self.session
        rows = self._chosen()
        if len(rows) == 1:
            rows = self._with_rival(rows[0])
        field = [
            row
            for row in rows
            if isinstance(row, Candidate) and row.ok and row.shape == session.shape
        ]
        if len(field) < len(rows) or not 2 <= len(field) <= MOST_COMPARED:
            raise InputError(
                f"Compare from 2 to {MOST_COMPARED} schedules that passed on this shape."
            )
        self._shell.open(CompareDialog(session, field))

    def _with_rival(self, row: Row) -> list[Row]:
        """A row and what to compare it with: the cursor's row, the best, or the runner-up."""
        cursor = self.table.current if self.table.marks else None
        for rival in (cursor, self.session.best):
            if rival and rival.id != row.id:
                return [rival, row]
        runner_up = self.session.runner_up
        return [row, runner_up] if runner_up else [row]

    def do_export(self) -> None:
        export.export_to(self.session, "winners", export.export_path(self.session, "winners"))

    def exit_message(self) -> str:
        session = self.session
        lines = []
        left = session.state.why_left_to_triton(session.shape)
        best = session.best
        if left:
            lines.append(f"Left to Triton at {session.shape_name}: {left}.")
        elif best:
            word = "Winner" if session.standings else "Best so far"
            where = f" at {session.shape_name}" if len(session.state.shapes) > 1 else ""
            tried = counted(session.state.revision.trial_count, "trial")
            schedule = f"{best.id[:8]} {describe(best.config)}"
            lines.append(f"{word}{where}, after {tried}: {session.time_text(best)}, {schedule}")
        study = shlex.quote(os.fspath(session.study.folder))
        if session.study.engine:
            lines.append(f"The search goes on. Reattach: ktui {study}")
            lines.append(f"Stop it: ktui stop {study}")
        else:
            lines.append(f"Open it again: ktui {study}")
        return "\n".join(lines)
