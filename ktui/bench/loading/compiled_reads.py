"""Finding what a runner's compiled code, and the programs that it starts, have read.

The runner preloads `log_files.c`, as a command does. Its parent reads the log, which therefore
outlasts a crash. What the runner's Python code reads is left to `observing.py`, which can tell the
user's reads from ktui's.
"""

import importlib.util
import logging
import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ktui.bench.loading.user_code import is_users
from ktui.core import dependencies, environment
from ktui.core.dependencies import WILDCARD, WORKING_FOLDER, WRITTEN
from ktui.devices import read_journal
from ktui.devices.command import preload
from ktui.devices.command.file_log import Kind
from ktui.devices.command.places import is_inside, is_machines

log = logging.getLogger(__name__)

_INTERPRETER = re.compile(r"^$|/libpython[^/]*$|/lib-dynload/")
"""The callers in a runner that are Python itself. The log leaves the main program's name empty."""
_COMPILER = re.compile(r"/lib(?:nvrtc|clang|LLVM)[^/]*$")
_PYTHONS_OWN = tuple(
    f"{prefix}/{name}"
    for prefix in (sys.prefix, sys.base_prefix)
    for name in ("bin/", "etc/", "include/", "share/", "ssl/", "pyvenv.cfg")
)


class _Record(NamedTuple):
    pid: str
    kind: str
    name: str
    caller: str
    """The path of the library that made the call."""


def is_available() -> bool:
    """Whether this machine can build and load the library that writes the log."""
    reason = preload.why_unavailable()
    if reason:
        log.warning("The reads of compiled code are not seen: %s", reason)
    return not reason


def new_log() -> str:
    """Make an empty log, and return its path."""
    handle, path = tempfile.mkstemp(prefix="compiled-reads-")
    os.close(handle)
    return path


class CompiledReads:
    """The log of one runner and of its replacements. `project` is the problem's folder."""

    def __init__(self, project: str, path: str) -> None:
        self.path = path
        self._project = os.path.abspath(project)
        self._read_bytes = 0
        self._started_ns = 0
        self._programs: dict[str, str] = {}
        """The path of each program that the runner has started, by its process id."""
        self._listed_folders: set[str] = set()
        self._files_by_folder: dict[str, set[str]] = defaultdict(set)

    def prepare(self, is_new_runner: bool) -> None:
        """Before a request: keep the library in the cache, and empty the log for a new runner."""
        preload.loading_variables()
        if not is_new_runner:
            return
        Path(self.path).touch()
        if self._read_bytes:  # Before the first runner, it holds the fork server's unread records.
            os.truncate(self.path, 0)
        self._started_ns = os.stat(self.path).st_mtime_ns
        self._read_bytes = 0
        self._programs = {}

    def note(self) -> None:
        """Note in the read journal what has been logged since the last call."""
        names = []
        for record in self._new_records():
            if record.kind == Kind.STARTED:
                self._programs[record.pid] = record.name
            names += self._names(record)
        if names:
            names += self._wildcards()
        for name in names:
            read_journal.note(name)

    def _new_records(self) -> Iterator[_Record]:
        try:
            with open(self.path, "rb") as file:
                file.seek(self._read_bytes)
                fields = file.read().split(b"\0")
        except FileNotFoundError:  # The runner has discarded the log.
            return
        fields.pop()  # What follows the last zero byte is empty, or is still being written.
        for record, caller in zip(fields[::2], fields[1::2], strict=False):
            self._read_bytes += len(record) + len(caller) + 2
            pid, _, entry = os.fsdecode(record).partition(" ")
            yield _Record(pid, kind=entry[:1], name=entry[1:], caller=os.fsdecode(caller))

    def _names(self, record: _Record) -> list[str]:
        """The names of the dependencies that a record shows."""
        is_runner = record.pid not in self._programs
        if is_runner and _INTERPRETER.search(record.caller):
            return []
        if dependencies.is_driver(record.caller):
            return []
        if record.kind == Kind.VARIABLE:
            return self._variable_names(record.name, record.caller or self._programs[record.pid])
        is_tool = not is_runner or _COMPILER.search(record.caller)
        if record.kind == Kind.MISS and is_tool:
            return self._names_missed_by_tool(os.path.normpath(record.name))
        return self._file_names(record.kind, record.name)

    def _names_missed_by_tool(self, path: str) -> list[str]:
        """Shells, compilers and linkers search many folders, of which only the project counts."""
        if not is_inside(path, self._project) or dependencies.is_library(path):
            return []
        if self._is_users_file(path) and not os.path.exists(path):
            return [path]
        return []

    def _variable_names(self, name: str, caller: str) -> list[str]:
        """Any lookup by the user's own code counts. Libraries look up much that is no input."""
        is_no_input = environment.is_per_login(name) or environment.is_for_threads(name)
        if is_no_input and not self._is_users_binary(caller):
            return []
        return [dependencies.variable(name)]

    def _is_users_binary(self, path: str) -> bool:
        """Whether a binary was built for this problem, unlike a site's library under /opt."""
        path = os.path.abspath(path)
        is_near_project = os.path.commonpath([path, self._project]) != "/"
        return is_users(path) and (is_near_project or read_journal.is_fleeting(path))

    def _file_names(self, kind: str, logged_path: str) -> list[str]:
        path = _source_of(os.path.normpath(logged_path))
        if not self._is_users_file(path):
            return []
        if kind == Kind.LIST:
            self._listed_folders.add(path)
            return []
        if self._is_write(kind, path):
            return [WRITTEN + path]
        if not _is_read(kind, path):
            return []
        self._files_by_folder[os.path.dirname(path)].add(path)
        was_relative = logged_path.startswith(f"{os.getcwd()}/./")
        if was_relative:
            return [path, WORKING_FOLDER]
        return [path]

    def _is_users_file(self, path: str) -> bool:
        if not os.path.isabs(path) or not is_users(path) or dependencies.is_driver(path):
            return False
        if path.startswith(_PYTHONS_OWN) or "/__pycache__" in path or "/.git/" in path:
            return False
        # A build server keeps its projects under /var/lib.
        return is_inside(path, self._project) or not is_machines(path)

    def _is_write(self, kind: str, path: str) -> bool:
        """`std::fstream` and SQLite open a file for update even if they only read it."""
        if kind == Kind.UPDATE and os.path.exists(path):
            return os.stat(path).st_mtime_ns >= self._started_ns
        return kind in (Kind.WRITE, Kind.APPEND)

    def _wildcards(self) -> Iterator[str]:
        """Patterns such as `tables/*.bin`, where code listed a folder and read all of a kind."""
        for folder in self._listed_folders & self._files_by_folder.keys():
            read = self._files_by_folder[folder]
            # Python and make list the project's own folder in any case.
            fewest = 2 if folder == self._project else 1
            for suffix in {Path(path).suffix for path in read} - {"", ".py"}:
                pattern = WILDCARD + suffix
                matches = set(map(str, Path(folder).glob(pattern)))
                if len(matches) >= fewest and matches <= read:
                    yield os.path.join(folder, pattern)


def _is_read(kind: str, path: str) -> bool:
    """Whether a record shows a file that was read, or one that was looked for and is missing."""
    if kind not in (Kind.READ, Kind.UPDATE, Kind.STARTED, Kind.MISS):
        return False
    if os.path.exists(path):
        return kind != Kind.MISS and os.path.isfile(path)
    return kind in (Kind.MISS, Kind.UPDATE)


def _source_of(path: str) -> str:
    """The source of a bytecode file, since a Python program may open only the bytecode."""
    try:
        return importlib.util.source_from_cache(path)
    except ValueError:
        return path
