"""One run of one study, from taking its lease to storing how it stopped."""

import asyncio
import contextlib
import logging
import shutil
import traceback
from pathlib import Path

from ktui.bench.loading.problem_source import ProblemSource
from ktui.client.protocol import LaunchRequest, Reply
from ktui.core.errors import KtuiError
from ktui.core.failure import clip
from ktui.core.states import Phase, StopReason
from ktui.core.study.actions import Action
from ktui.core.study.events import Stopped
from ktui.core.study.live_status import Activity
from ktui.engine.allowance import Allowance
from ktui.engine.engine import Engine
from ktui.engine.launcher import Launcher, reply_for
from ktui.engine.machine import Machine
from ktui.engine.server import Served, Server
from ktui.engine.starting.startup import Startup
from ktui.engine.viewers import Viewers
from ktui.storage import lease
from ktui.storage.diagnostic_log import log_path, start_logging
from ktui.storage.event_log import StoreError
from ktui.storage.writer import StudyWriter

log = logging.getLogger("ktui.engine")


class Tuner(Served):
    def __init__(
        self,
        launch: LaunchRequest,
        machine: Machine,
        launcher: Launcher,
        allowance: Allowance,
        sent: ProblemSource | None = None,
    ) -> None:
        """`sent` is a problem that was built in Python, and has no file to read."""
        self.launch = launch
        self.engine: Engine | None = None
        """None until the study has started."""
        self._machine = machine
        self._launcher = launcher
        self._allowance = allowance
        self._sent = sent
        self._folder = Path(launch.folder)
        self._key = machine.new_key()
        self._starting: asyncio.Task[Engine] | None = None
        self.was_stopped = False
        self._has_logged_bug = False

    async def run(self) -> None:
        """Run the study. If it cannot start, tell the launcher why."""
        with contextlib.ExitStack() as cleanup:
            if not self._machine.is_shared:
                cleanup.callback(self._machine.close)
            try:
                await self._serve(cleanup)
                # The launcher hears this only if the engine never ran.
                reply = Reply("error", "The engine was stopped while it was starting.")
            except Exception as error:
                reply = reply_for(error)
                self._has_logged_bug = reply.outcome == "bug"
        self._launcher.answer(reply)  # Only now, so that its reader finds everything cleaned up.

    def activity(self) -> Activity:
        return self.engine.activity() if self.engine else Activity(0, Phase.STARTING)

    async def steer(self, action: Action) -> Reply:
        if self.engine is None or self.engine.ending:
            return Reply("busy")
        return Reply(position=self.engine.steer(action))

    def stop(self, reason: StopReason, message: str = "") -> None:
        """End the engine, or its start."""
        self.was_stopped = True
        if self.engine:
            self.engine.stop(reason, message)
        elif self._starting:
            self._starting.cancel()

    async def _serve(self, cleanup: contextlib.ExitStack) -> None:
        socket_path = self._machine.private / f"socket-{self._key}"
        writer = self._open_study(socket_path, cleanup)
        scratch = self._machine.private / f"study-{self._key}"
        scratch.mkdir()
        cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)

        # It serves while the engine is still starting, so that a slow start can be stopped.
        viewers = Viewers()
        server = Server(self, viewers)
        cleanup.callback(server.close)
        await server.open(socket_path)
        if self.was_stopped:
            return
        startup = Startup(writer, self.launch, self._machine, cleanup, self._launcher.report)
        self._starting = asyncio.create_task(
            startup.run(self._sent, self._key, scratch, viewers, self._allowance)
        )
        await asyncio.wait([self._starting])
        if self._starting.cancelled():
            return
        self.engine = self._starting.result()
        if self.was_stopped:
            self.engine.stop(StopReason.STOPPED)

        stopped = await self._run_engine(self.engine)
        log.info("Stopped %s: %s %s", self._folder.name, stopped.reason, stopped.message)
        error = ""
        try:
            writer.record(stopped)
        except StoreError as failure:
            error = stopped.message or str(failure)
        viewers.close(
            Activity(writer.state.position, Phase.STOPPING, writer.elapsed_s, error=error)
        )

    def _open_study(self, socket_path: Path, cleanup: contextlib.ExitStack) -> StudyWriter:
        """Take the study's lease, and read its log."""
        if not self._folder.exists():
            cleanup.callback(self._remove_study_if_empty)
        held = lease.Lease(self._folder, str(socket_path))
        cleanup.callback(held.close)
        if not self._machine.is_shared:
            # Callbacks run in reverse, so all is gone before the lease says that the run is over.
            cleanup.callback(self._machine.close)
            start_logging(self._folder)
        writer = StudyWriter(self._folder)
        cleanup.callback(writer.close)
        return writer

    async def _run_engine(self, engine: Engine) -> Stopped:
        """Apply the launch's actions, and run to the end. Any error becomes the way it stopped."""
        try:
            position = 0
            for action in self.launch.actions:
                position = engine.steer(action)
            self._launcher.answer(Reply(position=position))
            return await engine.run()
        except KtuiError as error:
            self._launcher.answer(Reply.of(error))
            return Stopped(StopReason.FAILED, clip(str(error)))
        except Exception as error:
            log.exception("The engine failed")
            message = (
                f"ktui failed with {type(error).__name__}, which is a bug. "
                f"The study is safe; {log_path(self._machine.log_folder)} has the details."
            )
            return Stopped(StopReason.FAILED, message, clip(traceback.format_exc()))

    def _remove_study_if_empty(self) -> None:
        """Leave no folder behind for a study that never began, unless its log shows a bug."""
        own_files = {self._folder / lease.FILE, log_path(self._folder)}
        with contextlib.suppress(OSError):
            is_empty = own_files.issuperset(self._folder.iterdir())
            if not is_empty or self._has_logged_bug or lease.holder(self._folder):
                return
            for path in own_files:
                path.unlink(missing_ok=True)
            self._folder.rmdir()
