"""The home screen: studies to go back to, and problems to start."""

import gzip
import itertools
import os
import re
import shlex
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import ktui
from ktui.core.bundled import bundled
from ktui.engine.demo import CPU
from ktui.engine.launch import plan_launch
from ktui.engine.messages import Launch
from ktui.engine.places import Listing, list_studies
from ktui.ui.header import PHASE_ROLES
from ktui.ui.sheet import Sheet
from ktui.ui.view import Rows, Shell, draw_footer, draw_title

REFRESH_S, REST_PER_WORK = 2.0, 60
"""Many or large studies are listed less often, so that an idle screen stays idle."""
DEPTH, MOST_FILES, HEAD_BYTES = 2, 3000, 64_000
SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__", "build", "tests", "venv")
PYTHON_PROBLEM = re.compile(r"^\w+ *= *(ktui\.)?Problem\(", re.MULTILINE)
DATA_PROBLEMS = {'"tune_params_keys"': "a Kernel Tuner cache, to replay", '"ConfigurationSpace"': "a T1 problem"}


class Entry(NamedTuple):
    section: str
    path: str
    name: str
    detail: str
    study: Listing | None = None


class Home(Rows):
    hints = (("down", "move"), ("open", "open or start"), "theme")

    def __init__(self, shell: Shell, launch: Callable[[Launch], None]) -> None:
        self._shell, self._launch = shell, launch
        self._entries: list[Entry] = []
        self._files: list[Entry] | None = None
        self._due = 0.0
        self.tick()

    def tick(self) -> None:
        if self._shell.now() >= self._due and self._shell.is_idle("home"):
            self._due = self._shell.now() + REFRESH_S
            self._shell.background(self._look, self._show, lane="home")

    def draw(self, sheet: Sheet) -> None:
        draw_title(sheet, [[("tune kernels, live", "strong")]], [(ktui.__version__, "dim")])
        inside = sheet.part(y=1, height=sheet.height - 3).box("", margin=0)
        lines: list[int | str] = []
        for section, members in itertools.groupby(enumerate(self._entries), lambda pair: pair[1].section):
            lines += [*[""] * bool(lines), section, *(index for index, _ in members)]
        at = lines.index(self.index) if lines else 0
        self.page, self.top = max(inside.height - 2, 1), max(min(self.top, at - 1), at - inside.height + 1, 0)
        names = min(max((len(entry.name) for entry in self._entries), default=0), inside.width // 3) + 2
        for y, line in enumerate(lines[self.top : self.top + inside.height]):
            if isinstance(line, str):
                inside.put(1, y, line, "title")
            else:
                self._draw_entry(inside.part(y=y, height=1), line, names)
        path = self._entries[self.index].path if self._entries else ""
        sheet.line(sheet.height - 2, [self._shell.message or (_brief(path), "dim")], 1)
        draw_footer(sheet.part(y=sheet.height - 1), self._shell, self.hints)

    def _draw_entry(self, row: Sheet, index: int, names: int) -> None:
        entry, end = self._entries[index], row.width - 1
        row.on_click(lambda: self.click(index))
        row.part(3, 0, names - 2).put(0, 0, entry.name, "strong" if index == self.index else "text")
        x = 3 + names
        if study := entry.study:
            x = row.put(x, 0, f"{study.state:<11}", PHASE_ROLES.get(study.state, "accent" if study.pid else "bad"))
            age = f"on {study.host}" if study.pid else _ago(self._shell.now() - study.updated_at)
            end = row.part(width=end).right(0, [(f"  {age}", "dim")])
        row.part(width=end).put(x, 0, entry.detail, "dim")
        if index == self.index:
            row.put(1, 0, "▸", "accent")
            row.tint(0, "cursor")

    def farewell(self) -> str:
        running = [entry.path for entry in self._entries if entry.study and entry.study.pid]
        return "\n".join(f"Still searching. Reattach: ktui {shlex.quote(path)}" for path in running)

    def do_open(self) -> None:
        if self._entries:
            entry = self._entries[self.index]
            self._launch(Launch(entry.path) if entry.study else plan_launch(entry.path))

    def _look(self) -> list[Entry]:
        if self._files is None:
            examples = bundled("examples")
            nearby = (path for path in _walk(Path(), DEPTH) if not path.resolve().is_relative_to(examples))
            runs_anywhere_first = sorted(_walk(examples, 0), key=lambda path: path.name != CPU)
            self._files = [
                *_problems("Problems in this folder", itertools.islice(nearby, MOST_FILES), str),
                *_problems("Examples", runs_anywhere_first, lambda path: path.stem),
            ]
        began, studies = time.thread_time(), list_studies()
        self._due += REST_PER_WORK * (time.thread_time() - began)
        return [*map(_study_entry, studies), *self._files]

    def _show(self, entries: list[Entry]) -> None:
        path = self._entries[self.index].path if self._entries else ""
        self._entries, self.count = entries, len(entries)
        self.index = next((index for index, entry in enumerate(entries) if entry.path == path), 0)


def _study_entry(study: Listing) -> Entry:
    detail = study.device + (f" ({study.timing} times)" if study.timing not in ("", "measured") else "")
    section = "Running" if study.state == "running" else "Recent studies"
    return Entry(section, study.study, study.name or Path(study.study).name, detail, study)


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    try:
        with os.scandir(folder) as found:
            entries = sorted(itertools.islice(found, MOST_FILES), key=lambda entry: entry.name)
        yield from (Path(entry.path) for entry in entries if entry.is_file())
        for entry in entries if depth else []:
            if entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name not in SKIPPED_FOLDERS:
                yield from _walk(Path(entry.path), depth - 1)
    except OSError:
        return


def _problems(section: str, paths: Iterable[Path], name: Callable[[Path], str]) -> Iterator[Entry]:
    """Judged by their text: nothing is run until it is chosen."""
    for path in paths:
        if not path.name.endswith((".py", ".json", ".json.gz")):
            continue
        try:
            with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
                head = file.read(HEAD_BYTES).decode(errors="replace")
        except (OSError, EOFError, zlib.error):
            continue
        if path.suffix != ".py":
            detail = next((kind for mark, kind in DATA_PROBLEMS.items() if mark in head), None)
        elif "ktui" in head and PYTHON_PROBLEM.search(head):
            detail = head.partition("\n")[0].strip('"# ') if head.startswith(('"""', "# ")) else ""
        else:
            detail = None
        if detail is not None:
            yield Entry(section, str(path), name(path), detail)


def _brief(path: str) -> str:
    home = os.path.expanduser("~")
    return f"~{path.removeprefix(home)}" if path.startswith(f"{home}/") else path


def _ago(seconds: float) -> str:
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    return next((f"{seconds // size:.0f} {unit} ago" for size, unit in units if seconds >= size), "just now")
