"""Reading a kernel's sources, and every header of the user's that they can reach."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise, starmap
from pathlib import Path
from typing import Protocol, cast

from msgspec import structs

from ktui.core.errors import InputError, did_you_mean
from ktui.core.name_lookup import definitions, directives
from ktui.core.problem.kernel import PLACEHOLDER, Kernel, SourceLaunch
from ktui.core.problem.problem import Problem
from ktui.core.problem.program import Program
from ktui.core.problem.source_string import VALUE_MACRO, at_python_lines
from ktui.devices import device_kind
from ktui.devices.source.launch_warnings import launch_warnings
from ktui.devices.source.string_sources import StringSources
from ktui.formats.files import full_path, read_text

MAX_SOURCE_BYTES = 64 * 2**20
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".cuh", ".inc", ".inl")
PATH_OPTIONS = ("-L", "@", "-isystem", "-iquote", "-idirafter", "-Wl,-rpath,", "-Wl,-rpath=")
LINKED_NAME = re.compile(
    r".*\.(?:c|cc|cpp|cxx|cu|f\d*|s|asm|o|a|so[.\d]*|ptx|cubin|lds?)", re.IGNORECASE
)
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>|(\w+))', re.MULTILINE)


class KindWithOwnBuild(Protocol):
    def read_program(self, problem: Problem) -> Program: ...


def read_program(problem: Problem) -> Program:
    """Take the copy of a problem's sources from which all of its schedules are built."""
    if problem.can.builds_itself:
        return cast(KindWithOwnBuild, device_kind(problem.kind)).read_program(problem)
    program = _read(problem, problem.launches)
    shapes = [shape.fields for shape in problem.sizes]
    warnings = [at_python_lines(text, program.strings) for text in launch_warnings(program, shapes)]
    program = structs.replace(program, warnings=warnings)
    if problem.reference_launches:
        return structs.replace(program, reference=_read(problem, problem.reference_launches))
    return program


def _read(problem: Problem, kernels: Sequence[Kernel]) -> Program:
    launches = []
    files: dict[str, str] = {}
    macros = set(problem.knobs)
    strings = StringSources(problem)
    for given in kernels:
        if not isinstance(given, SourceLaunch):
            continue
        if given.code is None:
            launch = _with_source_found(given, problem)
        else:
            launch = strings.take(given)
        launch = _with_full_paths(launch, problem)
        search = (os.path.dirname(launch.source), *launch.includes)
        roots = [launch.source]
        if launch.source in strings.texts:
            files[launch.source] = strings.texts[launch.source]
            roots = _included_paths(files[launch.source], search)
        for name in _forced_names(launch.flags).values():
            roots += find_header(name, search)
        collect_includes(roots, search, files)
        _check_overrides(launch, files)
        launches.append(launch)
        macros.update(launch.defines or ())
    return Program(launches, files, sorted(macros) if launches else [], strings=strings.places)


def _with_source_found(launch: SourceLaunch, problem: Problem) -> SourceLaunch:
    """A launch with the full path of its source file, which must exist."""
    folder = problem.folder or Path.cwd()
    source = Path(full_path(folder / os.path.expanduser(launch.source)))
    if not os.path.isfile(source):
        nearby = [path.name for path in source.parent.glob(f"*{source.suffix}")]
        hint = did_you_mean(source.name, nearby) or "Its path is relative to the problem file."
        raise InputError(f"The kernel's source file {source} does not exist. {hint}")
    return structs.replace(launch, source=str(source))


def _with_full_paths(launch: SourceLaunch, problem: Problem) -> SourceLaunch:
    """A launch with full paths in its options, and with its -I flags moved to `includes`."""
    folder = problem.folder or Path.cwd()
    flags, flag_folders = _split_include_flags(launch.flags)
    for path in (*flag_folders, *_forced_names(flags).values()):
        if any(name in problem.knobs for name in PLACEHOLDER.findall(path)):
            raise InputError(
                f"The path {path} in `flags` cannot depend on a knob. Use `#include KNOB` in the "
                "source."
            )
    includes = tuple(full_path(folder / name) for name in (*launch.includes, *flag_folders))
    flags = _anchored(flags, folder)
    return structs.replace(launch, includes=includes, flags=flags)


def _check_overrides(launch: SourceLaunch, files: dict[str, str]) -> None:
    for name in launch.overrides:
        is_put_in_by_python = VALUE_MACRO + name in files[launch.source]
        if not is_put_in_by_python and not any(definitions(name, files)):
            raise InputError(
                f"`overrides` names {name}, but {Path(launch.source).name} and its headers have no "
                "macro or constant of that name. Take it out of `overrides`."
            )


def read_source(path: str) -> str:
    return read_text(path, MAX_SOURCE_BYTES, is_source=True)


def collect_includes(paths: list[str], search: Sequence[str], files: dict[str, str]) -> None:
    """Read `paths`, and every header that they reach through `search`, into `files`."""
    seen: dict[str, str] = {}
    size = sum(map(len, files.values()))
    while paths:
        path = paths.pop()
        first = seen.get(os.path.normpath(path))
        if first:
            if not os.path.samefile(first, path):
                raise InputError(
                    f"{first} and {path} are different files only because of a symbolic link, "
                    "which ktui's copy of the sources does not keep. Include one of them by a "
                    "path without the link or without `..`."
                )
            continue
        seen[os.path.normpath(path)] = path
        files[path] = read_source(path)
        size += len(files[path])
        if size > MAX_SOURCE_BYTES:
            raise InputError(
                f"The kernel's sources and headers pass {MAX_SOURCE_BYTES >> 20} MiB, the limit."
            )
        paths += _included_paths(files[path], (os.path.dirname(path), *search))


def _included_paths(text: str, folders: Sequence[str]) -> list[str]:
    """The headers in these folders that a source's own #includes may mean."""
    paths: list[str] = []
    for quoted, angled, computed in included(text):
        if computed:  # A macro, perhaps a knob, names the header: any of them may be meant.
            paths += _all_headers(folders)
        else:
            paths += find_header(quoted or angled, folders)
    return paths


def _all_headers(folders: Sequence[str]) -> Iterator[str]:
    for folder in folders:
        for path in sorted(Path(folder).glob("[!.]*")):
            if path.suffix in HEADER_SUFFIXES:
                yield str(path)


def included(text: str) -> list[tuple[str, str, str]]:
    """The quoted name, the name in angle brackets or the macro of each #include."""
    lines = "\n".join(directive.text for directive in directives(text))
    return list(dict.fromkeys(INCLUDE.findall(lines)))


def find_header(name: str, folders: Sequence[str]) -> Iterator[str]:
    """The files so named.

    A path keeps a `..` that follows a symbolic link, so that it still leads to the file.
    """
    for folder in folders:
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            plain = os.path.abspath(path)
            yield plain if plain == full_path(path) else path


def forced_headers(launch: SourceLaunch, files: Collection[str]) -> dict[int, str]:
    """The path of each of the user's headers that an `-include` names, by the flag's position."""
    folders = (os.path.dirname(launch.source), *launch.includes)
    paths = {}
    for index, name in _forced_names(launch.flags).items():
        for folder in folders:
            found = header_among(files, name, folder)
            if found:
                paths[index] = found[-1]
                break
    return paths


def header_among(files: Collection[str], name: str, folder: str) -> list[str]:
    """Like `find_header`, but it looks among a program's files and not on the disk."""
    path = os.path.join(folder, name)
    return [spelling for spelling in (path, os.path.abspath(path)) if spelling in files]


def _forced_names(flags: Sequence[str]) -> dict[int, str]:
    return {
        index: name
        for index, (flag, name) in enumerate(pairwise(flags))
        if flag in ("-include", "--pre-include")
    }


def _anchored(flags: Sequence[str], folder: Path) -> tuple[str, ...]:
    """The flags, with each path that is relative to `folder` made full. No compiler runs there."""

    def anchored(before: str, flag: str) -> str:
        option = next((option for option in PATH_OPTIONS if flag.startswith(option)), "")
        is_path = (
            option
            or before in PATH_OPTIONS
            or (LINKED_NAME.fullmatch(flag) and not before.endswith("-include"))
        )
        name = flag.removeprefix(option)
        if is_path and name and not os.path.isabs(name) and os.path.exists(folder / name):
            return option + full_path(folder / name)
        return flag

    return tuple(starmap(anchored, pairwise(["", *flags])))


def _split_include_flags(given: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """The flags other than -I, and the folders that -I names."""
    flags = []
    folders = []
    words = iter(given)
    for word in words:
        if word.startswith("-I"):
            folders.append(word[2:] or next(words, "."))
        else:
            flags.append(word)
    return tuple(flags), folders
