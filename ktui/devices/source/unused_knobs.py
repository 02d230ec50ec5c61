"""Finding, from the source's text, the knobs that cannot change what a kernel does."""

import re
from collections.abc import Collection, Mapping
from itertools import pairwise

from ktui.core.expression import parse
from ktui.core.name_lookup import (
    Definition,
    Directive,
    Place,
    code_only,
    conditionals,
    declarations,
    definitions,
    is_conditional,
    scopes,
)
from ktui.core.problem.kernel import IDENTIFIER, Cuda
from ktui.core.problem.program import Program
from ktui.core.problem.source_string import at_python_lines
from ktui.core.schedule import Value

DEFINED_TEST = re.compile(
    r"\s*#\s*(?:el)?if(?:def|(?P<ndef>ndef)|\s*(?P<not>!)?\s*defined)[\s(]+(?!_|CUDA|CL_|cl_)(?P<name>\w+)[\s)]*"
)
"""Not of a name that the compiler may define."""
RUN_TIME_VALUE = re.compile(r"\b(?!true\b|false\b|sizeof\b)[a-z_]\w*")
"""A lower-case name in a `const`'s value is most likely a parameter, or such as `blockDim`."""


def unused_knob_warnings(
    program: Program, knobs: Mapping[str, Collection[Value]], in_arguments: Collection[str]
) -> list[str]:
    """The program's warnings, and one for each knob with several values that seems to do nothing.

    `in_arguments` are the knobs that an argument depends on.
    """
    if not program.launches:
        return program.warnings
    reaches_the_code: set[str] = set()
    acts_outside = set(in_arguments)
    for launch in program.launches:
        reaches_the_code.update(launch.overrides, launch.template_names())
        acts_outside.update(launch.flag_names())
        for text in launch.expressions():
            acts_outside.update(parse(text).names)

    warnings = list(program.warnings)
    for name, values in knobs.items():
        if len(values) < 2 or name in reaches_the_code:
            continue
        warning = _shadowed_warning(program, name)
        if not warning and name not in acts_outside:
            why = _why_no_effect(program, name)
            if why:
                warning = f"The knob {name} changes nothing: {why}"
        if warning:
            warnings.append(at_python_lines(warning, program.strings))
    return warnings


def _shadowed_warning(program: Program, name: str) -> str:
    """A warning if the source gives a knob's name a fixed value of its own. Otherwise empty."""
    own = list(definitions(name, program.files))
    for found in own:
        if not _is_fixed_value(found, program.files[found.place.path]):
            continue
        siblings = [other.place.position for other in own if other.place.path == found.place.path]
        if _is_certain(program, found.place, siblings) and not _is_host_code(program, found.place):
            return (
                f"{found.place} sets {name} to {' '.join(found.value.split())}, so the knob {name} "
                f'does not change the code there. Give the kernel overrides=["{name}"] '
                "to put the knob's value in its place."
            )
    return ""


def _is_fixed_value(found: Definition, text: str) -> bool:
    """Whether a definition depends neither on a template's parameters nor on run-time values."""
    line = text.split("\n")[found.place.line - 1]
    if "#" in line:
        return True
    if not _template_parameters(text).isdisjoint(IDENTIFIER.findall(found.value)):
        return False
    if re.search(r"constexpr|using|typedef", line):
        return True
    return not RUN_TIME_VALUE.search(found.value)


def _why_no_effect(program: Program, name: str) -> str:
    """Why a knob cannot change the code as a macro. Empty if it may."""
    files = program.files
    launches = program.launches
    flags = [" ".join(launch.flags) for launch in launches]
    code = "\n".join([*map(code_only, files.values()), *flags])
    mentions = len(re.findall(rf"\b{name}\b", code))
    if not mentions:
        return "no source file, flag, launch size or argument names it."
    if all(launch.defines is not None and name not in launch.defines for launch in launches):
        return (
            "it is not in `defines`, and no template argument, flag, launch size or argument "
            "names it."
        )

    sources = {launch.source: files[launch.source] for launch in launches}
    for place in declarations(name, sources):
        before = code_only(files[place.path])[: place.position]
        is_member = before.rstrip().endswith((".", "->", "::"))
        if not is_member and _takes_effect(program, place):
            return (
                f"{place} declares that name, so it is no macro. Pass it in `function` or as a "
                "ktui.Value."
            )
    defined_tests = len(re.findall(rf"(?:#\s*ifn?def|\bdefined\s*\(?)\s*{name}\b", code))
    if mentions == defined_tests:
        return (
            "the source only asks whether it is defined, as it always is. "
            f"Test it with `#if {name}`."
        )
    return ""


def _template_parameters(text: str) -> set[str]:
    lists = re.findall(r"\btemplate\s*<([^<>]*>?)", code_only(text))
    return {name for names in lists for name in re.findall(r"\w\s+(\w+)\s*[,=>]", names)}


def _is_certain(program: Program, place: Place, siblings: Collection[int]) -> bool:
    """Whether the `#if`s around a definition are sure to lead to it, or to one of its `siblings`.

    `siblings` are the positions of the file's definitions of the same name.
    """
    for chain in reversed(conditionals(program.files[place.path])):
        if not chain[0].start < place.position < chain[-1].start:
            continue
        last_branch = chain[-2]
        if last_branch.word == "else" and _every_branch_has_one(chain, siblings):
            # Only the definition in the #else is reported.
            return last_branch.end < place.position
        outcomes = [_holds(program, test, place) for test in chain if test.start < place.position]
        *earlier, own = outcomes
        if not own or any(holds is not False for holds in earlier):
            return False
    return True


def _every_branch_has_one(chain: list[Directive], positions: Collection[int]) -> bool:
    for opening, closing in pairwise(chain):
        if not any(opening.end < position < closing.start for position in positions):
            return False
    return True


def _holds(program: Program, test: Directive, place: Place) -> bool | None:
    """Whether the branch that `test` opens is taken, if it is reached. None if that is unknown.

    It is known for `#else`, and for a test of a name that only the line at `place` defines.
    """
    if test.word == "else":
        return True
    found = DEFINED_TEST.fullmatch(test.text)
    if not found or _may_be_predefined(program, found["name"]):
        return None
    if any(other.place != place for other in definitions(found["name"], program.files)):
        return None
    return bool(found["ndef"] or found["not"])


def _may_be_predefined(program: Program, name: str) -> bool:
    """Whether a knob or a flag may define this macro."""
    for launch in program.launches:
        macros = program.knobs if launch.defines is None else launch.defines
        if name in macros:
            return True
        # A flag that starts with a knob may define anything.
        if any(name in flag or flag.startswith(("{", "-D{")) for flag in launch.flags):
            return True
    return False


def _takes_effect(program: Program, place: Place) -> bool:
    """Whether the code here surely runs: it is in no `#if`, and is not a CUDA file's host code."""
    if is_conditional(program.files[place.path], place.position):
        return False
    return not _is_host_code(program, place)


def _is_host_code(program: Program, place: Place) -> bool:
    """Whether a place lies in a host function of a CUDA kernel's file."""
    if not isinstance(program.launches[0], Cuda):
        return False
    for head in scopes(program.files[place.path], place.position):
        is_function = ")" in head and not re.search(r"\b(?:struct|class)\b", head)
        if is_function:
            return not re.search(r"__global__|__device__|DEVICE|KERNEL", head)
    return False
