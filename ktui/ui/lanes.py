"""Threads for whatever may block. They never keep the process alive: an engine goes on without its viewer."""

import threading
from collections import deque
from collections.abc import Callable


class Lanes:
    """Work in one lane is done in order. A lane has a thread only while it has work."""

    def __init__(self) -> None:
        self._waiting: dict[object, deque[Callable[[], None]]] = {}
        self._lock = threading.Lock()

    def add(self, work: Callable[[], None], lane: str = "") -> None:
        """With no name, the work gets a lane of its own."""
        key = lane or object()
        with self._lock:
            if key not in self._waiting:
                self._waiting[key] = deque()
                threading.Thread(target=self._serve, args=(key,), name=lane or None, daemon=True).start()
            self._waiting[key].append(work)

    def is_idle(self, lane: str = "") -> bool:
        """With no name, whether all are."""
        return lane not in self._waiting if lane else not self._waiting

    def _serve(self, key: object) -> None:
        while True:
            with self._lock:
                if not self._waiting[key]:
                    del self._waiting[key]
                    return
                work = self._waiting[key].popleft()
            work()
