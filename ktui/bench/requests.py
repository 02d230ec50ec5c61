"""The requests that a runner serves. Each names its result's type, and says how to send it."""

from typing import ClassVar, Generic, TypeVar

from msgspec import Struct

from ktui.bench.protocol import BuiltSchedule, Evidence, InputSpec, Prepared, Timing
from ktui.bench.runner import Runner
from ktui.core.device_info import Baseline, DeviceInfo, Peaks
from ktui.core.failure import Failure

Result = TypeVar("Result", covariant=True)


class Request(Struct, Generic[Result], frozen=True):
    needs_idle_cores: ClassVar[bool] = False
    """Whether ktui's other processes are suspended for it, if the device is the host's cores."""

    def serve(self, runner: Runner) -> Result:
        """Do the work. This is called in the runner's process."""
        raise NotImplementedError

    def survives_crash(self, subject: str) -> bool:
        """Whether a crash or a hang gives a `Failure` as the result, and not an error.

        `subject` is what the runner had said that it was working on, if anything.
        """
        return False


class Describe(Request[DeviceInfo], frozen=True):
    """Open the device, and say what it is."""

    def serve(self, runner: Runner) -> DeviceInfo:
        return runner.info()


class Prepare(Request[Prepared], frozen=True):
    """Make one shape's arguments and expected results."""

    inputs: InputSpec

    def serve(self, runner: Runner) -> Prepared:
        return runner.prepare(self.inputs)


class FindMismatch(Request[str], frozen=True):
    """Say why the arguments do not suit a built schedule's parameters. Empty means that they do."""

    inputs: InputSpec
    schedule: BuiltSchedule

    def serve(self, runner: Runner) -> str:
        return runner.mismatch(self.inputs, self.schedule)


class TimeBaseline(Request[Baseline | Failure | None], frozen=True):
    """Time the library call that the user would make in place of the kernel."""

    needs_idle_cores: ClassVar[bool] = True
    inputs: InputSpec

    def serve(self, runner: Runner) -> Baseline | Failure | None:
        return runner.baseline(self.inputs)

    def survives_crash(self, subject: str) -> bool:
        return bool(subject)


class MeasurePeaks(Request[Peaks | Failure | None], frozen=True):
    """Measure the device's peak arithmetic rate and bandwidth."""

    needs_idle_cores: ClassVar[bool] = True

    def serve(self, runner: Runner) -> Peaks | Failure | None:
        return runner.peaks()

    def survives_crash(self, subject: str) -> bool:
        return True  # A search does without peaks.


class KernelRequest(Request[Result | Failure], Generic[Result], frozen=True):
    """A request that launches the user's kernel, which may fail, crash or damage its process."""

    needs_idle_cores: ClassVar[bool] = True
    inputs: InputSpec

    @property
    def launched(self) -> list[BuiltSchedule]:
        """The schedules that it launches, apart from the one that gives the expected results."""
        raise NotImplementedError

    @property
    def needs_new_process(self) -> bool:
        """Whether it must run in a process in which no schedule has."""
        return False

    def survives_crash(self, subject: str) -> bool:
        return bool(subject)


class ScheduleRequest(KernelRequest[Result], Generic[Result], frozen=True):
    """A request that launches one schedule."""

    schedule: BuiltSchedule

    @property
    def launched(self) -> list[BuiltSchedule]:
        return [self.schedule]


class Measure(ScheduleRequest[Timing], frozen=True):
    """A trial: check a schedule, then time it."""

    best_ms: float
    """The best time so far. A schedule that is clearly slower gets fewer samples."""

    def serve(self, runner: Runner) -> Timing | Failure:
        return runner.measure(self.inputs, self.schedule, self.best_ms)


class Check(ScheduleRequest[None], frozen=True):
    """Launch a schedule `repeats` times, and check each launch. None means that it passed."""

    repeats: int = 1
    alone: bool = False
    on_host: bool = False
    """Whether the host compares the results, even where the device could."""
    probes: bool = True
    """Whether a repeated check also probes for skipped work and lost terms."""

    @property
    def needs_new_process(self) -> bool:
        return self.alone

    def serve(self, runner: Runner) -> Failure | None:
        return runner.check(self.inputs, self.schedule, self.repeats, self.on_host, self.probes)


class CheckGain(ScheduleRequest[None], frozen=True):
    """Check that a schedule owes none of its speed to earlier launches."""

    rounds: int
    seconds: float

    def serve(self, runner: Runner) -> Failure | None:
        return runner.check_gain(self.inputs, self.schedule, self.rounds, self.seconds)


class GatherEvidence(ScheduleRequest[Evidence], frozen=True):
    """Check a captured kernel's config repeatedly, and say which launches that vouches for."""

    repeats: int

    def serve(self, runner: Runner) -> Evidence | Failure:
        return runner.evidence(self.inputs, self.schedule, self.repeats)


class RaceRounds(KernelRequest[Timing], frozen=True):
    """Time several schedules in turn, for `rounds` rounds or until `seconds` have passed."""

    schedules: list[BuiltSchedule]
    rounds: int
    seconds: float
    check: bool
    """Whether each schedule is checked before it is timed, as in a race's first batch."""

    @property
    def launched(self) -> list[BuiltSchedule]:
        return self.schedules

    def serve(self, runner: Runner) -> Timing | Failure:
        return runner.race(self.inputs, self.schedules, self.rounds, self.seconds, self.check)
