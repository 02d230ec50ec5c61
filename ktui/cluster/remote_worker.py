"""Opening a problem on a device of a cluster, and the worker through which it is then used."""

import asyncio
import os
import pickle
from typing import cast

from ktui.bench.protocol import InputSpec, RunnerSetup
from ktui.bench.requests import Request
from ktui.bench.worker import WorkerLost
from ktui.cluster.actor import Actor
from ktui.cluster.capture_shipping import list_captured, read_chunk
from ktui.cluster.client import Cluster
from ktui.cluster.module_shipping import pack_modules
from ktui.cluster.protocol import Joined, NodeSetup, OpenedOnNode
from ktui.core.device_info import Build
from ktui.core.errors import DeviceError
from ktui.core.problem.problem import Problem
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.process.supervisor import R

CHUNK_BYTES = 16 * 2**20


class RemoteWorker:
    def __init__(
        self, cluster: Cluster, joined: Joined, opened: OpenedOnNode, is_shared: bool
    ) -> None:
        """A device that `is_shared` with other problems stays in the cluster after `close`."""
        self._cluster = cluster
        self._key = opened.key
        self._is_shared = is_shared
        self.name = f"{joined.host}/{opened.info.kind}:{joined.number}"
        self.site = joined.site
        self.info = opened.info
        self.compilers = opened.compilers
        self.compiler = opened.compiler

    async def compiler_identity(self) -> str:
        return self.compiler

    async def build(
        self,
        config: Config,
        fields: Fields,
        earlier: Program | None = None,
        limit_s: float | None = None,
    ) -> Build:
        if not self.compilers:
            return Build()
        try:
            return await self._cluster.ask(
                self.site, Actor.build, self._key, config, fields, earlier, limit_s
            )
        except DeviceError as error:  # Such as a full disk, which is that node's trouble alone.
            raise WorkerLost(str(error)) from None

    async def send(self, request: Request[R]) -> R:
        return cast(R, await self._cluster.ask(self.site, Actor.send, self._key, request))

    async def reads(self) -> list[str]:
        return await self._cluster.ask(self.site, Actor.reads, self._key)

    def close(self) -> None:
        if not self._is_shared:
            self._cluster.dismiss(self.site)


def node_setup_for(problem: Problem, setup: RunnerSetup) -> NodeSetup:
    captured = list_captured(problem)  # First, since it imports the kernel's modules.
    first_case = InputSpec(problem.sizes[0].fields)
    return NodeSetup(setup, pack_modules(setup.source.text), first_case, os.getcwd(), captured)


async def open_on_node(
    cluster: Cluster, joined: Joined, node_setup: NodeSetup, is_shared: bool
) -> RemoteWorker:
    """Send a node any captured files that it does not see, and open the problem there."""
    if node_setup.captured:
        for path in await cluster.ask(joined.site, Actor.files_to_send, node_setup.captured):
            await _send_file(cluster, joined.site, path, node_setup.captured[path].size)
    opened = await cluster.ask(joined.site, Actor.open, pickle.dumps(node_setup))
    return RemoteWorker(cluster, joined, opened, is_shared)


async def _send_file(cluster: Cluster, site: str, path: str, size: int) -> None:
    """Send a file in chunks, so that no process holds gigabytes of it. An empty file takes one."""
    for offset in range(0, max(size, 1), CHUNK_BYTES):
        chunk = await asyncio.to_thread(read_chunk, path, offset, CHUNK_BYTES)
        await cluster.ask(site, Actor.receive, path, offset, chunk)
