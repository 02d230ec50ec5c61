"""The home screen: studies to go back to, and problems to start."""

import itertools
import shlex
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import ktui
from ktui.client.protocol import LaunchRequest
from ktui.client.spawn import plan_launch
from ktui.storage.catalog import StudySummary, list_studies
from ktui.ui.formatting import ago, brief_path
from ktui.ui.model.find_problems import example_problems, nearby_problems, problems_among
from ktui.ui.widgets.base import Rows, Shell
from ktui.ui.widgets.cell_grid import Sheet, cells_in
from ktui.ui.widgets.footer import draw_footer, draw_long_message, draw_title
from ktui.ui.widgets.study_header import PHASE_ROLES

REFRESH_S, WAIT_PER_WORK = 2.0, 60
"""Many or large studies are listed less often, so that an idle screen stays idle."""


class Entry(NamedTuple):
    section: str
    path: str
    name: str
    detail: str
    study: StudySummary | None = None


class HomeScreen(Rows):
    hints = (("down", "move"), ("open", "open or start"), "theme")

    def __init__(
        self, shell: Shell, launch: Callable[[LaunchRequest], None], offered: Sequence[LaunchRequest] = ()
    ) -> None:
        self._shell, self._launch = shell, launch
        self._offered = {request.path: request for request in offered}
        self._entries: list[Entry] = []
        self._files: list[Entry] | None = None
        self._due = 0.0
        self.tick()

    def tick(self) -> None:
        if self._shell.now() >= self._due and self._shell.queues.is_idle("home"):
            self._due = self._shell.now() + REFRESH_S
            self._shell.queues.run(self._list_entries, self._show, queue="home")

    def draw(self, sheet: Sheet) -> None:
        draw_title(sheet, [[("tune kernels, live", "strong")]], [(ktui.__version__, "dim")])
        inside = sheet.part(y=1, height=sheet.height - 3).box("", margin=0)
        lines: list[int | str] = []
        for section, members in itertools.groupby(enumerate(self._entries), lambda pair: pair[1].section):
            lines += [*[""] * bool(lines), section, *(index for index, _ in members)]
        at = lines.index(self.index) if lines else 0
        self.page, self.top = max(inside.height - 2, 1), max(min(self.top, at - 1), at - inside.height + 1, 0)
        names = min(max((cells_in(entry.name) for entry in self._entries), default=0), inside.width // 3) + 2
        for y, line in enumerate(lines[self.top : self.top + inside.height]):
            if isinstance(line, str):
                inside.put(1, y, line, "title")
            else:
                self._draw_entry(inside.part(y=y, height=1), line, names)
        path = self._entries[self.index].path if self._entries else ""
        sheet.line(sheet.height - 2, [self._shell.message or (brief_path(path), "dim")], 1)
        draw_long_message(sheet.part(height=sheet.height - 1), self._shell.message)
        draw_footer(sheet.part(y=sheet.height - 1), self._shell, self.hints)

    def _draw_entry(self, row: Sheet, index: int, names: int) -> None:
        entry, end = self._entries[index], row.width - 1
        row.on_click(lambda: self.click(index))
        row.part(3, 0, names - 2).put(0, 0, entry.name, "strong" if index == self.index else "text")
        x = 3 + names
        if study := entry.study:
            x = row.put(x, 0, f"{study.state:<11}", PHASE_ROLES.get(study.state, "accent" if study.pid else "bad"))
            age = f"on {study.host}" if study.pid else ago(self._shell.now() - study.updated_at)
            end = row.part(width=end).right(0, [(f"  {age}", "dim")])
        row.part(width=end).put(x, 0, entry.detail, "dim")
        if index == self.index:
            row.put(1, 0, "▸", "accent")
            row.tint(0, "cursor")

    def exit_message(self) -> str:
        running = [entry.path for entry in self._entries if entry.study and entry.study.pid]
        return "\n".join(f"Still searching. Reattach: ktui {shlex.quote(path)}" for path in running)

    def do_open(self) -> None:
        if self._entries:
            entry = self._entries[self.index]
            self._launch(
                LaunchRequest(entry.path) if entry.study else self._offered.get(entry.path) or plan_launch(entry.path)
            )

    def _list_entries(self) -> list[Entry]:
        if self._files is None:
            nearby, examples = nearby_problems().items(), example_problems().items()
            self._files = [Entry("Problems in this folder", str(path), str(path), about) for path, about in nearby]
            self._files += [Entry("Examples", str(path), path.stem, about) for path, about in examples]
        began, studies = time.thread_time(), list_studies()
        self._due += WAIT_PER_WORK * (time.thread_time() - began)
        section, described = "The program's kernels, the costliest first", problems_among(map(Path, self._offered))
        kernels = [Entry(section, str(path), path.stem, about) for path, about in described.items()]
        return [*kernels, *map(_study_entry, studies), *self._files]

    def _show(self, entries: list[Entry]) -> None:
        path = self._entries[self.index].path if self._entries else ""
        self._entries, self.count = entries, len(entries)
        self.index = next((index for index, entry in enumerate(entries) if entry.path == path), 0)


def _study_entry(study: StudySummary) -> Entry:
    detail = study.device + (f" ({study.timing} times)" if study.timing not in ("", "measured") else "")
    section = "Running" if study.pid else "Recent studies"
    return Entry(section, study.study, study.name or Path(study.study).name, detail, study)
