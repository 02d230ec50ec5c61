"""Generating the source text for one schedule: the user's files, with the knobs defined as macros."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ktui.core.name_lookup import declarations, definitions
from ktui.core.problem.kernel import SourceLaunch
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields, defines
from ktui.devices import compile_cache
from ktui.devices.source.read_sources import INCLUDE

KNOB_COPY, OVERRIDE = "KTUI_KNOB_", "KTUI_VALUE_"
"""Prefixes of the macros that pass one schedule's values into the headers, which all schedules share."""
LAYOUT = 2
FLOAT_LITERAL = re.compile(r"[(\s-]*(?:\d*\.\d*|\d+(?=[eE]))(?:[eE][-+]?\d+)?([fF]?)[)\s]*")
_BRANCH_END = re.compile(r"[ \t]*#[ \t]*(?:else|elif|endif)(?!.*\\$)")


class Source(NamedTuple):
    """One launch of one schedule, ready to compile."""

    launch: SourceLaunch
    """With values in place of the knobs and shape fields in `function` and `flags`."""
    text: str
    macros: Config
    include_folders: tuple[str, ...]
    digest: str
    """A hash of the source and the user's headers; with the text and the flags it makes a cache key."""


@dataclass(frozen=True)
class Unit:
    """One launch's source, with its headers laid out in the cache."""

    launch: SourceLaunch
    text: str
    include_folders: tuple[str, ...] = ()
    """For -I: copies, in the cache, of the source's folder and the launch's include folders."""
    digest: str = ""
    files: Mapping[str, str] = field(default_factory=dict)
    """The source and the headers as the user wrote them, by path."""
    overrides: Sequence[str] = ()
    """The `overrides` of all the program's launches, since they share headers."""

    def source(self, config: Config, fields: Fields, declared: Collection[str] = ()) -> Source:
        """The complete source of a schedule. Line numbers in messages are those of the user's file.

        Macros are undefined around each library header, which a knob named `T` or `N` would otherwise break. A knob
        among `declared` is kept from the user's headers too, and is no macro at all where the source file declares it.
        """
        values, own = {**fields, **config}, {self.launch.source: self.text}
        wanted = list(config) if self.launch.defines is None else self.launch.defines
        declared = [name for name in declared if self.launch.defines is None]
        unwanted = {*self.overrides, *(name for name in declared if any(declarations(name, own, calls=True)))}
        macros = {name: values[name] for name in wanted if name not in unwanted}
        local = {name: value for name, value in macros.items() if name in declared}

        def hidden_around(header: str) -> tuple[str, str]:
            is_users = any(os.path.isfile(os.path.join(folder, header)) for folder in self.include_folders)
            hidden = local if is_users else macros
            return "".join(f"#undef {name}\n" for name in hidden), defines(hidden)

        extra = {f"{KNOB_COPY}{name}": macros[name] for name in macros if name not in local and len(self.files) > 1}
        extra |= {f"{OVERRIDE}{name}": values[name] for name in self.overrides}
        name = Path(self.launch.source).name.replace("\\", "_").replace('"', "_")
        text = f'{defines(extra | macros)}#line 1 "{name}"\n{_around_includes(self.text, hidden_around)}\n'
        return Source(self.launch.specialised(config, fields), text, macros, self.include_folders, self.digest)


def units(program: Program) -> list[Unit]:
    """Lay the program's files out in the cache, as they lay on the user's disk."""
    if not program.launches:
        return []
    folders = [[os.path.dirname(launch.source), *launch.includes] for launch in program.launches]
    overrides = sorted({name for launch in program.launches for name in launch.overrides})
    key = compile_cache.digest("sources", LAYOUT, program.files, program.knobs, folders, overrides)

    def fill(root: Path) -> None:
        for path, text in program.files.items():
            copy = root / os.path.normpath(f"/{path}").lstrip("/")  # A study's paths must not lead out of the cache.
            copy.parent.mkdir(parents=True, exist_ok=True)
            nearby = [os.path.dirname(path), *(name for names in folders for name in names)]
            copy.write_text(_header_text(_overridden(text, overrides), nearby, program), encoding="utf-8")

    root, sources = compile_cache.entry(key, fill), {launch.source for launch in program.launches}
    return [
        Unit(
            launch,
            _overridden(program.files[launch.source], overrides),
            tuple(f"{root}{name}" for name in names),
            compile_cache.digest(key, names),
            {path: text for path, text in program.files.items() if path == launch.source or path not in sources},
            overrides,
        )
        for launch, names in zip(program.launches, folders, strict=True)
    ]


def _overridden(text: str, names: Sequence[str]) -> str:
    """`text` with the schedule's value in place of its own, for each of these macros and constants."""
    for name in names:
        for found in reversed(list(definitions(name, {"": text}))):
            line_ends = "".join(re.findall(r"\\?\n", text[found.start : found.end]))
            value = f"{OVERRIDE}{name}"
            if literal := FLOAT_LITERAL.fullmatch(found.value):  # A whole number would make `X / 4` round down.
                value = f"(({'float' if literal[1] else 'double'})({value}))"
            text = f"{text[: found.start]} {value} {line_ends}{text[found.end :]}"
    return text


def _header_text(text: str, folders: Sequence[str], program: Program) -> str:
    """A user's header, in a form that serves every schedule."""
    # NVRTC has no push_macro, so each schedule's source keeps a spare copy of its values.
    hide = "".join(f"#ifdef {KNOB_COPY}{knob}\n#undef {knob}\n#endif\n" for knob in program.knobs)
    restore = "".join(f"#ifdef {KNOB_COPY}{knob}\n#define {knob} {KNOB_COPY}{knob}\n#endif\n" for knob in program.knobs)

    def hidden_around(header: str) -> tuple[str, str]:
        is_users = any(os.path.abspath(os.path.join(folder, header)) in program.files for folder in folders)
        return ("", "") if is_users else (hide, restore)

    return _around_includes(text, hidden_around)


def _around_includes(text: str, surround: Callable[[str], tuple[str, str]]) -> str:
    """`text` with the lines that `surround` gives before and after each #include, and its line numbers as they were."""
    lines, grown = text.split("\n"), False
    for number, line in enumerate(lines, 1):
        header = INCLUDE.match(line)
        before, after = surround(header[1] or header[2]) if header and not header[3] else ("", "")
        if header and before:
            lines[number - 1] = f"{before}#line {number}\n{header[0]}\n{after}#line {number}\n{line[header.end() :]}"
            grown = True
        elif grown and _BRANCH_END.match(line):
            # In a branch that is not taken, the added lines count and their #line does not.
            lines[number - 1] += f"\n#line {number + 1}"
    return "\n".join(lines)
