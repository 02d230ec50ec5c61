"""One kernel in a program's engine: its study's tuner, and what that is allowed to use."""

import asyncio
import logging
import time
from collections.abc import Callable

from ktui.client.protocol import LaunchRequest, Reply
from ktui.core.programs.allotment import Claimant
from ktui.core.programs.live_status import KernelActivity
from ktui.core.programs.record import ProgramKernel
from ktui.core.programs.times import kernel_times
from ktui.core.states import Phase, StopReason
from ktui.core.study.actions import Action
from ktui.engine.allowance import Allowance, Needs
from ktui.engine.engine import Engine
from ktui.engine.machine import Machine
from ktui.engine.tuner import Tuner

log = logging.getLogger("ktui.engine")
SETTLED = (StopReason.SETTLED, StopReason.EXHAUSTED)
TIME_EVERY_S = 1.0
"""How often a kernel's time in the program is worked out, which takes a pass over its keys."""


class KernelRun:
    """It is also the `Launcher` of its tuner."""

    def __init__(self, kernel: ProgramKernel, on_change: Callable[[], None]) -> None:
        self.kernel = kernel
        self.is_pending = False
        """Whether it is waiting to be started for the search."""
        self.tuner: Tuner | None = None
        self.needs = Needs()
        self.step = ""
        """The step that its start has reached. Empty once it has started."""
        self.error = ""
        self.has_settled = False
        """Whether its search has ended with nothing more to gain."""
        self.due_actions: list[Action] = []
        """The program's steering that its study has yet to get."""
        self._on_change = on_change
        self._position = 0
        self._time_ms = kernel.captured_ms
        self._time_is_due_at = 0.0
        self._answered: asyncio.Future[Reply] | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def engine(self) -> Engine | None:
        """Its study's engine, between its start and its end."""
        engine = self.tuner.engine if self.tuner else None
        return engine if engine and not engine.ending else None

    @property
    def is_starting(self) -> bool:
        return self.tuner is not None and self.tuner.engine is None

    @property
    def is_searching(self) -> bool:
        """Whether its tuner runs under the program's budget, and not for a user's request."""
        return self.tuner is not None and not self.tuner.launch.requests_only

    @property
    def has_results(self) -> bool:
        engine = self.engine
        return engine is not None and engine.state.revision.trial_count > 0

    def start(
        self, launch: LaunchRequest, machine: Machine, allowance: Allowance
    ) -> "asyncio.Future[Reply]":
        """Start its tuner. The result says how the start ended."""
        self.error = ""
        self.tuner = Tuner(launch, machine, self, allowance)
        self._answered = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._run(self.tuner))
        return self._answered

    def report(self, step: str) -> None:
        log.info("Starting %s: %s", self.kernel.name, step)
        self.step = step
        self._on_change()

    def answer(self, reply: Reply) -> None:
        if self._answered is None or self._answered.done():
            return
        self._answered.set_result(reply)
        self.step = ""
        was_stopped = self.tuner is not None and self.tuner.was_stopped
        if reply.outcome != "done" and self.is_searching and not was_stopped:
            self.error = reply.text
        self._on_change()

    def claimant(self) -> Claimant:
        """Its claim on the program's trials. One that has yet to start claims its first."""
        engine = self.engine
        if engine is None:
            return Claimant(self.kernel.captured_ms, most=1)
        state = engine.state
        if time.monotonic() >= self._time_is_due_at:
            self._time_ms = kernel_times(self.kernel, state, is_searching=True).now_ms
            self._time_is_due_at = time.monotonic() + TIME_EVERY_S
        needs = self.needs
        most = needs.under_way + needs.wanted
        trials = state.revision.trial_count
        return Claimant(self._time_ms, most, trials, needs.expected_gain, needs.trial_s)

    def activity(self) -> KernelActivity:
        if self.tuner is None:
            return KernelActivity(self._position, None, self.is_pending, self.error)
        engine = self.tuner.engine
        if engine is None:
            return KernelActivity(self._position, Phase.STARTING)
        return KernelActivity(engine.state.position, engine.phase)

    async def _run(self, tuner: Tuner) -> None:
        try:
            await tuner.run()
        finally:
            if tuner.engine:
                self._position = tuner.engine.state.position
                stopped = tuner.engine.state.stopped
                self.has_settled = stopped is not None and stopped.reason in SETTLED
            self.due_actions = []
            self.tuner = None
            self.needs = Needs()
            self._on_change()
