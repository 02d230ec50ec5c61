"""The values that travel in requests to a runner, and in its results."""

from msgspec import Struct

from ktui.bench.loading.problem_source import ProblemSource
from ktui.core.device_info import Build, Telemetry
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.core.study.settings import Settings

# A runner names a subject with each deadline, so that a crash or a hang is blamed rightly. The
# subject is a schedule's id, or one of these.
GOLDEN = "the default"
"""The default schedule or the reference kernel, while it computes the expected results."""
ARGS = "`args`"
REFERENCE = "`reference`"
VERIFY = "`verify`"
BASELINE = "`baseline`"
USERS_CODE = (ARGS, REFERENCE, VERIFY, BASELINE)
"""The problem's own functions. A crash or a hang in one of them fails no schedule."""

STRESSES = ("large", "tiny", "constant")


class RunnerSetup(Struct, frozen=True):
    """Everything needed to start a runner."""

    source: ProblemSource
    kind: str
    program: Program
    settings: Settings
    scratch: str = ""
    """This problem's private folder, through which processes share inputs and expected results."""
    key: int = 0
    """Tells this problem from the others that share its runner."""


class BuiltSchedule(Struct, frozen=True):
    id: str
    config: Config
    build: Build
    program: Program | None = None
    """The source of an earlier revision or of a reference kernel. None means the current one."""


class InputSpec(Struct, frozen=True):
    """Which inputs to use. Every trial runs on seed 0, and the final's checks on others."""

    fields: Fields
    seed: int = 0
    stress: str = ""
    """Empty, or one of STRESSES, which changes the floating-point inputs."""
    golden: BuiltSchedule | None = None
    """The schedule that gives the expected results, if no function does."""


class Prepared(Struct, frozen=True):
    """What the runner found when it made a shape's arguments and expected results."""

    digest: str
    """A hash of the inputs."""
    moments: list[float]
    """A few sums over the expected results, which show when the reference has changed."""
    is_comparable: bool
    """Whether the kernel has any result to check."""
    warnings: list[str]
    argument_knobs: list[str]
    """The knobs on which an argument's value or size depends."""


class Evidence(Struct, frozen=True):
    """What repeated checks of a captured kernel's config have shown."""

    constants: list[Fields] = []
    """The constexprs of each launch that it passed on, but for those that any kernel passes."""
    is_repeatable: bool = True


class Timing(Struct, frozen=True):
    samples_ms: dict[str, list[float]]
    """By schedule id."""
    metrics: dict[str, float] = {}
    dropped: int = 0
    """How many samples were disturbed, and taken again."""
    disturbed: str = ""
    telemetry: Telemetry = Telemetry()
    earlier_failure: str = ""
    """How the schedule had failed, before it passed in a new process with nobody to blame."""
    sampling_s: float = 0.0
    """How long it took to warm up and to take the samples."""
