"""The devices of a Ray cluster, which are followed as they come and go."""

import asyncio
import contextlib
from contextlib import ExitStack
from pathlib import Path

from ktui.bench.protocol import RunnerSetup
from ktui.bench.runner_process import START_S
from ktui.bench.worker import WorkerLost
from ktui.cluster.client import Cluster, gpu_use
from ktui.cluster.protocol import Connected, Joined, Lost, NodeSetup, Unusable
from ktui.cluster.remote_worker import RemoteWorker, node_setup_for, open_on_node
from ktui.core.errors import InputError, KtuiError
from ktui.core.problem.problem import Problem
from ktui.core.study.events import Opened
from ktui.engine.workers.device_class import DeviceClass, choose_class
from ktui.engine.workers.pool import WorkerPool

WAIT_FOR_REST_S = 10.0
"""Once one device is ready, the search waits this long for the rest. Later ones still join."""
News = Connected | Joined | Unusable | Lost | KtuiError
"""An error means that the cluster is out of reach."""


class ClusterDevices:
    """The engine's one connection to a cluster, whose news goes to each study that uses it."""

    def __init__(self, scratch: Path, is_shared: bool) -> None:
        self._scratch = scratch
        self._is_shared = is_shared
        self._cluster = Cluster()
        self._following: asyncio.Task[None] | None = None
        self._news: list[News] = []
        """All of it so far, for a study that starts later."""
        self._members: list[ClusterMembership] = []

    async def add_workers(
        self,
        pool: WorkerPool,
        problem: Problem,
        setup: RunnerSetup,
        previous: Opened | None,
        cleanup: ExitStack,
    ) -> None:
        """Open a problem on the cluster's devices, now and as they join, until `cleanup` runs."""
        if self._following is None:
            await self._cluster.join(setup.settings.ray, gpu_use(problem), self._scratch)
            self._following = asyncio.create_task(self._follow())
        node_setup = node_setup_for(problem, setup)
        membership = ClusterMembership(pool, self._cluster, node_setup, self._is_shared)
        self._members.append(membership)
        cleanup.callback(self._members.remove, membership)
        cleanup.callback(membership.close)
        for news in self._news:
            membership.on_news(news)
        if setup.settings.device not in ("", "all"):
            pool.note("--device is ignored with --ray: the cluster hands out its devices.")
        await membership.admit_first_devices(previous)

    def close(self) -> None:
        if self._following:
            self._following.cancel()
        self._cluster.close()

    async def _follow(self) -> None:
        try:
            async for news in self._cluster.news():
                self._spread(news)
        except KtuiError as error:
            self._spread(error)

    def _spread(self, news: News) -> None:
        self._news.append(news)
        for member in self._members:
            member.on_news(news)


class ClusterMembership:
    """Keeps one study's worker pool in step with a cluster."""

    def __init__(
        self, pool: WorkerPool, cluster: Cluster, node_setup: NodeSetup, is_shared: bool
    ) -> None:
        self._pool = pool
        self._cluster = cluster
        self._node_setup = node_setup
        self._is_shared = is_shared
        self._chosen: DeviceClass | None = None
        self._early_workers: list[RemoteWorker] = []
        """Those that were ready before a class of device was chosen."""
        self._awaited = 0
        """How many of the cluster's devices have yet to say whether they work."""
        self._openings: list[asyncio.Task[None]] = []
        self._first_ready = asyncio.Event()
        self._all_ready = asyncio.Event()
        self._failure: KtuiError | None = None

    async def admit_first_devices(self, previous: Opened | None) -> None:
        """Wait for the first devices, and settle which class of device the search runs on."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._first_ready.wait(), START_S)
            await asyncio.wait_for(self._all_ready.wait(), WAIT_FOR_REST_S)
        if self._failure:
            raise self._failure
        if not self._early_workers:
            why = f"None was free within {START_S:g} s; see `ray status`."
            if self._pool.notes:
                why = self._pool.notes[-1]
            raise InputError(f"No device of the Ray cluster can run this problem. {why}")

        workers = sorted(self._early_workers, key=lambda worker: worker.name)
        classes = [DeviceClass.of(worker.info, worker.compiler) for worker in workers]
        previous_class = DeviceClass.of(previous.device, previous.compiler) if previous else None
        self._chosen = choose_class(classes, previous_class)
        self._pool.open_to_joiners = True
        for worker in workers:
            self._admit(worker, self._chosen)

    def on_news(self, news: News) -> None:
        match news:
            case Connected():
                self._awaited += news.devices
            case Joined():
                self._openings.append(asyncio.create_task(self._open(news)))
            case Unusable():
                self._leave_out(news.name, news.why)
            case Lost():
                self._on_lost(news)
            case KtuiError():
                self._on_out_of_reach(news)

    def close(self) -> None:
        for opening in self._openings:
            opening.cancel()

    async def _open(self, joined: Joined) -> None:
        """Open the problem on a device that has joined the cluster."""
        try:
            worker = await open_on_node(self._cluster, joined, self._node_setup, self._is_shared)
        except (KtuiError, WorkerLost, RuntimeError) as error:
            if not self._is_shared:
                self._cluster.dismiss(joined.site)
            self._leave_out(joined.host, str(error))
            return
        if self._chosen is None:
            self._early_workers.append(worker)
            self._first_ready.set()
        elif self._admit(worker, self._chosen):
            self._pool.note(f"{worker.name} has joined.")
        self._count_answer()

    def _leave_out(self, name: str, why: str) -> None:
        self._pool.note(f"{name} is left out: {why}")
        self._count_answer()

    def _count_answer(self) -> None:
        self._awaited -= 1
        if self._awaited <= 0:
            self._stop_waiting()

    def _on_lost(self, lost: Lost) -> None:
        self._early_workers = [worker for worker in self._early_workers if worker.site != lost.site]
        for worker in self._pool.sites.get(lost.site, []):
            self._pool.lose(worker, lost.why)

    def _on_out_of_reach(self, error: KtuiError) -> None:
        self._failure = error
        self._pool.open_to_joiners = False
        for worker in list(self._pool.workers):
            self._pool.lose(worker, str(error))
        self._pool.note(str(error))
        self._stop_waiting()

    def _admit(self, worker: RemoteWorker, chosen: DeviceClass) -> bool:
        """Add a worker to the pool if it is of the chosen class. Returns whether it is."""
        its_class = DeviceClass.of(worker.info, worker.compiler)
        if its_class != chosen:
            worker.close()
            self._pool.note(chosen.why_left_out(worker.name, its_class))
            return False
        self._pool.add(worker)
        return True

    def _stop_waiting(self) -> None:
        self._first_ready.set()
        self._all_ready.set()
