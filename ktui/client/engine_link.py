"""Talking to the engine that holds a folder's lease: a study's, or a captured program's."""

import contextlib
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ktui.client.protocol import Reply, Request, Stop, Watch, line
from ktui.core.errors import InputError, KtuiError
from ktui.core.versions import refuse_newer
from ktui.storage import lease

REPLY_S = 120.0
RETRY_S = 0.05
REMOTE_POLL_S = 1.0
Notice = TypeVar("Notice")


class NoAnswer(KtuiError):
    """The engine ended between a request and its reply."""


def request(folder: Path, message: Request) -> Reply:
    """Send a request to the running engine. The reply is "busy" if it cannot take one now."""
    engine = lease.holder(folder)
    if engine is None or (engine.here and not engine.socket):
        return Reply("busy")
    refuse_newer(folder / lease.FILE, engine.version, lease.VERSION)
    if not engine.here:
        raise InputError(
            f"This study's engine runs on {engine.host}. Log in there to steer or stop it."
        )
    try:
        replies = _connect(engine, message, REPLY_S)
    except PermissionError:
        raise InputError(
            "This study's engine belongs to another user, who alone can steer it."
        ) from None
    except OSError:
        return Reply("busy")
    try:
        with replies:
            reply = msgspec.json.decode(replies.readline(), type=Reply)
    except (OSError, msgspec.DecodeError):
        raise NoAnswer(
            "The engine ended before it answered. Check the study for the action."
        ) from None
    reply.raise_error()
    return reply


def stop(folder: Path, reason: str) -> None:
    """End the engine, if there is one, and wait until it has let go of the folder."""
    deadline = time.monotonic() + REPLY_S
    first = lease.holder(folder)
    while first and lease.holder(folder) == first:
        if time.monotonic() > deadline:
            raise KtuiError(
                f"The engine (process {first.pid}) does not stop. Killing it loses no "
                "finished trial."
            )
        with contextlib.suppress(NoAnswer):
            request(folder, Stop(reason))
        time.sleep(RETRY_S)


def watch(folder: Path, kind: type[Notice]) -> Iterator[Notice | None]:
    """Yield the engine's notices, and end when there is no engine.

    An engine of another host or user cannot be heard, so then None is yielded now and then.
    """
    while True:
        engine = lease.holder(folder)
        if engine is None:
            return
        if not engine.here or _is_another_users(engine):
            yield None
            time.sleep(REMOTE_POLL_S)
            continue
        with (
            contextlib.suppress(OSError, msgspec.DecodeError),
            _connect(engine, Watch(), None) as notices,
        ):
            for notice in notices:
                yield msgspec.json.decode(notice, type=kind)
        time.sleep(RETRY_S)


def _is_another_users(engine: lease.Holder) -> bool:
    try:
        os.stat(engine.socket)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _connect(engine: lease.Holder, message: Request, timeout_s: float | None) -> Any:
    """Send a request. Returns the file that its answers come on."""
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(timeout_s)
        link.connect(engine.socket)
        link.sendall(line(message))
        return link.makefile("rb")
