"""The viewers that are connected to the engine, and the notices that tell them of its activity."""

import asyncio
from collections.abc import Callable

from msgspec import Struct

from ktui.client.protocol import line

NOTICE_EVERY_S = 0.1
MAX_BACKLOG_BYTES = 2**20


class Viewers:
    def __init__(self) -> None:
        self.connected: set[asyncio.StreamWriter] = set()
        self.is_closed = False
        self._notice_is_due = False

    def notify_soon(self, activity: Callable[[], Struct]) -> None:
        """Send one notice for all the changes of the next moment."""
        if not self.connected or self._notice_is_due:
            return
        self._notice_is_due = True
        asyncio.get_running_loop().call_later(NOTICE_EVERY_S, lambda: self.notify(activity()))

    def notify(self, activity: Struct) -> None:
        """Send a notice now, and disconnect any viewer that has stopped reading."""
        self._notice_is_due = False
        notice = line(activity)
        for viewer in self.connected:
            if viewer.transport.get_write_buffer_size() > MAX_BACKLOG_BYTES:
                # It reconnects when it reads again, and catches up from the log.
                viewer.transport.abort()
            elif not viewer.is_closing():
                viewer.write(notice)

    def close(self, last: Struct | None = None) -> None:
        """Send any last notice, and hang up on every viewer."""
        if last:
            self.notify(last)
        for viewer in self.connected:
            viewer.close()
        self.connected.clear()
        self.is_closed = True
