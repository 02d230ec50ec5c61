"""Reading and writing a study's events, in SQLite.

It uses the rollback journal: WAL is unsafe on network file systems, and cannot be read from a
read-only folder. In that mode a reader blocks every commit, so while one keeps its lock, new events
are appended to a backlog file. Readers see them there, and the first commit that succeeds moves
them all into the database.
"""

import errno
import fcntl
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path

import msgspec

from ktui.core.errors import InputError, KtuiError
from ktui.core.study.events import Event
from ktui.core.versions import refuse_newer
from ktui.formats.privacy import private_opener
from ktui.storage import lease

DATABASE = "study.db"
BACKLOG = "backlog"
"""A line with the position of the database's last event, then a line for each batch: JSON events,
split by tabs.
"""
FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"ktui")
MAX_EVENT_BYTES = 256 * 2**20
MAX_LOG_BYTES = 4 * 2**30
"""Enough for millions of trials. The writer stops here too, so ktui can read any study that it
made.
"""
PAGE_EVENTS = 5000
"""Fetched under one lock, so that a large read does not block commits for long."""
BUSY_S, COMMIT_WAIT_MS = 60, 100
"""How long a read waits for a lock, and how long a commit does before it uses the backlog."""
LOCK_REMEDY = (
    "Another reader, such as a suspended viewer or a sqlite3 shell, keeps it locked: resume or "
    "close that."
)
DAMAGE_REMEDY = "Restore it from a copy, or keep what precedes the damage with `ktui repair`."

_UNREADABLE = (sqlite3.Error, OSError, msgspec.DecodeError, UnicodeDecodeError)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Event).decode


class StoreError(KtuiError):
    """The study cannot be written."""


class EventLog:
    """Appends events to a study. The caller must hold the study's lease."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / DATABASE
        self._backlog_path = folder / BACKLOG
        with self._writing():
            if not self._path.exists():  # SQLite gives its journal the database's permissions.
                os.close(private_opener(self._path, os.O_CREAT))
            self._connection = _connect(self._path, "rwc")
            # A blocked commit fails before it has done any work.
            self._connection.isolation_level = "EXCLUSIVE"
            self._connection.execute("PRAGMA synchronous = EXTRA")
            (page_bytes,) = self._connection.execute("PRAGMA page_size").fetchone()
            self._connection.execute(f"PRAGMA max_page_count = {MAX_LOG_BYTES // page_bytes}")
            if not _has_schema(self._connection, self._path):
                self._connection.executescript(
                    f"BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = "
                    f"{FORMAT_VERSION};CREATE TABLE events (position INTEGER PRIMARY KEY, body "
                    "TEXT NOT NULL); COMMIT;"
                )
            self._backlog = bytearray(_read_backlog(self._connection, folder))
            if not self._backlog:
                self._backlog_path.unlink(missing_ok=True)

    def append(self, position: int, events: Sequence[Event]) -> None:
        """Store all of `events` durably, or none.

        The primary key refuses a second writer that got past the lease.
        """
        bodies = [self._encoded(event) for event in events]
        if not bodies:
            return
        # With a backlog, a reader is known to hold its lock, so the commit does not wait.
        wait_ms = 0 if self._backlog else COMMIT_WAIT_MS
        with self._writing(len(self._backlog) + sum(map(len, bodies))):
            if self._commit(position, bodies, wait_ms):
                return
            heading = b"" if self._backlog else b"%d\n" % position
            self._defer(heading + b"\t".join(bodies) + b"\n")

    def close(self) -> None:
        # The backlog can wait for the next writer.
        with closing(self._connection), suppress(sqlite3.Error, OSError):
            if self._backlog:
                self._commit(0, [], COMMIT_WAIT_MS)

    def _commit(self, position: int, bodies: list[bytes], wait_ms: int) -> bool:
        """Insert the backlog, then `bodies`.

        Returns False if another process keeps the database locked.
        """
        rows = (
            (at, body.decode())
            for at, body in chain(_rows(self._backlog), enumerate(bodies, position + 1))
        )
        self._connection.execute(f"PRAGMA busy_timeout = {wait_ms}")
        try:
            with self._connection:
                self._connection.executemany("INSERT INTO events VALUES (?, ?)", rows)
        except sqlite3.Error as error:
            if _is_locked(error):
                return False
            raise
        if self._backlog:
            self._backlog.clear()
            self._backlog_path.unlink(missing_ok=True)
        return True

    def _defer(self, lines: bytes) -> None:
        """Append to the backlog, durably."""
        if self._path.stat().st_size + len(self._backlog) + len(lines) > MAX_LOG_BYTES:
            raise StoreError(
                f"Cannot write to {self._path}, and its backlog is full. {LOCK_REMEDY}"
            )
        with open(self._backlog_path, "ab", opener=private_opener) as file:
            file.truncate(len(self._backlog))  # Drops a line that a crash or a full disk cut short.
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
        if not self._backlog:
            folder = os.open(self._path.parent, os.O_RDONLY)
            with suppress(OSError):  # Some file systems cannot sync a folder.
                os.fsync(folder)
            os.close(folder)
        self._backlog += lines
        os.utime(self._path)  # Lists of studies show its date.

    def _encoded(self, event: Event) -> bytes:
        """Refuses an event that could not be read back, such as one with a NaN: it would hide every
        later one.
        """
        try:
            body = _encode(event)
            _decode(body)
        except (msgspec.DecodeError, UnicodeEncodeError) as error:
            raise StoreError(
                f"An entry for {self._path} cannot be stored ({error}). Earlier ones are safe."
            ) from None
        if len(body) > MAX_EVENT_BYTES - 16:  # SQLite counts the row's header too.
            limit = f"{MAX_EVENT_BYTES >> 20} MiB"
            raise StoreError(
                f"An entry for {self._path} passes {limit}, the limit. Shrink the problem."
            )
        return body

    @contextmanager
    def _writing(self, size: int = 0) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            remedy = (
                "Free some space or fix its permissions, then run the same command: earlier "
                "results are safe."
            )
            if _is_locked(error):
                remedy = LOCK_REMEDY
            elif self._path.exists() and self._path.stat().st_size + size > 0.9 * MAX_LOG_BYTES:
                limit = f"A study may hold {MAX_LOG_BYTES / 2**30:g} GiB"
                remedy = (
                    f"{limit}. Its results are safe: go on in another --study, with this one as a "
                    "--prior."
                )
            raise StoreError(f"Cannot write to {self._path}: {error}. {remedy}") from None


def read_events(folder: Path, after: int = 0) -> Iterator[Event]:
    path = folder / DATABASE
    if not path.exists():
        return
    query = "SELECT CAST(body AS BLOB) FROM events WHERE position > ? ORDER BY position LIMIT ?"
    try:
        with closing(_connect(path)) as connection:
            if not _has_schema(connection, path):
                return
            # First, or a commit in between would hide its events.
            backlog = _read_backlog(connection, folder)
            while rows := connection.execute(query, (after, PAGE_EVENTS)).fetchall():
                for (body,) in rows:
                    yield _decode(body or b"")
                    after += 1
        for position, body in _rows(backlog):
            if position > after:
                yield _decode(body)
                after += 1
    except _UNREADABLE as error:
        raise _read_error(f"{path} past event {after}", error) from None


def salvage_events(folder: Path) -> Iterator[Event]:
    """The events before the first unreadable one.

    Each is fetched alone, so that a bad page costs no good event.
    """
    path = folder / DATABASE
    query = "SELECT CAST(body AS BLOB) FROM events WHERE position = ?"
    with suppress(*_UNREADABLE), closing(_connect(path)) as connection:
        # Or SQLite refuses a file shorter than its header says.
        connection.execute("PRAGMA writable_schema = ON")
        if not _has_schema(connection, path):
            return
        position = 1
        while row := connection.execute(query, (position,)).fetchone():
            yield _decode(row[0] or b"")
            position += 1
        if position > _last_position(connection):
            yield from (_decode(body) for _, body in _rows(_read_backlog(connection, folder)))


def last_event(folder: Path, tag: str) -> Event | None:
    """The latest event of one kind, without reading the rest."""
    path = folder / DATABASE
    start = f'{{"type":"{tag}"'
    query = "SELECT body FROM events WHERE body LIKE ? ORDER BY position DESC LIMIT 1"
    try:
        with closing(_connect(path)) as connection:
            if not _has_schema(connection, path):
                return None
            found = [
                body
                for _, body in _rows(_read_backlog(connection, folder))
                if body.startswith(start.encode())
            ]
            found = found or connection.execute(query, (f"{start}%",)).fetchone()
            return _decode(found[-1]) if found else None
    except _UNREADABLE as error:
        raise _read_error(str(path), error) from None


def _read_backlog(connection: sqlite3.Connection, folder: Path) -> bytes:
    """The backlog's whole lines.

    Nothing unless it continues the database: a crash can leave one that is committed.
    """
    try:
        text = (folder / BACKLOG).read_bytes()
    except FileNotFoundError:
        return b""
    return (
        text[: text.rfind(b"\n") + 1]
        if text.startswith(b"%d\n" % _last_position(connection))
        else b""
    )


def _rows(backlog: bytes | bytearray) -> Iterator[tuple[int, bytes]]:
    if backlog:
        position, *bodies = bytes(backlog).replace(b"\t", b"\n").splitlines()
        yield from enumerate(bodies, int(position) + 1)


def _last_position(connection: sqlite3.Connection) -> int:
    return connection.execute("SELECT max(position) FROM events").fetchone()[0] or 0


def _is_locked(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY


def _read_error(what: str, error: Exception) -> InputError:
    return InputError(
        f"Cannot read the study {what}: {error}. "
        f"{LOCK_REMEDY if _is_locked(error) else DAMAGE_REMEDY}"
    )


def _connect(path: Path, mode: str = "rw") -> sqlite3.Connection:
    """Readers open the file for writing too, where allowed, so that SQLite can roll back a killed
    engine's commit.
    """
    if path.exists() and path.stat().st_size > MAX_LOG_BYTES:
        raise InputError(
            f"{path} is larger than {MAX_LOG_BYTES / 2**30:g} GiB, the limit for a study. Check "
            "the path."
        )
    _require_locks(path)
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode={mode}", uri=True, timeout=BUSY_S
    )
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_EVENT_BYTES)
    return connection


def _require_locks(database: Path) -> None:
    """SQLite reports a file system without locks as a disk fault, or waits for a lock that nobody
    holds.
    """
    # Closing a file drops all of this process's locks on it. A study that has no lease has no
    # writer to disturb.
    lease_file = database.with_name(lease.FILE)
    try:
        with open(lease_file if lease_file.exists() else database, "rb") as file:
            # All zeros ask about reading the whole file.
            fcntl.fcntl(file, fcntl.F_GETLK, bytes(64))
    except OSError as error:
        if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise InputError(
                f"The file system of {database.parent} has no file locks ({error.strerror}), "
                "which a study needs. Keep the study on another, with --study or KTUI_HOME, or "
                "have locks turned on: the mount option `flock` for Lustre, or the lock service "
                "for NFS."
            ) from None


def _has_schema(connection: sqlite3.Connection, path: Path) -> bool:
    application, version, tables, logs = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master),"
        " (SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = 'events')"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application == APPLICATION_ID:
        refuse_newer(path, version, FORMAT_VERSION)
    if tables and (application != APPLICATION_ID or not logs):
        raise InputError(f"{path} is not a ktui study. Choose another folder.")
    return bool(tables)
