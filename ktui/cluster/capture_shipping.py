"""Sending a captured kernel's inputs and source to a node that does not see them.

The node keeps its copies in a mirror: a folder that stands for the root of the engine's file
system. The files thus lie to one another as they did, which is how a capture finds its source.
"""

import hashlib
import os
from pathlib import Path

from msgspec import Struct

from ktui.core.errors import InputError
from ktui.core.problem.autotuned import captured_functions
from ktui.core.problem.problem import Problem


class FileStamp(Struct, frozen=True):
    """What tells a node whether it has the same file."""

    size: int
    digest: str = ""
    """Empty for a file of inputs, whose name is a hash of what it holds."""


CapturedFiles = dict[str, FileStamp]


def list_captured(problem: Problem) -> CapturedFiles:
    """The files that a captured kernel needs, by path. Empty for any other kernel."""
    files = {}
    for function in captured_functions(problem.launches):
        function.describe()
        index, *sources = map(Path, function.paths())
        for path in filter(Path.is_file, index.parent.iterdir()):
            files[str(path)] = FileStamp(path.stat().st_size)
        for path in filter(Path.is_file, [index, *sources]):
            files[str(path)] = FileStamp(path.stat().st_size, _digest(path))
    return files


def read_chunk(path: str, offset: int, size: int) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)
    except OSError as error:
        raise InputError(f"Cannot send {path}: {error.strerror}. Capture again.") from None


def in_mirror(mirror: Path, path: str) -> Path:
    """Where a node keeps its copy of one of the engine's files or folders."""
    return mirror / Path(os.path.abspath(path)).relative_to("/")


def are_in_place(files: CapturedFiles) -> bool:
    """Whether this node sees all the files at their own paths, as on a shared file system."""
    return all(_matches(Path(path), stamp) for path, stamp in files.items())


def missing_from(mirror: Path, files: CapturedFiles) -> list[str]:
    return [path for path, stamp in files.items() if not _matches(in_mirror(mirror, path), stamp)]


def write_chunk(mirror: Path, path: str, offset: int, chunk: bytes) -> None:
    """Store a file's next chunk. The first replaces any earlier copy."""
    copy = in_mirror(mirror, path)
    copy.parent.mkdir(parents=True, exist_ok=True)
    with copy.open("ab" if offset else "wb") as file:
        file.write(chunk)


def _matches(path: Path, stamp: FileStamp) -> bool:
    try:
        if path.stat().st_size != stamp.size:
            return False
        return not stamp.digest or _digest(path) == stamp.digest
    except OSError:
        return False


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
