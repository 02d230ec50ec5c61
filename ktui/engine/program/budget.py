"""A program's one budget of time, and the settings that its kernels' studies get.

Each study has the whole budget, and a clock that runs with the program's. So a study that is
resumed or run by itself knows how much has been spent, and one of an edited kernel starts afresh.
"""

import math
import time
from typing import Any

import msgspec

from ktui.client.protocol import ProgramLaunch
from ktui.core.clock import Clock
from ktui.core.programs.record import ProgramProgress
from ktui.core.study.settings import Settings
from ktui.engine.machine import Machine

OVERRUN = 1.04
"""Whatever still runs at this multiple of the budget is ended, even a final."""


class ProgramBudget:
    def __init__(self, launch: ProgramLaunch, progress: ProgramProgress, machine: Machine) -> None:
        """It updates `progress` with the launch's options."""
        self._progress = progress
        self._machine = machine
        old_s = self.seconds
        progress.options = _merged(progress.options, launch.options)
        has_more_time = launch.added_s or (self.seconds or 0) > (old_s or math.inf)
        if progress.finished and not has_more_time:
            # Only kernels that have changed will be tuned, and they get the whole budget.
            progress.spent_s = 0.0
        self._clock = Clock()
        self._clock.start(progress.spent_s, startup_s=max(time.time() - launch.asked_at, 0.0))
        if launch.added_s and progress.settled:
            # The user wants this time spent, although no kernel expects to gain from it.
            self._change(seconds=self.elapsed_s + launch.added_s, until_settled=False)
        elif launch.added_s:
            self.add(launch.added_s)

    @property
    def seconds(self) -> float | None:
        seconds: float | None = self._progress.options.get("seconds")
        return seconds

    @property
    def elapsed_s(self) -> float:
        return self._clock.elapsed_s - self._machine.waited_s

    @property
    def seconds_left(self) -> float:
        return (self.seconds or math.inf) - self.elapsed_s

    @property
    def is_overrun(self) -> bool:
        return self.elapsed_s > OVERRUN * (self.seconds or math.inf)

    def study_options(self) -> dict[str, Any]:
        """All the settings of a kernel's study, so that none is left over from another run."""
        options = self._progress.options
        settings = Settings().updated(options)
        is_guided = settings.strategy == "guided"
        until_settled = options.get("until_settled", is_guided)
        budget = {"trials": settings.trials, "seconds": settings.seconds}
        return options | budget | {"until_settled": until_settled}

    def add(self, seconds: float) -> None:
        self._change(seconds=max(self.seconds or 0.0, self.elapsed_s) + seconds)

    def set_paused(self, is_paused: bool) -> None:
        self._clock.set_running(not is_paused)

    def _change(self, **options: Any) -> None:
        self._progress.options = _merged(self._progress.options, options)


def _merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The options once `new` is applied. As for a study, either kind of budget replaces both."""
    kept = dict(old)
    if "trials" in new or "seconds" in new:
        kept.pop("trials", None)
        kept.pop("seconds", None)
    merged: dict[str, Any] = msgspec.to_builtins(kept | new)
    Settings().updated(merged)
    return merged
