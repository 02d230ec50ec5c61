"""The home screen: studies to go back to, and problems to start."""

import os
import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from textual.app import ComposeResult

import ktui
from ktui.client.program import TunedProgram, is_capture, with_programs
from ktui.client.protocol import LaunchRequest
from ktui.client.spawn import plan_launch
from ktui.core.resources import bundled
from ktui.storage.catalog import StudySummary, list_studies
from ktui.ui.formatting import ago, brief_path
from ktui.ui.model.find_problems import example_problems, nearby_problems
from ktui.ui.model.loader import ProgramOpening
from ktui.ui.screens.base import View
from ktui.ui.shell import Shell, WorkerGroup
from ktui.ui.text import Line, cells_in, clip, fit, spread
from ktui.ui.threads import in_thread
from ktui.ui.widgets.cursor import Cursor
from ktui.ui.widgets.footer import title_bar
from ktui.ui.widgets.panel import Card, Panel
from ktui.ui.widgets.row_list import ListRow, RowList
from ktui.ui.widgets.study_header import PHASE_ROLES

REFRESH_S = 2.0
WAIT_PER_WORK = 60
"""Many or large studies are listed less often, so that an idle screen stays idle."""
RUNNING = "Running"
HERE = "In this folder"
ELSEWHERE = "Studies of other folders"
EXAMPLES = "Examples"
SECTIONS = (RUNNING, HERE, ELSEWHERE, EXAMPLES)
WAYS_IN = {
    "ktui -- python train.py": "tune the Triton kernels that a program launches",
    "ktui init kernel.cu": "draft a problem file from a kernel's source",
}


class Entry(NamedTuple):
    section: str
    path: str
    name: str
    detail: str
    study: StudySummary | None = None


class HomeScreen(Cursor, View):
    hints = (("down", "move"), ("open", "open or start"), "theme")

    def __init__(
        self,
        shell: Shell,
        launch: Callable[[LaunchRequest], None],
        open_program: Callable[[ProgramOpening], None],
    ) -> None:
        super().__init__()
        self._shell = shell
        self._launch = launch
        self._open_program = open_program
        self._entries: list[Entry] = []
        self._files: list[Entry] | None = None
        self._due = 0.0
        self._is_listing = False
        self.tick()

    def tick(self) -> None:
        if self._shell.now() >= self._due and not self._is_listing:
            self._due = self._shell.now() + REFRESH_S
            self._is_listing = True
            self._shell.start_worker(WorkerGroup.FILES, self._update_entries)

    def body(self) -> ComposeResult:
        subject = [[("tune kernels, live", "strong")]]
        version = [(ktui.__version__, "dim")]
        yield Panel(lambda width, _: Card([title_bar(subject, version, width)]), id="header")
        yield Panel(None, RowList(self, self._rows), classes="framed flush")
        yield Panel(_ways_in, id="ways-in", classes="framed")
        yield Panel(self._status, id="status")

    def _status(self, width: int, height: int) -> Card:
        path = self._entries[self.index].path if self._entries else ""
        return Card([[self._shell.status or (brief_path(path), "dim")]])

    def _rows(self, width: int) -> list[ListRow]:
        longest_name = max((cells_in(entry.name) for entry in self._entries), default=0)
        name_width = min(longest_name, width // 3)
        rows: list[ListRow] = []
        section = None
        for index, entry in enumerate(self._entries):
            if entry.section != section:
                section = entry.section
                if rows:
                    rows.append("")
                rows.append(section)
            rows.append([self._row(index, name_width, width - 1)])
        return rows

    def _row(self, index: int, names: int, width: int) -> Line:
        entry = self._entries[index]
        name = (f" {fit(entry.name, names)}  ", "strong" if index == self.index else "text")
        study = entry.study
        if (study) is None:
            return clip([name, (entry.detail, "dim")], width)
        state = (
            f"{study.state:<11}",
            PHASE_ROLES.get(study.state, "accent" if study.pid else "bad"),
        )
        age = f"on {study.host}" if study.pid else ago(self._shell.now() - study.updated_at)
        return spread([name, state, (entry.detail, "dim")], [(f"  {age}", "dim")], width)

    def exit_message(self) -> str:
        running = [entry.path for entry in self._entries if entry.study and entry.study.pid]
        return "\n".join(f"Still searching. Reattach: ktui {shlex.quote(path)}" for path in running)

    def do_open(self) -> None:
        if not self._entries:
            return
        entry = self._entries[self.index]
        if is_capture(entry.path):
            self._open_program(ProgramOpening(TunedProgram(Path(entry.path))))
        elif entry.study:
            self._launch(LaunchRequest(entry.path))
        else:
            self._launch(plan_launch(entry.path))

    def _list_entries(self) -> list[Entry]:
        """The studies and problems by section. A problem that has a study is listed as that."""
        if self._files is None:
            nearby = nearby_problems().items()
            examples = example_problems().items()
            self._files = [Entry(HERE, str(path), str(path), about) for path, about in nearby]
            self._files += [
                Entry(EXAMPLES, str(path), path.stem, about) for path, about in examples
            ]
        began = time.thread_time()
        studies = list_studies()
        listed = with_programs(studies)
        self._due += WAIT_PER_WORK * (time.thread_time() - began)
        tuned = {study.problem for study in studies}
        untuned = [file for file in self._files if os.path.realpath(file.path) not in tuned]
        entries = [*map(_study_entry, listed, distinct_names(listed)), *untuned]
        return sorted(entries, key=lambda entry: SECTIONS.index(entry.section))

    async def _update_entries(self) -> None:
        """List the studies again, and keep the cursor on its entry."""
        try:
            entries = await in_thread(self._list_entries)
        finally:
            self._is_listing = False
        paths = [entry.path for entry in entries]
        selected = self._entries[self.index].path if self._entries else ""
        self.index = paths.index(selected) if selected in paths else 0
        self._entries = entries
        self.count = len(entries)
        self._shell.redraw_soon()


def distinct_names(studies: Sequence[StudySummary]) -> list[str]:
    """Each study's name. Namesakes get as much of a path as tells them apart."""
    names = [study.name or Path(study.study).name for study in studies]
    places_by_name = defaultdict(list)
    for place, name in enumerate(names):
        places_by_name[name].append(place)
    for places in places_by_name.values():
        if len(places) == 1:
            continue
        paths = _telling_paths([studies[place] for place in places])
        for place, end in zip(places, _unique_ends(paths), strict=True):
            names[place] = end or names[place]
    return names


def _telling_paths(namesakes: list[StudySummary]) -> list[Path]:
    """Each study's problem file, or its own folder where that file does not tell it apart."""
    problems = Counter(study.problem for study in namesakes)
    paths = []
    for study in namesakes:
        has_own_problem = study.problem and problems[study.problem] == 1
        paths.append(Path(study.problem if has_own_problem else study.study))
    return paths


def _unique_ends(paths: list[Path]) -> list[str]:
    """The shortest end of each path that no other path has. Empty where there is none."""
    found = [""] * len(paths)
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        ends = [path.parts[-depth:] for path in paths]
        counts = Counter(ends)
        for place, end in enumerate(ends):
            if counts[end] == 1 and not found[place]:
                found[place] = str(Path(*end))
    return found


def _study_entry(study: StudySummary, name: str) -> Entry:
    detail = study.device + (
        f" ({study.timing} times)" if study.timing not in ("", "measured") else ""
    )
    return Entry(_section_of(study), study.study, name, detail, study)


def _section_of(study: StudySummary) -> str:
    if study.pid:
        return RUNNING
    source = Path(study.problem or study.study)
    if source.is_relative_to(bundled("examples")):
        return EXAMPLES
    return HERE if source.is_relative_to(Path.cwd()) else ELSEWHERE


def _ways_in(width: int, height: int) -> Card:
    column = max(map(len, WAYS_IN)) + 2
    lines = [[(fit(command, column), "accent"), (does, "dim")] for command, does in WAYS_IN.items()]
    return Card(lines, "Tune your own, from the shell")
