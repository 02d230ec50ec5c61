"""A study's log of events, in SQLite.

It uses the rollback journal: WAL is unsafe on the network file systems that clusters keep home folders on, and cannot
be read from a read-only folder.
"""

import gc
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from ktui.core.errors import InputError, KtuiError
from ktui.core.events import Event

DATABASE = "study.db"
FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"ktui")
MAX_EVENT_BYTES = 256 * 2**20
PAGE_EVENTS = 5000
"""A reader holds the writer up for as long as one page takes to fetch."""
BUSY_S = 60

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Event).decode


class StoreError(KtuiError):
    """The study cannot be written."""


class Log:
    """For the holder of the study's lease."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / DATABASE
        with self._writing():
            self._connection = sqlite3.connect(self._path, timeout=BUSY_S)
            self._connection.execute("PRAGMA synchronous = EXTRA")
            if not _has_schema(self._connection, self._path):
                self._connection.executescript(
                    f"BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
                    "CREATE TABLE events (position INTEGER PRIMARY KEY, body TEXT NOT NULL); COMMIT;"
                )

    def append(self, position: int, events: Sequence[Event]) -> None:
        """Store all of `events` durably, or none. The key refuses a second writer that got past the lease."""
        rows = [(at, _encode(event).decode()) for at, event in enumerate(events, position + 1)]
        with self._writing(), self._connection:
            self._connection.executemany("INSERT INTO events VALUES (?, ?)", rows)

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            remedy = "Free some space or fix its permissions, then run the same command: earlier results are safe"
            raise StoreError(f"Cannot write to {self._path}: {error}. {remedy}.") from None


def read_events(folder: Path, after: int = 0) -> Iterator[Event]:
    path = folder / DATABASE
    if not path.exists():
        return
    try:
        # Opened for writing where allowed, only so that SQLite can roll back what a killed engine left half done.
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=BUSY_S)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_EVENT_BYTES)
            query = "SELECT CAST(body AS BLOB) FROM events WHERE position > ? ORDER BY position LIMIT ?"
            if not _has_schema(connection, path):
                return
            while rows := connection.execute(query, (after, PAGE_EVENTS)).fetchall():
                for (body,) in rows:
                    after += 1
                    yield _decode(body)
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise InputError(f"Cannot read the study {path} past event {after}: {error}. Restore it from a copy.") from None


def last_event(folder: Path, tag: str) -> Event | None:
    """The latest event of one kind, without reading the rest."""
    path = (folder / DATABASE).absolute()
    query = "SELECT body FROM events WHERE body LIKE ? ORDER BY position DESC LIMIT 1"
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=BUSY_S)) as connection:
            row = _has_schema(connection, path) and connection.execute(query, (f'{{"type":"{tag}"%',)).fetchone()
            return _decode(row[0]) if row else None
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise InputError(f"Cannot read the study {path}: {error}.") from None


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


def _has_schema(connection: sqlite3.Connection, path: Path) -> bool:
    application, version, tables, logs = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master),"
        " (SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = 'events')"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application == APPLICATION_ID and version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, from a newer ktui. Upgrade ktui to open it.")
    if tables and (application != APPLICATION_ID or not logs):
        raise InputError(f"{path} is not a ktui study. Choose another folder.")
    return bool(tables)
