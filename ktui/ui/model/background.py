"""Threads for whatever may block. They never keep the process alive: an engine goes on without its viewer."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ktui.core.errors import KtuiError

T = TypeVar("T")
Call = Callable[[], object]


class Lanes:
    """Work in one lane is done in order. A lane has a thread only while it has work."""

    def __init__(self, post: Callable[[Call], None], on_error: Callable[[Exception], None]) -> None:
        """`post` hands a call to the app's thread. `on_error` is called there for errors that nobody else takes."""
        self._post, self._on_error = post, on_error
        self._waiting: dict[object, deque[Call]] = {}
        self._lock = threading.Lock()

    def run(
        self,
        work: Callable[[], T],
        done: Callable[[T], object] | None = None,
        failed: Callable[[KtuiError], object] | None = None,
        lane: str = "",
    ) -> None:
        """Do `work` in a thread, and hand the outcome to the app's. With no `done`, its end draws no frame.

        With no `lane`, it gets one of its own.
        """

        def carry() -> None:
            try:
                result = work()
            except (KtuiError, OSError) as error:
                known = error if isinstance(error, KtuiError) else KtuiError(str(error))
                self._post(partial(failed or self._on_error, known))
            except Exception as error:
                self._post(partial(self._on_error, error))
            else:
                if done:
                    self._post(partial(done, result))

        key = lane or object()
        with self._lock:
            if key not in self._waiting:
                self._waiting[key] = deque()
                threading.Thread(target=self._serve, args=(key,), name=lane or None, daemon=True).start()
            self._waiting[key].append(carry)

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
