"""The Ray driver, which keeps an actor on each device. It is the one module that imports Ray.

It is a process of its own because Ray takes over a driver's signals, and ends it outright when the
cluster goes away.
"""

import asyncio
import contextlib
import itertools
import os
import signal
import socket
import sys
import textwrap
import threading
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import ktui
from ktui.bench.worker import WorkerLost
from ktui.cluster.actor import Actor
from ktui.cluster.protocol import (
    RUN_ON_A_NODE,
    Answer,
    Call,
    Connected,
    Joined,
    JoinRequest,
    Lost,
    Unusable,
)
from ktui.core.errors import InputError
from ktui.process.framing import frame, receive

CONNECT_S = 30.0
RELEASE_S = 8.0
"""How long to wait for a device, since one that a run has just given back takes a moment to show as
free.
"""
LOOK_EVERY_S = 1.0
CLOSE_S = 2.0
MOST_ACTORS = 3
"""An actor that dies on a node that lives on is replaced, up to this many actors a device."""


class Slot(NamedTuple):
    """A place for one actor."""

    node: str
    host: str
    number: int
    cores: int
    resource: str
    amount: float


def slots_in(nodes: list[dict[str, Any]], resource: str) -> list[Slot]:
    """A slot for each GPU, or for each node with all of its cores, so that no other job runs beside
    a timing.
    """
    slots = []
    for node in (node for node in nodes if node["Alive"]):
        cores, gpus = (int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
        host = node["NodeManagerHostname"].partition(".")[0]
        if sum(other["NodeManagerHostname"] == node["NodeManagerHostname"] for other in nodes) > 1:
            host += f"-{node['NodeID'][:4]}"
        if resource == "GPU":
            slots += [
                Slot(node["NodeID"], host, index, max(cores // gpus, 1), "GPU", 1)
                for index in range(gpus)
            ]
        elif cores:
            slots.append(Slot(node["NodeID"], host, 0, cores, "CPU", cores))
    return slots


class RayDriver:
    def __init__(self, order: JoinRequest, send: Callable[[object], None]) -> None:
        self._order = order
        self._send = send
        self._actors: dict[str, Any] = {}
        self._dismissed: set[str] = set()
        self._sites = (f"ray-{number}" for number in itertools.count())
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def fill_slots(self) -> None:
        """Put an actor on every device of the cluster, and on each that it gains."""
        try:
            await self._connect()
            nodes = ray.nodes()
            resource = "GPU" if self._order.gpus != "unused" and slots_in(nodes, "GPU") else "CPU"
            slots = slots_in(nodes, resource)
            await self._require_devices(slots, resource)
            self._send(Connected(len(slots)))
            filled: set[tuple[str, int]] = set()
            while True:
                for slot in (slot for slot in slots if (slot.node, slot.number) not in filled):
                    filled.add((slot.node, slot.number))
                    self.spawn(self._keep_filled(slot))
                await asyncio.sleep(LOOK_EVERY_S)
                slots = slots_in(await asyncio.to_thread(ray.nodes), resource)
        except InputError as error:
            self._send(error)
        except Exception as error:
            self._send(
                InputError(
                    f"The Ray cluster at {self._order.address} does not answer. {_summary(error)}"
                )
            )

    async def relay(self, call: Call) -> None:
        if call.method == "dismiss":
            await self.dismiss(call.site)
            return
        value = None
        error = WorkerLost("Its actor has ended.")
        actor = self._actors.get(call.site)
        if actor:
            try:
                value, error = await actor.serve.remote(call.method, *call.arguments)
            except RayError as cause:
                error = WorkerLost(_summary(cause))
                self._kill(call.site)
        self._send(Answer(call.ticket, value, error))

    async def dismiss(self, site: str) -> None:
        actor = self._actors.pop(site, None)
        if actor:
            self._dismissed.add(site)
            with contextlib.suppress(RayError, TimeoutError):
                await asyncio.wait_for(actor.close.remote(), CLOSE_S)
            ray.kill(actor)

    async def leave(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*map(self.dismiss, list(self._actors)), return_exceptions=True)

    def _kill(self, site: str) -> None:
        """Kill an actor that does not answer, which may otherwise go on holding its device."""
        actor = self._actors.pop(site, None)
        if actor:
            ray.kill(actor)

    async def _connect(self) -> None:
        address = self._order.address
        try:
            # Off the main thread, Ray leaves signals alone, and the wait can be given up.
            joining = asyncio.to_thread(
                ray.init, address, log_to_driver=False, logging_level="error"
            )
            await asyncio.wait_for(joining, CONNECT_S)
        except TimeoutError:
            raise InputError(
                f"No Ray cluster answered at {address} within {CONNECT_S:g} s. {RUN_ON_A_NODE}."
            ) from None
        except Exception as error:
            raise InputError(
                f"Cannot join a Ray cluster at {address}. {_summary(error)} {RUN_ON_A_NODE}."
            ) from None

    async def _require_devices(self, slots: list[Slot], resource: str) -> None:
        cluster = f"The Ray cluster at {self._order.address}"
        if self._order.gpus == "required" and resource != "GPU":
            raise InputError(
                f"{cluster} has no GPU, and this kernel needs one. Add a node with `ray start "
                "--num-gpus`."
            )
        if not slots:
            raise InputError(
                f"{cluster} has no node with CPUs. Add one with `ray start --num-cpus`."
            )
        deadline = asyncio.get_running_loop().time() + RELEASE_S
        while ray.available_resources().get(resource, 0) < min(slot.amount for slot in slots):
            if asyncio.get_running_loop().time() > deadline:
                what = "GPU" if resource == "GPU" else "node"
                raise InputError(
                    f"{cluster} has no free {what}: other jobs hold them. `ray status` shows its "
                    "load."
                )
            await asyncio.sleep(0.2)

    async def _keep_filled(self, slot: Slot) -> None:
        place = NodeAffinitySchedulingStrategy(slot.node, soft=False)
        demand = {"num_cpus": 0, f"num_{slot.resource.lower()}s": slot.amount}
        for attempt in range(MOST_ACTORS):
            site = next(self._sites)
            self._actors[site] = actor = (
                ray.remote(Actor).options(scheduling_strategy=place, **demand).remote()
            )
            try:
                self._send(await self._open(actor, site, slot))
            except (RayError, InputError) as error:
                if not attempt:
                    self._send(
                        Unusable(
                            slot.host,
                            str(error) if isinstance(error, InputError) else _summary(error),
                        )
                    )
                await self.dismiss(site)
                return
            try:
                # An idle actor's death shows only in a call. One that never returned would keep it
                # from ending.
                while True:
                    await asyncio.sleep(LOOK_EVERY_S)
                    await actor.describe.remote()
            except RayError as cause:
                if site in self._dismissed:
                    return
                self._kill(site)
                self._send(Lost(site, _summary(cause)))

    async def _open(self, actor: Any, site: str, slot: Slot) -> Joined:
        version = await actor.describe.remote()
        if version != ktui.__version__:
            raise InputError(
                f"it has ktui {version}, and this is {ktui.__version__}. Install one version "
                "everywhere."
            )
        number = await actor.take_gpu.remote(ray.get_gpu_ids) if slot.resource == "GPU" else "0"
        _, error = await actor.serve.remote("start", slot.cores)
        if error:
            raise InputError(str(error))
        return Joined(site, slot.host, number)


def _summary(error: Exception) -> str:
    """One sentence out of a Ray error, which can run to pages."""
    text = str(error).strip()
    if "No module named 'ktui" in text:
        return "ktui is not installed in the Python that runs Ray there."
    cause = next(
        (line for line in reversed(text.splitlines()) if line[:1].strip()), type(error).__name__
    )
    if isinstance(error, RayActorError):
        cause = cause.partition(". ")[0]
    return f"Ray says: {textwrap.shorten(cause, 400, placeholder=' ..').removesuffix('.')}."


async def serve(connection: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=connection)
    order = await receive(reader)
    if order:
        link = RayDriver(order, lambda message: writer.write(frame(message)))
        link.spawn(link.fill_slots())
        while call := await receive(reader):
            link.spawn(link.relay(call))
        # Ray's own calls block while its head is away.
        threading.Timer(2 * CLOSE_S, os._exit, [0]).start()
        await link.leave()
    os._exit(0)


def main() -> None:
    # A batch system signals every process of a job. The engine decides when this one ends, by
    # closing its end.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1]))))


if __name__ == "__main__":
    main()
