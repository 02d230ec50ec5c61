"""Loading a study for the app: starting its engine if needed, then reading its log."""

import time
from pathlib import Path
from typing import Any

from ktui.client import engine_link
from ktui.client.program import TunedProgram
from ktui.client.protocol import LaunchRequest
from ktui.client.spawn import EngineProcess
from ktui.client.start_or_attach import StartOrAttach
from ktui.client.study import Study
from ktui.core.errors import InputError

RETRY_S = 0.2


class ProgramOpening:
    """A program for the app to show. Given `settings`, even empty ones, its engine is started."""

    def __init__(
        self,
        program: TunedProgram,
        settings: dict[str, Any] | None = None,
        ready: EngineProcess | None = None,
    ) -> None:
        self.program = program
        self.settings = settings
        self.engine = None if settings is None else program.launch(settings, ready)


class Opening:
    """A study that is being loaded.

    Only a launch with a problem file or options starts an engine.
    """

    def __init__(self, launch: LaunchRequest) -> None:
        self.launch = launch
        self._starter = StartOrAttach(launch) if launch.path or launch.options else None
        self.starts_engine = self._starter is not None
        self.options_ignored = False
        self._later_step = "" if self._starter else "reading the study"
        self._cancelled = False

    @property
    def step(self) -> str:
        """What `wait` is waiting on."""
        if self._starter and not self._later_step:
            return self._starter.step
        return self._later_step

    def wait(self) -> Study:
        """Block until the study has a revision to show. Raises the error of a failed start."""
        if self._starter and not self._starter.wait():
            self.options_ignored = bool(self.launch.options)
        self._later_step = "reading the study"
        study = Study(self.launch.folder)
        while study.state.current is None and study.engine and not self._cancelled:
            self._later_step = "waiting for the study's engine to start"
            time.sleep(RETRY_S)
            study.refresh()
        if study.state.current is None:
            raise InputError(
                f"The study {study.folder} holds no results yet. Open its problem file instead."
            )
        return study

    def cancel(self) -> None:
        self._cancelled = True
        if self._starter:
            self._starter.cancel()

    def stop(self) -> None:
        """End the study's engine, even one that another viewer started and then left."""
        self.cancel()
        engine_link.stop(Path(self.launch.folder), "stopped")
