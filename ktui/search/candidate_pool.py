"""What the search knows of one shape, and the schedules that it may still propose there.

A schedule is *proposable* if it is valid, untried, not in flight and not excluded.
"""

import math
from typing import NamedTuple

import numpy as np

from ktui.core.problem.shape import Shape
from ktui.core.search_protocol import Observation, Proposal
from ktui.core.space.space import Rows
from ktui.core.states import Origin
from ktui.search.allowed_space import AllowedSpace
from ktui.search.neighbours import mutations, one_knob_changes
from ktui.search.observations import ObservationTable, row_keys

_LEAST_UNTRIED_SHARE = 0.05


class DeferredBuild(NamedTuple):
    """A build that was ended unfinished. Its schedule has no result, and may be proposed again."""

    row: Rows
    spent_s: float


class CandidatePool:
    """One shape's results and trials in flight, and the ways to draw candidates for the next."""

    def __init__(self, index: int, shape: Shape, allowed: AllowedSpace) -> None:
        self.index = index
        self.shape = shape
        self.space = allowed.space
        self.results = ObservationTable(len(self.space.names))
        self.pending: dict[bytes, Rows] = {}
        """The schedules in flight, by their keys."""
        self.deferred: dict[bytes, DeferredBuild] = {}
        self.latest_builds_s: list[float] = []
        """The seconds of every build, finished or deferred, in order of arrival."""
        self._no_rows = np.empty((0, len(self.space.names)), np.int32)
        self.pins = self._no_rows
        self._excluded: set[bytes] = set()
        self._allowed = allowed
        self._restart_scan()

    def steer(self, allowed: AllowedSpace, excluded: set[bytes], pins: Rows) -> None:
        """Take the user's current exclusion rules, excluded schedules and pins."""
        self.pins = pins
        self._excluded = excluded
        if allowed is not self._allowed:
            self._allowed = allowed
            self._restart_scan()

    def _restart_scan(self) -> None:
        """Send `next_in_order` back to the start of the space."""
        self._unscanned = self._allowed.batches()
        self._scanned = self._no_rows
        """Rows scanned so far. One stays until it has a result, since its trial may be dropped."""

    def record(self, row: Rows, seen: Observation) -> None:
        """Take a schedule's result, or the news that its build was deferred."""
        key = row.tobytes()
        if key not in self.results.index_of:
            self.latest_builds_s.append(seen.build_s)
            self.deferred.pop(key, None)
            if seen.deferred:
                self.deferred[key] = DeferredBuild(row, seen.build_s)
        if not seen.deferred:
            self.results.record(
                row, seen.time_ms, seen.build_s, seen.run_s, seen.digest, seen.reports
            )

    def propose(
        self,
        row: Rows,
        origin: Origin,
        predicted_ms: float | None = None,
        build_limit_s: float | None = None,
    ) -> Proposal:
        """Mark `row` as in flight, and return it as a proposal."""
        self.pending[row.tobytes()] = row
        return Proposal(self.index, self.space.config(row), origin, predicted_ms, build_limit_s)

    @property
    def spent(self) -> int:
        """The number of trials done or in flight."""
        return len(self.results) + len(self.pending)

    @property
    def pending_rows(self) -> Rows:
        if not self.pending:
            return self._no_rows
        return np.array(list(self.pending.values()))

    @property
    def deferred_rows(self) -> Rows:
        if not self.deferred:
            return self._no_rows
        return np.array([build.row for build in self.deferred.values()])

    @property
    def allowed_count(self) -> float:
        """The number of allowed schedules. Infinite if they are too many to list."""
        rows = self._allowed.rows
        if rows is None:
            return math.inf
        return len(rows)

    @property
    def untried_share(self) -> float:
        """The share of the allowed schedules that has no result, but never quite 0."""
        tried_share = len(self.results) / max(self.allowed_count, 1)
        return max(1 - tried_share, _LEAST_UNTRIED_SHARE)

    def proposable(self, rows: Rows) -> Rows:
        """Filter any `rows`, valid or not, down to those that may be proposed."""
        allowed_rows = rows[self._allowed.space.valid(rows)]
        return self._available(allowed_rows)

    def _available(self, rows: Rows) -> Rows:
        """Filter allowed `rows` down to the proposable ones: each once, and in the same order."""
        tried = self.results.index_of
        index_of_key = {}
        for index, key in enumerate(row_keys(rows)):
            if key not in tried and key not in self.pending and key not in self._excluded:
                index_of_key[key] = index
        return rows[list(index_of_key.values())]

    def next_in_order(self) -> Rows:
        """The next few proposable rows in the space's own order. Empty only when none is left."""
        # Of this many rows with no result, at least one is neither in flight nor excluded.
        enough = len(self.pending) + len(self._excluded) + 1
        while True:
            found = self._available(self._scanned[:enough])
            if len(found) or not self._advance_scan():
                return found

    def _advance_scan(self) -> bool:
        """Drop the scanned rows that have a result, or else scan more. False at the space's end."""
        is_untried = [key not in self.results.index_of for key in row_keys(self._scanned)]
        if not all(is_untried):
            self._scanned = self._scanned[is_untried]
            return True
        batch = next(self._unscanned, None)
        if batch is None:
            return False
        self._scanned = np.concatenate([self._scanned, batch])
        return True

    def sample(self, rng: np.random.Generator, count: int) -> Rows:
        """Up to `count` proposable rows at random. Empty only when none is left."""
        # Where most of the space is tried, a larger draw is needed, and at last a scan.
        larger_count = 16 * count + 256
        for draw_count in (count, larger_count):
            found = self._available(self._allowed.sample(rng, draw_count))
            if len(found):
                return found[:count]
        return self.next_in_order()

    def leaders(self, count: int) -> Rows:
        """The `count` fastest schedules that passed and are not excluded, best first."""
        # A few more than `count` nearly always suffice, and save sorting all the results.
        found = self._leaders_among(4 * count + len(self._excluded), count)
        if len(found) < count:
            found = self._leaders_among(len(self.results), count)
        return found

    def _leaders_among(self, depth: int, count: int) -> Rows:
        """Up to `count` leaders from among the `depth` fastest results."""
        indices = self.results.fastest(depth)
        rows = self.results.rows[indices]
        has_passed = np.isfinite(self.results.times_ms[indices])
        rows = rows[has_passed & self._allowed.space.valid(rows)]
        is_kept = [key not in self._excluded for key in row_keys(rows)]
        return rows[is_kept][:count]

    def neighbours(self, centres: Rows, rng: np.random.Generator) -> Rows:
        """The rows, valid or not, that differ from one of `centres` in one knob."""
        return one_knob_changes(centres, self.space.sizes, rng)

    def around(self, centre: Rows, count: int, rng: np.random.Generator) -> Rows:
        """Rows that differ from `centre` in a few knobs, of which about `count` are valid.

        Rules often tie knobs together, so that no single change leads from one good schedule to the
        next. In a sparse list hardly any change is valid, so the nearest rows are looked up where
        the space is small enough.
        """
        nearest = self._allowed.nearest(centre)
        if nearest is None:
            return mutations(centre, self.space.sizes, 2 * count, rng)
        return nearest[rng.integers(len(nearest), size=count)]
