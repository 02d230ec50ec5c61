"""Reaching a study, and following it from a thread: a read can wait on the engine's commit, and a key must not."""

import contextlib
import gc
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from ktui.core.activity import Activity
from ktui.core.errors import InputError, KtuiError
from ktui.core.events import Event, Opened, Raced
from ktui.engine.client import Study
from ktui.engine.launch import Starting
from ktui.engine.messages import Launch
from ktui.engine.store import bulk_load, read_events

POLL_S = 0.5
"""How often a study with no engine is looked at: another viewer may steer or resume it."""
RETRY_S = 0.2
RACES_KEPT = 32


class OpenStudy(Study):
    """Also keeps the revision's latest races, which the state does not: they say who took turns with whom."""

    def __init__(self, folder: str) -> None:
        self.races: deque[Raced] = deque(maxlen=RACES_KEPT)
        self._revision = 0
        super().__init__(folder)

    def refresh(self) -> list[Event]:
        for event in (events := super().refresh()):
            self.remember(event)
        return events

    def remember(self, event: Event) -> None:
        if type(event) is Raced:
            self.races.append(event)
        elif type(event) is Opened and event.number != self._revision:
            self._revision = event.number
            self.races.clear()


class Opening:
    """A study on its way to the screen. Only a launch with a problem file or options starts an engine."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._starting = Starting(launch) if launch.path or launch.options else None
        self.starts_engine = self._starting is not None
        self.options_ignored = False
        self._cancelled = False

    def wait(self) -> OpenStudy:
        while self._starting and self._starting.wait().outcome != "done" and not self._cancelled:
            with contextlib.suppress(InputError):
                if (study := self._load()).engine and study.state.current and not study.state.stopped:
                    self.options_ignored = bool(self.launch.options)
                    return study
            time.sleep(RETRY_S)  # The other holder is starting, ending or only passing through.
            self._starting = None if self._cancelled else Starting(self.launch)
        while (study := self._load()).state.current is None and study.engine and not self._cancelled:
            time.sleep(RETRY_S)
        if study.state.current is None:
            raise InputError(f"The study {study.folder} holds no results yet. Open its problem file instead.")
        return study

    def cancel(self) -> None:
        self._cancelled = True
        if self._starting:
            self._starting.interrupt()

    def _load(self) -> OpenStudy:
        with bulk_load():
            study = OpenStudy(self.launch.folder)
            if study.state.current:
                study.state.revision.ranking(study.state.shapes[0])
            gc.freeze()  # A full collection would walk every trial, and hold up a key for as long.
        return study


class Feed:
    """Hands new events and the engine's activity, or None when there is no engine, to the app's thread."""

    def __init__(
        self,
        study: Study,
        post: Callable[[Callable[[], object], bool], None],
        on_events: Callable[[list[Event]], None],
        on_activity: Callable[[Activity | None], None],
        on_error: Callable[[KtuiError], None],
    ) -> None:
        self._study, self._post = study, post
        self._on_events, self._on_activity, self._on_error = on_events, on_activity, on_error
        self._position = study.state.position
        self._reading, self._wake, self._closed = threading.Lock(), threading.Event(), False
        threading.Thread(target=self._follow, name="feed", daemon=True).start()

    def catch_up(self) -> None:
        """From any thread but the app's."""
        self._read()
        self._wake.set()

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _read(self) -> None:
        with self._reading:
            if events := list(read_events(self._study.folder, self._position)):
                self._position += len(events)
                self._post(partial(self._on_events, events), False)

    def _follow(self) -> None:
        told_of_end_at = -1
        while not self._closed:
            try:
                for activity in self._study.watch():
                    if self._closed:
                        return
                    if activity.position > self._position:
                        self._read()
                    self._post(partial(self._on_activity, activity), False)
                    told_of_end_at = -1
                self._read()
                if told_of_end_at != self._position and not self._study.engine:
                    self._post(partial(self._on_activity, None), True)
                    told_of_end_at = self._position
            except KtuiError as error:
                self._post(partial(self._on_error, error), False)
            self._wake.wait(POLL_S)
            self._wake.clear()
