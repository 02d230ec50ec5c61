"""What may still be proposed on one shape: valid, untried, not in flight and not excluded."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ktui.core.problem.shape import Shape
from ktui.core.space.space import Rows, Space
from ktui.search.observations import ObservationTable, row_keys

_DRAWS_PER_STOCK = 16
_SCAN_ROWS = 1024
_NEIGHBOUR_VALUES = 32
"""A knob with more values than this offers only its nearest ones, and a sample, as neighbours."""


class Region:
    """A space less the user's excluded rules. Shapes that agree on the fields in the rules share one."""

    def __init__(self, space: Space, excluded_rules: Sequence[str]) -> None:
        self.space = space.excluding(excluded_rules) if excluded_rules else space
        self._whole = space
        self._stock: Rows | None = None
        self._draws = 0

    @cached_property
    def rows(self) -> Rows | None:
        """Every allowed row, or None if they are too many to list."""
        rows = self._whole.rows()  # Filtering a list that is at hand is faster than listing again.
        return self.space.rows() if rows is None or self.space is self._whole else rows[self.space.valid(rows)]

    def sample(self, rng: np.random.Generator, count: int) -> Rows:
        source = self.rows
        if source is None:
            # Sampling a sparse space is costly, so one draw serves several proposals.
            if self._stock is None or self._draws % _DRAWS_PER_STOCK == 0 or len(self._stock) < count:
                self._stock = self.space.sample(rng, max(2 * count, 256))
            self._draws += 1
            source = self._stock
        return source[rng.choice(len(source), min(count, len(source)), replace=False)]

    def batches(self) -> Iterator[Rows]:
        for batch in self.space.batches() if self.rows is None else [self.rows]:
            yield from (batch[start : start + _SCAN_ROWS] for start in range(0, len(batch), _SCAN_ROWS))


class Frontier:
    def __init__(self, index: int, shape: Shape, region: Region) -> None:
        self.index = index
        self.shape = shape
        self.space = region.space
        self.ledger = ObservationTable(len(self.space.names))
        self.pending: dict[bytes, Rows] = {}
        self.pins = self._none()
        self._excluded: set[bytes] = set()
        self._region = region
        self._rewind()

    def steer(self, region: Region, excluded: set[bytes], pins: Rows) -> None:
        self.pins = pins
        self._excluded = excluded
        if region is not self._region:
            self._region = region
            self._rewind()

    def _rewind(self) -> None:
        self._unscanned = self._region.batches()
        self._scanned = self._none()
        """The rows met so far in order that have no result yet. One in flight may be dropped, and is then due again."""

    def _none(self) -> Rows:
        return np.empty((0, len(self.space.names)), np.int32)

    @property
    def spent(self) -> int:
        """Trials done or in flight."""
        return len(self.ledger) + len(self.pending)

    @property
    def pending_rows(self) -> Rows:
        return np.array(list(self.pending.values())) if self.pending else self._none()

    def untaken(self, rows: Rows) -> Rows:
        """Of `rows`, which lie in the region, those that may be proposed: each once, in order."""
        tried, pending, excluded = self.ledger.places, self.pending, self._excluded
        free = {k: at for at, k in enumerate(row_keys(rows)) if not (k in tried or k in pending or k in excluded)}
        return rows[list(free.values())]

    def open(self, rows: Rows) -> Rows:
        """Of any `rows`, those that may be proposed."""
        return self.untaken(rows[self._region.space.valid(rows)])

    def first(self) -> Rows:
        """The next few open rows in the space's own order. Empty only when nothing at all is left."""
        while not len(found := self.untaken(self._scanned[: len(self.pending) + len(self._excluded) + 1])):
            waiting = self._scanned[[key not in self.ledger.places for key in row_keys(self._scanned)]]
            if len(waiting) < len(self._scanned):
                self._scanned = waiting
            elif (batch := next(self._unscanned, None)) is not None:
                self._scanned = np.concatenate([waiting, batch])
            else:
                break
        return found

    def sample(self, rng: np.random.Generator, count: int) -> Rows:
        """About `count` open rows at random. Empty only when nothing at all is left."""
        for size in (count, 16 * count + 256):
            if len(found := self.untaken(self._region.sample(rng, size))):
                return found[:count]
        return self.first()

    def leaders(self, count: int) -> list[int]:
        """The ledger's places of the fastest results that could still win."""
        for depth in (4 * count + len(self._excluded), len(self.ledger)):
            places = self.ledger.fastest(depth)
            rows = self.ledger.rows[places]
            fit = self._region.space.valid(rows) & np.isfinite(self.ledger.times_ms[places])
            places = places[fit][: count + len(self._excluded)]
            found = [int(at) for at in places if self.ledger.rows[at].tobytes() not in self._excluded]
            if len(found) >= count:
                break
        return found[:count]

    def neighbours(self, centres: Rows, rng: np.random.Generator) -> Rows:
        """Every row, valid or not, that differs from one of `centres` in one knob."""
        parts = [self._none()]
        for centre in centres:
            offers = [_offers(int(at), size, rng) for at, size in zip(centre, self.space.sizes, strict=True)]
            axes = np.repeat(np.arange(len(offers)), [len(values) for values in offers])
            rows = np.tile(centre, (len(axes), 1))
            rows[np.arange(len(axes)), axes] = np.concatenate(offers)
            parts.append(rows)
        return np.concatenate(parts)

    def mutants(self, centres: Rows, changes: int, count: int, rng: np.random.Generator) -> Rows:
        """Rows, valid or not, that differ from one of `centres` in up to `changes` knobs.

        Rules often tie knobs together, so that no single change leads from one good schedule to the next.
        """
        sizes = np.array(self.space.sizes)
        free = np.flatnonzero(sizes > 1)
        if not len(centres) or not len(free):
            return self._none()
        rows = centres[rng.integers(len(centres), size=count)]
        for axes in rng.choice(free, (changes, count)):
            rows[np.arange(count), axes] = (rows[np.arange(count), axes] + rng.integers(1, sizes[axes])) % sizes[axes]
        return rows


def _offers(at: int, size: int, rng: np.random.Generator) -> Rows:
    if size <= _NEIGHBOUR_VALUES:
        return np.arange(size, dtype=np.int32)
    steps = 2 ** np.arange(size.bit_length())
    spread = np.concatenate([at - steps, at + steps, rng.integers(size, size=_NEIGHBOUR_VALUES // 2)])
    return np.array(np.clip(spread, 0, size - 1), np.int32)
