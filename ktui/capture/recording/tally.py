"""Counting and timing launches in files that are always up to date, since a program may end by a signal."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from ktui.devices.triton.internals import is_interpreting

MAX_ROWS = 2**14
CALLS, FIRST_S, TIMED, LATER_S = range(4)
HEAD_START_CYCLES = 1_000_000
Kind = Literal["autotuned", "jit", "torch.compile"]


class Entry(Struct):
    """One shape of an autotuned kernel, or all launches of another kernel."""

    name: str
    kind: Kind = "autotuned"
    kernel: str = ""
    """The folder of an autotuned kernel's records."""
    launch: str = ""
    left_out: str = ""
    """Why this shape was not saved."""
    row: int = 0
    calls: int = 0
    seconds: float = 0.0


class Tally:
    """One process's entries. Each has a row of counters in mapped memory."""

    def __init__(self, folder: Path) -> None:
        self._log = folder / f"{os.getpid()}-{time.time_ns()}.entries"
        self._rows = np.zeros((MAX_ROWS, 4))
        with contextlib.suppress(OSError):  # Written in full, as a hole that a full disk cannot fill ends the process.
            self._rows.tofile(counts := self._log.with_suffix(".counts"))
            self._rows = np.memmap(counts, np.float64, "r+", shape=self._rows.shape).view(np.ndarray)
        self._entries: dict[object, Entry] = {}

    def get(self, key: object) -> Entry | None:
        return self._entries.get(key)

    def add(self, key: object, entry: Entry) -> Entry:
        """The entry with this key, which is the given one if there was none."""
        if key not in self._entries:
            entry.row, self._entries[key] = min(len(self._entries), MAX_ROWS - 1), entry
            self.update(entry)
        return self._entries[key]

    def update(self, entry: Entry) -> None:
        with contextlib.suppress(OSError), self._log.open("ab") as log:
            log.write(msgspec.json.encode(entry) + b"\n")

    def count(self, entry: Entry) -> bool:
        """Count a call, and say whether to time it: the 1st, 2nd, 4th and so on, since that waits for the GPU."""
        self._rows[entry.row, CALLS] += 1
        return int(self._rows[entry.row, CALLS]).bit_count() == 1

    def add_time(self, entry: Entry, seconds: float) -> None:
        row = self._rows[entry.row]
        if row[CALLS] == 1:
            row[FIRST_S] = seconds
        else:
            row[TIMED], row[LATER_S] = row[TIMED] + 1, row[LATER_S] + seconds


def read_entries(folder: Path) -> Iterator[Entry]:
    for log in sorted(folder.glob("*.entries")):
        rows = np.fromfile(log.with_suffix(".counts")).reshape(-1, 4)
        entries = [msgspec.json.decode(line, type=Entry) for line in log.read_bytes().split(b"\n")[:-1]]
        for entry in {entry.row: entry for entry in entries}.values():
            row = rows[entry.row]
            # The first launch of a plain kernel includes its compiling.
            each_s = row[LATER_S] / row[TIMED] if row[TIMED] else row[FIRST_S] * (entry.kind == "autotuned")
            entry.calls, entry.seconds = int(row[CALLS]), float(each_s * row[CALLS])
            yield entry


def _cuda() -> Any:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() and not is_interpreting() else None


def is_recording_graph() -> bool:
    """Whether a CUDA graph is being captured, during which nothing runs, and nothing may be waited for."""
    return bool((cuda := _cuda()) and cuda.is_current_stream_capturing())


class Stopwatch:
    """Times by events where the program uses a GPU, and otherwise by the clock."""

    def __init__(self) -> None:
        self._cuda = _cuda()
        self.restart()

    def restart(self) -> None:
        if self._cuda:
            self._cuda._sleep(HEAD_START_CYCLES)  # The GPU is busy while Python queues the launch.
            self._start = self._event()
        self._start_s = time.perf_counter()

    def seconds(self) -> float:
        if not self._cuda:
            return time.perf_counter() - self._start_s
        (stop := self._event()).synchronize()
        return float(self._start.elapsed_time(stop)) / 1000

    def _event(self) -> Any:
        (event := self._cuda.Event(enable_timing=True)).record()
        return event
