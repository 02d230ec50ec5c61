"""Generates one schedule's source text: the user's files, with the knobs defined as macros."""

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ktui.core.name_lookup import code_only, declarations, definitions, directives
from ktui.core.problem.kernel import OpenCL, SourceLaunch
from ktui.core.problem.program import Program
from ktui.core.problem.source_string import VALUE_MACRO
from ktui.core.schedule import Config, Fields, defines
from ktui.devices import compile_cache
from ktui.devices.source.read_sources import INCLUDE, forced_headers, header_among, included

KNOB_COPY = "KTUI_KNOB_"
"""Prefix of a spare copy of a knob's macro, from which a header can restore the macro."""
TAKEN_OVER = "KTUI_OWN_"
"""Prefix of a mark that the source has redefined a knob's macro, so that ktui leaves it alone."""
LAYOUT = 4
"""Part of the cache key. Raise it when the text of the copied headers changes."""
FLOAT_LITERAL = re.compile(r"[(\s-]*(?:\d*\.\d*|\d+(?=[eE]))(?:[eE][-+]?\d+)?([fF]?)[)\s]*")
QUOTED_FILE = re.compile(r'\s*(R"(\w*)\().*(\)\2";?)\s*', re.DOTALL)
OWN_MACRO = re.compile(r"\s*#\s*(?:define|undef)\s+(\w+)")


class Source(NamedTuple):
    """One launch of one schedule, ready to compile."""

    launch: SourceLaunch
    """With values in place of the knobs and shape fields in `function` and `flags`."""
    text: str
    macros: Config
    include_folders: tuple[str, ...]
    digest: str
    """A hash of the source and the user's headers. With the text and flags it is a cache key."""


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
    preamble: str = ""
    """An #include for each `-include` of a user's header, which must come after the macros."""
    own_headers: Collection[str] = ()
    """The user's headers, as the preamble and the source name them. Any other is a library's."""
    redefined: Collection[str] = ()
    """The knobs that a source or a header may itself define or undefine."""

    def source(self, config: Config, fields: Fields, declared: Collection[str] = ()) -> Source:
        """The complete source of a schedule. Line numbers in messages are those of the user's file.

        Macros are undefined around each library header, which a knob named `T` or `N` would
        otherwise break. A knob among `declared` is kept from the user's headers too, and is no
        macro at all where the source file declares it.
        """
        if self.launch.defines is not None:
            declared = ()  # The user has said which knobs are macros.
        values = {**fields, **config}
        macros = {name: values[name] for name in self._macro_names(config, declared)}
        local = {name: value for name, value in macros.items() if name in declared}

        def hidden_around(header: str) -> tuple[str, str]:
            hidden = local if header in self.own_headers else macros
            hide = {name: f"#undef {name}\n" for name in hidden}
            restore = {name: defines({name: value}) for name, value in hidden.items()}
            before = _unless_taken_over(hide, self.redefined)
            after = _unless_taken_over(restore, self.redefined)
            return before, after

        extra = {}
        if len(self.files) > 1:
            for name, value in macros.items():
                if name not in local:
                    extra[f"{KNOB_COPY}{name}"] = value
        for name in self.overrides:
            extra[f"{VALUE_MACRO}{name}"] = values[name]

        preamble = _with_knobs_hidden(self.preamble, hidden_around, self.redefined)
        first_line = _first_line(Path(self.launch.source).name)
        body = _with_knobs_hidden(self.text, hidden_around, self.redefined)
        return Source(
            launch=self.launch.specialised(config, fields),
            text=f"{defines(extra | macros)}{preamble}{first_line}{body}\n",
            macros=macros,
            include_folders=self.include_folders,
            digest=self.digest,
        )

    def _macro_names(self, config: Config, declared: Collection[str]) -> list[str]:
        """The knobs and shape fields that become macros."""
        unwanted = set(self.overrides)
        source_file = {self.launch.source: self.text}
        for name in declared:
            if any(declarations(name, source_file, calls=True)):
                unwanted.add(name)
        wanted = list(config) if self.launch.defines is None else self.launch.defines
        return [name for name in wanted if name not in unwanted]


def units(program: Program) -> list[Unit]:
    """A unit for each launch. This copies the program's files into the cache, in their own tree."""
    if not program.launches:
        return []
    folders = [[os.path.dirname(launch.source), *launch.includes] for launch in program.launches]
    overrides = sorted({name for launch in program.launches for name in launch.overrides})
    key = compile_cache.digest("sources", LAYOUT, program.files, program.knobs, folders, overrides)

    texts = {path: _overridden(text, overrides) for path, text in program.files.items()}
    if isinstance(program.launches[0], OpenCL):
        texts = {path: _unquoted(text) for path, text in texts.items()}
    redefined = _own_macros(texts.values()) & set(program.knobs)

    def write_copies(root: Path) -> None:
        all_folders = list(itertools.chain(*folders))
        for path, text in texts.items():
            own_headers = _own_headers(text, [os.path.dirname(path), *all_folders], texts)
            shared_text = _header_text(text, own_headers, program.knobs, redefined)
            copy = _copy_of(path, root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(_first_line(path) + shared_text, encoding="utf-8")

    root = compile_cache.entry(key, write_copies)
    sources = {launch.source for launch in program.launches}
    result = []
    for launch, own_folders in zip(program.launches, folders, strict=True):
        forced = forced_headers(launch, program.files)
        forced_copies = [str(_copy_of(path, root)) for path in forced.values()]
        other_sources = sources - {launch.source}
        text = texts[launch.source]
        unit = Unit(
            launch=_without_options(launch, forced),
            text=text,
            include_folders=tuple(f"{root}{folder}" for folder in own_folders),
            digest=compile_cache.digest(key, own_folders),
            files={path: file for path, file in program.files.items() if path not in other_sources},
            overrides=overrides,
            preamble="".join(f'#include "{copy}"\n' for copy in forced_copies),
            own_headers={*forced_copies, *_own_headers(text, own_folders, texts)},
            redefined=redefined,
        )
        result.append(unit)
    return result


def _copy_of(path: str, root: Path) -> Path:
    """Where a file's copy lies under `root`. No `..` in a study's paths can lead out of it."""
    return root / os.path.normpath(f"/{path}").lstrip("/")


def _without_options(launch: SourceLaunch, positions: Collection[int]) -> SourceLaunch:
    """A launch without the flags at these positions, and without the value after each."""
    dropped = {*positions, *(position + 1 for position in positions)}
    flags = [flag for position, flag in enumerate(launch.flags) if position not in dropped]
    return structs.replace(launch, flags=flags)


def _own_macros(texts: Iterable[str]) -> set[str]:
    """The names that these sources #define or #undef."""
    names = set()
    for text in texts:
        for directive in directives(text):
            found = OWN_MACRO.match(directive.text)
            if found:
                names.add(found[1])
    return names


def _first_line(path: str) -> str:
    """A #line directive, so that the compiler's messages name and quote the user's own file."""
    return '#line 1 "{}"\n'.format(re.sub(r'[\\"\n]', "_", path))


def _unquoted(text: str) -> str:
    """The code in a file that is one C++ raw string, as OpenCL kernels often are. Others stay."""
    found = QUOTED_FILE.fullmatch(code_only(text))
    if not found:
        return text
    return text[: found.start(1)] + text[found.end(1) : found.start(3)] + text[found.end(3) :]


def _overridden(text: str, names: Sequence[str]) -> str:
    """`text` with a VALUE_MACRO in place of its own value for each of these names."""
    for name in names:
        if re.search(rf"\b{VALUE_MACRO}{name}\b", text):
            continue  # The Python file that holds this source puts the value in.
        for found in reversed(list(definitions(name, {"": text}))):
            line_ends = "".join(re.findall(r"\\?\n", text[found.start : found.end]))
            value = f"{VALUE_MACRO}{name}"
            # A whole number would make `X / 4` round down.
            literal = FLOAT_LITERAL.fullmatch(found.value)
            if literal:
                float_type = "float" if literal[1] else "double"
                value = f"(({float_type})({value}))"
            text = f"{text[: found.start]} {value} {line_ends}{text[found.end :]}"
    return text


def _own_headers(text: str, folders: Sequence[str], files: Collection[str]) -> set[str]:
    """The names in a source's #includes that lead to one of the user's `files`."""
    own = set()
    for quoted, angled, _ in included(text):
        name = quoted or angled
        if any(header_among(files, name, folder) for folder in folders):
            own.add(name)
    return own


def _header_text(
    text: str, own_headers: Collection[str], knobs: Sequence[str], redefined: Collection[str]
) -> str:
    """A user's header, in a form that serves every schedule."""
    # NVRTC has no push_macro, so each schedule's source keeps a spare copy of its values.
    hide = {knob: f"#ifdef {KNOB_COPY}{knob}\n#undef {knob}\n#endif\n" for knob in knobs}
    restore = {
        knob: f"#ifdef {KNOB_COPY}{knob}\n#define {knob} {KNOB_COPY}{knob}\n#endif\n"
        for knob in knobs
    }
    around = _unless_taken_over(hide, redefined), _unless_taken_over(restore, redefined)
    return _with_knobs_hidden(
        text, lambda header: ("", "") if header in own_headers else around, redefined
    )


def _unless_taken_over(lines: Mapping[str, str], redefined: Collection[str]) -> str:
    """Each knob's lines, to take effect only while its macro is still the schedule's."""
    parts = []
    for knob, text in lines.items():
        if knob in redefined:
            parts.append(f"#ifndef {TAKEN_OVER}{knob}\n{text}#endif\n")
        else:
            parts.append(text)
    return "".join(parts)


def _with_knobs_hidden(
    text: str, surround: Callable[[str], tuple[str, str]], redefined: Collection[str]
) -> str:
    """`text` with the lines that `surround` gives for a header before and after its #include.

    A TAKEN_OVER mark goes before each redefinition of a knob. #line directives keep the line
    numbers as they were.
    """
    parts = []
    copied_to = 0
    last_line = 1
    has_grown = False
    for directive in directives(text):
        gap = text[copied_to : directive.start]
        written = text[directive.start : directive.end]
        first_line = last_line + gap.count("\n")
        last_line = first_line + written.count("\n")
        copied_to = directive.end

        before = ""
        after = ""
        header = INCLUDE.match(directive.text)
        macro = OWN_MACRO.match(directive.text)
        if header and not header[3]:
            before, after = surround(header[1] or header[2])
        elif macro and macro[1] in redefined:
            before = f"#define {TAKEN_OVER}{macro[1]}\n"

        parts.append(gap)
        if before:
            parts.append(f"{before}#line {first_line}\n")
            has_grown = True
        parts.append(written)
        # In a branch that is not taken, the added lines count and their #line does not.
        ends_branch = directive.word.startswith(("el", "endif"))
        if after or (has_grown and ends_branch):
            parts.append(f"\n{after}#line {last_line + 1}")
    parts.append(text[copied_to:])
    return "".join(parts)
