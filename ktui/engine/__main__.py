"""The engine's process. It reads a launch on its input, reports its start on its output, and then runs detached."""

import asyncio
import contextlib
import os
import pickle
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from ktui.bench.compile_pool import keep_cache_trim
from ktui.bench.loading.problem_source import ProblemSource
from ktui.client.protocol import LaunchRequest, Reply, line
from ktui.core.errors import KtuiError
from ktui.core.failure import clip, stored_reason
from ktui.core.states import Phase, StopReason
from ktui.core.study.events import Stopped
from ktui.core.study.live_status import Activity
from ktui.devices import compile_cache
from ktui.engine.engine import Engine
from ktui.engine.server import Server
from ktui.engine.startup import start_engine
from ktui.process.supervisor import remove_at_exit
from ktui.storage import lease
from ktui.storage.event_log import StoreError
from ktui.storage.writer import StudyWriter

LONGEST_SOCKET_FOLDER = 70
"""A socket's path may have about 100 bytes."""


class Process:
    def __init__(self, launch: LaunchRequest, sent: ProblemSource | None, answers: int) -> None:
        self._launch, self._sent, self._answers = launch, sent, answers
        self._folder = Path(launch.folder)

    async def run(self) -> None:
        with contextlib.ExitStack() as cleanup:
            try:
                await self._serve(cleanup)
                reply = Reply("error", "The engine was stopped while it was starting.")
            except lease.Taken as error:
                reply = Reply("busy", str(error))
            except KtuiError as error:
                reply = Reply.of(error)
            except OSError as error:
                reply = Reply("error", f"The engine cannot start: {error}.")
            except Exception:
                reply = Reply("bug", clip(traceback.format_exc()))
        self._answer(reply)  # Only now, so that whoever hears it finds everything cleaned up.

    async def _serve(self, cleanup: contextlib.ExitStack) -> None:
        private = _private_folder(cleanup)
        if not self._folder.exists():
            cleanup.callback(self._remove_if_unused)
        held = lease.Lease(self._folder, str(private / "socket"))
        cleanup.callback(held.close)
        cleanup.callback(shutil.rmtree, private, ignore_errors=True)  # Before the lease tells others that we are done.
        writer = cleanup.enter_context(contextlib.closing(StudyWriter(self._folder)))
        server = Server(str(private / "socket"))
        await server.open()

        def interrupt() -> None:
            server.stop_requested.set()
            if server.engine:
                server.engine.stop(StopReason.INTERRUPTED)

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, interrupt)
        work = start_engine(writer, self._launch, self._sent, str(private), cleanup, self._report)
        starting = asyncio.ensure_future(work)
        stopping = asyncio.ensure_future(server.stop_requested.wait())
        await asyncio.wait([starting, stopping], return_when=asyncio.FIRST_COMPLETED)
        if not starting.done():
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)
            return
        server.attach(engine := starting.result())
        if server.stop_requested.is_set():
            engine.stop(StopReason.INTERRUPTED)
        stopped = await self._run(engine)
        error = ""
        try:
            writer.record(stopped)
        except StoreError as failure:
            error = stopped.message or str(failure)
        server.close(Activity(writer.state.position, Phase.STOPPING, writer.elapsed_s, error=error))

    async def _run(self, engine: Engine) -> Stopped:
        trimming = asyncio.ensure_future(keep_cache_trim())
        try:
            positions = [engine.steer(action) for action in self._launch.actions]
            self._answer(Reply(position=max(positions, default=0)))
            return await engine.run()
        except KtuiError as error:
            self._answer(Reply.of(error))
            return Stopped(StopReason.FAILED, clip(str(error)))
        except Exception as error:
            message = (
                f"ktui failed with {type(error).__name__}, which is a bug. The study is safe; --debug shows where."
            )
            return Stopped(StopReason.FAILED, message, clip(traceback.format_exc()))
        finally:
            trimming.cancel()

    def _report(self, step: str) -> None:
        with contextlib.suppress(OSError):  # The start goes on when whoever asked for it is gone.
            os.write(self._answers, line(Reply("step", stored_reason(step))))

    def _answer(self, reply: Reply) -> None:
        if self._answers >= 0:
            with contextlib.suppress(OSError), open(self._answers, "wb") as answers:
                answers.write(line(reply))
            self._answers = -1

    def _remove_if_unused(self) -> None:
        with contextlib.suppress(OSError):
            if [path.name for path in self._folder.iterdir()] == [lease.FILE] and not lease.holder(self._folder):
                (self._folder / lease.FILE).unlink()
                self._folder.rmdir()


def _private_folder(cleanup: contextlib.ExitStack) -> Path:
    """Holds the socket and every child's temporary files, and goes away however this process ends."""
    base = tempfile.gettempdir()
    private = Path(base if len(os.fsencode(base)) <= LONGEST_SOCKET_FOLDER else "/tmp", f"ktui-{os.urandom(6).hex()}")
    sweeper = remove_at_exit(private, compile_cache.cache_folder() / f".{private.name}-")
    cleanup.callback(sweeper.communicate, b"done\n")
    private.mkdir(0o700)
    os.environ.update(TMPDIR=str(private), KTUI_RUN=private.name)
    tempfile.tempdir = None
    return private


def main() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    answers = os.dup(1)
    os.dup2(2, 1)  # A problem file may print.
    launch, sent = pickle.load(sys.stdin.buffer)
    asyncio.new_event_loop().run_until_complete(Process(launch, sent, answers).run())
    os._exit(0)  # The user's problem file may have left threads behind.


if __name__ == "__main__":
    main()
