"""A kernel's source code as it stood when a revision began."""

from msgspec import Struct

from ktui.core.problem.kernel import C, Cuda, OpenCL


class Program(Struct, frozen=True, omit_defaults=True):
    """Everything is compiled from this copy, so an edit made during a search cannot leak into its results."""

    launches: list[C | Cuda | OpenCL] = []
    """With absolute `source` and `includes`, the -I flags among the latter. Empty for Python kernels and replays."""
    files: dict[str, str] = {}
    """The text of each source file and of each of the user's headers that it can reach, by absolute path."""
    knobs: list[str] = []
    """The names that may reach the source as macros: the knobs, and the shape fields that a launch `defines`."""
    reference: "Program | None" = None
    """The plain kernel that gives the right answers, where the problem's reference is one."""
