"""Starting an engine on a study, or attaching to the one that is already searching it."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from ktui.client.protocol import LaunchRequest
from ktui.client.spawn import EngineProcess
from ktui.storage.catalog import latest_run
from ktui.storage.lease import holder

if TYPE_CHECKING:
    from ktui.bench.loading.problem_source import ProblemSource

RETRY_S = 0.1
WAITING = "waiting for another engine to let go of the study"


class StartOrAttach:
    """Starts an engine when it is made.

    `step` and `cancel` may be used while another thread is in `wait`.
    """

    def __init__(self, launch: LaunchRequest, source: "ProblemSource | None" = None) -> None:
        self._launch = launch
        self._source = source
        self._cancelled = threading.Event()
        self._restarting = threading.Lock()
        self._starting: EngineProcess | None = EngineProcess().launch(launch, source)

    @property
    def step(self) -> str:
        """What the start is waiting on, such as "opening the device"."""
        starting = self._starting
        return starting.step if starting else WAITING

    def wait(self) -> bool:
        """Returns True if this started the engine, and False if it attached.

        Raises the error of a failed start.
        """
        folder = Path(self._launch.folder)
        while self._starting and self._starting.wait().outcome != "done":
            self._starting = None
            # Wait out an engine that is starting, ending or only serving requests: it is not
            # searching.
            while holder(folder) and not self._cancelled.is_set():
                started, stopped = latest_run(folder)
                if started and not started.requests_only and not stopped:
                    return False
                self._cancelled.wait(RETRY_S)
            with self._restarting:
                if not self._cancelled.is_set():
                    self._starting = EngineProcess().launch(self._launch, self._source)
        return self._starting is not None

    def cancel(self) -> None:
        """End the engine that this started, if any."""
        with self._restarting:
            self._cancelled.set()
        starting = self._starting
        if starting:
            starting.interrupt()
