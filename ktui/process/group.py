"""A process group that ends when this process does, however this process ends."""

import contextlib
import os
import signal
import subprocess

LEADER = "trap '' HUP INT TERM; read _; kill -9 0"
"""A shell that leads the group, and kills the group when this process's pipe closes."""
KILL_WAIT_S = 10
"""How long to wait for a killed process. A wedged driver can make a process unkillable."""


class ProcessGroup:
    """A new process group. A child joins it by `id`."""

    def __init__(self) -> None:
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", LEADER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.id = self._leader.pid

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.id, number)

    def close(self) -> None:
        """Kill every process in the group."""
        self.send_signal(signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._leader.communicate(timeout=KILL_WAIT_S)
