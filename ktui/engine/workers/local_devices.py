"""The devices of this machine that a run's settings name."""

import asyncio
from collections.abc import Callable
from typing import Any

from ktui.bench.compile_pool import CompilePool
from ktui.bench.compile_workers import CompileWorkers
from ktui.bench.device_selectors import find_selectors
from ktui.bench.early_forks import EarlyForks
from ktui.bench.protocol import RunnerSetup
from ktui.bench.runner_process import RunnerProcess
from ktui.bench.worker import LocalWorker
from ktui.client.protocol import WAITING_FOR
from ktui.core.clock import Clock
from ktui.core.device_info import DeviceInfo
from ktui.core.errors import DeviceError, InputError, KtuiError
from ktui.core.study.events import Opened
from ktui.devices.host import usable_cores
from ktui.engine.workers.device_class import DeviceClass, choose_class
from ktui.engine.workers.pool import WorkerPool
from ktui.process.gpu_lock import GpuLock
from ktui.process.supervisor import SupervisedProcess

MAX_DEVICES = 256
Opening = dict[RunnerProcess, DeviceInfo]


class LocalDevices:
    """A runner on each device, and compile workers. The first problem to open them picks them."""

    def __init__(self, search: SupervisedProcess[Any], is_shared: bool) -> None:
        """`search` is suspended whenever a kernel is timed on the host's cores."""
        self.waiting = Clock()
        """It runs while other tuners keep these devices."""
        self._search = search
        self._is_shared = is_shared
        self.early_forks = EarlyForks()
        self._kind = ""
        self._runners: list[RunnerProcess] = []
        self._builders: CompileWorkers | None = None
        self._locks: list[GpuLock] = []

    @property
    def is_open(self) -> bool:
        return bool(self._runners)

    async def add_workers(
        self,
        pool: WorkerPool,
        setup: RunnerSetup,
        previous: Opened | None,
        report: Callable[[str], None],
    ) -> None:
        """Open a problem on each device, and add a worker for it to the pool."""
        if self._builders:
            opened = await self._open_again(pool, setup)
        else:
            opened = await self._open_first(pool, setup, previous, report)
            runner = self._runners[0]
            self._builders = CompileWorkers(usable_cores(), runner.own_gpu, runner.fork_server)
        first = next(iter(opened.values()))
        timeout_s = setup.settings.compile_timeout_s
        compile_pool = CompilePool(
            self._builders, setup.program, first, timeout_s, setup.source, setup.scratch
        )
        for runner, info in opened.items():
            worker = LocalWorker(runner, setup, info, compile_pool, [self._search], self._is_shared)
            pool.add(worker)

    def close(self) -> None:
        self.early_forks.close()
        if self._builders:
            self._builders.close()
        for runner in self._runners:
            runner.shut_down()
        for lock in self._locks:
            lock.release()
        self._runners = []
        self._locks = []

    async def _open_first(
        self,
        pool: WorkerPool,
        setup: RunnerSetup,
        previous: Opened | None,
        report: Callable[[str], None],
    ) -> Opening:
        try:
            working = await self._start_runners(pool, setup)
            alike = _keep_one_class(pool, working, previous)
            self._runners = list(alike)
            await self._lock_gpus(alike, report)
        except BaseException:
            self.close()
            raise
        for runner, info in alike.items():
            runner.keeps_spare = info.is_gpu and info.can.numbers_as_cuda
        self._kind = setup.kind
        return alike

    async def _open_again(self, pool: WorkerPool, setup: RunnerSetup) -> Opening:
        """Open a later problem. It does without any device that has broken since the first."""
        if setup.kind != self._kind:
            raise InputError(
                f"It is a {setup.kind} kernel, and the program's others are {self._kind} ones. "
                "Tune it by itself."
            )
        # A study races on its first device, so each problem gets another one first.
        self._runners = [*self._runners[1:], self._runners[0]]
        working, errors = await _open_each(self._runners, setup)
        for runner, error in errors.items():
            if not (working and isinstance(error, DeviceError)):
                raise error
            pool.note(f"{runner.name} is left out: {error}")
        return working

    async def _start_runners(self, pool: WorkerPool, setup: RunnerSetup) -> Opening:
        """Start a runner on each device. "all" means all that work; a named device has to work."""
        selectors = await find_selectors(setup)
        if len(selectors) > MAX_DEVICES:
            raise InputError(
                f"--device names {len(selectors)} devices; the limit is {MAX_DEVICES}."
            )
        self._runners = []
        for selector in selectors:
            forks = self.early_forks.take(setup.kind, selector)
            self._runners.append(RunnerProcess(setup, selector, forks))
        self.early_forks.close()
        working, errors = await _open_each(self._runners, setup)
        takes_any = setup.settings.device.strip().lower() == "all"
        for runner, error in errors.items():
            if not (takes_any and working and isinstance(error, KtuiError)):
                raise error
            runner.shut_down()
            pool.note(f"{runner.name} is left out: {error}")
        return working

    async def _lock_gpus(self, opened: Opening, report: Callable[[str], None]) -> None:
        """Wait until no other tuner uses any of the GPUs.

        Every tuner takes its locks in the same order, so that no two can wait for each other.
        """
        names = {info.uuid: runner.name for runner, info in opened.items() if info.is_gpu}
        for uuid, name in sorted(names.items()):
            lock = GpuLock(uuid)
            self._locks.append(lock)
            if lock.try_to_take():
                continue
            for runner in opened:
                runner.close()  # Its context would take memory from the tuner whose turn it is.

            def report_holder(holder: str, name: str = name) -> None:
                report(f"{WAITING_FOR} {name}, on which {holder} is tuning")

            self.waiting.set_running(True)
            try:
                await lock.take(report_holder)
            finally:
                self.waiting.set_running(False)


async def _open_each(
    runners: list[RunnerProcess], setup: RunnerSetup
) -> tuple[Opening, dict[RunnerProcess, BaseException]]:
    """Open a problem in all runners at once. Returns those that work, and the others' errors."""
    openings = [runner.open(setup) for runner in runners]
    results = await asyncio.gather(*openings, return_exceptions=True)

    working = {}
    errors = {}
    for runner, result in zip(runners, results, strict=True):
        if isinstance(result, BaseException):
            errors[runner] = result
        else:
            working[runner] = result
    return working, errors


def _keep_one_class(pool: WorkerPool, working: Opening, previous: Opened | None) -> Opening:
    """Choose a class of device, and close the runners of the others."""
    classes = {runner: DeviceClass.of(info) for runner, info in working.items()}
    previous_class = DeviceClass.of(previous.device) if previous else None
    chosen = choose_class(list(classes.values()), previous_class)
    alike = {}
    for runner, info in working.items():
        if classes[runner] == chosen:
            alike[runner] = info
        else:
            runner.shut_down()
            pool.note(chosen.why_left_out(runner.name, classes[runner]))
    return alike
