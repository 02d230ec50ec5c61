"""Reading the files that a command's revision depends on, and noticing when they are no longer as they were read."""

import functools
import glob
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ktui.core.errors import InputError, did_you_mean
from ktui.core.formatting import listing
from ktui.core.problem.command import Command, filled, placeholders
from ktui.core.problem.problem import Problem
from ktui.core.problem.program import Program
from ktui.devices.source.read_sources import MAX_SOURCE_BYTES, read_source
from ktui.formats.files import full_path

MAX_FILES = 20_000
_FORTRAN_SUFFIXES = (".f", ".for", ".f90", ".f95", ".f03", ".f08", ".cuf")
_CODE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".cl", ".rs", ".jl", ".py", ".sh", *_FORTRAN_SUFFIXES)
_FORTRAN_MODULE = re.compile(r"^[ \t]*module[ \t]+\w", re.IGNORECASE | re.MULTILINE)
_MODULES_PLACED = re.compile(r"\b(?:cmake|meson|fpm)\b|(?:-J|-module(?:-dir)?|\bcd|-C) *\{out\}")
OWN_NAMES = ("out", "device")


def read_program(problem: Problem) -> Program:
    command = problem.launches[0]
    assert isinstance(command, Command)
    folder, files, size = full_path(problem.folder or Path.cwd()), dict[str, str](), 0
    if "out" in (*problem.knobs, *problem.sizes[0].fields):
        raise InputError("In a ktui.Command, {out} is the build's folder. Give the knob or field `out` another name.")
    if "device" in placeholders(*command.build) - {*problem.knobs, *problem.sizes[0].fields}:
        raise InputError("A build serves every device, so {device} can only be in `run`.")
    for path in _listed(command.sources, folder) if command.sources else _named(command, folder):
        files[path] = _contents(path)
        if (size := size + len(files[path])) > MAX_SOURCE_BYTES or len(files) > MAX_FILES:
            limits = f"{MAX_SOURCE_BYTES >> 20} MiB of text or {MAX_FILES:,} files, the limit"
            raise InputError(f"The command's `sources` pass {limits}. Name only those that you edit.")
    return Program(files=files, command=command, folder=folder, warnings=_warnings(problem, command, files))


def _warnings(problem: Problem, command: Command, files: dict[str, str]) -> list[str]:
    known, used = [*problem.knobs, *problem.sizes[0].fields, *OWN_NAMES], placeholders(*command.texts)
    found = [
        f"{{{name}}} in the command is no knob or shape field, and stays as it is. {did_you_mean(name, known)}"
        for name in sorted(used.difference(known))
    ]
    unused = [name for name, values in problem.knobs.items() if len(values) > 1 and name not in used]
    found += [f"The knob {name} changes nothing: neither `build` nor `run` has {{{name}}}." for name in unused]
    if len(problem.sizes) > 1 and used.isdisjoint(problem.sizes[0].fields):
        found.append("Every shape runs the same command: neither `build` nor `run` names a field of the shapes.")
    if not command.sources and (command.build or not files):
        found.append("The command has no `sources`, so an edit may go unnoticed, and its old results be kept.")
    has_modules = any(_FORTRAN_MODULE.search(files[path]) for path in files if path.lower().endswith(_FORTRAN_SUFFIXES))
    if has_modules and command.builds_apart and not any(map(_MODULES_PLACED.search, command.build)):
        found.append(
            "Fortran compilers write .mod files to the current folder, where one schedule's build may read another's. "
            "Pass -J{out} (or -module {out}), and delete any that lie there."
        )
    return found


def changed_sources(program: Program) -> list[str]:
    """The program's files that now differ from its copies of them."""

    def differs(path: str, text: str) -> bool:
        try:
            return _contents(path) != text
        except (InputError, OSError):
            return True

    return [path for path, text in program.files.items() if differs(path, text)]


def edited_during_search(paths: Sequence[str]) -> InputError:
    return InputError(
        f"{listing([os.path.basename(path) for path in paths], 5)} changed during the search, and a command is built "
        "from the files as they are. Run it again to tune the new revision. If the build writes that file, take it "
        "out of `sources`."
    )


def _listed(sources: Sequence[str], folder: str) -> Iterator[str]:
    for source in sources:
        exact = os.path.join(folder, pattern := os.path.expanduser(source))
        matches = [exact] if os.path.exists(exact) else _glob(pattern, folder)
        paths = [path for match in matches for path in (_inside(match) if os.path.isdir(match) else [match])]
        if not (files := [path for path in paths if os.path.isfile(path) and "__pycache__" not in path]):
            hint = did_you_mean(source, sorted(os.listdir(folder))[:1000])
            raise InputError(f"`sources` names {source}, which matches no file in {folder}. {hint}")
        yield from map(full_path, files)


def _inside(folder: str) -> list[str]:
    """A folder's contents, less the build folders that Cargo and Meson tag as caches."""
    paths = _glob("**", folder)
    caches = tuple(os.path.dirname(path) + os.sep for path in paths if os.path.basename(path) == "CACHEDIR.TAG")
    return [path for path in paths if not path.startswith(caches)]


def _glob(pattern: str, folder: str) -> list[str]:
    return sorted(os.path.join(folder, name) for name in glob.glob(pattern, root_dir=folder, recursive=True))


def _named(command: Command, folder: str) -> Iterator[str]:
    """Without `sources`: the programs and scripts that nothing builds, and the source files that the build names."""
    for text in command.build or [command.run]:
        words = filled(text, {})
        for at, word in enumerate(words):
            is_code = word.lower().endswith(_CODE_SUFFIXES) or at == 0
            if is_code and words[at - 1] != "-o" and os.path.isfile(path := os.path.join(folder, word)):
                yield full_path(path)


def _contents(path: str) -> str:
    """A file's text, or a hash of a file that is not text."""
    stat = os.stat(path)
    return _read(path, stat.st_ctime_ns, stat.st_size)


@functools.lru_cache(maxsize=MAX_FILES)
def _read(path: str, changed_ns: int, size: int) -> str:
    try:
        return read_source(path)
    except InputError:
        with open(path, "rb") as file:
            return f"(not text; SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()})\n"
