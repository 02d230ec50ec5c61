"""Plain data that devices report: their description, telemetry, peak rates and the results of
builds.
"""

from msgspec import Struct

from ktui.core.capabilities import CAPABILITIES, Capabilities
from ktui.core.states import Status

HOST_CLOCK = "the host's clock"


class DeviceInfo(Struct, frozen=True, omit_defaults=True):
    kind: str
    name: str
    """The device's model name. Times are ranked together only when this is the same."""
    timing: str = "measured"
    """Where times come from: "measured", "recorded", "emulated" or "synthetic"."""
    timer: str = ""
    """What measures the times, such as "CUDA events"."""
    uuid: str = ""
    arch: str = ""
    driver: str = ""
    units: int = 0
    """Multiprocessors or cores."""
    memory_bytes: int = 0
    cache_bytes: int = 0
    """The cache that a cold sample flushes; 0 where samples are always warm."""
    on_host: bool = False
    """Whether the kernel runs on the cores that compile, so that other work must pause while it is
    timed.
    """
    limits: dict[str, int] = {}
    """The hardware limits that this kind's compiler needs in order to prune schedules."""
    calls_ahead: bool = False
    """The compile pool calls this Python kernel on stand-in tensors, which builds and prunes its
    Triton launches.
    """

    @property
    def can(self) -> Capabilities:
        if self.calls_ahead:
            return CAPABILITIES[self.kind]._replace(compiles_ahead=True)
        return CAPABILITIES[self.kind]

    @property
    def is_gpu(self) -> bool:
        """Whether it is a GPU that has a unique id, by which tuners can take turns on it."""
        return self.uuid.startswith("GPU-")

    @property
    def drifts(self) -> bool:
        """Whether its speed can change during a search."""
        return self.timing != "recorded"

    def toolchain(self, compiler: str) -> str:
        """What compiles for it: `compiler`, or for a Python kernel its libraries' versions."""
        return self.driver if self.can.compiles_on_call else compiler

    def independent(self, samples_ms: list[float]) -> list[float]:
        """Those of a schedule's samples that count in statistics.

        A recording that holds one time for a schedule gives it at every draw. That is one sample.
        """
        if self.timing == "recorded" and len(set(samples_ms)) == 1:
            return samples_ms[:1]
        return samples_ms


class Telemetry(Struct, frozen=True, omit_defaults=True):
    """One reading of a device's clock, temperature, power and load.

    None marks a figure that is unavailable.
    """

    clock_mhz: int | None = None
    temperature_c: int | None = None
    power_w: float | None = None
    memory_bytes: int | None = None
    """Device memory in use, as the driver reports it."""
    throttled: str = ""
    """Why the clocks are throttled; empty when they are not."""
    other_processes: int | None = None
    note: str = ""
    """Why figures are missing."""
    capped_mhz: int | None = None
    """The clock at which the power cap last held the device, if it has since the previous
    reading.
    """


class Peaks(Struct, frozen=True):
    """The peak arithmetic rate and memory bandwidth that simple kernels reached on this device."""

    flops_per_s: float
    bytes_per_s: float
    method: str
    """How the peaks were measured, such as "float32 FMA chains; a 256 MiB copy"."""


class Baseline(Struct, frozen=True):
    """The time of the library call that the user would make in place of the kernel."""

    median_ms: float
    timer: str


class Parameter(Struct, frozen=True):
    """A parameter of a compiled kernel. What is not known of it is empty."""

    type: str = ""
    """The C type without qualifiers, such as "float*"."""
    size: int = 0
    """The size in bytes, given only where a value of another size would shift the parameters after
    it.
    """
    kind: str = ""
    """PTX's letter: "f" is floating point, "u" or "s" an integer or a pointer, "b" plain bytes. Or
    OpenCL's "local".
    """


class Signature(Struct, frozen=True):
    parameters: list[Parameter] | None = None
    ignores_extra: bool = False
    """Arguments beyond the last parameter do no harm, as in C."""


class Build(Struct, frozen=True, omit_defaults=True):
    """The result of compiling one schedule for one shape."""

    status: Status = Status.OK
    reason: str = ""
    """One line that an engineer can act on, with no temporary paths, so that like failures group
    together.
    """
    log: str = ""
    binaries: list[str] = []
    """Files in the compile cache, in whatever arrangement this kind's device loads."""
    frontend_binaries: list[str] = []
    """Files in a front end's own cache, where the runner's library finds them by itself."""
    symbols: list[str] = []
    digest: str = ""
    """A hash of the binaries and launch geometry. Schedules with the same one, if not empty, share
    a first timing.
    """
    metrics: dict[str, float] = {}
    """Columns for the table: `registers`, `spill_bytes`, `shared_bytes`, `occupancy` (0 to 1)."""
    command: str = ""
    """A shell command that compiles this schedule again."""
    signatures: list[Signature] = []
    """One for each launch."""
    seconds: float = 0.0
    """How long a compile worker worked on it. Time in a queue or suspended does not count."""
    peak_bytes: int = 0
    """The most memory that the compile worker and a compiler of its have taken so far."""
