"""What a running engine is doing right now. None of it is stored."""

from msgspec import Struct

from ktui.core.device_info import Telemetry
from ktui.core.schedule import Config
from ktui.core.search_protocol import Insight


class Job(Struct, frozen=True):
    id: str
    shape: str
    config: Config
    stage: str
    """"queued", "compiling", "ready", "running", or "racing" for a schedule that was tried before."""
    origin: str = ""
    since: float = 0.0
    """When it entered its stage, in seconds since the epoch; 0 where that is not known."""


class WorkerStatus(Struct, frozen=True):
    name: str
    """Such as "cuda:0" or "node7/cuda:1"."""
    doing: str
    """"starting", "idle", "timing", "racing", "checking" or "lost"."""
    since: float
    """Seconds since the epoch."""
    id: str = ""
    telemetry: Telemetry = Telemetry()


class Activity(Struct, frozen=True):
    position: int
    """The length of the log: a viewer that has read less has more to read."""
    phase: str
    """"starting", "searching", "paused", "final" or "stopping"."""
    elapsed_s: float = 0.0
    """When this was sent. The clock runs on from there, except while paused."""
    jobs: list[Job] = []
    workers: list[WorkerStatus] = []
    insight: Insight = Insight()
    error: str = ""
    """Why the engine is ending, when it could not even write that to the study."""
