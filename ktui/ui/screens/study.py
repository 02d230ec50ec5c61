"""The screen of one study: its header, its pages, the status line, and the commands that work on every page."""

import os
import shlex
from collections.abc import Callable
from functools import partial

from ktui.analysis.advice import Advice
from ktui.client.study import Study
from ktui.core.errors import InputError
from ktui.core.formatting import counted
from ktui.core.schedule import describe
from ktui.core.study import actions as a
from ktui.core.study.revision import Candidate
from ktui.ui.actions import export, steer
from ktui.ui.actions.engine import EngineControls
from ktui.ui.keymap import COMMANDS
from ktui.ui.modals.compare import MOST_COMPARED, CompareDialog
from ktui.ui.modals.edit_schedule import ScheduleEditor
from ktui.ui.model.notifications import notify_of_event
from ktui.ui.model.saved_view import VERSION, SavedView, SavedViewFile
from ktui.ui.model.session import Row, Session
from ktui.ui.pages.advice import AdvicePage, advice_for
from ktui.ui.pages.base import Page
from ktui.ui.pages.failures import Failures
from ktui.ui.pages.history import History
from ktui.ui.pages.knobs import Knobs
from ktui.ui.pages.overview import Overview
from ktui.ui.pages.progress import Progress
from ktui.ui.pages.schedule import Schedule
from ktui.ui.pages.shapes import Shapes
from ktui.ui.widgets.base import Shell, View
from ktui.ui.widgets.cell_grid import Line, Sheet, fitting, width_of, wrap
from ktui.ui.widgets.footer import draw_footer, draw_long_message
from ktui.ui.widgets.study_header import draw_header
from ktui.ui.widgets.trial_table.table import Table

ROOM_FOR_ADVICE, ROOM_FOR_TABS, ROOM_FOR_SPACED_TABS = 48, 78, 90
TABLE_COMMANDS = ("filter", "sort", "freeze", "best")
"""On another page these go back to the table first."""


class StudyScreen(View):
    def __init__(self, shell: Shell, study: Study) -> None:
        self._shell, self.session = shell, (session := Session(shell, study))
        self.table, self._engine = Table(session), EngineControls(session)
        self._failures, self._knobs, self._advice_page = Failures(session), Knobs(session), AdvicePage(session)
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
        self._advice: Advice | None = None
        """The advice shown in the status line, which the `act` command carries out."""
        session.listeners.append(partial(notify_of_event, session))
        self._view_file = SavedViewFile(study.folder)
        try:
            self._restore(self._view_file.load())
        except InputError as error:
            shell.post(partial(shell.show_message, f"The last view is not restored. {error}", "warn"))
        self._view_file.mark_saved(self._current_view())

    def close(self) -> None:
        self.session.close()
        self._view_file.wanted = self._current_view()
        self._view_file.save()

    def tick(self) -> None:
        self.session.check_for_edits()
        if (view := self._current_view()) != self._view_file.wanted:  # A lost connection leaves no time to save.
            self._view_file.wanted = view
            self._shell.queues.run(self._view_file.save, queue="saved view")

    def _current_view(self) -> SavedView:
        rows = self.table.rows
        return SavedView(VERSION, self.session.shape, rows.filter, rows.sort, rows.descending, list(self.table.marks))

    def _restore(self, view: SavedView) -> None:
        rows = self.table.rows
        self.session.show_shape(view.shape)
        rows.filter, rows.sort, rows.descending = view.filter, view.sort, view.descending
        self.table.marks = dict.fromkeys(view.marks)

    def handler(self, command: str) -> Callable[[], None] | None:
        self.table.catch_up(follow=False)
        if own := self.page.handler(command) or super().handler(command) or self._engine.handler(command):
            return own
        if command in self._pages:
            return partial(setattr, self, "page", self._pages[command])
        if command in self._on_rows:
            return lambda: self._on_rows[command](self.session, self._chosen())
        return partial(self._in_table, command) if command in TABLE_COMMANDS else self._on_study.get(command)

    def draw(self, sheet: Sheet) -> None:
        self.table.catch_up(follow=True)
        draw_header(sheet, self.session)
        self._draw_tabs(sheet.part(y=2, height=1))
        text, role = self._engine.banner()
        banner = wrap(text, sheet.width - 2, role)[: min(sheet.height // 7, 3)] if text else []
        body = sheet.part(y=3, height=sheet.height - 5 - len(banner))
        self.page.draw(body)
        sheet.part(1, 3 + body.height).lines(banner)
        self._draw_status(sheet.part(1, sheet.height - 2, sheet.width - 2, 1))
        draw_long_message(sheet.part(height=sheet.height - 1), None if self.session.busy else self._shell.message)
        draw_footer(sheet.part(y=sheet.height - 1), self._shell, self.page.footer())

    def _draw_tabs(self, sheet: Sheet) -> None:
        x = 0
        for command, page in self._pages.items():
            key, label = self._shell.keymap.keys(command)[:1], COMMANDS[command].label
            roles = ("badge", "badge") if page is self.page else ("key", "dim")
            if page is self.page or sheet.width >= ROOM_FOR_SPACED_TABS:
                label += " "
            elif sheet.width < ROOM_FOR_TABS and key:
                label = ""
            line = [(f" {''.join(key)} ", roles[0]), (label, roles[1])]
            sheet.part(x, 0, width_of(line)).on_click(partial(self._shell.perform, command))
            x = sheet.line(0, line, x)

    def _draw_status(self, sheet: Sheet) -> None:
        """Draw the status line: the steering in force on the right, and a message or the top advice on the left."""
        session, message = self.session, self._shell.message
        self._advice = None
        if session.busy:
            message = session.busy, "accent"
        room = sheet.width - (width_of([message]) + 2 if message else 0)
        if (in_force := fitting(room, self._in_force())) and room > 16:
            start = sheet.width - room + sheet.part(x=sheet.width - room).right(0, in_force)
            sheet = sheet.part(width=start - 2)
        if message:
            sheet.line(0, [message])
        elif self.page is not self._advice_page and sheet.width >= ROOM_FOR_ADVICE:
            self._advice = next((item for item in advice_for(session) if item.topic != "empty"), None)
        if advice := self._advice:
            act = (self._shell.keymap.key("act"), "key")
            lead = [act, (f" {steer.describe_action(advice.action)}: ", "text")] if advice.action else []
            sheet.line(0, [*(lead or [("advice: ", "dim")]), (advice.text, "dim")])
            sheet.on_click(partial(self._shell.perform, "show_advice"))

    def _in_force(self) -> list[Line]:
        steer, table = self.session.state.steering, self.table
        parts = {
            "filter": table.rows.filter,
            "marked": str(len(table.marked()) or ""),
            "held": " ".join(f"{knob}={','.join(map(str, values))}" for knob, values in steer.holds.items()),
            "excluded": "; ".join([*steer.rules, *[counted(len(steer.excluded), "row")] * bool(steer.excluded)]),
            "pinned": str(len(steer.pins) or ""),
        }
        return [[(f"{name} ", "dim"), (text, "second")] for name, text in parts.items() if text]

    def _chosen(self) -> list[Row]:
        if not (rows := self.page.chosen()):
            key = self._shell.keymap.key("show_table")
            raise InputError(f"No schedule is selected. Press {key} and pick one in the table.")
        return rows

    def _in_table(self, command: str) -> None:
        self.do_back()
        self._shell.perform(command)

    def _turn_page(self, step: int) -> None:
        pages = list(self._pages.values())
        self.page = pages[(pages.index(self.page) + step) % len(pages)]

    def _turn_shape(self, step: int) -> None:
        session, shapes = self.session, self.session.state.shapes
        if len(shapes) == 1:
            raise InputError("This study has one shape.")
        session.show_shape(shapes[(shapes.index(session.shape) + step) % len(shapes)])

    def do_back(self) -> None:
        self.page = self._pages["show_table"]

    def do_edit(self) -> None:
        rows = self.page.chosen()
        start = rows[0].config if rows else self.session.best.config if self.session.best else {}
        self._shell.open(ScheduleEditor(self.session, start, self.table.go_to))

    def do_exclude_rule(self) -> None:
        group = self._failures.selected if self.page is self._failures else None
        if group and group.pattern:
            message = f"Excluded every schedule with {group.pattern}. {self._shell.keymap.key('undo')} undoes it."
            self.session.steer(a.ExcludeRule(group.pattern), message)
        else:
            steer.exclude_by_rule(self.session, f"{self._knobs.knob} " if self.page is self._knobs else "")

    def do_hold(self) -> None:
        steer.hold(self.session, self._knobs.knob if self.page is self._knobs else self.table.knob)

    def do_act(self) -> None:
        advice = self._advice_page.selected if self.page is self._advice_page else self._advice
        if advice and advice.action:
            steer.steer(self.session, advice.action)
        elif self.page is self._advice_page:
            raise InputError("This advice has no action to apply.")
        else:
            self.page = self._advice_page

    def do_compare(self) -> None:
        session, rows = self.session, self._chosen()
        if len(rows) == 1:
            cursor = self.table.current if self.table.marks else None
            other = cursor if cursor and cursor.id != rows[0].id else session.best
            rows = [other, rows[0]] if other and other.id != rows[0].id else [*rows, *filter(None, [session.runner_up])]
        field = [row for row in rows if isinstance(row, Candidate) and row.ok and row.shape == session.shape]
        if not 2 <= len(field) == len(rows) <= MOST_COMPARED:
            raise InputError(f"Compare from 2 to {MOST_COMPARED} schedules that passed on this shape.")
        self._shell.open(CompareDialog(session, field))

    def do_export(self) -> None:
        export.export_to(self.session, "winners", export.export_path(self.session, "winners"))

    def exit_message(self) -> str:
        session, lines = self.session, []
        if best := session.best:
            ms = session.time_text(best)
            word = "Winner" if session.standings else "Best so far"
            where = f" at {session.shape}" if len(session.state.shapes) > 1 else ""
            tried = counted(session.state.revision.trial_count, "trial")
            lines.append(f"{word}{where}, after {tried}: {ms}, {best.id[:8]} {describe(best.config)}")
        study = shlex.quote(os.fspath(session.study.folder))
        if session.study.engine:
            return "\n".join([*lines, f"The search goes on. Reattach: ktui {study}", f"Stop it: ktui stop {study}"])
        return "\n".join([*lines, f"Open it again: ktui {study}"])
