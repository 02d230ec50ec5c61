"""The messages between the engine, its Ray driver process and the actors."""

from typing import Any

from msgspec import Struct

from ktui.bench.protocol import InputSpec, RunnerSetup
from ktui.cluster.capture_shipping import CapturedFiles
from ktui.cluster.module_shipping import Modules
from ktui.core.capabilities import GpuUse
from ktui.core.device_info import DeviceInfo

RUN_ON_A_NODE = (
    "Run ktui on a machine on which `ray start` has run, with the address that it printed"
)


class NodeSetup(Struct, frozen=True):
    """All that a node needs, short of ktui itself and the user's data files."""

    setup: RunnerSetup
    modules: Modules
    first_case: InputSpec
    working_folder: str
    captured: CapturedFiles


class OpenedOnNode(Struct, frozen=True):
    key: int
    info: DeviceInfo
    compilers: int
    """How many builds can run at once."""
    compiler: str


class JoinRequest(Struct, frozen=True):
    """The first message to the driver."""

    address: str
    gpus: GpuUse


class Call(Struct, frozen=True):
    ticket: int
    site: str
    method: str
    """The name of the actor's method, or "dismiss"."""
    arguments: tuple[Any, ...] = ()


class Answer(Struct, frozen=True):
    ticket: int
    value: Any
    error: Exception | None


class Connected(Struct, frozen=True):
    devices: int
    """How many devices the cluster has. Each then sends Joined or Unusable, unless another job
    holds it.
    """


class Joined(Struct, frozen=True):
    """An actor is ready to open problems."""

    site: str
    host: str
    number: str
    """The node's own number for the device."""


class Unusable(Struct, frozen=True):
    name: str
    why: str


class Lost(Struct, frozen=True):
    site: str
    why: str
