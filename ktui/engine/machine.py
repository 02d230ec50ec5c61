"""What the studies of an engine share: its devices, its child processes and a private folder."""

import asyncio
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

from ktui.bench.protocol import RunnerSetup
from ktui.core.problem.problem import Problem
from ktui.core.study.events import Opened
from ktui.core.study.settings import Settings
from ktui.devices import compile_cache, read_journal
from ktui.engine.trials.search_client import search_process
from ktui.engine.workers.cluster_devices import ClusterDevices
from ktui.engine.workers.device_turns import DeviceTurns
from ktui.engine.workers.local_devices import LocalDevices
from ktui.engine.workers.pool import WorkerPool
from ktui.process.supervisor import remove_at_exit

LONGEST_SOCKET_FOLDER = 70
"""The longest temporary folder to put the sockets in, as a whole path may have about 100 bytes."""


class Machine:
    def __init__(self, log_folder: Path, is_shared: bool) -> None:
        """It `is_shared` by the kernels of a program, and otherwise belongs to one study."""
        self.log_folder = log_folder
        self.is_shared = is_shared
        self._cleanup = ExitStack()
        self.private = _make_private_folder(self._cleanup)
        """The folder for the sockets and all temporary files."""
        self.turns = DeviceTurns()
        self.search = search_process()
        self._keys = itertools.count()
        self._local = LocalDevices(self.search.process, is_shared)
        self._cluster = ClusterDevices(self.private, is_shared)
        self._opening = asyncio.Lock()
        """One problem opens at a time, since the first starts the runners and locks the GPUs."""
        for part in (self.search.process, self._local, self._cluster):
            self._cleanup.callback(part.close)

    @property
    def waited_s(self) -> float:
        """How long other tuners have kept the devices. No budget is charged for that."""
        return self._local.waiting.elapsed_s

    def new_key(self) -> int:
        """A number that tells one run of a study from all others on this machine."""
        return next(self._keys)

    def loading_problem(self, settings: Settings) -> AbstractContextManager[None]:
        """The context in which to load a problem, so that a runner's imports can begin with it."""
        if settings.ray or self._local.is_open:
            return nullcontext()
        return self._local.early_forks.watching()

    async def add_workers(
        self,
        pool: WorkerPool,
        problem: Problem,
        setup: RunnerSetup,
        previous: Opened | None,
        cleanup: ExitStack,
        report: Callable[[str], None],
    ) -> None:
        """Open a problem on the devices that its settings name. `report` is told what it awaits."""
        async with self._opening:
            if setup.settings.ray:
                report("joining the cluster")
                await self._cluster.add_workers(pool, problem, setup, previous, cleanup)
            else:
                report("opening the device")
                await self._local.add_workers(pool, setup, previous, report)

    def close(self) -> None:
        """End every child, and remove the private folder. A second call does nothing."""
        self._cleanup.close()


def _make_private_folder(cleanup: ExitStack) -> Path:
    """Make a folder that only this user can enter, and that goes however this process ends."""
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > LONGEST_SOCKET_FOLDER:
        parent = "/tmp"
    private = Path(parent, f"ktui-{os.urandom(6).hex()}")
    unfinished_builds = compile_cache.cache_folder() / f".{private.name}-"
    remover = remove_at_exit(private, unfinished_builds)
    cleanup.callback(remover.communicate, b"done\n")
    private.mkdir(0o700)
    cleanup.callback(shutil.rmtree, private, ignore_errors=True)
    os.environ.update(TMPDIR=str(private), KTUI_RUN=private.name)
    tempfile.tempdir = None  # So that it reads TMPDIR again.
    read_journal.open_in(str(private))
    return private
