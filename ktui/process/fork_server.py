"""Starting children by forking a process that has already imported their libraries.

Importing PyTorch takes seconds, and a fork takes milliseconds. This module is the parent's side.
The server's own side is `forking.py`.
"""

import contextlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence

from ktui.process.forking import EXIT_STATUS
from ktui.process.group import ProcessGroup
from ktui.process.preloading import Preload

MOST_LIBRARIES = 10_000


class ForkedChild:
    """A child of the fork server, with the methods of `subprocess.Popen` that a supervisor uses."""

    def __init__(self, status_socket: socket.socket) -> None:
        self.pid = 0
        """Zero until the child has answered, and its supervisor has filled this in."""
        self._status_socket = status_socket
        self._exit_status: int | None = None

    def poll(self) -> int | None:
        return self.wait(0)

    def wait(self, timeout: float) -> int | None:
        """The exit status, or None if the child still runs after `timeout` seconds."""
        if self._exit_status is not None:
            return self._exit_status
        poller = select.poll()
        poller.register(self._status_socket, select.POLLIN)
        if not poller.poll(timeout * 1000):
            return None
        message = self._status_socket.recv(EXIT_STATUS.size)
        if message:
            (status,) = EXIT_STATUS.unpack(message)
        else:
            # The server is gone. Its children count as killed from outside, so no work is blamed.
            status = -signal.SIGKILL
        self._finish(status)
        return self._exit_status

    def kill(self) -> None:
        if not self.pid:
            # It has done no work yet, and ends when it finds its socket closed.
            self._finish(-signal.SIGKILL)
        elif self._exit_status is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def _finish(self, status: int) -> None:
        self._exit_status = status
        self._status_socket.close()


class ForkServer:
    """A process that imports modules once, and forks a child for each request.

    It starts with the first request at the latest, and starts again if it has died.
    """

    def __init__(self, preload: Preload, environment: Mapping[str, str]) -> None:
        """`environment` has the variables that must be set before an import or an exec."""
        self._preload = preload
        self._environment = dict(environment)
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Start the server, unless it runs."""
        if self._process and self._process.poll() is None:
            return
        self.close()
        self._group = ProcessGroup()
        self._preload_file = tempfile.TemporaryFile()  # noqa: SIM115
        self._send_preload()
        self._requests, theirs = socket.socketpair()
        python = [sys.executable, "-P", "-m", "ktui.process.forking"]
        with theirs:
            self._process = subprocess.Popen(
                [*python, str(theirs.fileno()), str(MOST_LIBRARIES)],
                stdin=self._preload_file,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=self._group.id,
                env=os.environ | self._environment,
            )

    def extend(self, preload: Preload) -> None:
        """Name more modules, before the first fork. `preload` begins with the earlier libraries."""
        self._preload = preload
        if self._process:
            self._send_preload()

    def fork(self, descriptors: Sequence[int]) -> ForkedChild:
        """Ask for a child that has these descriptors: its socket, its deadline and its output.

        This returns at once, even while the server is importing.
        """
        self.start()
        ours, theirs = socket.socketpair()
        # If the server dies just now, the child's status socket closes, which reports that.
        with theirs, contextlib.suppress(ConnectionError):
            socket.send_fds(self._requests, [b"f"], [*descriptors, theirs.fileno()])
        return ForkedChild(ours)

    def close(self) -> None:
        if self._process is None:
            return
        self._group.close()
        self._process.wait()
        self._requests.close()
        self._preload_file.close()
        self._process = None

    def _send_preload(self) -> None:
        pickle.dump(self._preload, self._preload_file)
        self._preload_file.flush()
