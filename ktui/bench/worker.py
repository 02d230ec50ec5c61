"""A worker: one device's runner and its compile pool, as one study uses them."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar, cast

from ktui.bench.compile_pool import CompilePool
from ktui.bench.confirmation import FailureConfirmer
from ktui.bench.protocol import RunnerSetup
from ktui.bench.requests import KernelRequest, Request
from ktui.bench.runner_process import RunnerProcess, ServedProblem
from ktui.core.device_info import Build, DeviceInfo
from ktui.core.failure import Failure
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.devices import read_journal
from ktui.process.supervisor import SupervisedProcess

Result = TypeVar("Result")


class WorkerLost(Exception):
    """The worker is gone, through no fault of the schedule that it was given."""


class Worker(Protocol):
    """A device on this machine or on a cluster's node."""

    name: str
    site: str
    """Workers of one site share a compile cache, so each can run what another has built."""
    info: DeviceInfo

    @property
    def compilers(self) -> int:
        """How many builds its site can run at once."""

    async def compiler_identity(self) -> str:
        """The compiler's name and version."""

    async def build(
        self,
        config: Config,
        fields: Fields,
        earlier: Program | None = None,
        limit_s: float | None = None,
    ) -> Build:
        """Compile a schedule, from the source in `earlier` if that is given.

        A build that outlasts `limit_s` is ended, and has the status TIMEOUT.
        """

    async def send(self, request: Request[Result]) -> Result:
        """Have the runner serve a request. A kernel's crash or hang comes back as a `Failure`."""

    async def reads(self) -> list[str]:
        """The files, variables and packages that its site has read since the last call."""

    def close(self) -> None: ...


class LocalWorker:
    def __init__(
        self,
        runner: RunnerProcess,
        setup: RunnerSetup,
        info: DeviceInfo,
        pool: CompilePool,
        others: Sequence[SupervisedProcess[Any]] = (),
        is_shared: bool = False,
    ) -> None:
        """The pool's processes and `others` are suspended while the host's cores are timed.

        A runner that `is_shared` with other problems goes on after `close`.
        """
        self.name = runner.name
        self.site = "local"
        self.info = info
        self._runner = runner
        self._pool = pool
        self._is_shared = is_shared
        self._confirmer = FailureConfirmer(runner, shares_memory=info.on_host)
        self._journal = read_journal.Reader()
        rivals_for_cores = []
        if info.on_host:
            rivals_for_cores = [*(child.process for child in pool.workers.children), *others]
        self._problem = ServedProblem(setup, pool, rivals_for_cores)

    @property
    def compilers(self) -> int:
        return self._pool.size

    async def compiler_identity(self) -> str:
        return await self._pool.identity()

    async def build(
        self,
        config: Config,
        fields: Fields,
        earlier: Program | None = None,
        limit_s: float | None = None,
    ) -> Build:
        return await self._pool.build(config, fields, earlier, limit_s)

    async def send(self, request: Request[Result]) -> Result:
        """The one way to a runner, for trials, races and checks alike.

        Delivery enforces the deadlines, and recovers from trouble that is not the request's own.
        A failure in a process that other schedules have used is then confirmed in a new one.
        """
        async with self._runner.serving(self._problem):
            return await self._send(request)

    async def _send(self, request: Request[Result]) -> Result:
        if not isinstance(request, KernelRequest):
            return await self._runner.deliver(request)
        if request.needs_new_process:
            self._runner.renew()
        shares_process = self._runner.has_run_kernels or len(request.launched) > 1
        result = await self._runner.deliver(request)
        if not isinstance(result, Failure):
            self._confirmer.note_pass(request)
        elif shares_process and self.info.can.malfunctions:
            result = await self._confirmer.confirm(request, result)
        return cast(Result, result)

    async def reads(self) -> list[str]:
        return self._journal.take()

    def close(self) -> None:
        if not self._is_shared:
            self._runner.close()
