"""The engine's process.

It reads a launch request on its input, reports its start on its output, and then runs detached.
"""

import asyncio
import os
import pickle
import signal
import sys
from pathlib import Path

from ktui.bench.compile_pool import keep_cache_trim
from ktui.bench.loading.problem_source import ProblemSource
from ktui.client.protocol import LaunchRequest, ProgramLaunch
from ktui.core.states import StopReason
from ktui.engine.allowance import Allowance
from ktui.engine.launcher import Launcher, PipeLauncher, reply_for
from ktui.engine.machine import Machine
from ktui.engine.program.engine import ProgramEngine
from ktui.engine.tuner import Tuner


async def run(
    launch: LaunchRequest | ProgramLaunch, sent: ProblemSource | None, launcher: Launcher
) -> None:
    try:
        machine = Machine(Path(launch.folder), is_shared=isinstance(launch, ProgramLaunch))
    except Exception as error:
        launcher.answer(reply_for(error))
        return
    tuner: Tuner | ProgramEngine
    if isinstance(launch, ProgramLaunch):
        tuner = ProgramEngine(launch, machine, launcher)
    else:
        tuner = Tuner(launch, machine, launcher, Allowance(), sent)
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, tuner.stop, StopReason.INTERRUPTED)
    trimming = asyncio.create_task(keep_cache_trim())
    await tuner.run()
    trimming.cancel()


def main() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    launcher = PipeLauncher(os.dup(1))
    os.dup2(2, 1)  # A problem file may print.
    try:
        launch, sent = pickle.load(sys.stdin.buffer)
    except EOFError:  # It was started ahead of a capture, which then found nothing to tune.
        return
    asyncio.new_event_loop().run_until_complete(run(launch, sent, launcher))
    os._exit(0)  # The user's problem file may have left threads behind.


if __name__ == "__main__":
    main()
