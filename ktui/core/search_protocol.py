"""The messages and calls between the engine and the search process."""

from typing import Protocol

from msgspec import Struct

from ktui.core.problem.shape import Shape
from ktui.core.schedule import Config, Fields, Value
from ktui.core.states import Origin


class Observation(Struct, frozen=True):
    """The result of one schedule on one shape. A later one for the same pair replaces it."""

    shape: int
    """Index into the shapes of the `SearchSpec` or `Prior`."""
    config: Config
    time_ms: float | None
    """None for a schedule that failed, or that the device's limits pruned."""


class Prior(Struct, frozen=True):
    """Results from another device, shape or revision. They guide the search, and are never shown as measurements."""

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
    """The first launch's grid, where the kernel has one: expressions whose product is the number of blocks."""
    units: int = 0
    """Multiprocessors or cores of the device; 0 when unknown."""


class Guidance(Struct, frozen=True):
    """The user's current steering. It replaces the previous one, and applies from the very next proposal."""

    strategy: str = "guided"
    pins: list[Config] = []
    excluded: list[Config] = []
    excluded_rules: list[str] = []
    """Never propose a schedule for which one of these holds. They may mention shape fields."""
    trials_left: int | None = None


class Proposal(Struct, frozen=True):
    shape: int
    config: Config
    origin: Origin
    predicted_ms: float | None = None


class SearchService(Protocol):
    """The search as the engine calls it, in a process of its own."""

    def open(self, spec: SearchSpec, earlier: list[Prior]) -> None:
        """Start a search. `earlier` are priors that the user did not ask for, and are dropped if they do not fit."""

    def step(
        self, results: list[Observation], count: int, pending: list[Proposal], guidance: Guidance
    ) -> tuple[list[Proposal], str]:
        """Take `results`, and return the next proposals with a warning that is empty unless the model is failing."""
