"""The loop of a program's engine. It starts each kernel's study when that is worth a trial."""

import asyncio
import contextlib
import time
from pathlib import Path

from ktui.client.protocol import Launch, LaunchRequest, ProgramLaunch, ProgramRequest, Reply
from ktui.core.errors import InputError, KtuiError, did_you_mean
from ktui.core.programs.live_status import ProgramActivity
from ktui.core.states import Phase, StopReason
from ktui.core.study.actions import Action, AddBudget, Finish, Pause
from ktui.engine.engine import ABANDONED_S
from ktui.engine.launcher import Launcher, reply_for
from ktui.engine.machine import Machine
from ktui.engine.program.budget import ProgramBudget
from ktui.engine.program.kernel import KernelRun
from ktui.engine.program.sharing import KernelAllowance, Sharing
from ktui.engine.server import Served, Server
from ktui.engine.viewers import Viewers
from ktui.storage import lease
from ktui.storage.catalog import folder_for
from ktui.storage.diagnostic_log import start_logging
from ktui.storage.program_files import read_progress, read_record, write_progress

TICK_S = 0.25
OUT_OF_TIME = "the program's time ran out before its final"


class ProgramEngine(Served):
    def __init__(self, launch: ProgramLaunch, machine: Machine, launcher: Launcher) -> None:
        self._launch = launch
        self._folder = Path(launch.folder)
        self._machine = machine
        self._launcher = launcher
        self._changed = asyncio.Event()
        self._viewers = Viewers()
        self._kernels: list[KernelRun] = []
        self._stop_reason: StopReason | None = None
        self._is_over = False
        self._paused_unwatched_since: float | None = None
        self._is_paused = False
        self._has_had_result = False
        self._wake_at = 0.0

    async def run(self) -> None:
        """Tune the program. If that cannot start, tell the launcher why."""
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._machine.close)
            try:
                await self._open(cleanup)
            except Exception as error:
                reply = reply_for(error)
            else:
                reply = Reply()
                self._launcher.answer(reply)
                await self._tune()
        self._launcher.answer(reply)

    def activity(self) -> ProgramActivity:
        return ProgramActivity(
            self._phase(),
            self._budget.elapsed_s,
            self._budget.seconds,
            {kernel.kernel.name: kernel.activity() for kernel in self._kernels},
            self._progress.skipped,
            step=next((kernel.step for kernel in self._kernels if kernel.step), ""),
        )

    async def steer(self, action: Action) -> Reply:
        if self._is_over or self._stop_reason:
            return Reply("busy")
        if isinstance(action, AddBudget) and action.seconds > 0:
            self._add_time(action.seconds)
        elif isinstance(action, Pause):
            self._pause(action.on)
        elif isinstance(action, Finish):
            self._finish()
        else:
            raise InputError("That is for one kernel. Name its problem file.")
        self._changed.set()
        return Reply()

    def stop(self, reason: StopReason) -> None:
        self._stop_reason = self._stop_reason or reason
        for kernel in self._kernels:
            if kernel.tuner:
                kernel.tuner.stop(reason)
        self._changed.set()

    async def serve_kernel(self, request: ProgramRequest) -> Reply:
        if self._is_over or self._stop_reason:
            return Reply("busy")
        if isinstance(request, Launch):
            return await self._serve_requests(request.launch)
        self._skip(self._kernel_named(request.kernel), request.on)
        return Reply()

    async def _open(self, cleanup: contextlib.ExitStack) -> None:
        """Take the folder's lease, read what it holds, and start to serve."""
        socket_path = self._machine.private / "socket"
        held = lease.Lease(self._folder, str(socket_path))
        cleanup.callback(held.close)
        # Callbacks run in reverse, so all is gone before the lease says that the run is over.
        cleanup.callback(self._machine.close)
        start_logging(self._folder)

        record = read_record(self._folder)
        self._progress = read_progress(self._folder)
        self._budget = ProgramBudget(self._launch, self._progress, self._machine)
        self._kernels = [KernelRun(kernel, self._changed.set) for kernel in record.tunable]
        self._sharing = Sharing(self._kernels, self._budget, self._changed.set)
        for kernel in self._kernels:
            self._queue(kernel)
        self._save()

        server = Server(self, self._viewers)
        cleanup.callback(server.close)
        await server.open(socket_path)

    async def _tune(self) -> None:
        while True:
            self._changed.clear()
            self._advance()
            self._viewers.notify_soon(self.activity)
            is_running = any(kernel.tuner for kernel in self._kernels)
            if not is_running and (self._stop_reason or not self._is_paused):
                break
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TICK_S):
                    await self._changed.wait()
        self._is_over = True
        with contextlib.suppress(KtuiError):  # The studies hold all the results.
            self._save()
        self._viewers.close(self.activity())

    def _advance(self) -> None:
        if any(kernel.has_results for kernel in self._kernels):
            self._has_had_result = True
        self._sharing.reallot()
        self._wake_all_now_and_then()
        self._stop_if_abandoned()
        if self._has_had_result and self._budget.is_overrun:
            self._end_searches()
        for kernel in self._kernels:
            self._follow(kernel)
        pending = self._next_to_start()
        if pending:
            pending.is_pending = False
            problem = self._folder / pending.kernel.problem
            options = self._budget.study_options()
            self._start(pending, LaunchRequest(str(folder_for(problem)), str(problem), options))

    def _wake_all_now_and_then(self) -> None:
        """A study that gets no trials must still notice when the time for finals has come."""
        if time.monotonic() < self._wake_at:
            return
        self._wake_at = time.monotonic() + TICK_S
        for kernel in self._kernels:
            if kernel.engine and kernel.needs.wanted:
                kernel.engine.wake()

    def _next_to_start(self) -> KernelRun | None:
        """The costliest kernel that has yet to start, if now is the time. One starts at a time."""
        if self._stop_reason or self._is_paused:
            return None
        if any(kernel.is_starting for kernel in self._kernels):
            return None
        is_out_of_time = self._budget.seconds_left <= self._sharing.all_finals_s()
        if self._has_had_result and is_out_of_time:
            return None
        waiting = [kernel for kernel in self._kernels if kernel.is_pending and not kernel.tuner]
        if waiting and self._sharing.deserves_start(waiting[0]):
            return waiting[0]
        return None

    def _start(self, kernel: KernelRun, launch: LaunchRequest) -> "asyncio.Future[Reply]":
        self._changed.set()
        return kernel.start(launch, self._machine, KernelAllowance(self._sharing, kernel))

    async def _serve_requests(self, launch: LaunchRequest) -> Reply:
        """Start a kernel's study for the user's requests, such as a final after an approval."""
        for kernel in self._kernels:
            study = folder_for(self._folder / kernel.kernel.problem)
            if study.resolve() == Path(launch.folder) and not kernel.tuner:
                return await asyncio.shield(self._start(kernel, launch))
        return Reply("busy")

    def _follow(self, kernel: KernelRun) -> None:
        """Give a study the steering that the program got while that study was starting."""
        engine = kernel.engine
        if engine is None:
            return
        while kernel.due_actions:
            with contextlib.suppress(InputError):  # Such as pausing one that is paused.
                engine.steer(kernel.due_actions.pop(0))

    def _steer_all(self, action: Action) -> None:
        for kernel in self._kernels:
            if kernel.is_searching:
                kernel.due_actions.append(action)
                self._follow(kernel)

    def _add_time(self, seconds: float) -> None:
        if self._budget.seconds is None:
            raise InputError("The search has no time limit: it goes on until the kernels settle.")
        self._budget.add(seconds)
        self._save()
        self._steer_all(AddBudget(seconds=seconds))
        for kernel in self._kernels:
            if not (kernel.engine or kernel.is_starting or kernel.has_settled):
                self._queue(kernel)

    def _pause(self, on: bool) -> None:
        if on == self._is_paused:
            return
        self._is_paused = on
        self._budget.set_paused(on)
        self._steer_all(Pause(on))

    def _finish(self) -> None:
        self._pause(False)
        for kernel in self._kernels:
            kernel.is_pending = False
            if kernel.tuner and not kernel.has_results:
                kernel.tuner.stop(StopReason.STOPPED)
        self._steer_all(Finish())

    def _skip(self, kernel: KernelRun, on: bool) -> None:
        self._progress.set_skipped(kernel.kernel.name, on)
        self._save()
        if on and kernel.tuner:
            kernel.tuner.stop(StopReason.STOPPED)
        if on or not kernel.engine:
            self._queue(kernel)
        self._changed.set()

    def _end_searches(self) -> None:
        """A captured kernel that misses its final keeps the best of its author's configs."""
        for kernel in self._kernels:
            if kernel.tuner and kernel.is_searching:
                kernel.tuner.stop(StopReason.STOPPED, OUT_OF_TIME)

    def _stop_if_abandoned(self) -> None:
        """End a program that has long been paused with no viewer, since it holds the devices."""
        phases = self._kernel_phases()
        is_paused = self._is_paused or phases == {Phase.PAUSED}  # Each from its own screen.
        if not is_paused or self._viewers.connected:
            self._paused_unwatched_since = None
        elif self._paused_unwatched_since is None:
            self._paused_unwatched_since = time.monotonic()
        elif time.monotonic() - self._paused_unwatched_since > ABANDONED_S:
            self.stop(StopReason.STOPPED)

    def _queue(self, kernel: KernelRun) -> None:
        kernel.is_pending = kernel.kernel.name not in self._progress.skipped

    def _kernel_named(self, name: str) -> KernelRun:
        kernels = {kernel.kernel.name: kernel for kernel in self._kernels}
        if name not in kernels:
            raise InputError(f"The program has no kernel {name}. {did_you_mean(name, kernels)}")
        return kernels[name]

    def _kernel_phases(self) -> set[Phase]:
        return {kernel.engine.phase for kernel in self._kernels if kernel.engine}

    def _phase(self) -> Phase:
        if self._is_over or self._stop_reason:
            return Phase.STOPPING
        if self._is_paused:
            return Phase.PAUSED
        if self._kernel_phases() == {Phase.FINAL}:
            return Phase.FINAL
        return Phase.SEARCHING if self._has_had_result else Phase.STARTING

    def _save(self) -> None:
        progress = self._progress
        progress.spent_s = self._budget.elapsed_s
        progress.finished = self._is_over and self._stop_reason is None
        wanted = [kernel for kernel in self._kernels if kernel.kernel.name not in progress.skipped]
        progress.settled = all(kernel.has_settled or kernel.error for kernel in wanted)
        failed = [kernel for kernel in self._kernels if kernel.error]
        progress.errors = {kernel.kernel.name: kernel.error for kernel in failed}
        write_progress(self._folder, progress)
