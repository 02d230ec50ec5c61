"""What the engine asks of a runner, and what comes back."""

from msgspec import Struct

from ktui.bench.loading.problem_source import ProblemSource
from ktui.core.device_info import Build, Telemetry
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.core.study.settings import Settings

STANDARD = "the default"
"""The subject of the pulse while the default or the reference kernel runs, for the answers that others are held to."""
ARGS, REFERENCE, VERIFY, BASELINE = USERS_CODE = "`args`", "`reference`", "`verify`", "`baseline`"
"""The subjects while the problem's own functions run. A crash or a hang there is no schedule's fault."""


class RunnerSetup(Struct, frozen=True):
    """All that it takes to start a runner."""

    source: ProblemSource
    kind: str
    program: Program
    settings: Settings
    scratch: str = ""
    """A folder in which a slow reference outlives the runner that computed it."""


class BuiltSchedule(Struct, frozen=True):
    id: str
    config: Config
    build: Build
    program: Program | None = None
    """An earlier revision's, or a reference kernel; None for the current one."""


class InputSpec(Struct, frozen=True):
    """Which inputs to use. Every trial runs on seed 0; a winner's harder check runs on others."""

    fields: Fields
    seed: int = 0
    stress: str = ""
    """Empty, or one of STRESSES, which changes the floating-point inputs."""
    standard: BuiltSchedule | None = None
    """What gives the right answers where no function does: the reference kernel, or the default schedule."""


STRESSES = ("large", "tiny", "constant")


class Prepared(Struct, frozen=True):
    digest: str
    moments: list[float]
    is_comparable: bool
    warnings: list[str]
    argument_knobs: list[str]


class Timing(Struct, frozen=True):
    samples_ms: dict[str, list[float]]
    metrics: dict[str, float] = {}
    dropped: int = 0
    disturbed: str = ""
    telemetry: Telemetry = Telemetry()
    strays: bool = False
    """The kernel left processes behind, which would pile up and slow the schedules that follow."""
