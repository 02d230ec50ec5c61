"""The clock that a study's budget runs on, and what a build or a run costs on it."""

import time

from ktui.core.problem.recording import RecordIndex, Recording
from ktui.core.schedule import Config, Fields


class Clock:
    """Wall time, which stands still while the study is paused."""

    def __init__(self, spent_s: float = 0.0) -> None:
        self._spent_s = spent_s
        self._running_since: float | None = None

    @property
    def elapsed_s(self) -> float:
        if self._running_since is None:
            return self._spent_s
        return self._spent_s + time.monotonic() - self._running_since

    def start(self, spent_s: float, startup_s: float) -> None:
        """Go on from what earlier runs have spent, plus the time that this one took to start."""
        self._spent_s = spent_s + startup_s
        self._running_since = time.monotonic()

    def catch_up(self, elapsed_s: float) -> None:
        """Move forward to `elapsed_s`, unless the clock is past it."""
        self._spent_s += max(elapsed_s - self.elapsed_s, 0.0)

    def set_running(self, running: bool) -> None:
        self._spent_s = self.elapsed_s
        self._running_since = time.monotonic() if running else None

    def build_seconds(self, config: Config, fields: Fields, measured_s: float) -> float:
        """What to store as the cost of a build that was measured to take `measured_s`."""
        return round(measured_s, 4)

    def run_seconds(self, config: Config, fields: Fields, measured_s: float) -> float:
        """What to store as the cost of checking and timing a schedule."""
        return round(measured_s, 4)

    def build_overran(self, build_s: float, limit_s: float, timed_out: bool) -> bool:
        """Whether a build went past its limit. On wall time, such a build has been ended."""
        return timed_out

    def charge(self, seconds: float) -> None:
        """Account for finished work. Wall time has passed already, so there is nothing to add."""


class ReplayClock(Clock):
    """Wall time, on which a trial costs what it did in the recording.

    The search weighs costs, so this lets one seed give one sequence of trials.
    """

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._records = RecordIndex(recording)

    def build_seconds(self, config: Config, fields: Fields, measured_s: float) -> float:
        record = self._records.find(config, fields)
        return record.build_s if record else 0.0

    def run_seconds(self, config: Config, fields: Fields, measured_s: float) -> float:
        record = self._records.find(config, fields)
        return record.run_s if record else 0.0


class VirtualClock(ReplayClock):
    """A clock that moves only by the recorded costs, so an hour's search replays in seconds."""

    @property
    def elapsed_s(self) -> float:
        return self._spent_s

    def start(self, spent_s: float, startup_s: float) -> None:
        self._spent_s = spent_s

    def build_overran(self, build_s: float, limit_s: float, timed_out: bool) -> bool:
        return build_s > limit_s

    def charge(self, seconds: float) -> None:
        self._spent_s += seconds
