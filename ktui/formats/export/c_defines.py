"""Exporting one shape's winner as the `#define` lines that the tuned source needs."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator

from ktui.core.errors import KtuiError
from ktui.core.name_lookup import Place, declarations, definitions, directives, is_conditional
from ktui.core.problem.command import PLACEHOLDER, Command, filled, placeholders
from ktui.core.problem.program import Program
from ktui.core.problem.source_string import VALUE_MACRO, at_python_lines
from ktui.core.schedule import Config, Fields, describe, source_text
from ktui.core.study.state import StudyState
from ktui.formats.export.c_text import c_comment, c_name, c_prefix, macro_value
from ktui.formats.export.winners import winners_document
from ktui.formats.recordings.provenance import shape_to_export

VERSION = 1
_DEFINITION = re.compile(r"(?<![^\s=])-D ?([\w{}]+)(?:=(\S*))?")


def write(state: StudyState, shape: str | None = None) -> str:
    key, _ = shape_to_export(state, shape, "A list of defines")
    problem = state.revision.problem
    fields = state.revision.fields[key]
    document = winners_document(state)
    winner = next((each for each in document["winners"] if each["shape"] == fields), None)
    if winner is None:
        raise KtuiError(
            f"There is no winner for {key}: no schedule has passed there, or all that did are "
            "ruled out."
        )
    where = f" at {describe(fields)}" if fields else ""
    notes = [
        f"Winner of {problem.name}{where} on {problem.device.name}, from ktui (defines format "
        f"{VERSION}).",
        f"{winner['median_ms']:.4g} ms {document['timing_source']}.",
        *document["warnings"],
        *override_notes(problem.program, winner["config"]),
        *_build_notes(problem.program, winner["config"], fields),
    ]
    macros = source_macros(problem.program, winner["config"], fields)
    lines = [c_comment(note) for note in notes]
    lines += [f"#define {name} {macro_value(value)}" for name, value in macros.items()]
    prefix = c_prefix(problem.name).upper()
    for name, value in winner["config"].items():
        if name not in macros:
            why = f"{name} is no macro in the source: pass this value, or write it there"
            lines.append(f"#define {prefix}_{c_name(name)} {macro_value(value)} {c_comment(why)}")
    return "\n".join(lines) + "\n"


def source_macros(program: Program, config: Config, fields: Fields) -> Config:
    """The knobs and shape fields that the source takes as macros.

    Defining any other could break it.
    """
    if program.command:
        return _command_macros(program.command, config, fields)
    if not program.launches:
        return config
    names: list[str] = []
    not_macros: set[str] = set()
    flags: list[str] = []
    for launch in program.launches:
        names += config if launch.defines is None else launch.defines
        for name in launch.overrides:
            if name in config and _is_own_macro(program, name):
                names.append(name)
            else:
                not_macros.add(name)
        flags += launch.flags
    if any(launch.defines is None for launch in program.launches):
        not_macros |= _declared_knobs(program, config)
    values = fields | config
    macros = {name: values[name] for name in names if name in values and name not in not_macros}
    return macros | _defined(flags, config, fields)


def override_notes(program: Program, config: Config) -> Iterator[str]:
    """What to do about each knob for which the source has a value that no #define can replace."""
    overrides = {name for launch in program.launches for name in launch.overrides}
    for name in filter(overrides.__contains__, config):
        for place in _own_places(program, name):
            where = at_python_lines(str(place), program.strings)
            if not _is_own_macro(program, name):
                yield f"{where} sets {name} itself: write the value there, as --format patch does."
            elif not is_conditional(program.files[place.path], place.position):
                yield (
                    f"{where} defines {name} too: replace that line, as --format patch does, or "
                    f"put it under #ifndef {name}."
                )


def _own_places(program: Program, name: str) -> list[Place]:
    """Where the source gives a name a value, or where a Python file puts one into the source."""
    places = [definition.place for definition in definitions(name, program.files)]
    for path in program.strings:
        found = re.search(rf"\b{VALUE_MACRO}{name}\b", program.files[path])
        if found and not places:
            places.append(Place.at(path, program.files[path], found.start()))
    return places


def _is_own_macro(program: Program, name: str) -> bool:
    """Whether the source gives a name values, and only by #define."""
    own = list(definitions(name, program.files))
    for definition in own:
        lines = directives(program.files[definition.place.path])
        if not any(line.start <= definition.place.position < line.end for line in lines):
            return False
    return bool(own)


def _declared_knobs(program: Program, config: Config) -> set[str]:
    """The knobs whose names the source declares itself, as a template's parameter is."""
    in_templates = {name for launch in program.launches for name in launch.template_names()}
    declared = set()
    for name, value in config.items():
        if isinstance(value, str) and name not in in_templates:
            continue  # Text may stand for a type or a function, which reads like a declaration.
        for place in declarations(name, program.files, calls=True):
            if not is_conditional(program.files[place.path], place.position):
                declared.add(name)
    return declared


def _command_macros(command: Command, config: Config, fields: Fields) -> Config:
    """The macros that a command's build defines with -D.

    A knob that reaches the build in another way is taken to be a macro of its own name.
    """
    words = []
    for step in map(shlex.split, command.build or [command.run]):
        # To these, -D sets an option, whose value may hold compiler flags in turn.
        has_options = not {"cmake", "meson"}.isdisjoint(map(os.path.basename, step))
        words += [word.removeprefix("-D") if has_options else word for word in step]
    others = placeholders(*(_DEFINITION.sub("", word) for word in words))
    return {name: value for name, value in config.items() if name in others} | _defined(
        words, config, fields
    )


def _defined(words: Iterable[str], config: Config, fields: Fields) -> Config:
    """The macros that these words define from a knob or a field, as -DTILE_SIZE={TILE} does."""
    values = {name: source_text(value) for name, value in (fields | config).items()}

    def fill(text: str) -> str:
        return PLACEHOLDER.sub(lambda name: values[name[1]], text)

    macros: Config = {}
    for word in words:
        for definition in _DEFINITION.finditer(word):
            used = placeholders(definition[0])
            if not used or not used <= values.keys():
                continue
            name = fill(definition[1])
            if name.isidentifier():
                macros[name] = "1" if definition[2] is None else fill(definition[2])
    return macros


def _build_notes(program: Program, config: Config, fields: Fields) -> Iterator[str]:
    """What the winner needs beside macros: template arguments, flags or build commands."""
    if program.command:
        for text in program.command.build:
            yield f"Build: {shlex.join(filled(text, fields | config))}"
    for launch in program.launches:
        built = launch.specialised(config, fields)
        if built.function != launch.function:
            yield f"Function: {built.function}"
        if built.flags:
            yield f"Flags: {' '.join(built.flags)}"
