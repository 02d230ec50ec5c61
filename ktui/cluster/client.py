"""The connection to a Ray cluster. ktui joins one that the user has started, and starts none."""

import asyncio
import contextlib
import importlib.util
import itertools
import os
import re
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Concatenate, cast

from ktui.bench.worker import WorkerLost
from ktui.cluster.actor import Actor
from ktui.cluster.protocol import (
    RUN_ON_A_NODE,
    Answer,
    Call,
    Connected,
    Joined,
    JoinRequest,
    Lost,
    Unusable,
)
from ktui.core.capabilities import GpuUse
from ktui.core.errors import DeviceError, InputError, KtuiError, missing_extra
from ktui.core.problem.command import Command
from ktui.core.problem.kernel import Python
from ktui.core.problem.problem import Problem
from ktui.process.framing import frame, receive
from ktui.process.supervisor import P, R

REACH_S = 5.0
LEAVE_S = 3.0
HOST_AND_PORT = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})")
LINK_ENDED = "The connection to the Ray cluster has ended."


class Cluster:
    """The engine's connection to a cluster, through a child process that is Ray's driver."""

    def __init__(self) -> None:
        self._tickets = itertools.count()
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._ended = False

    async def join(self, given_address: str, gpus: GpuUse, scratch: Path) -> None:
        if importlib.util.find_spec("ray") is None:
            raise missing_extra("ray", "--ray")
        address = await _reachable(given_address)
        self._connection, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ktui.cluster.ray_driver", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Ray puts a driver's working folder on its actors' import path, and looks for
                # `auto` under TMPDIR.
                cwd=scratch,
                env=os.environ | {"TMPDIR": str(scratch.parent)},
            )
        self._reader, self._writer = await asyncio.open_unix_connection(sock=self._connection)
        self._writer.write(frame(JoinRequest(address, gpus)))

    async def news(self) -> AsyncIterator[Connected | Joined | Unusable | Lost]:
        """The cluster's events, until it is out of reach, which raises.

        Calls are answered only while this is read.
        """
        # Ray ends a driver outright when it finds no node of the cluster on the driver's machine.
        silence: KtuiError = InputError(f"Ray gave up joining the cluster. {RUN_ON_A_NODE}.")
        try:
            while message := await receive(self._reader):
                silence = DeviceError(LINK_ENDED)
                if isinstance(message, KtuiError):
                    raise message
                if not isinstance(message, Answer):
                    yield message
                    continue
                answer = self._waiting.pop(message.ticket)
                if not answer.done():
                    answer.set_result(message)
            raise silence
        finally:
            self._ended = True
            for ticket, answer in self._waiting.items():
                if not answer.done():
                    answer.set_result(Answer(ticket, None, WorkerLost(LINK_ENDED)))

    async def ask(
        self,
        site: str,
        method: Callable[Concatenate[Actor, P], Awaitable[R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Call a method of a site's actor. Only positional arguments travel."""
        if self._ended:
            raise WorkerLost(LINK_ENDED)
        ticket = next(self._tickets)
        self._waiting[ticket] = asyncio.get_running_loop().create_future()
        self._writer.write(frame(Call(ticket, site, method.__name__, args)))
        answer = await self._waiting[ticket]
        if answer.error:
            raise answer.error
        return cast(R, answer.value)

    def dismiss(self, site: str) -> None:
        """Give a device back to the cluster."""
        if not self._ended:
            self._writer.write(frame(Call(-1, site, "dismiss")))

    def close(self) -> None:
        self._ended = True
        if self._process:
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(LEAVE_S)
            self._process.kill()  # Ray ends the actors of a driver that is gone.
            self._process.wait()


async def _reachable(given: str) -> str:
    """The address, once it answers.

    Ray would start a cluster for `local`, and retry a dead one for minutes.
    """
    address = given.strip()
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or "auto"
    if address == "auto":
        return address
    parts = HOST_AND_PORT.fullmatch(address)
    if parts is None or int(parts[3]) > 65535:
        raise InputError(
            f"Cannot use {address!r} as a Ray address. Run ktui on a node of a cluster that you "
            "have started, and give --ray the HOST:PORT that `ray start` printed, or auto."
        )
    try:
        _, writer = await asyncio.wait_for(
            asyncio.open_connection(parts[1] or parts[2], int(parts[3])), REACH_S
        )
    except (OSError, UnicodeError):
        raise InputError(
            f"No Ray cluster answers at {address}. Start one with `ray start --head`, or tune on "
            "this machine with --ray ''."
        ) from None
    writer.close()
    return address


def gpu_use(problem: Problem) -> GpuUse:
    """Whether a problem needs the cluster's GPUs."""
    kernel = problem.launches[0]
    if isinstance(kernel, Python):
        if kernel.device == "cpu" or kernel.framework == "numpy":
            return "unused"
        return "required" if kernel.device == "cuda" else "preferred"
    if isinstance(kernel, Command) and kernel.device != "auto":
        return "required" if kernel.device == "gpu" else "unused"
    return problem.can.gpu
