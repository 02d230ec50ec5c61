"""Telling whoever asked for a study or a program to be started how its start goes."""

import contextlib
import logging
import os
import traceback
from typing import Protocol

from ktui.client.protocol import Reply, line
from ktui.core.errors import KtuiError
from ktui.core.failure import clip, stored_reason
from ktui.storage import lease

log = logging.getLogger("ktui.engine")


class Launcher(Protocol):
    def report(self, step: str) -> None:
        """Say which step of the start has begun."""

    def answer(self, reply: Reply) -> None:
        """Say how the start ended. Only the first answer counts."""


class PipeLauncher:
    """The pipe to whoever started this process. It carries the start's steps, then one reply."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor: int | None = descriptor

    def report(self, step: str) -> None:
        log.info("Starting: %s", step)
        self._write(Reply("step", stored_reason(step)))

    def answer(self, reply: Reply) -> None:
        self._write(reply)
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _write(self, reply: Reply) -> None:
        if self._descriptor is None:
            return
        # The engine goes on when whoever asked for it is gone.
        with contextlib.suppress(OSError), open(self._descriptor, "wb", closefd=False) as pipe:
            pipe.write(line(reply))


def reply_for(error: Exception) -> Reply:
    """The answer for a start that raised an error. A bug is also logged."""
    if isinstance(error, lease.Taken):
        return Reply("busy", str(error))
    if isinstance(error, KtuiError):
        return Reply.of(error)
    if isinstance(error, OSError):
        return Reply("error", f"The engine cannot start: {error}.")
    log.error("The engine failed while starting", exc_info=error)
    return Reply("bug", clip("".join(traceback.format_exception(error))))
