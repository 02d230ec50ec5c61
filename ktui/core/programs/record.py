"""What a capture's folder stores about its program as a whole. Each kernel's study has the rest."""

from typing import Any

from msgspec import Struct

VERSION = 1


class ProgramKernel(Struct, frozen=True, omit_defaults=True):
    """A kernel that the program launched."""

    name: str
    """It is unique in the program: the second of two namesakes ends in `_2`."""
    calls: int
    captured_ms: float
    """The time of all its calls, with the config that the capture ran."""
    problem: str = ""
    """The name of its problem file, in the capture's folder. Empty if it cannot be tuned."""
    ms_per_call: dict[str, float] = {}
    """The mean time of a captured call, by key."""
    plain: bool = False
    why_not: str = ""
    """A few words on why it cannot be tuned."""
    notes: list[str] = []


class ProgramRecord(Struct, frozen=True):
    """What the latest capture saw. The costliest kernel comes first."""

    kernels: list[ProgramKernel]
    command: list[str] = []
    working_folder: str = ""
    captured_at: float = 0.0
    failure: str = ""
    """How the program failed while it was captured."""
    was_cut_short: bool = False
    """Whether the program failed or was interrupted, or the disk filled up."""
    version: int = VERSION

    @property
    def tunable(self) -> list[ProgramKernel]:
        return [kernel for kernel in self.kernels if kernel.problem]


class ProgramProgress(Struct):
    """What the program's engine remembers from one run to the next."""

    options: dict[str, Any] = {}
    """The settings that the user has named, which go to each kernel's study."""
    skipped: list[str] = []
    errors: dict[str, str] = {}
    """By kernel, why its study could not start in the last run."""
    spent_s: float = 0.0
    """The time on the program's clock when the last run ended."""
    finished: bool = False
    """Whether the last run reached its end, and was not stopped."""
    settled: bool = False
    """Whether every kernel had settled by then."""
    version: int = VERSION

    def set_skipped(self, kernel: str, is_skipped: bool) -> None:
        others = [name for name in self.skipped if name != kernel]
        self.skipped = [*others, kernel] if is_skipped else others
