"""One device on a node of a cluster: the ordinary runner and compile pool, with a folder of their
own.
"""

import asyncio
import contextlib
import os
import pickle
import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

import ktui
from ktui.bench.compile_pool import CompilePool, keep_cache_trim
from ktui.bench.compile_workers import CompileWorkers
from ktui.bench.protocol import RunnerSetup
from ktui.bench.requests import Prepare, Request
from ktui.bench.runner_process import RunnerProcess
from ktui.bench.worker import LocalWorker
from ktui.cluster.capture_shipping import (
    CapturedFiles,
    are_in_place,
    in_mirror,
    missing_from,
    write_chunk,
)
from ktui.cluster.module_shipping import originals, unpack_modules
from ktui.cluster.protocol import NodeSetup, OpenedOnNode
from ktui.core.device_info import Build, DeviceInfo
from ktui.core.errors import DeviceError, KtuiError
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.devices import compile_cache, read_journal, visible_gpus
from ktui.process.gpu_lock import GpuLock
from ktui.process.supervisor import remove_at_exit


class Actor:
    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()
        self._runner: RunnerProcess | None = None
        self._workers: dict[int, LocalWorker] = {}
        """By the key of their problem."""
        self._journals: dict[int, read_journal.Reader] = {}
        self._originals: dict[str, str] = {}
        self._opening = asyncio.Lock()
        """A node that joins late is sent all running problems at once, and has one runner."""

    async def describe(self) -> str:
        """This node's version of ktui."""
        return ktui.__version__

    async def take_gpu(self, assigned: Callable[[], Sequence[int | str]]) -> str:
        """Hide all but the assigned GPU, which Ray may be set not to do.

        Returns the node's own number for it.
        """
        gpu = str(assigned()[0])
        os.environ.update(dict.fromkeys(visible_gpus.variables_in_force(), gpu))
        return gpu

    async def serve(self, method: str, *arguments: object) -> tuple[Any, Exception | None]:
        """Call a method.

        Its error is returned, so that an exception always means that the actor is lost.
        """
        try:
            return await getattr(self, method)(*arguments), None
        except KtuiError as error:
            return None, error
        except OSError as error:
            return None, DeviceError(f"{error}.")
        except Exception:
            return None, RuntimeError(traceback.format_exc())

    async def start(self, cores: int) -> None:
        """Get ready to open problems."""
        self._scratch = self._make_scratch()
        self._mirror = self._scratch / "mirror"
        # Ray limits threads to the cores that an actor reserves, and one with a GPU reserves none.
        os.environ.update(
            TMPDIR=str(self._scratch), KTUI_RUN=self._scratch.name, OMP_NUM_THREADS=str(cores)
        )
        tempfile.tempdir = None  # So that it reads TMPDIR again.
        read_journal.open_in(str(self._scratch))
        self._cores = cores
        self._cleanup.callback(asyncio.ensure_future(keep_cache_trim()).cancel)

    async def files_to_send(self, files: CapturedFiles) -> list[str]:
        """Those of a captured kernel's files that this node has to be sent."""
        if are_in_place(files):
            return []
        return missing_from(self._mirror, files)

    async def receive(self, path: str, offset: int, chunk: bytes) -> None:
        write_chunk(self._mirror, path, offset, chunk)

    async def open(self, packed: bytes) -> OpenedOnNode:
        """Open the device for the problem of a pickled `NodeSetup`."""
        node_setup: NodeSetup = pickle.loads(packed)
        with contextlib.suppress(OSError):
            os.chdir(node_setup.working_folder)
        setup = self._unpack(node_setup)
        async with self._opening:
            runner, info = await self._open_device(setup)
        timeout_s = setup.settings.compile_timeout_s
        pool = CompilePool(
            self._builders, setup.program, info, timeout_s, setup.source, setup.scratch
        )
        worker = LocalWorker(runner, setup, info, pool)
        self._workers[setup.key] = worker
        self._journals[setup.key] = read_journal.Reader()
        # A node that lacks a data file or a library fails here, and not in the middle of someone's
        # trial.
        compiler, _ = await asyncio.gather(
            worker.compiler_identity(), worker.send(Prepare(node_setup.first_case))
        )
        return OpenedOnNode(setup.key, info, worker.compilers, compiler)

    async def build(
        self,
        key: int,
        config: Config,
        fields: Fields,
        earlier: Program | None,
        limit_s: float | None,
    ) -> Build:
        return await self._workers[key].build(config, fields, earlier, limit_s)

    async def send(self, key: int, request: Request[Any]) -> Any:
        return await self._workers[key].send(request)

    async def reads(self, key: int) -> list[str]:
        """A module that was sent here goes by the path of its original."""
        names = [self._originals.get(name, name) for name in self._journals[key].take_all()]
        return [name for name in names if not read_journal.is_fleeting(name)]

    async def close(self) -> None:
        self._cleanup.close()

    def _unpack(self, node_setup: NodeSetup) -> RunnerSetup:
        """The problem's set-up, with its files where this node has them."""
        setup = node_setup.setup
        source = setup.source
        is_mirrored = not are_in_place(node_setup.captured)
        if is_mirrored:
            source = structs.replace(source, path=str(in_mirror(self._mirror, source.path)))
        import_path = unpack_modules(node_setup.modules, self._mirror, is_mirrored)
        self._originals |= originals(node_setup.modules, self._mirror)
        scratch = self._scratch / f"study-{setup.key}"
        scratch.mkdir()
        source = structs.replace(source, import_path=import_path)
        return structs.replace(setup, source=source, scratch=str(scratch))

    async def _open_device(self, setup: RunnerSetup) -> tuple[RunnerProcess, DeviceInfo]:
        """Open a problem in the runner, which the first problem that works starts."""
        if self._runner:
            return self._runner, await self._runner.open(setup)
        runner = RunnerProcess(setup, "0")
        with contextlib.ExitStack() as unless_kept:
            unless_kept.callback(runner.shut_down)
            info = await runner.open(setup)
            if info.is_gpu:
                self._lock_gpu(info)
            self._cleanup.push(unless_kept.pop_all())
        self._runner = runner
        self._builders = CompileWorkers(self._cores, fork_server=runner.fork_server)
        self._cleanup.callback(self._builders.close)
        return runner, info

    def _lock_gpu(self, info: DeviceInfo) -> None:
        """Ray keeps its own jobs apart, but knows nothing of a tuner that runs outside it."""
        lock = GpuLock(info.uuid)
        if not lock.try_to_take():
            raise DeviceError(f"{lock.holder() or 'Another ktui'} is tuning on its GPU.")
        self._cleanup.callback(lock.release)

    def _make_scratch(self) -> Path:
        scratch = Path(tempfile.mkdtemp(prefix="ktui-"))
        self._remover = remove_at_exit(scratch, compile_cache.cache_folder() / f".{scratch.name}-")
        self._cleanup.callback(self._remover.communicate, b"done\n")
        return scratch
