"""One device's runner process: starting it, getting a request served, and replacing it."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from msgspec import structs

from ktui.bench.compile_pool import CompilePool
from ktui.bench.forks import DeviceForks
from ktui.bench.loading import compiled_reads
from ktui.bench.protocol import USERS_CODE, BuiltSchedule, RunnerSetup
from ktui.bench.requests import Describe, KernelRequest, Request
from ktui.bench.retry_rules import ATTEMPTS, Attempt, should_resend
from ktui.bench.runner_server import RunnerServer
from ktui.bench.spare_runner import SpareRunner
from ktui.core.capabilities import CAPABILITIES
from ktui.core.device_info import DeviceInfo
from ktui.core.errors import DeviceError, InputError, KtuiError
from ktui.core.failure import Failure
from ktui.devices.visible_gpus import only_gpu
from ktui.process.supervisor import OutOfMemory, ProcessDied, SupervisedProcess

START_S = 300.0
"""How long a process may take to load the problem file and open its device."""
Result = TypeVar("Result")


class ServedProblem(NamedTuple):
    """A problem that a runner serves."""

    setup: RunnerSetup
    compile_pool: CompilePool | None = None
    """It rebuilds binaries that have been lost."""
    rivals_for_cores: Sequence[SupervisedProcess[Any]] = ()
    """The processes to suspend for a timing."""


class RunnerProcess:
    """One device's runner, which is replaced whenever a kernel crashes or damages it.

    It starts with the problem of `setup`, and loads any other when that first has its turn.
    """

    def __init__(self, setup: RunnerSetup, selector: str, forks: DeviceForks | None = None) -> None:
        """`forks` is the device's fork server, if that has been started already."""
        self.name = f"{setup.kind}:{selector}"
        forks = forks or DeviceForks(setup.kind, selector)
        self.fork_server = forks.server
        """Starts this device's runners and compile workers."""
        self.own_gpu: dict[str, str] = {}
        """The variables that hide the other GPUs, so that "cuda" in a problem file is this one."""
        if CAPABILITIES[setup.kind].numbers_as_cuda:
            self.own_gpu = only_gpu(selector)
            selector = "0"
        self._compiled_reads = None
        if forks.reads_log:
            project = os.path.dirname(setup.source.path)
            self._compiled_reads = compiled_reads.CompiledReads(project, forks.reads_log)
        server = partial(RunnerServer, setup, selector, forks.reads_log)
        new_process = partial(SupervisedProcess, server, forks.variables, "Runner", forks.server)
        self._process: SupervisedProcess[RunnerServer] = new_process()
        self._spare: SpareRunner[RunnerServer] = SpareRunner(new_process)
        self.keeps_spare = False
        """Whether the next process is started ahead. That pays only on a CUDA GPU."""
        self.generation = 0
        """Goes up whenever the process is ended, so that its successor can be told from it."""
        self._was_opened = False
        self._has_run_kernels = False
        self._first_key = setup.key
        self._loaded_keys: set[int] = set()
        """The problems that the present process has loaded."""
        self._served = ServedProblem(setup)
        self._turn = asyncio.Lock()

    @property
    def has_run_kernels(self) -> bool:
        """Whether any schedule has run in the present process."""
        return self._has_run_kernels and self._process.alive

    async def open(self, setup: RunnerSetup) -> DeviceInfo:
        """Load a problem, and open the device for it."""
        async with self.serving(ServedProblem(setup)):
            # Until this problem has opened, an error is its own, and says nothing of the device.
            self._was_opened = False
            try:
                return await self.deliver(Describe())
            finally:
                self._was_opened = True

    @asynccontextmanager
    async def serving(self, problem: ServedProblem) -> AsyncIterator[None]:
        """Wait for a problem's turn. Requests inside the `with` block are for that problem."""
        async with self._turn:
            self._served = problem
            yield

    async def deliver(self, request: Request[Result]) -> Result:
        """Have a request served, with as many attempts as `retry_rules.py` allows.

        The runner sets a deadline for each step of its work, and is ended if it misses one.
        """
        for number in range(1, ATTEMPTS + 1):
            attempt = await self._attempt(request)
            if attempt.error:
                self.close()  # It may still hold a schedule, with its memory and its locks.
            if number == ATTEMPTS or not should_resend(attempt):
                break
        return cast(Result, self._result_of(attempt, request))

    def renew(self) -> None:
        """Have the next request served by a process in which no schedule has run."""
        if self.has_run_kernels:
            self.close()

    def close(self) -> None:
        self.generation += 1
        self._process.close()

    def shut_down(self) -> None:
        """End the fork server too, once neither a runner nor a compile worker is needed again."""
        self.close()
        self._spare.close()
        self.fork_server.close()

    async def _attempt(self, request: Request[Any]) -> Attempt:
        await self._rebuild_lost_binaries(request)
        self._has_run_kernels = self.has_run_kernels
        attempt = Attempt(self._was_opened, self._has_run_kernels)
        if self._compiled_reads:
            self._compiled_reads.prepare(is_new_runner=not self._process.alive)
        try:
            await self._start()
            attempt.started = True
            attempt.result = await self._serve(request)
        except (ProcessDied, KtuiError, RuntimeError) as error:
            attempt.error = error
        finally:
            if self._compiled_reads:
                self._compiled_reads.note()
        attempt.lost_binaries = bool(_with_lost_binaries(request))
        return attempt

    async def _start(self) -> None:
        """See that the process runs, and has loaded the problem whose turn it is."""
        if not self._process.alive:
            self._loaded_keys = {self._first_key}
            self._process.close()
            self._process = await self._spare.take()
            await self._process.start(START_S)
        if self.keeps_spare:
            self._spare.prepare()
        setup = self._served.setup
        if setup.key not in self._loaded_keys:
            await self._process.call_within(START_S, RunnerServer.load, setup)
            self._loaded_keys.add(setup.key)

    async def _serve(self, request: Request[Any]) -> object:
        if isinstance(request, KernelRequest):
            self._has_run_kernels = True
        rivals = self._served.rivals_for_cores if request.needs_idle_cores else ()
        if request.needs_idle_cores and self.keeps_spare:
            rivals = [*rivals, self._spare.process]  # Its start could stall the driver.
        with _suspended(rivals):
            reply = await self._process.call(RunnerServer.serve, self._served.setup.key, request)
        result = reply.result
        if isinstance(result, Failure):
            parts = [part for part in (result.log, self._process.output()) if part]
            result = structs.replace(result, log="\n".join(parts))
        if reply.is_spoiled:
            self.close()
        return result

    async def _rebuild_lost_binaries(self, request: Request[Any]) -> None:
        """A repeated build writes to the same paths, so the request needs no change."""
        compile_pool = self._served.compile_pool
        if compile_pool is None or not isinstance(request, KernelRequest):
            return
        for schedule in _with_lost_binaries(request):
            await compile_pool.build(schedule.config, request.inputs.fields, schedule.program)

    def _result_of(self, attempt: Attempt, request: Request[Any]) -> object:
        """The last attempt's result. Raises an error for trouble that is no schedule's."""
        if attempt.error and not attempt.started:
            self._raise_failed_start(attempt.error)
        result = attempt.result
        if isinstance(attempt.error, ProcessDied):
            result = _failure_from_death(attempt.error, request)
        elif attempt.error:
            raise attempt.error
        if isinstance(result, Failure) and attempt.lost_binaries:
            raise DeviceError(
                "Something keeps emptying the compile cache. "
                "Move it with KTUI_CACHE, and run this again."
            )
        return result

    def _raise_failed_start(self, error: Exception) -> NoReturn:
        if isinstance(error, ProcessDied):
            raise DeviceError(error.explain(f"The runner for {self.name} cannot start"))
        if self._was_opened and isinstance(error, DeviceError | InputError):
            raise DeviceError(f"{self.name} stays broken after its runner was replaced. {error}")
        raise error


def _failure_from_death(died: ProcessDied, request: Request[Any]) -> Failure:
    """Blame the schedule that was running. Raises an error where none was."""
    if died.subject in USERS_CODE:
        raise InputError(died.explain(f"{died.subject} did not finish"))
    if not request.survives_crash(died.subject):
        raise DeviceError(died.explain("The runner ended outside any kernel"))
    out_of_memory = isinstance(died, OutOfMemory)
    return Failure(died.status, died.reason, died.log, died.subject, out_of_memory=out_of_memory)


def _with_lost_binaries(request: Request[Any]) -> list[BuiltSchedule]:
    """The request's schedules whose binaries have left the cache since they were built."""
    if not isinstance(request, KernelRequest):
        return []
    lost = []
    for schedule in (request.inputs.golden, *request.launched):
        if schedule and not all(os.path.exists(path) for path in schedule.build.binaries):
            lost.append(schedule)
    return lost


@contextmanager
def _suspended(processes: Sequence[SupervisedProcess[Any]]) -> Iterator[None]:
    with ExitStack() as stack:
        for process in processes:
            stack.enter_context(process.suspended())
        yield
