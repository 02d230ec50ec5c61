"""Background threads for work that may block. They are daemons, so they never delay the app's exit."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ktui.core.errors import KtuiError

T = TypeVar("T")
Call = Callable[[], object]


class WorkQueues:
    """Named work queues. Each runs its work in order, and has a thread only while it has work."""

    def __init__(self, post: Callable[[Call], None], on_error: Callable[[Exception], None]) -> None:
        """`post` hands a call to the app's thread. `on_error` is called there for errors that have no handler."""
        self._post, self._on_error = post, on_error
        self._waiting: dict[object, deque[Call]] = {}
        self._lock = threading.Lock()

    def run(
        self,
        work: Callable[[], T],
        done: Callable[[T], object] | None = None,
        failed: Callable[[KtuiError], object] | None = None,
        queue: str = "",
    ) -> None:
        """Do `work` in a thread, then call `done` or `failed` on the app's. With no `done`, nothing is redrawn.

        With no `queue`, it gets a thread of its own.
        """

        def run_work() -> None:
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

        key = queue or object()
        with self._lock:
            if key not in self._waiting:
                self._waiting[key] = deque()
                threading.Thread(target=self._serve, args=(key,), name=queue or None, daemon=True).start()
            self._waiting[key].append(run_work)

    def is_idle(self, queue: str = "") -> bool:
        """Whether the queue has no work; with no name, whether all queues have none."""
        return queue not in self._waiting if queue else not self._waiting

    def _serve(self, key: object) -> None:
        while True:
            with self._lock:
                if not self._waiting[key]:
                    del self._waiting[key]
                    return
                work = self._waiting[key].popleft()
            work()
