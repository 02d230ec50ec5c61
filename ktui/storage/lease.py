"""The right to write to a study.

On one host a file lock decides, and dies with its holder. Locks cannot be trusted across hosts, so the holder also
signs the file and keeps its date fresh.
"""

import contextlib
import errno
import fcntl
import os
import platform
import threading
import time
from pathlib import Path

import msgspec

from ktui.core.errors import InputError, KtuiError

FILE = "lease"
VERSION = 1
"""Of the file, and of the requests that its holder takes."""
RENEW_S, STALE_S = 5.0, 60.0
PROBE_S = 0.3
"""Someone who only looks holds the lock for an instant, so a refusal is believed after this long."""


class Holder(msgspec.Struct, frozen=True):
    host: str
    pid: int
    socket: str = ""
    version: int = VERSION

    @property
    def here(self) -> bool:
        return self.host == platform.node()


class Taken(KtuiError):
    """Another engine has the study."""


class Lease:
    def __init__(self, folder: Path, socket: str = "") -> None:
        self._path = folder / FILE
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o644)
            deadline = time.monotonic() + PROBE_S
            while (locked := _is_locked(self._file, fcntl.LOCK_EX)) and time.monotonic() < deadline:
                time.sleep(0.01)
            if locked or _is_active_elsewhere(self._path):
                os.close(self._file)
                raise Taken(f"Another engine is already running {folder}.")
            os.ftruncate(self._file, 0)
            os.write(self._file, msgspec.json.encode(Holder(platform.node(), os.getpid(), socket)))
        except OSError as error:
            raise InputError(
                f"Cannot write to the study {folder}: {error.strerror}. Choose another with --study."
            ) from None
        self._released = threading.Event()
        threading.Thread(target=self._renew, daemon=True).start()

    def close(self) -> None:
        self._released.set()
        with contextlib.suppress(OSError):
            if (signed := _signature(self._path)) and signed.here:
                os.ftruncate(self._file, 0)
        os.close(self._file)

    def _renew(self) -> None:
        while not self._released.wait(RENEW_S):
            with contextlib.suppress(OSError):
                os.utime(self._path)


def holder(folder: Path) -> Holder | None:
    """The engine that has the study now."""
    path = folder / FILE
    if (signed := _signature(path)) is None or not signed.here:
        return signed if _is_active_elsewhere(path) else None
    with contextlib.suppress(OSError), path.open("rb") as file:
        locked = _is_locked(file.fileno(), fcntl.LOCK_SH)
        return signed if locked or (locked is None and Path(f"/proc/{signed.pid}").exists()) else None
    return None


def _signature(path: Path) -> Holder | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Holder)
    except (OSError, msgspec.DecodeError):
        return None


def _is_active_elsewhere(path: Path) -> bool:
    signed = _signature(path)
    return signed is not None and not signed.here and time.time() - path.stat().st_mtime < STALE_S


def _is_locked(descriptor: int, mode: int) -> bool | None:
    """Take the lock if it is free. None where the file system has no locks."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except OSError as error:
        return True if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return False
