"""A study's log of events, in SQLite.

It uses the rollback journal: WAL is unsafe on the network file systems that clusters keep home folders on, and cannot
be read from a read-only folder.
"""

import gc
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from ktui.core.errors import InputError, KtuiError
from ktui.core.study.events import Event
from ktui.core.versions import refuse_newer

DATABASE = "study.db"
FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"ktui")
MAX_EVENT_BYTES = 256 * 2**20
MAX_LOG_BYTES = 4 * 2**30
"""Millions of trials. The writer stops here too, so ktui never makes a study that it would refuse to read."""
PAGE_EVENTS = 5000
"""A reader holds the writer up for as long as one page takes to fetch."""
BUSY_S = 60
DAMAGE_REMEDY = "Restore it from a copy, or keep what precedes the damage with `ktui repair`."

_UNREADABLE = (sqlite3.Error, msgspec.DecodeError, UnicodeDecodeError)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Event).decode


class StoreError(KtuiError):
    """The study cannot be written."""


class EventLog:
    """For the holder of the study's lease."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / DATABASE
        with self._writing():
            self._connection = _connect(self._path, "rwc")
            self._connection.execute("PRAGMA synchronous = EXTRA")
            (page_bytes,) = self._connection.execute("PRAGMA page_size").fetchone()
            self._connection.execute(f"PRAGMA max_page_count = {MAX_LOG_BYTES // page_bytes}")
            if not _has_schema(self._connection, self._path):
                self._connection.executescript(
                    f"BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
                    "CREATE TABLE events (position INTEGER PRIMARY KEY, body TEXT NOT NULL); COMMIT;"
                )

    def append(self, position: int, events: Sequence[Event]) -> None:
        """Store all of `events` durably, or none. The key refuses a second writer that got past the lease."""
        rows = [(at, self._text(event)) for at, event in enumerate(events, position + 1)]
        with self._writing(sum(len(body) for _, body in rows)), self._connection:
            self._connection.executemany("INSERT INTO events VALUES (?, ?)", rows)

    def close(self) -> None:
        self._connection.close()

    def _text(self, event: Event) -> str:
        """JSON has no NaN, and one entry that cannot be read back would lose every later one."""
        try:
            _decode(body := _encode(event))
        except (msgspec.DecodeError, UnicodeEncodeError) as error:
            raise StoreError(f"An entry for {self._path} cannot be stored ({error}). Earlier ones are safe.") from None
        return body.decode()

    @contextmanager
    def _writing(self, size: int = 0) -> Iterator[None]:
        try:
            yield
        except sqlite3.DataError:
            limit = f"{MAX_EVENT_BYTES >> 20} MiB"
            raise StoreError(f"An entry for {self._path} passes {limit}, the limit. Shrink the problem.") from None
        except sqlite3.Error as error:
            remedy = "Free some space or fix its permissions, then run the same command: earlier results are safe"
            if self._path.exists() and self._path.stat().st_size + size > 0.9 * MAX_LOG_BYTES:
                limit = f"A study may hold {MAX_LOG_BYTES / 2**30:g} GiB"
                remedy = f"{limit}. Its results are safe: go on in another --study, with this one as a --prior"
            raise StoreError(f"Cannot write to {self._path}: {error}. {remedy}.") from None


def read_events(folder: Path, after: int = 0) -> Iterator[Event]:
    path = folder / DATABASE
    if not path.exists():
        return
    query = "SELECT CAST(body AS BLOB) FROM events WHERE position > ? ORDER BY position LIMIT ?"
    try:
        with closing(_connect(path)) as connection:
            if not _has_schema(connection, path):
                return
            while rows := connection.execute(query, (after, PAGE_EVENTS)).fetchall():
                for (body,) in rows:
                    yield _decode(body or b"")
                    after += 1
    except _UNREADABLE as error:
        raise InputError(f"Cannot read the study {path} past event {after}: {error}. {DAMAGE_REMEDY}") from None


def salvage_events(folder: Path) -> Iterator[Event]:
    """Those before the first that cannot be read. Each is fetched alone, so that a bad page takes no good one along."""
    path, query = folder / DATABASE, "SELECT CAST(body AS BLOB) FROM events WHERE position = ?"
    with suppress(*_UNREADABLE), closing(_connect(path)) as connection:
        connection.execute("PRAGMA writable_schema = ON")  # Or SQLite refuses a file shorter than its header says.
        if not _has_schema(connection, path):
            return
        position = 1
        while row := connection.execute(query, (position,)).fetchone():
            yield _decode(row[0] or b"")
            position += 1


def last_event(folder: Path, tag: str) -> Event | None:
    """The latest event of one kind, without reading the rest."""
    path = folder / DATABASE
    query = "SELECT body FROM events WHERE body LIKE ? ORDER BY position DESC LIMIT 1"
    try:
        with closing(_connect(path)) as connection:
            row = _has_schema(connection, path) and connection.execute(query, (f'{{"type":"{tag}"%',)).fetchone()
            return _decode(row[0]) if row else None
    except _UNREADABLE as error:
        raise InputError(f"Cannot read the study {path}: {error}. {DAMAGE_REMEDY}") from None


@contextmanager
def bulk_load() -> Iterator[None]:
    """The collector would walk a large study's objects over and over while they are being made."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _connect(path: Path, mode: str = "rw") -> sqlite3.Connection:
    """A reader may write too, where allowed, only so that SQLite can roll back what a killed engine left half done."""
    if path.exists() and path.stat().st_size > MAX_LOG_BYTES:
        raise InputError(f"{path} is larger than {MAX_LOG_BYTES / 2**30:g} GiB, the limit for a study. Check the path.")
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True, timeout=BUSY_S)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_EVENT_BYTES)
    return connection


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
