"""Opening the devices that a run's settings name, on this machine or on a cluster."""

import asyncio
import contextlib
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple

from ktui.bench.compile_pool import CompilePool, pool_size
from ktui.bench.protocol import RunnerSetup
from ktui.bench.worker import START_S, LocalWorker, find_selectors
from ktui.cluster.client import Cluster, RemoteWorker
from ktui.cluster.protocol import Connected, Joined, Lost, Unusable
from ktui.core.device_info import DeviceInfo
from ktui.core.errors import InputError, KtuiError
from ktui.core.problem.problem import Problem
from ktui.core.study.events import Opened
from ktui.devices.host import usable_cores
from ktui.engine.workers.pool import WorkerPool
from ktui.process.supervisor import SupervisedProcess

MAX_DEVICES = 256
STRAGGLERS_S = 10.0
"""Once one of a cluster's devices is ready, the search waits this long for the rest. Later ones join as they come."""


class DeviceClass(NamedTuple):
    """What must be the same on two workers for their times to be ranked together."""

    model: str
    arch: str
    toolchain: str

    @classmethod
    def of(cls, device: DeviceInfo, compiler: str = "") -> "DeviceClass":
        # A Python kernel is compiled by its libraries, whose versions stand where a driver's would.
        return cls(device.name, device.arch, device.driver if device.can.compiles_on_call else compiler)

    def objection(self, worker: str, other: "DeviceClass") -> str:
        theirs, ours = next((a, b) for a, b in zip(other, self, strict=True) if a != b)
        return (
            f"{worker} ({theirs}) is left out: its times cannot be ranked with those of {ours}. "
            "Tune it in a study of its own."
        )


async def open_workers(
    pool: WorkerPool,
    problem: Problem,
    setup: RunnerSetup,
    previous: Opened | None,
    paused_while_timing: list[SupervisedProcess],
    cleanup: ExitStack,
) -> list[str]:
    """Fill the crew. Returns a note on each device that was left out."""
    if not setup.settings.ray:
        return await _hire_here(pool, setup, previous, paused_while_timing, cleanup)
    cluster = Cluster()
    cleanup.callback(cluster.close)
    await cluster.join(problem, setup)
    membership = ClusterMembership(pool, cluster)
    cleanup.callback(membership.following.cancel)
    if setup.settings.device not in ("", "all"):
        membership.notes.append("--device is ignored with --ray: the cluster hands out its devices.")
    await membership.gather(previous)
    return membership.notes


async def _hire_here(
    pool: WorkerPool,
    setup: RunnerSetup,
    previous: Opened | None,
    paused_while_timing: list[SupervisedProcess],
    cleanup: ExitStack,
) -> list[str]:
    selectors = await find_selectors(setup)
    if len(selectors) > MAX_DEVICES:
        raise InputError(f"--device names {len(selectors)} devices; the limit is {MAX_DEVICES}.")
    workers = [LocalWorker(setup, selector) for selector in selectors]
    for worker in workers:
        cleanup.callback(worker.close)
    errors = await asyncio.gather(*(worker.open() for worker in workers), return_exceptions=True)
    notes, working = [], []
    for worker, error in zip(workers, errors, strict=True):
        if error is None:
            working.append(worker)
        # "all" means all that work; a device named outright has to.
        elif isinstance(error, KtuiError) and setup.settings.device.strip().lower() == "all" and not all(errors):
            notes.append(f"{worker.name} is left out: {error}")
        else:
            raise error
    make = _choose(
        [DeviceClass.of(worker.info) for worker in working], DeviceClass.of(previous.device) if previous else None
    )
    for worker in working:
        if DeviceClass.of(worker.info) == make:
            pool.add(worker)
        else:
            worker.close()
            notes.append(make.objection(worker.name, DeviceClass.of(worker.info)))
    size = pool_size(usable_cores(), len(pool.workers))
    compile_pool = CompilePool(setup.program, pool.first.info, size, setup.settings.compile_timeout_s)
    for worker in workers:
        worker.pool, worker.paused_while_timing = compile_pool, [*compile_pool.children, *paused_while_timing]
    cleanup.callback(compile_pool.close)
    return notes


def _choose(makes: list[DeviceClass], previous: DeviceClass | None) -> DeviceClass:
    """The study's own where that is on offer, since any other starts a new revision; else the commonest."""
    counts = Counter(makes)
    return max(counts, key=lambda make: (make == previous, make.model == (previous and previous.model), counts[make]))


class ClusterMembership:
    """Keeps the crew in step with a cluster whose devices come and go."""

    def __init__(self, pool: WorkerPool, cluster: Cluster) -> None:
        self._pool, self._cluster = pool, cluster
        self._pending: list[RemoteWorker] = []
        self._make: DeviceClass | None = None
        self._unheard = 0
        self._someone, self._everyone = asyncio.Event(), asyncio.Event()
        self._failure: KtuiError | None = None
        self.notes: list[str] = []
        self.following = asyncio.ensure_future(self._follow())

    async def gather(self, previous: Opened | None) -> None:
        """Wait for the first devices, and settle which make the search runs on."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._someone.wait(), START_S)
            await asyncio.wait_for(self._everyone.wait(), STRAGGLERS_S)
        if self._failure:
            raise self._failure
        if not self._pending:
            why = self.notes[-1] if self.notes else f"None was free within {START_S:g} s; see `ray status`."
            raise InputError(f"No device of the Ray cluster can run this problem. {why}")
        self._pending.sort(key=lambda worker: worker.name)
        makes = [DeviceClass.of(worker.info, worker.compiler) for worker in self._pending]
        self._make = _choose(makes, DeviceClass.of(previous.device, previous.compiler) if previous else None)
        self._pool.open_to_joiners = True
        for worker in self._pending:
            self._admit(worker, self._make)

    async def _follow(self) -> None:
        try:
            async for news in self._cluster.news():
                self._on_event(news)
        except KtuiError as error:
            self._failure, self._pool.open_to_joiners = error, False
            for worker in list(self._pool.workers):
                self._pool.lose(worker, str(error))
            self._pool.on_change()
            self._someone.set()
            self._everyone.set()

    def _on_event(self, news: Connected | Joined | Unusable | Lost) -> None:
        if isinstance(news, Lost):
            self._pending = [worker for worker in self._pending if worker.site != news.site]
            for worker in self._pool.sites.get(news.site, []):
                self._pool.lose(worker, news.why)
        elif isinstance(news, Unusable):
            self._note(f"{news.name} is left out: {news.why}")
        elif isinstance(news, Joined) and self._make is None:
            self._pending.append(RemoteWorker(self._cluster, news))
            self._someone.set()
        elif isinstance(news, Joined) and self._make and self._admit(RemoteWorker(self._cluster, news), self._make):
            self._note(f"{news.name} has joined.")
        self._unheard += news.devices if isinstance(news, Connected) else -isinstance(news, Joined | Unusable)
        if self._unheard <= 0:
            self._someone.set()
            self._everyone.set()

    def _admit(self, worker: RemoteWorker, make: DeviceClass) -> bool:
        if (its := DeviceClass.of(worker.info, worker.compiler)) == make:
            self._pool.add(worker)
        else:
            worker.close()
            self._note(make.objection(worker.name, its))
        return its == make

    def _note(self, text: str) -> None:
        """The list is read once, as the engine starts; from then on the engine listens to the crew."""
        if text not in self.notes[-1:]:
            self.notes.append(text)
            self._pool.on_loss(text)
