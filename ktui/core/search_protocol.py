"""The messages and calls between the engine and the search process."""

from typing import Protocol

from msgspec import Struct

from ktui.core.problem.shape import Shape
from ktui.core.schedule import Config, Fields, Value
from ktui.core.states import Origin

REPORTS = ("registers", "spill_bytes", "shared_bytes", "occupancy")
"""The metrics of a build that the search learns to predict."""
GAIN = 0.02
"""A schedule is a gain if it is faster than the best so far by more than this share."""
SETTLED_CHANCE = 0.1
"""A search has settled when the chance that more trials bring a gain is below this."""
GAIN_HORIZON = 10
"""The number of further trials that `Step.expected_gain` is about."""


class Observation(Struct, frozen=True):
    """The result of one schedule on one shape. A later one for the same pair replaces it."""

    shape: int
    """Index into the shapes of the `SearchSpec` or `Prior`."""
    config: Config
    time_ms: float | None
    """None for a schedule that failed, or that the device's limits pruned."""
    build_s: float = 0.0
    run_s: float = 0.0
    """With `build_s`, what the trial cost. Both are 0 where that is not known."""
    digest: str = ""
    """Equal for schedules that built the same binary and launch it alike; empty if unknown."""
    reports: dict[str, float] = {}
    """The compiler's figures, by the names in REPORTS."""
    deferred: bool = False
    """The build was deferred: ended after `build_s`, unfinished. It may be proposed again."""


class Prior(Struct, frozen=True):
    """Results from another device, shape or revision.

    They guide the search, and are never shown as measurements.
    """

    name: str
    device: str
    knobs: dict[str, list[Value]]
    shapes: list[Fields]
    observations: list[Observation]
    rules: list[str] = []
    flops: str | None = None
    bytes: str | None = None
    grid: list[str] = []
    units: int = 0
    recorded: bool = False
    features: list[str] = []


class SearchSpec(Struct, frozen=True):
    """The problem as the search sees it. It stays the same until the search is opened again."""

    knobs: dict[str, list[Value]]
    rules: list[str] = []
    shapes: list[Shape] = []
    """The calibration shapes. Empty stands for one shape with no fields."""
    listed: list[Config] | None = None
    """For a recording: exactly these schedules are valid."""
    seed: int = 0
    priors: list[Prior] = []
    features: list[str] = []
    """The user's own features: expressions of knobs and shape fields."""
    flops: str | None = None
    bytes: str | None = None
    grid: list[str] = []
    """The first launch's grid, if any: expressions whose product is the number of blocks."""
    units: int = 0
    """Multiprocessors or cores of the device; 0 when unknown."""


class Guidance(Struct, frozen=True):
    """The user's current steering.

    It replaces the previous one, and applies from the very next proposal.
    """

    strategy: str = "guided"
    pins: list[Config] = []
    excluded: list[Config] = []
    excluded_rules: list[str] = []
    """Never propose a schedule for which one of these holds. They may mention shape fields."""
    trials_left: int | None = None


class Proposal(Struct, frozen=True):
    """A schedule that the search wants tried on one shape."""

    shape: int
    config: Config
    origin: Origin
    predicted_ms: float | None = None
    build_limit_s: float | None = None
    """A build that runs longer should be deferred."""


class Step(Struct, frozen=True):
    """The search's answer to one call of `SearchService.step`."""

    proposals: list[Proposal]
    warning: str = ""
    """Empty unless the model is failing."""
    gain_chance: float | None = None
    """The chance that more trials bring a gain, averaged over the shapes; None if unknown."""
    expected_gain: float | None = None
    """The share of the best time that GAIN_HORIZON more trials should save; None if unknown.

    With several shapes it is their weighted mean, as if each had that many trials.
    """


class SearchService(Protocol):
    """The search as the engine calls it, in a process of its own."""

    def open(self, spec: SearchSpec, earlier: list[Prior]) -> None:
        """Start a search.

        `earlier` are priors that the user did not ask for, and are dropped if they do not fit.
        """

    def step(
        self, results: list[Observation], count: int, pending: list[Proposal], guidance: Guidance
    ) -> Step:
        """Take new `results`, and propose up to `count` schedules besides those `pending`."""
