"""A snapshot of a kernel's source code, taken when a revision begins."""

from msgspec import Struct

from ktui.core.problem.command import Command
from ktui.core.problem.kernel import SourceLaunch
from ktui.core.problem.source_string import HeldString


class Program(Struct, frozen=True, omit_defaults=True):
    """The copy of the sources that all builds use, so that an edit cannot leak into a search."""

    launches: list[SourceLaunch] = []
    """With absolute paths, and -I flags moved to `includes`. Empty for Python and for replays."""
    files: dict[str, str] = {}
    """By absolute path, the text of each source file and of the user's headers that it includes."""
    knobs: list[str] = []
    """The names that may become macros: the knobs, and the shape fields in a launch's `defines`."""
    reference: "Program | None" = None
    """The plain kernel that gives the right answers, where the problem's reference is one."""
    command: Command | None = None
    """The user's own build and benchmark, if any. `files` then only record what it reads."""
    folder: str = ""
    """Where the command runs."""
    warnings: list[str] = []
    """What is doubtful about the command or the launches."""
    strings: dict[str, HeldString] = {}
    """Where each of `files` that is really a string in a Python file lies."""

    @property
    def is_buildable(self) -> bool:
        """Whether a schedule can be built from this alone, without the problem."""
        return bool(self.launches or self.command)
