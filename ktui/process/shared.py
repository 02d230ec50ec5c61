"""One child process that holds an object for each of several problems.

Starting a process costs its imports, so the kernels of a program share their processes.
"""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from functools import partial
from pkgutil import resolve_name
from typing import Any, Concatenate, Generic, cast

from ktui.process.deadline import SLOW_WORK_S
from ktui.process.fork_server import ForkServer
from ktui.process.supervisor import P, R, SupervisedProcess, T

_keys = itertools.count()


class Tenants:
    """The objects in the child, by key."""

    def __init__(self) -> None:
        self._objects: dict[int, object] = {}

    def add(self, key: int, factory: Callable[[], object] | str) -> None:
        make = resolve_name(factory) if isinstance(factory, str) else factory
        self._objects[key] = make()

    def call(self, key: int, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return getattr(self._objects[key], method)(*args, **kwargs)


class SharedProcess:
    def __init__(
        self, role: str, environment: Mapping[str, str], fork_server: ForkServer | None = None
    ) -> None:
        self.process = SupervisedProcess(partial(Tenants), environment, role, fork_server)
        self.turn = asyncio.Lock()
        """The child takes one call at a time. Callers who may overlap hold this."""
        self.keys: set[int] = set()
        """The tenants whose objects have been made since the child last started."""


class Tenant(Generic[T]):
    """One problem's object in a shared process. A call makes it, and the process, if need be."""

    def __init__(self, shared: SharedProcess, factory: partial[T] | str) -> None:
        """Name a class as "module:Class" where importing it here would be slow."""
        self.shared = shared
        self._process = shared.process
        self._factory = factory
        self._key = next(_keys)

    @property
    def exists(self) -> bool:
        return self._process.alive and self._key in self.shared.keys

    @property
    def latest_call_s(self) -> float:
        return self._process.latest_call_s

    async def start(self, timeout_s: float = SLOW_WORK_S) -> None:
        if self.exists:
            return
        if not self._process.alive:
            self.shared.keys.clear()
            await self._process.start(timeout_s)
        await self._process.call_within(timeout_s, Tenants.add, self._key, self._factory)
        self.shared.keys.add(self._key)

    async def call_within(
        self,
        timeout_s: float,
        method: Callable[Concatenate[T, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Call a method of the object. Raises ProcessDied."""
        await self.start()
        result = await self._process.call_within(
            timeout_s, Tenants.call, self._key, method.__name__, args, kwargs
        )
        return cast(R, result)
