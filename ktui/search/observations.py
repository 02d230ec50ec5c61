"""Every result that the search has been told, as arrays for each shape."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktui.core.space.space import Rows
from ktui.core.states import Origin

Floats = NDArray[np.float64]
_SHORTEST_MS = 1e-9


class Pick(NamedTuple):
    """A proposal, with its schedule as a row."""

    shape: int
    row: Rows
    origin: Origin
    predicted_ms: float | None = None


def row_keys(rows: Rows) -> list[bytes]:
    """A hashable name for each row."""
    packed = np.ascontiguousarray(rows, np.int32)
    keys: list[bytes] = packed.view(f"V{4 * packed.shape[1]}").ravel().tolist()
    return keys


class ObservationTable:
    """One shape's results in the order first told. A failure has an infinite time, and so a speed of 0."""

    def __init__(self, knob_count: int) -> None:
        self.places: dict[bytes, int] = {}
        self._rows = np.empty((16, knob_count), np.int32)
        self._times_ms = np.empty(16)
        self.version = 0
        """Goes up with every result, also one that replaces another."""

    def __len__(self) -> int:
        return len(self.places)

    def record(self, row: Rows, time_ms: float | None) -> None:
        place = self.places.setdefault(row.tobytes(), len(self.places))
        if place == len(self._rows):
            self._rows = np.concatenate([self._rows, self._rows])
            self._times_ms = np.concatenate([self._times_ms, self._times_ms])
        self._rows[place] = row
        self._times_ms[place] = math.inf if time_ms is None or math.isnan(time_ms) else max(time_ms, _SHORTEST_MS)
        self.version += 1

    @property
    def rows(self) -> Rows:
        return self._rows[: len(self)]

    @property
    def times_ms(self) -> Floats:
        return self._times_ms[: len(self)]

    @property
    def best_ms(self) -> float:
        return float(self.times_ms.min(initial=math.inf))

    @property
    def passed(self) -> int:
        return int(np.isfinite(self.times_ms).sum())

    @property
    def speeds(self) -> Floats:
        """Relative to the best, so that slow outliers crowd near 0 and cannot dominate a fit."""
        best_ms = self.best_ms
        return best_ms / self.times_ms if math.isfinite(best_ms) else np.zeros(len(self))

    def fastest(self, count: int) -> NDArray[np.intp]:
        """The places of the `count` best results, best first."""
        times = self.times_ms
        places = np.sort(np.argpartition(times, count)[:count]) if count < len(times) else np.arange(len(times))
        return places[np.argsort(times[places], kind="stable")]

    def digest(self, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """At most `count` places to learn from: the best results, the newest, and a sample of the others."""
        if len(self) <= count:
            return np.arange(len(self))
        chosen = np.union1d(self.fastest(max(count // 2, 1)), np.arange(len(self) - count // 4, len(self)))
        return np.union1d(chosen, rng.integers(len(self), size=count - len(chosen)))
