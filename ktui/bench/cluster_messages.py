"""What passes between the engine, its link to a cluster and the actors. Only the link's end knows Ray."""

import asyncio
import pickle
from typing import Any

from msgspec import Struct

from ktui.bench.child_main import HEADER_BYTES
from ktui.bench.cluster_modules import Modules
from ktui.bench.orders import Case, Setup
from ktui.core.device import DeviceInfo

RUN_ON_A_NODE = "Run ktui on a machine on which `ray start` has run, with the address that it printed"


class Shipment(Struct, frozen=True):
    """All that a node needs, short of ktui itself and the user's data files."""

    setup: Setup
    modules: Modules
    first_case: Case
    working_folder: str


class Order(Struct, frozen=True):
    """The first message to the link."""

    address: str
    gpus: str
    """"required", "preferred" or "unused"."""
    shipment: bytes
    """Pickled, so that an actor can compare versions before it reads any of ktui's classes."""


class Call(Struct, frozen=True):
    ticket: int
    site: str
    method: str
    """Of the actor, or "dismiss"."""
    arguments: tuple[Any, ...] = ()


class Answer(Struct, frozen=True):
    ticket: int
    value: Any
    error: Exception | None


class Connected(Struct, frozen=True):
    devices: int
    """How many were asked for at first. Each is then heard of once, unless another job holds it."""


class Joined(Struct, frozen=True):
    site: str
    name: str
    info: DeviceInfo
    compilers: int
    compiler: str


class Unfit(Struct, frozen=True):
    name: str
    why: str


class Lost(Struct, frozen=True):
    site: str
    why: str


async def receive(reader: asyncio.StreamReader) -> Any:
    """The next message; None once the other end is gone."""
    try:
        size = int.from_bytes(await reader.readexactly(HEADER_BYTES))
        return pickle.loads(await reader.readexactly(size))
    except (EOFError, OSError):
        return None
