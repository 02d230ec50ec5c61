"""What a program's engine is doing right now. None of it is stored."""

from msgspec import Struct

from ktui.core.states import Phase


class KernelActivity(Struct, frozen=True):
    position: int = 0
    """The length of its study's log: a viewer that has read less has more to read."""
    phase: Phase | None = None
    """None while its study is not running."""
    is_pending: bool = False
    """Whether its study has yet to be started."""
    error: str = ""
    """Why its study could not start."""


class ProgramActivity(Struct, frozen=True):
    """The status that a program's engine sends to its viewers."""

    phase: Phase
    elapsed_s: float = 0.0
    budget_s: float | None = None
    kernels: dict[str, KernelActivity] = {}
    skipped: list[str] = []
    step: str = ""
    """What a kernel's start is waiting on, such as another tuner that has the GPU."""
