"""The lock that gives a GPU to one tuner at a time, since two would spoil each other's timings.

The lock is a Unix socket in Linux's abstract namespace, named after the GPU. Unlike a file, it
works between users with no permissions to set, and goes with its process however that ends. Linux
also tells whoever connects to it which user and process hold it.
"""

import asyncio
import contextlib
import errno
import pwd
import socket
import struct
from collections.abc import Callable

RETRY_S = 0.25
CREDENTIALS = struct.Struct("3i")
"""A peer's process, user and group."""


class GpuLock:
    def __init__(self, uuid: str) -> None:
        self._address = f"\0ktui-{uuid}"
        self._listener: socket.socket | None = None

    def try_to_take(self) -> bool:
        """Take the lock if it is free. Returns whether this process now has it."""
        if self._listener:
            return True
        try:
            listener = socket.create_server(self._address, family=socket.AF_UNIX)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
            raise
        listener.setblocking(False)
        asyncio.get_running_loop().add_reader(listener, _hang_up, listener)
        self._listener = listener
        return True

    async def take(self, report_holder: Callable[[str], None]) -> None:
        """Wait for the lock. `report_holder` is told of each holder that keeps it waiting."""
        reported = ""
        while not self.try_to_take():
            holder = self.holder()
            if holder and holder != reported:
                report_holder(holder)
                reported = holder
            await asyncio.sleep(RETRY_S)

    def holder(self) -> str:
        """Who has the lock, such as "ada's ktui (process 4242)". Empty if nobody answers."""
        with socket.socket(socket.AF_UNIX) as link:
            link.setblocking(False)
            try:
                link.connect(self._address)
            except OSError:
                return ""
            packed = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
        pid, uid, _ = CREDENTIALS.unpack(packed)
        return f"{_user_name(uid)}'s ktui (process {pid})"

    def release(self) -> None:
        if self._listener:
            asyncio.get_running_loop().remove_reader(self._listener)
            self._listener.close()
            self._listener = None


def _hang_up(listener: socket.socket) -> None:
    """A waiting tuner connects only to learn who holds the lock."""
    with contextlib.suppress(OSError):
        connection, _ = listener.accept()
        connection.close()


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"
