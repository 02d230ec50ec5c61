"""The files that a kernel's flags name. The compiler reads them where they lie, so a study keeps only their hashes."""

import functools
import glob
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence

from ktui.core.problem.kernel import PLACEHOLDER
from ktui.core.problem.program import Program
from ktui.devices.compile_cache import digest
from ktui.devices.source.read_sources import INCLUDE, collect_includes, find_header, read_source
from ktui.formats.edits import file_digest

SOURCE = re.compile(r".*\.(?:c|cc|cpp|cxx|cu|h|hh|hpp|cuh)")
LINKED = re.compile(r"/.*\.(?:c|cc|cpp|cxx|cu|f\d*|s|asm|o|a|so[.\d]*|ptx|cubin|lds?)", re.IGNORECASE)
READ_FROM = ("-imacros", "-fprofile-use", "-fauto-profile", "-fplugin", "-specs", "--version-script", "-T")
"""With LINKED, what the compiler reads. Another file that a flag names may be its output, such as a linker map."""
HEADER_FOLDERS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
MORE_FLAGS = ("@", "--options-file", "-optf")


def named_files(program: Program) -> list[str]:
    """Those that are named by a full path, and the headers that they and the kernel reach through such folders."""
    flags = [flag for launch in program.launches for flag in launch.flags]
    paths = [path for name in _values(_words(flags), MORE_FLAGS) for path in _matching(name)]
    words = _words([*flags, *(flag for path in paths for flag in _flags_in(path))])
    libraries = [
        name for each in _values(words, ["-l"]) for name in (f"lib{each}.so", f"lib{each}.a", each.lstrip(":"))
    ]
    names = [*filter(LINKED.fullmatch, words), *_values(words, READ_FROM)]
    names += [os.path.join(folder, library) for folder in _values(words, ["-L"]) for library in libraries]
    paths += [path for name in names for path in _matching(name)]

    folders = list(filter(os.path.isabs, _values(words, HEADER_FOLDERS)))
    included = {quoted or angled for text in program.files.values() for quoted, angled, _ in INCLUDE.findall(text)}
    reached = [*filter(SOURCE.fullmatch, paths), *(p for name in sorted(included) for p in find_header(name, folders))]
    own_folders = [folder for launch in program.launches for folder in launch.includes]
    collect_includes(reached, [*own_folders, *folders], headers := dict[str, str]())
    return list(dict.fromkeys([*paths, *headers, *(named_files(program.reference) if program.reference else ())]))


def files_digest(paths: Sequence[str]) -> str:
    """A hash of the files' present contents; empty where there are none."""
    hashes = [_cached_digest(path, os.stat(path).st_ctime_ns) for path in paths if os.path.isfile(path)]
    return digest(hashes) if paths else ""


@functools.lru_cache(maxsize=4096)
def _cached_digest(path: str, changed_ns: int) -> str:
    return file_digest(path)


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
