"""The app's view of a whole program, which follows the program's engine and its studies."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from ktui.client.spawn import EngineProcess
from ktui.core.programs.live_status import ProgramActivity
from ktui.core.programs.results import ProgramResult
from ktui.core.states import Phase
from ktui.ui.model.kernel_details import KernelDetails, kernel_details
from ktui.ui.model.loader import ProgramOpening
from ktui.ui.shell import Shell, WorkerGroup
from ktui.ui.threads import in_thread


class Reading(NamedTuple):
    """What the screen draws. It is made in a thread, which alone reads the studies' states."""

    result: ProgramResult
    details: list[KernelDetails]
    activity: ProgramActivity | None
    """None if no engine runs."""


class ProgramSession:
    def __init__(self, shell: Shell, opening: ProgramOpening) -> None:
        self.shell = shell
        self.program = opening.program
        self.reading = Reading(self.program.result(), [], None)
        self.selected = 0
        """The index of the kernel under the cursor."""
        self.doing = ""
        """What a request of the user's is waiting for."""
        self._activity: ProgramActivity | None = None
        self._follower: threading.Thread | None = None
        self._details: dict[str, tuple[object, KernelDetails]] = {}
        self._is_reading = False
        self._is_closed = False
        if opening.engine:
            self._await_start(opening.engine, bool(opening.settings))

    @property
    def phase(self) -> Phase:
        activity = self.reading.activity
        if activity:
            return activity.phase
        if self.doing == "starting":
            return Phase.STARTING
        return Phase.FINISHED if self.program.progress.finished else Phase.STOPPED

    @property
    def is_running(self) -> bool:
        return self.phase not in (Phase.FINISHED, Phase.STOPPED)

    def resume(self) -> None:
        self._await_start(self.program.launch({}), has_options=False)

    def _await_start(self, engine: EngineProcess, has_options: bool) -> None:
        def wait() -> str:
            if engine.wait().outcome == "busy" and has_options:
                return "The program was being tuned already, so it keeps its original options."
            return ""

        self.request("starting", wait)

    def request(self, doing: str, work: Callable[[], str | None], done: str = "") -> None:
        """Do blocking work in a thread. Then show the text that it returns, or else `done`."""

        async def run() -> None:
            try:
                text = await in_thread(work) or done
                await self._read()
            finally:
                self.doing = ""
            if text:
                self.shell.show_message(text)

        self.doing = doing
        self.shell.start_worker(WorkerGroup.ENGINE, run)

    def tick(self) -> None:
        self.shell.start_worker(WorkerGroup.FILES, self._read)

    def close(self) -> None:
        self._is_closed = True

    async def _read(self) -> None:
        if self._is_reading or self._is_closed:
            return
        self._is_reading = True
        try:
            self.reading = await in_thread(self._take_reading)
        finally:
            self._is_reading = False
        self.shell.redraw_soon()

    def _take_reading(self) -> Reading:
        is_following = self._follower is not None and self._follower.is_alive()
        if not is_following and self.program.engine:
            self._activity = ProgramActivity(Phase.STARTING)
            self._follower = threading.Thread(target=self._follow, daemon=True)
            self._follower.start()
        activity = self._activity
        self.program.refresh(activity)
        result = self.program.result(activity)

        details = []
        for kernel in result.kernels:
            name = kernel.kernel.name
            stamp = kernel.study.position if kernel.study else 0, kernel.state, kernel.reason
            if name not in self._details or self._details[name][0] != stamp:
                self._details[name] = stamp, kernel_details(kernel)
            details.append(self._details[name][1])
        return Reading(result, details, activity)

    def _follow(self) -> None:
        try:
            for activity in self.program.watch():
                self._activity = activity
                if self._is_closed:
                    return
        finally:
            self._activity = None
