"""One device, as the engine sees it: a runner that is replaced whenever a kernel ruins it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from msgspec import structs

from ktui.bench.compile_pool import ATTEMPTS, CompilePool
from ktui.bench.protocol import USERS_CODE, BuiltSchedule, InputSpec, RunnerSetup, Timing
from ktui.core.capabilities import CAPABILITIES
from ktui.core.device_info import Build, DeviceInfo
from ktui.core.errors import DeviceError, InputError
from ktui.core.failure import Failure
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status
from ktui.process.supervisor import ProcessDied, SupervisedProcess

START_S = 300.0


class WorkerLost(Exception):
    """The worker is gone, through no fault of the schedule that it was given."""


class Worker(Protocol):
    name: str
    site: str
    """Workers of one site share a compile cache, so any of them can run what one of them built."""
    info: DeviceInfo

    @property
    def compilers(self) -> int:
        """How many builds its site can run at once."""

    async def compiler_identity(self) -> str: ...
    async def build(self, config: Config, fields: Fields, earlier: Program | None = None) -> Build: ...
    async def call(self, method: str, *arguments: object) -> Any:
        """Call a method of `Runner`. A kernel's crash or hang comes back as a `Failure`."""

    def close(self) -> None: ...


class LocalWorker:
    site = "local"
    info: DeviceInfo
    pool: CompilePool

    def __init__(self, setup: RunnerSetup, selector: str) -> None:
        self.name = f"{setup.kind}:{selector}"
        # BLAS threads spin after the reference is done, on the cores that a host kernel is about to be timed on.
        one_thread = CAPABILITIES[setup.kind].gpu == "unused" and "OPENBLAS_NUM_THREADS" not in os.environ
        environment = {"OPENBLAS_NUM_THREADS": "1"} if one_thread else {}
        self._runner = SupervisedProcess("ktui.bench.runner:Runner", setup, selector, environment=environment)
        self._opened = False
        self.paused_while_timing: Sequence[SupervisedProcess] = ()
        """Processes that stand still while a kernel runs on the host's own cores."""

    @property
    def compilers(self) -> int:
        return self.pool.size

    async def open(self) -> None:
        await self._start()
        self.info = await self._call("info")
        self._opened = True

    async def compiler_identity(self) -> str:
        return await self.pool.identity()

    async def build(self, config: Config, fields: Fields, earlier: Program | None = None) -> Build:
        return await self.pool.build(config, fields, earlier)

    async def call(self, method: str, *arguments: object) -> Any:
        await self._start()
        for _ in range(ATTEMPTS):
            for entrant, fields in _unbuilt(arguments):
                await self.build(entrant.config, fields, entrant.program)  # The same build comes to the same paths.
            with self._quiet(self.info.on_host and method != "prepare"):
                result = await self._call(method, *arguments)
            if not (isinstance(result, Failure) and _unbuilt(arguments)):
                return result
        raise DeviceError("Something keeps emptying the compile cache. Move it with KTUI_CACHE, and run this again.")

    def close(self) -> None:
        self._runner.close()

    async def _call(self, method: str, *arguments: object) -> Any:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                await self._start()
                result = await self._runner.call(method, *arguments)
            except ProcessDied as died:
                if died.killed and attempt < ATTEMPTS:
                    continue
                if died.subject in USERS_CODE:
                    raise InputError(_describe_exit(f"{died.subject} did not finish", died)) from None
                if not died.subject and method != "peaks":
                    raise DeviceError(_describe_exit("The runner ended outside any kernel", died)) from None
                return Failure(died.status, died.reason, died.log, died.subject)
            if isinstance(result, Failure):
                log = "\n".join(filter(None, (result.log, self._runner.output())))
                if result.fatal:
                    self._runner.close()
                return structs.replace(result, log=log)
            if isinstance(result, Timing) and result.strays:
                self._runner.close()
            return result
        raise AssertionError("the last attempt returns or raises")

    async def _start(self) -> None:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                await self._runner.start(START_S)
                break
            except ProcessDied as died:
                if attempt == ATTEMPTS or died.status == Status.TIMEOUT:
                    raise DeviceError(_describe_exit(f"The runner for {self.name} cannot start", died)) from None
            except (DeviceError, InputError) as error:
                if not self._opened:
                    raise
                if attempt == ATTEMPTS:
                    raise DeviceError(f"{self.name} stays broken after its runner was replaced. {error}") from None

    @contextmanager
    def _quiet(self, wanted: bool) -> Iterator[None]:
        frozen = list(self.paused_while_timing) if wanted else []
        for child in frozen:
            child.freeze(True)
        try:
            yield
        finally:
            for child in frozen:
                child.freeze(False)


async def find_selectors(setup: RunnerSetup) -> list[str]:
    """The devices that the settings name."""
    given = setup.settings.device.strip().lower()
    if given != "all":
        return list(dict.fromkeys(word.strip() for word in given.split(",") if word.strip())) or ["0"]
    scout = SupervisedProcess("ktui.bench.runner:DeviceLister", setup)
    try:
        return list(await scout.call("find_devices", timeout_s=START_S)) or ["0"]
    except ProcessDied as died:
        raise DeviceError(_describe_exit("Listing the devices failed", died)) from None
    finally:
        scout.close()


def _unbuilt(arguments: Sequence[object]) -> list[tuple[BuiltSchedule, Fields]]:
    """The schedules of a call to the runner whose binaries have left the cache since they were built."""
    match arguments:
        case [InputSpec() as case, BuiltSchedule() | list() as given, *_]:
            entrants = filter(None, [case.standard, *(given if isinstance(given, list) else [given])])
            return [(each, case.fields) for each in entrants if not all(map(os.path.exists, each.build.binaries))]
    return []


def _describe_exit(what: str, died: ProcessDied) -> str:
    last_words = f" It last printed:\n{died.log[-1500:].strip()}" if died.log.strip() else ""
    return f"{what}: {died.reason}.{last_words}"
