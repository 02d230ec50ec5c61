"""The engine's socket. It lies in a folder that only its owner can enter."""

import asyncio
import contextlib
import os

import msgspec

from ktui.client.protocol import MAX_LINE_BYTES, Reply, Request, Steer, Stop, line
from ktui.core.errors import KtuiError
from ktui.core.states import Phase, StopReason
from ktui.core.study.live_status import Activity
from ktui.engine.engine import Engine

NOTICE_EVERY_S = 0.1
REQUEST_S = 30.0
MAX_BACKLOG_BYTES = 2**20


class Server:
    def __init__(self, path: str) -> None:
        self._path = path
        self.engine: Engine | None = None
        self.stop_requested = asyncio.Event()
        self._watchers: set[asyncio.StreamWriter] = set()
        self._notice: asyncio.TimerHandle | None = None

    async def open(self) -> None:
        self._server = await asyncio.start_unix_server(self._serve, self._path, limit=MAX_LINE_BYTES)
        os.chmod(self._path, 0o600)

    def attach(self, engine: Engine) -> None:
        self.engine = engine
        engine.on_change, engine.is_watched = self._changed, lambda: bool(self._watchers)

    def close(self, last: Activity) -> None:
        self._server.close()
        self._notify(last)
        self._watchers.clear()  # A notice that is still due must not follow the last word.

    def _changed(self) -> None:
        if self._watchers and self._notice is None:
            self._notice = asyncio.get_running_loop().call_later(NOTICE_EVERY_S, self._announce)

    def _announce(self) -> None:
        self._notice = None
        self._notify(self._activity())

    def _activity(self) -> Activity:
        return self.engine.activity() if self.engine else Activity(0, Phase.STARTING)

    def _notify(self, activity: Activity) -> None:
        notice = line(activity)
        for watcher in self._watchers:
            if watcher.transport.get_write_buffer_size() > MAX_BACKLOG_BYTES:
                watcher.transport.abort()  # It reconnects when it reads again, and catches up from the log.
            elif not watcher.is_closing():
                watcher.write(notice)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, asyncio.CancelledError):
            text = await asyncio.wait_for(reader.readline(), REQUEST_S)
            try:
                request = msgspec.json.decode(text, type=Request)
            except (msgspec.DecodeError, RecursionError) as error:
                writer.write(line(Reply("input", f"The engine cannot read that request: {error}.")))
                return
            if isinstance(request, Steer | Stop):
                writer.write(line(self._answer(request)))
                return
            self._watchers.add(writer)
            try:
                writer.write(line(self._activity()))
                await reader.read(1)
            finally:
                self._watchers.discard(writer)

    def _answer(self, request: Steer | Stop) -> Reply:
        if isinstance(request, Stop):
            self.stop_requested.set()
            if self.engine:
                is_interrupt = request.reason == StopReason.INTERRUPTED
                self.engine.stop(StopReason.INTERRUPTED if is_interrupt else StopReason.STOPPED)
            return Reply()
        if self.engine is None or self.engine.ending:
            return Reply("busy")
        try:
            return Reply(position=self.engine.steer(request.action))
        except KtuiError as error:
            return Reply.of(error)
