"""The compile pool: builds run ahead of the device, on the cores, each with a deadline."""

import asyncio
import contextlib
import re
from typing import Any

from msgspec import structs

from ktui.core.device_info import Build, DeviceInfo
from ktui.core.errors import InputError, KtuiError
from ktui.core.problem.kernel import GridKernel
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status
from ktui.devices import compile_cache, device_kind
from ktui.devices.protocol import Compiler
from ktui.process.supervisor import ProcessDied, SupervisedProcess

TRIM_EVERY_S = 120.0
ATTEMPTS = 3
"""A compiler that is killed from outside, as for want of memory, is given the same work again."""
MISSING_FILE = re.compile("No such file|cannot open|could not open|file not found")
"""So is one that misses a file: someone may have emptied the cache under it."""
COMPILERS_PER_DEVICE = 8
"""More would only lengthen the queue, and a long queue is deaf to steering and to what the model learns."""


def pool_size(cores: int, devices: int) -> int:
    return min(cores, COMPILERS_PER_DEVICE * devices)


def open_compiler(program: Program, device: DeviceInfo) -> Compiler:
    compiler: Compiler = device_kind(device.kind).open_compiler(program, device)
    return compiler


class Builder:
    """Lives in a compile worker."""

    def __init__(self, program: Program, device: DeviceInfo) -> None:
        self._program, self._device = program, device
        self._compiler = open_compiler(program, device)

    def identity(self) -> str:
        return self._compiler.identity

    def build(self, config: Config, fields: Fields, earlier: Program | None) -> Build:
        try:
            for launch in (earlier or self._program).launches:
                if isinstance(launch, GridKernel):
                    launch.geometry(config, fields)
        except InputError as error:
            return Build(Status.LAUNCH_ERROR, str(error))
        for _ in range(ATTEMPTS - 1):
            with contextlib.suppress(FileNotFoundError):
                build = self._compile(config, fields, earlier)
                if build.status != Status.COMPILE_ERROR or not MISSING_FILE.search(build.log):
                    return build
        return self._compile(config, fields, earlier)

    def _compile(self, config: Config, fields: Fields, earlier: Program | None) -> Build:
        return (open_compiler(earlier, self._device) if earlier else self._compiler).build(config, fields)


class CompilePool:
    def __init__(self, program: Program, device: DeviceInfo, size: int, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        # Python kernels and recordings have nothing to compile.
        self.size = size if program.launches else 0
        environment = {"OPENBLAS_NUM_THREADS": "1"}
        self.children = [
            SupervisedProcess(f"{__name__}:Builder", program, device, environment=environment) for _ in range(self.size)
        ]
        self._idle: asyncio.LifoQueue[SupervisedProcess] = asyncio.LifoQueue()
        for child in self.children:
            self._idle.put_nowait(child)

    async def identity(self) -> str:
        try:
            return str(await self._call("identity")) if self.size else ""
        except (ProcessDied, ChildProcessError) as error:
            raise InputError(f"The compiler does not work: asked for its version, {_ending(error)}.") from None

    async def build(self, config: Config, fields: Fields, earlier: Program | None = None) -> Build:
        if not self.size:
            return Build()
        start = asyncio.get_running_loop().time()
        try:
            build: Build = await self._call("build", config, fields, earlier)
        except (ProcessDied, ChildProcessError) as error:
            return Build(
                Status.COMPILE_ERROR, f"the compiler did not finish: {_ending(error)}", getattr(error, "log", "")
            )
        compile_ms = round((asyncio.get_running_loop().time() - start) * 1000, 1)
        return structs.replace(build, metrics=build.metrics | {"compile_ms": compile_ms})

    def close(self) -> None:
        for child in self.children:
            child.close()

    async def _call(self, method: str, *arguments: object) -> Any:
        child = await self._idle.get()
        try:
            for attempt in range(1, ATTEMPTS + 1):
                try:
                    await child.start(max(self._timeout_s, 30))
                    return await child.call(method, *arguments, timeout_s=self._timeout_s)
                except (ProcessDied, ChildProcessError) as error:
                    if attempt == ATTEMPTS or (isinstance(error, ProcessDied) and not error.killed):
                        raise
        finally:
            self._idle.put_nowait(child)


async def keep_cache_trim() -> None:
    while True:
        with contextlib.suppress(KtuiError):
            await asyncio.to_thread(compile_cache.trim)
        await asyncio.sleep(TRIM_EVERY_S)


def _ending(error: Exception) -> str:
    return error.reason if isinstance(error, ProcessDied) else str(error)
