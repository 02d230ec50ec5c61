"""The edits that put a winner's values into a source's macros and constants."""

import os
import re
from collections.abc import Collection

from ktui.core.name_lookup import code_only, conditionals, directives, scopes
from ktui.core.problem.kernel import SourceLaunch
from ktui.core.problem.source_string import VALUE_MACRO
from ktui.core.schedule import Config, Value, source_text
from ktui.formats.export.patch.c_sources import Sources
from ktui.formats.export.patch.edits import Edit, Span, Unwritable

DEFINED_TEST = re.compile(
    r"\s*#\s*if(?:def|(?P<ndef>ndef)|\s*(?P<not>!)?\s*defined)[\s(]+(?P<name>\w+)[\s)]*"
)
FLAG_MACRO = re.compile(r"(?:^| )-D ?(\w+)")
BEFORE_THE_CODE = re.compile(r'(?:\s*R"\w*\()?(?:[ \t]*\n)*')
"""Blank lines, and the quote that opens an OpenCL file which is one C++ raw string."""


def override_edits(sources: Sources, knob: str, value: Value) -> list[Edit]:
    """An edit for each value that `overrides` replaced while the knob was tuned."""
    edits = []
    for span in sources.values_of(knob):
        is_put_in_by_python = re.search(rf"\b{VALUE_MACRO}{knob}\b", sources.files[span.path])
        if not is_put_in_by_python:
            edits.append(sources.edit(span, value, knob))
    return edits


def default_edits(sources: Sources, knob: str, value: Value, macros: Collection[str]) -> list[Edit]:
    """The edits for a knob that is not in `overrides`. `macros` were defined while it was tuned.

    They set the defaults that stood aside for the knob, as under `#ifndef`. Any other value that
    the tuned code can see was in force in place of the knob's.
    """
    flags = " ".join(flag for launch in sources.program.launches for flag in launch.flags)
    predefined = {*macros, *FLAG_MACRO.findall(flags)}
    edits = []
    for span in sources.values_of(knob):
        edit = sources.edit(span, value, knob)
        is_same = edit.text == sources.code(edit.span)
        was_skipped = _is_skipped(sources.files[span.path], span.start, predefined)
        if is_same or was_skipped:
            edits.append(edit)
        elif not sources.is_for_host_only(knob, span):
            raise Unwritable(
                f"{sources.place(span)} gives {knob} a value of its own, which the knob did not "
                f'replace while it was tuned (overrides=["{knob}"] would)'
            )
    return edits


def new_macro_edits(sources: Sources, launch: SourceLaunch, macros: Config) -> list[Edit]:
    """The edits that define the macros which a launch's source uses and nothing defines."""
    needed = [name for name in macros if _is_used_undefined(sources, launch, name)]
    if not needed:
        return []
    position = _after_library_headers(sources, launch.source, needed)
    edits = []
    for name in needed:
        # The guard lets ktui, or -D, give it another value.
        lines = [f"#ifndef {name}", f"#define {name} {source_text(macros[name])}", "#endif"]
        edits.append(inserted_lines(sources, launch.source, lines, position, name))
    return edits


def inserted_lines(
    sources: Sources, path: str, lines: list[str], position: int = 0, knob: str = ""
) -> Edit:
    """An edit that adds lines at the start of a line, or by default above the source's code."""
    text = sources.files[path]
    if position == 0:
        position = _match_end(BEFORE_THE_CODE, text, 0)
    indent = text[position : _match_end(re.compile(r"[ \t]*"), text, position)]
    added = "".join(f"{indent}{line}\n" for line in lines)
    return Edit(Span(path, position, position), added, knob)


def _match_end(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    assert found, "the pattern matches empty text"
    return found.end()


def _is_used_undefined(sources: Sources, launch: SourceLaunch, name: str) -> bool:
    if sources.values_of(name):
        return False
    other_sources = {other.source for other in sources.program.launches} - {launch.source}
    paths = {use.path for use in sources.mentions(rf"\b{name}\b")} - other_sources
    for path in paths:
        file_name = os.path.basename(path)
        if any(os.path.basename(flag) == file_name for flag in launch.flags):
            raise Unwritable(f"{file_name} needs {name}, and a flag puts it before the source")
    return bool(paths)


def _after_library_headers(sources: Sources, path: str, names: list[str]) -> int:
    """The latest place for new macros that follows an #include and precedes all their uses.

    While tuning, they were kept from libraries' headers, which a macro such as `T` would break.
    """
    text = sources.files[path]
    uses = list(sources.mentions(rf"\b(?:{'|'.join(names)})\b"))
    first_use = min((use.start for use in uses if use.path == path), default=len(text))
    own_headers = []
    if any(use.path != path for use in uses):
        own_headers = [os.path.basename(other) for other in sources.files]

    position = 0
    for directive in directives(text):
        if directive.word != "include":
            continue
        if directive.end >= first_use or any(name in directive.text for name in own_headers):
            break
        is_conditional = any(
            chain[0].start < directive.start < chain[-1].start for chain in conditionals(text)
        )
        if not is_conditional and not scopes(text, directive.start):
            position = directive.end + 1
    return position


def _is_skipped(text: str, position: int, predefined: Collection[str]) -> bool:
    """Whether the preprocessor leaves a position out when the `predefined` macros are defined."""
    for chain in conditionals(text):
        test = DEFINED_TEST.fullmatch(code_only(chain[0].text))
        if not test or test["name"] not in predefined:
            continue
        if test["ndef"] or test["not"]:
            skipped = range(chain[0].end, chain[1].start)
        else:
            skipped = range(chain[1].end, chain[-1].start)
        if position in skipped:
            return True
    return False
