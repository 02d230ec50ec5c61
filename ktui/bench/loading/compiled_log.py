"""Turning a runner's preloaded `log_files.c` on while the user's code runs, and off otherwise.

ktui's own work, such as opening a driver or compiling a check, thus stays out of the log, and so do
timed launches. `compiled_reads.py` reads the log in the runner's parent.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator

from ktui.core.errors import DeviceError

_VARIABLE = "KTUI_RUNNER_LOG"

_path = ""
_is_paused = ctypes.c_int(True)
"""After `start`, this is the library's own variable."""


def start(path: str) -> None:
    """Name the log. Only a process that has preloaded the library may call this."""
    global _path, _is_paused
    _path = path
    library = ctypes.CDLL(None)
    try:
        _is_paused = ctypes.c_int.in_dll(library, "ktui_log_is_paused")
        ctypes.c_long.in_dll(library, "ktui_log_program_pid").value = os.getpid()
    except ValueError:
        raise DeviceError(
            "The library that watches a kernel's reads has left the compile cache. Run this again."
        ) from None
    _pause(True)


def discard() -> None:
    """Delete the log, and log no more."""
    global _path
    if _path:
        os.unlink(_path)
    _path = ""


@contextlib.contextmanager
def recording(is_wanted: bool = True) -> Iterator[None]:
    """Log what compiled code reads inside the `with` block, and the programs that start in it."""
    if not (_path and is_wanted and _is_paused.value):
        yield
        return
    _pause(False)
    try:
        yield
    finally:
        _pause(True)


@contextlib.contextmanager
def recording_to(path: str) -> Iterator[None]:
    """Log to `path` inside the `with` block only, as a fork server does while it imports."""
    global _path
    if path:
        start(path)
    try:
        with recording():
            yield
    finally:
        _path = ""


def _pause(is_paused: bool) -> None:
    """The flag steers this process, and the variable steers the programs that it starts."""
    if is_paused:
        _is_paused.value = True
        os.environ[_VARIABLE] = ""
    else:
        os.environ[_VARIABLE] = _path
        _is_paused.value = False
