"""Running an object in a child process that is watched, and replaced when it crashes or hangs."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar

from ktui.core.clock import Clock
from ktui.core.failure import MAX_LOG_CHARACTERS
from ktui.core.states import Status
from ktui.process import memory_limit
from ktui.process.deadline import LAYOUT, SLOW_WORK_S, Deadline
from ktui.process.fork_server import ForkedChild, ForkServer
from ktui.process.framing import frame, receive
from ktui.process.group import KILL_WAIT_S, ProcessGroup

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
log = logging.getLogger(__name__)
TICK_S = 0.05
CUT_OFF_S = 2.0
"""A child whose socket has closed gets this long to end by itself, which tells how it ended."""


class ProcessDied(Exception):
    def __init__(
        self, status: Status, reason: str, log: str, subject: str, killed: bool = False
    ) -> None:
        super().__init__(status, reason, log, subject, killed)
        self.status = status
        self.reason = reason
        self.log = log
        self.subject = subject
        """What the child was working on: a schedule's id, or one of the problem's functions."""
        self.killed = killed
        """A signal from outside ended it, so its work may not be at fault."""

    def __str__(self) -> str:
        return self.reason

    def explain(self, what_happened: str) -> str:
        """A message for the user, with the cause and the last of what the child printed."""
        message = f"{what_happened}: {self.reason}."
        if self.log.strip():
            message += f" It last printed:\n{self.log[-1500:].strip()}"
        return message


class OutOfMemory(ProcessDied):
    """The child was ended for taking more host memory than it may."""


class SupervisedProcess(Generic[T]):
    """A child process that holds one object of type T and takes one call at a time.

    A call starts it if need be.
    """

    def __init__(
        self,
        factory: partial[T] | str,
        environment: Mapping[str, str] | None = None,
        role: str = "",
        fork_server: ForkServer | None = None,
    ) -> None:
        """`factory` makes the object.

        Name a class as "module:Class" where importing it here would be slow. With a
        `fork_server`, the child is a fork of that process, and not a new Python program.
        """
        self._construct = frame(("", (factory,), {}))
        class_name = (
            factory.partition(":")[2] if isinstance(factory, str) else factory.func.__name__
        )
        self._role = role or class_name
        """Its name in `ps` and in the log."""
        self._environment = dict(environment or {})
        self._fork_server = fork_server
        self._process: subprocess.Popen[bytes] | ForkedChild | None = None
        self._has_object = False
        self._suspensions = 0
        self._clock = Clock()
        """It stands still while the child is suspended."""
        self._clock.set_running(True)
        self.latest_call_s = 0.0
        """How long the latest call took, without the time for which the child was suspended."""

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    async def start(self, timeout_s: float = SLOW_WORK_S) -> None:
        """See that the child runs, and has made its object."""
        if not (self.alive and self._has_object):
            await self._set_up(self._construct, timeout_s)
            self._has_object = True

    async def start_ahead(self, function: Callable[[], None], timeout_s: float) -> None:
        """Start the child, and run `function` in it. The object is made by the first call."""
        await self._set_up(frame(("", (function,), {})), timeout_s)

    async def call(
        self, method: Callable[Concatenate[T, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Call a method of the object, as in `call(Builder.identity)`. Raises ProcessDied."""
        return await self.call_within(SLOW_WORK_S, method, *args, **kwargs)

    async def call_within(
        self,
        timeout_s: float,
        method: Callable[Concatenate[T, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        await self.start()
        result: R = await self._exchange(frame((method.__name__, args, kwargs)), timeout_s)
        return result

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Stop the child and all that it started, until the last of those who asked is done.

        The timeout of its call stands still meanwhile.
        """
        self._suspensions += 1
        self._clock.set_running(False)
        if self._process:
            self._group.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._suspensions -= 1
            self._clock.set_running(not self._suspensions)
            if self._process and not self._suspensions:
                self._group.send_signal(signal.SIGCONT)

    def output(self) -> str:
        """The end of what the child printed during its latest call."""
        if self._process:
            self._drain()
        return self._output.decode(errors="replace")

    def close(self) -> None:
        if self._process is None:
            return
        self._group.close()
        self._process.kill()  # In case a kernel moved it to another group.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(KILL_WAIT_S)
        self._drain()
        self._cleanup.close()
        self._process = None

    async def _set_up(self, request: bytes, timeout_s: float) -> None:
        """Send a request that comes before any method's. If it fails, the child is ended."""
        try:
            if not self.alive:
                await self._launch(timeout_s)
            await self._exchange(request, timeout_s)
        except BaseException:
            self.close()
            raise

    async def _launch(self, timeout_s: float) -> None:
        self.close()
        self._has_object = False
        link = self._spawn()
        self._reader, self._writer = await asyncio.open_unix_connection(sock=link)
        self._cleanup.callback(self._writer.transport.abort)
        if isinstance(self._process, ForkedChild):
            await self._adopt(self._process, timeout_s)
        if self._suspensions:
            self._group.send_signal(signal.SIGSTOP)

    def _spawn(self) -> socket.socket:
        """Start the child with a process group of its own, and return the socket to it."""
        loop = asyncio.get_running_loop()
        self._cleanup = contextlib.ExitStack()
        self._output = b""
        self._group = ProcessGroup()
        ours, theirs = socket.socketpair()
        self._printed, printing = os.pipe()
        with theirs, tempfile.TemporaryFile() as shared, open(printing, "wb"):
            os.write(shared.fileno(), bytes(LAYOUT.size))
            self._deadline = Deadline(shared.fileno())
            if self._fork_server:
                self._process = self._fork_server.fork([theirs.fileno(), shared.fileno(), printing])
            else:
                self._process = self._run_python(theirs.fileno(), shared.fileno(), printing)
        os.set_blocking(self._printed, False)
        loop.add_reader(self._printed, self._drain)
        self._cleanup.callback(os.close, self._printed)
        self._cleanup.callback(loop.remove_reader, self._printed)
        return ours

    def _run_python(self, link: int, deadline: int, output: int) -> "subprocess.Popen[bytes]":
        python = [sys.executable, "-P", "-m", "ktui.process.__main__"]
        return subprocess.Popen(
            [*python, str(link), str(deadline), self._role],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=(link, deadline),
            process_group=self._group.id,
            env=os.environ | self._environment,
        )

    async def _adopt(self, child: ForkedChild, timeout_s: float) -> None:
        """Wait for a forked child, give it its group, variables and role, and learn its id."""
        greeting = frame((self._group.id, os.environ | self._environment, self._role))
        child.pid = await self._exchange(greeting, timeout_s)

    async def _exchange(self, request: bytes, timeout_s: float) -> Any:
        """Send a request, and return its result or raise its error. A dead child is closed."""
        self._output = b""
        began_s = self._clock.elapsed_s
        self._writer.write(request)
        reply = asyncio.ensure_future(self._receive())
        try:
            await self._supervise(reply, timeout_s)
        except BaseException as ending:
            reply.cancel()
            self.close()
            if isinstance(ending, ProcessDied):
                log.warning(
                    "%s ended at %s: %s", self._role, ending.subject or "no schedule", ending.reason
                )
            raise
        finally:
            self.latest_call_s = self._clock.elapsed_s - began_s
            printed = self.output().rstrip()
            if printed:
                log.info("%s printed: %s", self._role, printed)
        value, error = reply.result()
        if error:
            log.warning("%s raised: %s", self._role, error)
            raise error
        return value

    async def _receive(self) -> Any:
        """The child's reply. None means that it is gone, or a kernel has spoiled its socket."""
        with contextlib.suppress(Exception):
            return await receive(self._reader)

    async def _supervise(self, reply: "asyncio.Future[Any]", timeout_s: float) -> None:
        """Wait for a reply. Raises ProcessDied if the child ends, hangs or eats the memory."""
        waited_s = 0.0
        while True:
            await asyncio.wait([reply], timeout=TICK_S)
            if reply.done():
                break
            if not self._suspensions:
                waited_s += TICK_S
            self._require_alive()
            self._require_on_time(waited_s, timeout_s)
            self._require_within_memory()
        if reply.result() is None:
            await self._await_end()

    async def _await_end(self) -> NoReturn:
        """The child's socket is closed or spoiled. It has most likely crashed, so find out how."""
        pause_s = TICK_S / 10
        for _ in range(int(CUT_OFF_S / pause_s)):
            await asyncio.sleep(pause_s)
            self._require_alive()
        reason = "it closed or wrote to ktui's own file descriptors"
        raise ProcessDied(Status.CRASH, reason, self.output(), self._subject())

    def _require_alive(self) -> None:
        assert self._process
        code = self._process.poll()
        if code is not None:
            killed = code in (-signal.SIGKILL, -signal.SIGTERM)
            raise ProcessDied(Status.CRASH, _ending(code), self.output(), self._subject(), killed)

    def _require_on_time(self, waited_s: float, timeout_s: float) -> None:
        """A deadline that the child has set for itself takes the place of the call's timeout."""
        deadline, allowed_s, subject = self._deadline.read()
        if deadline:
            is_late = time.monotonic() > deadline
        else:
            allowed_s = timeout_s
            is_late = waited_s > timeout_s
        if is_late:
            reason = f"no result after {allowed_s:g} s"
            raise ProcessDied(Status.TIMEOUT, reason, self.output(), subject)

    def _require_within_memory(self) -> None:
        assert self._process
        used = memory_limit.resident_bytes(self._process.pid)
        if used > memory_limit.limit_bytes():
            reason = f"it took {used / 2**30:.1f} GiB of host memory; KTUI_MEMORY_MB sets the limit"
            raise OutOfMemory(Status.CRASH, reason, self.output(), self._subject())

    def _subject(self) -> str:
        _, _, subject = self._deadline.read()
        return subject

    def _drain(self) -> None:
        """Read what the child has printed, and keep the end of it."""
        try:
            data = os.read(self._printed, 1 << 16)
        except BlockingIOError:
            return
        if data:
            self._output = (self._output + data)[-MAX_LOG_CHARACTERS // 2 :]
        else:
            asyncio.get_running_loop().remove_reader(self._printed)


def remove_at_exit(*patterns: Path) -> "subprocess.Popen[bytes]":
    """Start a process that removes every path beginning with one of `patterns`.

    It does so once its input closes, which also happens when this process is killed.
    """
    # In a subshell, which outlives a parent that kills its own children as it ends, as Ray's
    # workers do.
    script = (
        'trap "" HUP INT TERM; '
        '(read done || sleep 0.3; for start; do rm -rf -- "$start"*; done); exit'
    )
    return subprocess.Popen(
        ["/bin/sh", "-c", script, "ktui-cleanup", *map(str, patterns)],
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
