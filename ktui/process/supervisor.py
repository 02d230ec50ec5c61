"""An object that lives in a disposable process: runners, compilers and the search are all held this way."""

import asyncio
import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ktui.core.failure import MAX_LOG_CHARACTERS
from ktui.core.states import Status
from ktui.process import memory_limit
from ktui.process.deadline import LAYOUT, SLOW_WORK_S, Deadline
from ktui.process.framing import HEADER_BYTES, frame

TICK_S = 0.05
GROUP_LEADER = "trap '' HUP INT TERM; read _; kill -9 0"
"""Leads the child's process group, and ends all of it when our end of its input closes, however we died."""


class ProcessDied(Exception):
    def __init__(self, status: Status, reason: str, log: str, subject: str, killed: bool = False) -> None:
        super().__init__(status, reason, log, subject, killed)
        self.status, self.reason, self.log = status, reason, log
        self.subject = subject
        """What the child's pulse said that it was working on."""
        self.killed = killed
        """Something outside ended it, so its work may be innocent."""


class SupervisedProcess:
    """Takes one call at a time. It starts on the first, and again on the first after it died."""

    def __init__(self, factory: str, *arguments: object, environment: Mapping[str, str] | None = None) -> None:
        self._construct = frame((factory, arguments))
        self._role = factory.partition(":")[2]  # Only so that `ps` shows which child is which.
        self._environment = dict(environment or {})
        self._process: subprocess.Popen[bytes] | None = None
        self._frozen = False

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    async def start(self, timeout_s: float = SLOW_WORK_S) -> None:
        if self.alive:
            return
        self.close()
        link = self._spawn()
        try:
            self._reader, self._writer = await asyncio.open_unix_connection(sock=link)
            self._cleanup.callback(self._writer.transport.abort)
            await self._exchange(self._construct, timeout_s)
        except BaseException:
            self.close()
            raise

    async def call(self, method: str, *arguments: object, timeout_s: float = SLOW_WORK_S) -> Any:
        await self.start()
        return await self._exchange(frame((method, arguments)), timeout_s)

    def freeze(self, frozen: bool) -> None:
        """Stop or continue the child and all that it started. Its deadline stands still meanwhile."""
        self._frozen = frozen
        if self._process:
            self._signal(signal.SIGSTOP if frozen else signal.SIGCONT)

    def output(self) -> str:
        """The end of what the child printed during its latest call."""
        if self._process:
            self._drain()
        return self._output.decode(errors="replace")

    def close(self) -> None:
        if self._process is None:
            return
        self._signal(signal.SIGKILL)
        for process in (self._process, self._leader):
            with contextlib.suppress(subprocess.TimeoutExpired):  # A wedged driver can make a process unkillable.
                process.wait(10)
        self._drain()
        self._cleanup.close()
        self._process = None

    def _spawn(self) -> socket.socket:
        loop, self._cleanup, self._output = asyncio.get_running_loop(), contextlib.ExitStack(), b""
        quiet = subprocess.DEVNULL
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", GROUP_LEADER], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
        )
        ours, theirs = socket.socketpair()
        self._printed, printing = os.pipe()
        with theirs, tempfile.TemporaryFile() as shared, open(printing, "wb") as output:
            os.write(shared.fileno(), bytes(LAYOUT.size))
            self._deadline = Deadline(shared.fileno())
            passed = (theirs.fileno(), shared.fileno())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ktui.process.__main__", *map(str, passed), self._role],
                stdin=quiet,
                stdout=output,
                stderr=output,
                pass_fds=passed,
                process_group=self._leader.pid,
                env=os.environ | self._environment,
            )
        os.set_blocking(self._printed, False)
        loop.add_reader(self._printed, self._drain)
        assert self._leader.stdin
        self._cleanup.callback(self._leader.stdin.close)
        self._cleanup.callback(os.close, self._printed)
        self._cleanup.callback(loop.remove_reader, self._printed)
        if self._frozen:
            self._signal(signal.SIGSTOP)
        return ours

    async def _exchange(self, request: bytes, timeout_s: float) -> Any:
        self._output = b""
        self._writer.write(request)
        reply = asyncio.ensure_future(self._receive())
        try:
            await self._supervise(reply, timeout_s)
        except BaseException:
            reply.cancel()
            self.close()
            raise
        value, error = reply.result()
        if error:
            raise error
        return value

    async def _receive(self) -> Any:
        try:
            size = int.from_bytes(await self._reader.readexactly(HEADER_BYTES))
            return pickle.loads(await self._reader.readexactly(size))
        except Exception:  # Nothing, or rubbish from a kernel: either way the child is finished.
            return None

    async def _supervise(self, reply: "asyncio.Future[Any]", timeout_s: float) -> None:
        assert self._process
        spent_s, cut_off_s = 0.0, 0.0
        while True:
            if reply.done():
                await asyncio.sleep(TICK_S / 10)
            else:
                await asyncio.wait([reply], timeout=TICK_S)
            if reply.done() and reply.result() is not None:
                return
            spent_s += 0.0 if self._frozen else TICK_S
            cut_off_s += TICK_S / 10 if reply.done() else 0.0
            deadline, allowed_s, subject = self._deadline.read()
            if (code := self._process.poll()) is not None:
                raise ProcessDied(
                    Status.CRASH, _ending(code), self.output(), subject, code in (-signal.SIGKILL, -signal.SIGTERM)
                )
            if cut_off_s > 2:
                raise ProcessDied(
                    Status.CRASH, "it closed or wrote to ktui's own file descriptors", self.output(), subject
                )
            if time.monotonic() > deadline > 0 or (not deadline and spent_s > timeout_s):
                raise ProcessDied(
                    Status.TIMEOUT, f"no result after {allowed_s or timeout_s:g} s", self.output(), subject
                )
            if (used := memory_limit.resident_bytes(self._process.pid)) > memory_limit.limit_bytes():
                reason = f"it took {used / 2**30:.1f} GiB of host memory; KTUI_MEMORY_MB sets the limit"
                raise ProcessDied(Status.CRASH, reason, self.output(), subject)

    def _drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._printed, 1 << 16):
                self._output = (self._output + data)[-MAX_LOG_CHARACTERS // 2 :]
            else:
                asyncio.get_running_loop().remove_reader(self._printed)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader.pid, number)
        if self._process and number == signal.SIGKILL:
            self._process.kill()  # In case a kernel moved it to another group.


def remove_at_exit(*patterns: Path) -> "subprocess.Popen[bytes]":
    """A process that removes every path that begins with one of `patterns` once its input closes, or we die."""
    # In a subshell, which outlives a parent that kills its own children as it ends, as Ray's workers do.
    script = 'trap "" HUP INT TERM; (read done || sleep 0.3; for start; do rm -rf -- "$start"*; done); exit'
    return subprocess.Popen(
        ["/bin/sh", "-c", script, "ktui-janitor", *map(str, patterns)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
        env=os.environ | {"PATH": os.defpath},
    )


def _ending(code: int) -> str:
    if code >= 0:
        return f"it ended the process with exit status {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"{(signal.strsignal(-code) or 'ended').lower()} ({name})"
