"""The filtered, sorted index of the table's rows.

A new result costs one insertion, however many there are.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable
from functools import partial

from ktui.core.errors import InputError
from ktui.core.schedule import Value
from ktui.core.states import Stage
from ktui.core.study import events as e
from ktui.core.study.candidate import Candidate
from ktui.core.study.live_status import Job
from ktui.ui.model.session import Row, Session
from ktui.ui.widgets.trial_table.columns import Column, columns, make_filter

Key = tuple[int, float, float, str]
"""A band (pins, finalists, the rest, those with no value to sort by), the value, a time to break
ties, and the id.
"""
PINS, FINALISTS, REST, BLANK = range(4)
STEERING_NAMES = ("pinned", "excluded", "note")


class RowIndex:
    """The table's rows in order, as a sorted list of keys."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.filter = ""
        self.descending = False
        self.frozen = False
        self.sort = ""
        """A column's name; empty for the order of rank."""
        self._rows: list[Key] = []
        self._keys: dict[str, Key] = {}
        self._key: Callable[[Row], Key | None] = lambda row: None
        self._changed: set[str] = set()
        self._special: set[str] = set()
        self._source: object = None
        self._built_for: object = None
        self._built_with: object = None
        self._position = -1
        self._former_pins: dict[str, Job] = {}
        """A frozen table may still list a pin that was lifted before it was tried."""
        self._held: tuple[str, bool] | None = None
        """The id of the cursor's row, and whether it is among the pins at the top."""
        session.listeners.append(self._on_event)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Row:
        id = self._rows[index][-1]
        return self.row(id) or self._former_pins[id]

    @property
    def waiting(self) -> int:
        """How many changed rows a frozen table has yet to show."""
        return len(self._changed)

    def row(self, id: str) -> Row | None:
        """A schedule's row on the current shape, whether or not the filter lets it through."""
        state = self._session.state
        shape = self._session.shape
        found = state.revision.get(shape, id) or state.revision.pruned.get((shape, id))
        if found:
            return found
        if id in state.steering.pins:
            return Job(id, shape, state.steering.pins[id], Stage.NOT_TRIED)
        return None

    @property
    def after_finalists(self) -> int | None:
        """The index of the first row below the finalists, where there are rows of both kinds."""
        start = bisect_left(self._rows, (FINALISTS,))
        end = bisect_left(self._rows, (REST,))
        return end if start < end < len(self._rows) else None

    def find(self, id: str) -> int | None:
        return bisect_left(self._rows, self._keys[id]) if id in self._keys else None

    def hold(self, id: str | None) -> None:
        """Keep a row from moving to or from the pins, until another row is held.

        The table holds the cursor's row. Otherwise pinning it would carry the cursor to the top,
        and the next key would act on another row than the user meant.
        """
        released = self._held
        if released and released[0] == id:
            return
        self._held = None
        if id in self._keys:
            self._held = (id, self._keys[id][0] == PINS)
        if released is None:
            return
        released_id, was_on_top = released
        if was_on_top != (released_id in self._session.state.steering.pins):
            self._changed.add(released_id)
            self._position = -1

    def _is_on_top(self, id: str) -> bool:
        if self._held and self._held[0] == id:
            return self._held[1]
        return id in self._session.state.steering.pins

    def catch_up(self) -> None:
        """Bring the order up to date with the study, the filter and the sort."""
        session = self._session
        state = session.state
        source = (session.shape, session.problem.number, session.problem.at)
        if source != self._source:
            self._source = source
            self.frozen = False
        is_outdated = not self.frozen and self._filter_inputs() != self._built_with
        if is_outdated or self._built_for != (source, self.filter, self.sort, self.descending):
            self._rebuild()
        if self.frozen or state.position == self._position:
            return
        # Pins and finalists change places without an event of their own.
        special = self._pins_and_finalists()
        self._place(self._changed | special | self._special)
        self._changed = set()
        self._special = special
        self._position = state.position

    def _pins_and_finalists(self) -> set[str]:
        return self._session.state.steering.pins.keys() | self._session.standings.keys()

    def _on_event(self, event: e.Event) -> None:
        if not isinstance(event, e.Trial | e.Pruned | e.Rejected | e.Sampled):
            return
        if event.shape != self._session.shape:
            return
        if isinstance(event, e.Sampled):
            self._changed.update(event.samples_ms)
        else:
            self._changed.add(event.id)

    def _filter_inputs(self) -> object:
        """The values, besides the row itself, on which the filter's result or the order depends."""
        session = self._session
        best_ms = None
        if session.best and "ratio" in self.filter:
            best_ms = session.best.median_ms
        steering = None
        if any(name in self.filter for name in STEERING_NAMES):
            steering = session.state.steering
        sorted_knob_values = session.problem.knobs.get(self.sort, ())
        return best_ms, steering, len(sorted_knob_values)

    def _make_key(self) -> Callable[[Row], Key | None]:
        """Build the rows' sort key.

        A filter or sort that names what this shape or revision lacks is dropped.
        """
        session = self._session
        try:
            matches = make_filter(session, self.filter)
        except InputError as error:
            self.filter = ""
            matches = make_filter(session, "")
            session.shell.show_message(f"The filter is cleared. {error}", "warn")
        column = next((column for column in columns(session) if column.name == self.sort), None)
        if self.sort and column is None:
            self.sort = ""
            self.descending = False
        return partial(self._key_of, matches, column, self.descending)

    def _rebuild(self) -> None:
        """Filter and sort every row of the shape."""
        revision = self._session.state.revision
        shape = self._session.shape
        self._key = self._make_key()
        self._keys = {}
        if not (self.filter or self.sort or self.descending):
            # The revision keeps the order of rank, which makes opening a large study quick.
            for candidate in revision.ranking(shape):
                self._keys[candidate.id] = (
                    REST,
                    candidate.median_ms,
                    candidate.p95_ms,
                    candidate.id,
                )
        rows: list[Row] = [*revision.by_shape[shape].values(), *revision.pruned.values()]
        for row in rows:
            if row.shape != shape or row.id in self._keys:
                continue
            key = self._key(row)
            if key:
                self._keys[row.id] = key
        self._rows = sorted(self._keys.values())
        self._special = self._pins_and_finalists()
        self._place(self._special)
        self._changed = set()
        self._position = self._session.state.position
        self._built_for = (self._source, self.filter, self.sort, self.descending)
        self._built_with = self._filter_inputs()

    def _place(self, ids: Iterable[str]) -> None:
        """Move each of these rows to where it now belongs, which may be out of the table."""
        for id in ids:
            index = self.find(id)
            if index is not None:
                del self._rows[index]
                del self._keys[id]
            row = self.row(id)
            key = self._key(row) if row else None
            if key is None:
                continue
            insort(self._rows, key)
            self._keys[id] = key
            if isinstance(row, Job):
                self._former_pins[id] = row

    def _key_of(
        self, matches: Callable[[Row], bool], column: Column | None, descending: bool, row: Row
    ) -> Key | None:
        """A row's place when sorted by `column`, or else by rank. None if the filter hides it."""
        if not matches(row):
            return None
        session = self._session
        timed = session.timed(row) if isinstance(row, Candidate) and row.ok else None
        band = REST
        value: Value | None = None
        tie = math.inf
        if column:
            value = (column.rank or column.value)(row)
            if timed:
                tie = timed.median_ms
        elif timed:
            value = timed.median_ms
            tie = timed.p95_ms
            if isinstance(timed, e.Standing) and not descending:
                band = FINALISTS
                if row is session.best:
                    value = 0.0
        if self._is_on_top(row.id):
            band = PINS
        if isinstance(value, int | float):
            return band, -value if descending else value, tie, row.id
        if band == PINS:
            return PINS, math.inf, tie, row.id
        return BLANK, 1 if isinstance(row, e.Pruned) else 0, tie, row.id
