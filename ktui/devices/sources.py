"""From the user's files to the text that a compiler gets."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from ktui.core.errors import InputError, did_you_mean
from ktui.core.kernel import C, Cuda, OpenCL
from ktui.core.problem import Problem
from ktui.core.program import Program
from ktui.core.schedule import Config, defines
from ktui.devices import cache
from ktui.formats.text import read_text

SPARE = "KTUI_KNOB_"
MAX_SOURCE_BYTES = 64 * 2**20
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".cuh", ".inc", ".inl")
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>|(\w+))', re.MULTILINE)
_BRANCH_END = re.compile(r"[ \t]*#[ \t]*(?:else|elif|endif)(?!.*\\$)")


@dataclass(frozen=True)
class Unit:
    """One launch's source, ready to compile."""

    launch: C | Cuda | OpenCL
    text: str
    include_folders: tuple[str, ...]
    """For -I: copies, in the cache, of the source's folder and the launch's include folders."""
    digest: str
    """Of the source and every header of the user's; with the flags and the schedule it makes a cache key."""
    has_headers: bool = False

    def generate(self, config: Config) -> str:
        """The complete source of a schedule. Line numbers in messages are those of the user's file.

        The knobs are undefined around each library header, which a knob named `T` or `N` would otherwise break.
        """
        name = Path(self.launch.source).name.replace("\\", "_").replace('"', "_")
        spares = defines({f"{SPARE}{knob}": value for knob, value in config.items()}) if self.has_headers else ""
        body = _hiding_knobs(self.text, list(config), defines(config), self._is_users)
        return f'{spares}{defines(config)}#line 1 "{name}"\n{body}\n'

    def _is_users(self, header: str) -> bool:
        return any(os.path.isfile(os.path.join(folder, header)) for folder in self.include_folders)


def read_program(problem: Problem) -> Program:
    """Read the kernel's sources, and every header of the user's that they can reach."""
    folder = problem.folder or Path.cwd()
    launches, files = [], dict[str, str]()
    for launch in problem.launches:
        if not isinstance(launch, C | Cuda | OpenCL):
            continue
        source = os.path.abspath(folder / os.path.expanduser(launch.source))
        if not os.path.isfile(source):
            nearby = [path.name for path in Path(source).parent.glob(f"*{Path(source).suffix}")]
            hint = did_you_mean(Path(source).name, nearby) or "Its path is relative to the problem file."
            raise InputError(f"The kernel's source file {source} does not exist. {hint}")
        flags, named = _split_include_flags(launch.flags)
        includes = tuple(os.path.abspath(folder / name) for name in (*launch.includes, *named))
        launches.append(structs.replace(launch, source=source, includes=includes, flags=flags))
        forced = [flags[i + 1] for i, flag in enumerate(flags[:-1]) if flag in ("-include", "--pre-include")]
        search = (os.path.dirname(source), *includes)
        _collect([source, *(path for name in forced for path in _find(name, search))], search, files)
    return Program(launches, files, sorted(problem.knobs) if launches else [])


def units(program: Program) -> list[Unit]:
    """Lay the program's files out in the cache, as they lay on the user's disk."""
    if not program.launches:
        return []
    folders = [[os.path.dirname(launch.source), *launch.includes] for launch in program.launches]
    key = cache.digest("sources", program.files, program.knobs, folders)

    def fill(root: Path) -> None:
        for path, text in program.files.items():
            copy = root / os.path.normpath(f"/{path}").lstrip("/")  # A study's paths must not lead out of the cache.
            copy.parent.mkdir(parents=True, exist_ok=True)
            nearby = [os.path.dirname(path), *(name for names in folders for name in names)]
            copy.write_text(_header_text(text, nearby, program), encoding="utf-8")

    root, has_headers = cache.entry(key, fill), len(program.files) > 1
    return [
        Unit(
            launch,
            program.files[launch.source],
            tuple(f"{root}{name}" for name in names),
            cache.digest(key, names),
            has_headers,
        )
        for launch, names in zip(program.launches, folders, strict=True)
    ]


def read_source(path: str) -> str:
    return read_text(path, MAX_SOURCE_BYTES)


def _header_text(text: str, folders: Sequence[str], program: Program) -> str:
    """A user's header, in a form that serves every schedule."""

    def is_users(header: str) -> bool:
        return any(os.path.abspath(os.path.join(folder, header)) in program.files for folder in folders)

    # NVRTC has no push_macro, so each schedule's source keeps a spare copy of its values.
    restore = "".join(f"#ifdef {SPARE}{knob}\n#define {knob} {SPARE}{knob}\n#endif\n" for knob in program.knobs)
    return _hiding_knobs(text, program.knobs, restore, is_users)


def _hiding_knobs(text: str, knobs: Sequence[str], restore: str, is_users: Callable[[str], bool]) -> str:
    """`text` with the knobs undefined around each library header, and its line numbers as they were."""
    hide, lines, grown = "".join(f"#undef {knob}\n" for knob in knobs), text.split("\n"), False
    for number, line in enumerate(lines, 1):
        header = INCLUDE.match(line)
        if header and not header[3] and not is_users(header[1] or header[2]):
            lines[number - 1] = f"{hide}#line {number}\n{header[0]}\n{restore}#line {number}\n{line[header.end() :]}"
            grown = True
        elif grown and _BRANCH_END.match(line):
            # In a branch that is not taken, the added lines count and their #line does not.
            lines[number - 1] += f"\n#line {number + 1}"
    return "\n".join(lines)


def _collect(paths: list[str], search: Sequence[str], files: dict[str, str]) -> None:
    seen, size = set(), sum(map(len, files.values()))
    while paths:
        if (path := paths.pop()) in seen:
            continue
        seen.add(path)
        files[path] = read_source(path)
        if (size := size + len(files[path])) > MAX_SOURCE_BYTES:
            raise InputError(f"The kernel's sources and headers pass {MAX_SOURCE_BYTES >> 20} MiB, the limit.")
        nearby = (os.path.dirname(path), *search)
        for quoted, angled, computed in INCLUDE.findall(files[path]):
            if computed:  # A macro, perhaps a knob, names the header: any of them may be meant.
                paths += (str(p) for f in nearby for p in sorted(Path(f).glob("[!.]*")) if p.suffix in HEADER_SUFFIXES)
            else:
                paths += _find(quoted or angled, nearby)


def _find(name: str, folders: Sequence[str]) -> Iterator[str]:
    return (path for folder in folders if os.path.isfile(path := os.path.abspath(os.path.join(folder, name))))


def _split_include_flags(given: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    flags, folders, words = [], [], iter(given)
    for word in words:
        if word.startswith("-I"):
            folders.append(word[2:] or next(words, "."))
        else:
            flags.append(word)
    return tuple(flags), folders
