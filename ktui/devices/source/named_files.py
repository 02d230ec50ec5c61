"""The files that a kernel's flags name. The compiler reads them where they lie, so a study keeps only their hashes."""

import contextlib
import functools
import glob
import itertools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence

from ktui.core.problem.kernel import PLACEHOLDER, C
from ktui.core.problem.program import Program
from ktui.devices.compile_cache import digest
from ktui.devices.source.read_sources import LINKED_NAME, collect_includes, find_header, included, read_source
from ktui.formats.edits import file_digest

SOURCE = re.compile(r".*\.(?:c|cc|cpp|cxx|cu|h|hh|hpp|cuh)")
LINKED = re.compile(f"/{LINKED_NAME.pattern}", re.IGNORECASE)
READ_FROM = ("-include", "-imacros", "-fprofile-use", "-fauto-profile", "-fplugin", "-specs", "--version-script", "-T")
"""With LINKED, what the compiler reads. Another file that a flag names may be its output, such as a linker map."""
HEADER_FOLDERS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
MORE_FLAGS = ("@", "--options-file", "-optf")
HEADER_PATHS, LIBRARY_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"), ("LIBRARY_PATH", "LD_LIBRARY_PATH")
SYSTEM = re.compile(r"/(?:usr/)?(?:lib(?:32|64)?|s?bin|include|local/cuda[^/]*)(?:/|$)|.*-packages/")


def named_files(program: Program, installed: bool = True) -> list[str]:
    """Those that are named by a full path, and the headers that they and the kernel reach through such folders.

    With `installed`, also those that are found through CPATH, LIBRARY_PATH and their like.
    """
    flags = [flag for launch in program.launches for flag in launch.flags]
    paths, words = list[str](), _words(flags)
    while more := [path for name in _values(words, MORE_FLAGS) for path in _matching(name) if path not in paths]:
        paths += more
        words += _words([flag for path in more for flag in _flags_in(path)])
    libraries = [
        name for each in _values(words, ["-l"]) for name in (f"lib{each}.so", f"lib{each}.a", each.lstrip(":"))
    ]
    names = [*filter(LINKED.fullmatch, words), *_values(words, READ_FROM)]
    on_host = any(isinstance(launch, C) for launch in program.launches)
    places = [*_values(words, ["-L", "-rpath"]), *_folders_in(LIBRARY_PATHS if on_host and installed else ())]
    names += [os.path.join(folder, library) for folder in places for library in libraries]
    paths += with_their_libraries([path for name in names for path in _matching(name) if path not in program.files])
    paths += _compiler_scripts() if on_host else []

    folders = list(
        filter(
            os.path.isabs,
            [*_values(words, HEADER_FOLDERS), *_folders_in(HEADER_PATHS if on_host and installed else ())],
        )
    )
    wanted = {quoted or angled for text in program.files.values() for quoted, angled, _ in included(text)}
    reached = [*filter(SOURCE.fullmatch, paths), *(p for name in sorted(wanted) for p in find_header(name, folders))]
    own_folders = [folder for launch in program.launches for folder in launch.includes]
    collect_includes(reached, [*own_folders, *folders], headers := dict[str, str]())
    return list(
        dict.fromkeys([*paths, *headers, *(named_files(program.reference, installed) if program.reference else ())])
    )


def installed_files(program: Program) -> dict[str, str]:
    """By their names, hashes of the files that are found only through the environment's search paths."""
    named, by_name = set(named_files(program, installed=False)), dict[str, list[str]]()
    for path in (path for path in named_files(program) if path not in named):
        by_name.setdefault(os.path.basename(path), []).append(path)
    return {name: files_digest(paths)[:12] for name, paths in by_name.items()}


def with_their_libraries(paths: list[str]) -> list[str]:
    """These files, and the libraries that the shared ones among them load, except the system's."""
    shared = [path for path in paths if re.search(r"\.so[.\d]*$", path)]
    if not shared or not shutil.which("ldd"):
        return paths
    listed = subprocess.run(["ldd", *shared], stdin=subprocess.DEVNULL, capture_output=True).stdout
    loaded = map(os.path.normpath, re.findall(r"(?m)^\t(?:.* => )?(/.*) \(0x", os.fsdecode(listed)))
    return list(dict.fromkeys([*paths, *(path for path in loaded if not SYSTEM.match(path))]))


def files_digest(paths: Sequence[str]) -> str:
    """A hash of the files' present contents; empty where there are none."""
    hashes = [_cached_digest(path, os.stat(path).st_ctime_ns) for path in paths if os.path.isfile(path)]
    return digest(hashes) if paths else ""


@functools.lru_cache(maxsize=4096)
def _cached_digest(path: str, changed_ns: int) -> str:
    return file_digest(path)


def _folders_in(variables: Sequence[str]) -> list[str]:
    return [path for name in variables for path in os.environ.get(name, "").split(":") if not SYSTEM.match(path)]


def _compiler_scripts() -> Iterator[str]:
    """The scripts that $CC and $CXX name. An edit to one does not show in the compiler's version."""
    for word in f"{os.environ.get('CC', '')} {os.environ.get('CXX', '')}".split():
        if os.path.isfile(path := os.path.abspath(shutil.which(word) or word)) and not SYSTEM.match(path):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                yield from [path] * (file.read(2) == b"#!")


def _words(flags: Sequence[str]) -> list[str]:
    return [part for flag in flags for part in re.split("[,=]", flag)]


def _values(words: Sequence[str], options: Sequence[str]) -> Iterator[str]:
    for word, after in itertools.pairwise([*words, ""]):
        yield from (word.removeprefix(option) or after for option in options if word.startswith(option))


def _matching(name: str) -> list[str]:
    """The files that a full path stands for, whatever the values of the knobs in it."""
    pattern = PLACEHOLDER.sub("*", glob.escape(name))
    return sorted(filter(os.path.isfile, glob.glob(pattern))) if os.path.isabs(name) else []


def _flags_in(path: str) -> list[str]:
    try:
        return shlex.split(read_source(path))
    except ValueError:  # The compiler will say what is wrong with it.
        return []
