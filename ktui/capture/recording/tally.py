"""Counting and timing launches in files that are always current, as a signal may end a program."""

import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from ktui.formats.privacy import private_opener
from ktui.frontends.protocol import Reason

AUTOTUNED = "autotuned"
PLAIN = "jit"
MORE_ROWS = 1024
COUNTERS = np.dtype([("calls", "f8"), ("first_s", "f8"), ("timed", "f8"), ("later_s", "f8")])
"""An entry's calls and the time of its first; and of the later ones, how many were timed and
for how long."""
ALL_TIMED_BITS = 3
"""Every call is timed whose number has up to this many bits."""


class Entry(Struct):
    """One kind of launch of a tunable kernel, or all launches of another kernel."""

    name: str
    kind: str = AUTOTUNED
    """Or `PLAIN`, or the front end's word for another kind of kernel, such as "torch.compile"."""
    kernel: str = ""
    """The id of a tunable kernel in the store."""
    shape: str = ""
    constants: str = ""
    """A hash of its constants."""
    size: list[int] = []
    """The logarithms of its tensors' size and of its whole numbers."""
    authors_only: str = ""
    """Why only the author's configs can reach such launches, if that is so."""
    launch: str = ""
    """The id of its launch in the store."""
    uniform: int = 0
    """How many inputs of the saved launch hold one value throughout."""
    left_out: Reason | None = None
    """Why it could not be saved."""
    row: int = 0
    calls: int = 0
    seconds: float = 0.0


class CallCounter:
    """Adds to an entry's calls in mapped memory, until a call is due for a closer look."""

    __slots__ = ("_calls", "_due")

    def __init__(self, calls: "memoryview[Any]", due: int) -> None:
        """`calls` has one item, the count. `due` is the number of the first call not to count."""
        self._calls = calls
        self._due = due

    def add(self) -> bool:
        # This needs no lock: Python switches threads only at calls and loops.
        call = self._calls[0] + 1
        if call >= self._due:
            return False
        self._calls[0] = call
        return True


class Tally:
    """One process's entries, each with a row of counters in mapped memory.

    Only one thread may use it at a time. If the disk fails, it goes on counting in memory.
    """

    def __init__(self, folder: Path, on_error: Callable[[OSError], None]) -> None:
        self._log = folder / f"{os.getpid()}-{time.time_ns()}.entries"
        self._on_error = on_error
        self._rows = np.zeros(0, COUNTERS)
        self._is_stored = True
        self._entries: dict[object, Entry] = {}
        self._latest_s: dict[int, float] = {}

    def get(self, key: object) -> Entry | None:
        return self._entries.get(key)

    def add(self, key: object, entry: Entry) -> Entry:
        """The entry with this key, which is the given one if there was none."""
        if key not in self._entries:
            entry.row = len(self._entries)
            if entry.row == len(self._rows):
                self._grow()
            self._entries[key] = entry
            self.update(entry)
        return self._entries[key]

    def _grow(self) -> None:
        more = np.zeros(MORE_ROWS, COUNTERS)
        counts = self._log.with_suffix(".counts")
        # Real zeros, since a hole in a mapped file that a full disk cannot fill ends the process.
        self._append(counts, more.tobytes())
        if self._is_stored:
            try:
                self._rows = np.memmap(counts, COUNTERS, "r+").view(np.ndarray)
                return
            except OSError as error:
                self._stop_storing(error)
        self._rows = np.concatenate([self._rows, more])

    def update(self, entry: Entry) -> None:
        """Log an entry as it is now. Its last line in the log is the one that counts."""
        self._append(self._log, msgspec.json.encode(entry) + b"\n")

    def _append(self, path: Path, data: bytes) -> None:
        if not self._is_stored:
            return
        try:
            with open(path, "ab", opener=private_opener) as file:
                file.write(data)
        except OSError as error:
            self._stop_storing(error)

    def _stop_storing(self, error: OSError) -> None:
        self._is_stored = False
        self._on_error(error)

    def calls(self, entry: Entry) -> int:
        return int(self._rows[entry.row]["calls"])

    def will_time(self, entry: Entry) -> bool:
        """Whether the next call is timed. That waits for the GPU, so ever fewer calls are."""
        call = self.calls(entry) + 1
        return call % _gap(call) == 0

    def counter(self, entry: Entry, due: int | None = None) -> CallCounter:
        """A counter for the entry's calls before the next timed one, and before the call `due`."""
        call = self.calls(entry) + 1
        gap = _gap(call)
        next_timed = math.ceil(call / gap) * gap
        calls = self._rows["calls"][entry.row : entry.row + 1]
        return CallCounter(calls.data, min(next_timed, due or next_timed))

    def count(self, entry: Entry) -> int:
        """Count a call, and return its number."""
        self._rows[entry.row]["calls"] += 1
        return self.calls(entry)

    def add_time(self, entry: Entry, call: int, seconds: float) -> None:
        row = self._rows[entry.row]
        if call == 1:
            row["first_s"] = seconds
            return
        weight = _gap(call)  # It stands for the calls around it that were not timed.
        row["timed"] += weight
        row["later_s"] += weight * seconds
        self._latest_s[entry.row] = seconds

    def latest_seconds(self, entry: Entry) -> float:
        """The time of the latest timed call after the first."""
        return self._latest_s.get(entry.row, 0.0)

    def seconds(self, entry: Entry) -> float:
        return _total_seconds(entry, self._rows[entry.row])


def _gap(call: int) -> int:
    """The distance between timed calls at this point: four are timed for each doubling."""
    doublings = max(call.bit_length() - ALL_TIMED_BITS, 0)
    return 1 << doublings


def _total_seconds(entry: Entry, row: Any) -> float:
    """An estimate of the time of all an entry's calls."""
    if row["timed"]:
        return float(row["later_s"] / row["timed"] * row["calls"])
    if not entry.kernel:
        return 0.0  # The first launch of a kernel that is only counted includes its compiling.
    return float(row["first_s"] * row["calls"])


def read_entries(folder: Path) -> Iterator[Entry]:
    """The entries of all processes, with their `calls` and `seconds`."""
    for log in sorted(folder.glob("*.entries")):
        rows = np.fromfile(log.with_suffix(".counts"), COUNTERS)
        *whole_lines, _ = log.read_bytes().split(b"\n")
        latest = {}
        for line in whole_lines:
            entry = msgspec.json.decode(line, type=Entry)
            latest[entry.row] = entry
        for entry in latest.values():
            entry.calls = int(rows[entry.row]["calls"])
            entry.seconds = _total_seconds(entry, rows[entry.row])
            yield entry
