"""The journal in which runners and compilers tell the engine what they have read.

The journal is a file, so it outlasts a kernel that crashes. It holds names of dependencies, each
followed by a zero byte.
"""

import os

import platformdirs

from ktui.core import dependencies
from ktui.core.environment import is_per_run

VARIABLE = "KTUI_READS"
"""The environment variable that holds the journal's path."""
_CACHE_VARIABLES = (
    "TMPDIR",
    "KTUI_CACHE",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "CUPY_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "POCL_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "CCACHE_DIR",
)
_CACHE_FOLDERS = ("~/.triton", "~/.cupy", "~/.nv", "~/.ccache", "/proc", "/sys")

_noted: set[str] = set()


def open_in(folder: str) -> None:
    """Start a journal in `folder`, for this process and those that it starts."""
    os.environ[VARIABLE] = os.path.join(folder, "reads")


def is_open() -> bool:
    return VARIABLE in os.environ


def note(name: str) -> None:
    """Append a name to the journal, once for each process. With no journal open, do nothing."""
    if name in _noted:
        return
    _noted.add(name)
    if is_open():
        with open(os.environ[VARIABLE], "ab") as journal:
            journal.write(os.fsencode(name) + b"\0")


class Reader:
    """Reads the journal from its start. Kernels that share processes each depend on all of it."""

    def __init__(self) -> None:
        self._taken_bytes = 0

    def take(self) -> list[str]:
        """The names that have been noted since the last call, except the fleeting ones."""
        return [name for name in self.take_all() if not is_fleeting(name)]

    def take_all(self) -> list[str]:
        if not is_open() or not os.path.exists(os.environ[VARIABLE]):
            return []
        with open(os.environ[VARIABLE], "rb") as journal:
            journal.seek(self._taken_bytes)
            entries = journal.read().split(b"\0")
        entries.pop()  # What follows the last zero byte is empty, or is still being written.
        self._taken_bytes += sum(len(entry) + 1 for entry in entries)
        return [os.fsdecode(entry) for entry in entries]


def is_fleeting(name: str) -> bool:
    """Whether a name is of a variable that is new in each run, or of a file in a cache.

    A cached file was made from other files, and may be removed at any time.
    """
    if name.startswith(dependencies.VARIABLE):
        return is_per_run(name.removeprefix(dependencies.VARIABLE))
    path = name.removeprefix(dependencies.WRITTEN)
    return any(path.startswith(f"{folder}/") for folder in _cache_folders())


def _cache_folders() -> list[str]:
    folders = [platformdirs.user_cache_dir()]
    folders += [os.path.expanduser(folder) for folder in _CACHE_FOLDERS]
    for variable in _CACHE_VARIABLES:
        if os.environ.get(variable):
            folders.append(os.path.abspath(os.environ[variable]))
    return folders
