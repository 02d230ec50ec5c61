"""The compile pool: building one problem's schedules ahead of the device, each with a deadline."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import Concatenate

from msgspec import structs

from ktui.bench.builder import Builder
from ktui.bench.compile_workers import CompileWorkers
from ktui.bench.loading.problem_source import ProblemSource
from ktui.bench.retry_rules import ATTEMPTS, should_compile_again
from ktui.core.device_info import Build, DeviceInfo
from ktui.core.errors import InputError, KtuiError
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status
from ktui.devices import compile_cache
from ktui.process.shared import Tenant
from ktui.process.supervisor import P, ProcessDied, R

TRIM_EVERY_S = 120.0
LEAST_START_S = 30.0


class CompilePool:
    def __init__(
        self,
        workers: CompileWorkers,
        program: Program,
        device: DeviceInfo,
        timeout_s: float,
        source: ProblemSource | None = None,
        scratch: str = "",
    ) -> None:
        self.workers = workers
        self._timeout_s = timeout_s
        self._calls_ahead = device.calls_ahead
        self._compiles_ahead = device.can.compiles_ahead
        builder = partial(Builder, program, device, source, scratch)
        self._builders = [Tenant(child, builder) for child in workers.children]

    @property
    def size(self) -> int:
        """How many builds may run at once."""
        return self.workers.size if self._compiles_ahead else 0

    async def identity(self) -> str:
        """The compiler's name and version. Empty where nothing is compiled."""
        if not self.size:
            return ""
        try:
            async with self.workers.borrow() as index:
                return await self._call(self._builders[index], self._timeout_s, Builder.identity)
        except (ProcessDied, ChildProcessError) as error:
            raise InputError(
                f"The compiler does not work: asked for its version, {error}."
            ) from None

    async def build(
        self,
        config: Config,
        fields: Fields,
        earlier: Program | None = None,
        limit_s: float | None = None,
    ) -> Build:
        """Compile a schedule. A compiler's crash or hang comes back as a failed build."""
        if not self.size:
            return Build()
        timeout_s = self._timeout_s
        if limit_s:
            timeout_s = min(timeout_s, limit_s)
        async with self.workers.borrow() as index:
            builder = self._builders[index]
            try:
                build = await self._call(builder, timeout_s, Builder.build, config, fields, earlier)
            except (ProcessDied, ChildProcessError) as error:
                unfinished = self._unfinished_build(
                    error, was_cut_short=timeout_s < self._timeout_s
                )
                return structs.replace(unfinished, seconds=builder.latest_call_s)
            seconds = builder.latest_call_s
        self.workers.note_memory(build.peak_bytes)
        metrics = build.metrics | {"compile_ms": round(seconds * 1000, 1)}
        return structs.replace(build, seconds=seconds, metrics=metrics)

    def _unfinished_build(self, error: Exception, was_cut_short: bool) -> Build:
        reason = f"the compiler did not finish: {error}"
        if not isinstance(error, ProcessDied):
            return Build(Status.COMPILE_ERROR, reason)
        if error.status == Status.TIMEOUT and was_cut_short:
            return Build(Status.TIMEOUT)
        if error.status == Status.CRASH and self._calls_ahead:
            # A call on stand-in tensors may crash where the real one does not: the runner decides.
            return Build(Status.OK, reason, error.log)
        return Build(Status.COMPILE_ERROR, reason, error.log)

    async def _call(
        self,
        builder: Tenant[Builder],
        timeout_s: float,
        method: Callable[Concatenate[Builder, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Call a builder, with as many attempts as `retry_rules.py` allows."""

        async def attempt() -> R:
            await builder.start(max(self._timeout_s, LEAST_START_S))
            return await builder.call_within(timeout_s, method, *args, **kwargs)

        for _ in range(ATTEMPTS - 1):
            try:
                result = await attempt()
            except Exception as error:
                if not should_compile_again(error):
                    raise
            else:
                if not should_compile_again(result):
                    return result
        return await attempt()


async def keep_cache_trim() -> None:
    """Keep the compile cache under its size limit, until this task is cancelled."""
    while True:
        with contextlib.suppress(KtuiError):
            await asyncio.to_thread(compile_cache.trim)
        await asyncio.sleep(TRIM_EVERY_S)
