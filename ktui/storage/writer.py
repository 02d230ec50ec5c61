"""A study's single writer, which stores each event before it applies it to the state."""

import asyncio
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import structs

from ktui.core.bulk_load import bulk_load
from ktui.core.clock import Clock
from ktui.core.errors import InputError, KtuiError
from ktui.core.study.events import Event, Opened
from ktui.core.study.state import StudyState
from ktui.storage.event_log import DAMAGE_REMEDY, EventLog, read_events
from ktui.storage.moved_project import relocated


def replay(folder: Path, state: StudyState, events: Iterable[Event]) -> None:
    """Apply stored events to `state`.

    Raises InputError for one that contradicts those before it.
    """
    for event in events:
        try:
            state.apply(relocated(event, folder) if isinstance(event, Opened) else event)
        except UnicodeEncodeError:
            raise  # A stored path does not suit this locale. The study is whole.
        except (LookupError, ValueError, KtuiError) as error:
            damage = f"The study {folder} is damaged at event {state.position}: {error!r}"
            raise InputError(f"{damage}. {DAMAGE_REMEDY}") from None


class StudyWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.state = StudyState()
        with bulk_load():
            replay(folder, self.state, read_events(folder))
        self.listeners: list[Callable[[Event], None]] = []
        self._log: EventLog | None = None
        self._waiting: list[Event] = []
        self.clock = Clock(self.state.current.elapsed_s if self.state.current else 0.0)
        """It stamps the events. It stands still, until an engine replaces it with its own."""

    @property
    def elapsed_s(self) -> float:
        return self.clock.elapsed_s

    def record(self, *events: Event) -> None:
        """Store events in one commit, after any that are waiting, and then apply them."""
        group = [*self._waiting, *events]
        elapsed_s = round(self.elapsed_s, 4)
        stamped = [structs.replace(event, at=time.time(), elapsed_s=elapsed_s) for event in group]
        if self._log is None:
            self._log = EventLog(self.folder)
        self._log.append(self.state.position, stamped)
        self._waiting = []
        for event in stamped:
            self.state.apply(event)
        # Only now is the state at the end of the log, so that a listener may record more.
        for event in stamped:
            for listener in self.listeners:
                listener(event)

    async def record_soon(self, event: Event) -> None:
        """Let the other tasks that are ready take a step, and then store an event.

        A commit waits for the disk. This way a free device gets its next trial first, and results
        that arrive together share one commit.
        """
        self._waiting.append(event)
        await asyncio.sleep(0)
        self.flush()

    def flush(self) -> None:
        """Store the events that are waiting. If that fails, they are not offered again."""
        if not self._waiting:
            return
        try:
            self.record()
        finally:
            self._waiting = []

    def close(self) -> None:
        if self._log:
            self._log.close()
