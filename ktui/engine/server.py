"""The server on a study's or a program's socket. It takes requests, and connects viewers."""

import asyncio
import socket
from pathlib import Path

import msgspec

from ktui.client.protocol import (
    MAX_LINE_BYTES,
    ProgramRequest,
    Reply,
    Request,
    Steer,
    Stop,
    Watch,
    line,
)
from ktui.core.errors import InputError, KtuiError
from ktui.core.states import StopReason
from ktui.core.study.actions import Action
from ktui.engine.viewers import Viewers

REQUEST_S = 30.0
"""How long a client that has connected may take to send its request."""


class Served:
    """What a server passes its requests on to: a study's tuner, or a program's engine."""

    def activity(self) -> msgspec.Struct:
        """What is going on now, for viewers."""
        raise NotImplementedError

    async def steer(self, action: Action) -> Reply:
        raise NotImplementedError

    def stop(self, reason: StopReason) -> None:
        raise NotImplementedError

    async def serve_kernel(self, request: ProgramRequest) -> Reply:
        """Serve a request about one of a program's kernels."""
        raise InputError("That request is for a program's engine.")


class Server:
    def __init__(self, served: Served, viewers: Viewers) -> None:
        self._served = served
        self._viewers = viewers
        self._server: asyncio.Server | None = None

    async def open(self, path: Path) -> None:
        listener = socket.create_server(str(path), family=socket.AF_UNIX)
        path.chmod(0o600)
        self._server = await asyncio.start_unix_server(
            self._serve, sock=listener, limit=MAX_LINE_BYTES
        )

    def close(self) -> None:
        """Take no more requests, and let the viewers go."""
        if self._server:
            self._server.close()
        self._viewers.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve one connection. A client that hangs up, stalls or sends too much is let go."""
        try:
            text = await asyncio.wait_for(reader.readline(), REQUEST_S)
            request = msgspec.json.decode(text, type=Request)
            if isinstance(request, Watch):
                await self._keep_viewer(reader, writer)
            else:
                writer.write(line(await self._answer(request)))
        except (msgspec.DecodeError, RecursionError) as error:
            writer.write(line(Reply("input", f"The engine cannot read that request: {error}.")))
        except (OSError, ValueError, asyncio.CancelledError):
            pass
        finally:
            writer.close()

    async def _keep_viewer(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Send a viewer notices until it hangs up."""
        if self._viewers.is_closed:
            return
        self._viewers.connected.add(writer)
        try:
            writer.write(line(self._served.activity()))
            await reader.read(1)
        finally:
            self._viewers.connected.discard(writer)

    async def _answer(self, request: Steer | Stop | ProgramRequest) -> Reply:
        try:
            if isinstance(request, Steer):
                return await self._served.steer(request.action)
            if isinstance(request, Stop):
                return self._stop(request)
            return await self._served.serve_kernel(request)
        except KtuiError as error:
            return Reply.of(error)

    def _stop(self, request: Stop) -> Reply:
        """A client may give one of two reasons. The others are the engine's to find."""
        if request.reason == StopReason.INTERRUPTED:
            self._served.stop(StopReason.INTERRUPTED)
        else:
            self._served.stop(StopReason.STOPPED)
        return Reply()
