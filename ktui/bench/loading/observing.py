"""Observing which files, modules, libraries and variables the user's code reads in this process.

Most reads raise one of Python's audit events, which `audit_events.py` turns into names. Three
raise none, and are observed here: looking up an environment variable, looking for a file that is
missing, and loading a library from compiled code. The files and variables that compiled code reads
go to a log, which `compiled_reads.py` reads.
"""

import contextlib
import functools
import linecache
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ktui.bench.loading import audit_events, call_stack
from ktui.bench.loading.user_code import is_users
from ktui.core import dependencies
from ktui.core.dependencies import is_driver
from ktui.core.environment import is_per_login, mentioned_variables

Note = Callable[[str], None]

_MAPPED_CODE = re.compile(r"x[ps] \S+ \S+ \S+ +(/.*?)(?: \(deleted\))?$", re.MULTILINE)
"""The end of a line of /proc/self/maps for an executable part of a file. Group 1 is its path."""

_real_stat = os.stat
_note: Note | None = None
_known_libraries: set[str] = set()
_this_thread = threading.local()


def observe(note: Note) -> None:
    """From now on, call `note` with the name of each thing that the user's code reads or writes.

    `core/dependencies.py` lists the forms of the names.
    """
    _install_audit_hook()
    _known_libraries.update(_mapped_libraries())
    _report_to(note)


def stop_observing() -> None:
    _report_to(None)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Do not observe a timed launch, which that would slow. A checked launch has read the same."""
    note = _note
    _report_to(None)
    try:
        yield
    finally:
        _report_to(note)


def note_libraries() -> list[str]:
    """Note the user's shared libraries that were loaded since the last call, and return them."""
    if _note is None:
        return []
    loaded = _mapped_libraries() - _known_libraries
    _known_libraries.update(loaded)
    users_libraries = sorted(path for path in loaded if is_users(path) and not is_driver(path))
    for path in users_libraries:
        _note(path)
    return users_libraries


def _mapped_libraries() -> set[str]:
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return set(_MAPPED_CODE.findall(maps))


def _report_to(note: Note | None) -> None:
    """Put the observing `os.environ` and `os.stat` in place, or with None restore the real ones."""
    global _note
    _note = note
    if note is None:
        os.environ.__class__ = os._Environ
        os.stat = _real_stat
    else:
        os.environ.__class__ = _ObservedEnviron
        os.stat = _observed_stat


@functools.cache
def _install_audit_hook() -> None:
    """Install the hook once only, since Python cannot remove a hook."""
    sys.addaudithook(_on_audit_event)
    # Standard modules such as shutil look `os.stat` up in these sets.
    for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        functions.add(_observed_stat)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    handler = audit_events.HANDLERS.get(event)
    if handler is not None:
        _note_names(handler, *arguments)


def _note_names(find_names: Callable[..., list[str]], *arguments: object) -> None:
    """Note the names that `find_names` returns. What is read on the way is not itself observed."""
    note = _note
    if note is None or getattr(_this_thread, "is_noting", False):
        return
    _this_thread.is_noting = True
    try:
        # If the arguments are bad, the observed call raises its own error.
        with contextlib.suppress(OSError, TypeError, ValueError):
            for name in find_names(*arguments):
                note(name)
    finally:
        _this_thread.is_noting = False


@functools.wraps(_real_stat)
def _observed_stat(path: Any, **options: Any) -> os.stat_result:
    """`os.stat` that also notes a missing file, since the code may act otherwise once it exists."""
    try:
        return _real_stat(path, **options)
    except FileNotFoundError:
        _note_names(_missing_file, path)
        raise


def _missing_file(path: Any) -> list[str]:
    if not call_stack.is_called_by_user():
        return []
    return audit_events.file_read(path)


class _ObservedEnviron(os._Environ):  # type: ignore[type-arg]
    """The class of `os.environ` while it is observed."""

    _listed_names: dict[str, str] = {}
    """The string objects that the latest listing gave out.

    Copying the environment looks up each of these very objects. Such a lookup is not a read.
    """

    def __iter__(self) -> Iterator[str]:
        _note_names(_listed_variables)
        self._listed_names = {name: name for name in super().__iter__()}
        return iter(self._listed_names)

    def __getitem__(self, name: str) -> str:
        if isinstance(name, str) and self._listed_names.get(name) is not name:
            _note_names(_looked_up_variable, name)
        return str(super().__getitem__(name))


def _looked_up_variable(name: str) -> list[str]:
    """A library's lookup counts only if the variable is not of those that differ at each login."""
    if call_stack.is_called_by_user():
        return [dependencies.variable(name)]
    if call_stack.is_called_for_user() and not is_per_login(name):
        return [dependencies.variable(name)]
    return []


def _listed_variables() -> list[str]:
    """The variables that the user's running files mention, since lookups in a copy are unseen."""
    if not call_stack.is_called_by_user():
        return []
    users_frames = filter(call_stack.is_users_frame, call_stack.frames())
    names = []
    for path in {frame.f_code.co_filename for frame in users_frames}:
        names += mentioned_variables("".join(linecache.getlines(path)))
    return names
