"""Finding, from the source's text, the knobs that cannot change what a kernel does."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise

from ktui.core.expression import parse
from ktui.core.name_lookup import Place, code_only, conditionals, declarations, definitions, is_conditional, scopes
from ktui.core.problem.kernel import Cuda
from ktui.core.problem.program import Program
from ktui.core.schedule import Value

RUN_TIME_VALUE = re.compile(r"\b(?!true\b|false\b|sizeof\b)[a-z_]\w*")
"""A lower-case name in a `const`'s value is most likely a parameter or a built-in such as `blockDim`."""


def unused_knob_warnings(
    program: Program, knobs: Mapping[str, Collection[Value]], in_arguments: Collection[str]
) -> list[str]:
    """A warning for each such knob that has several values. `in_arguments` are those that an argument depends on."""
    if not program.launches:
        return program.warnings
    direct = {name for launch in program.launches for name in (*launch.overrides, *launch.template_names())}
    geometry = {name for launch in program.launches for text in launch.expressions() for name in parse(text).names}
    indirect = {*geometry, *in_arguments, *(name for launch in program.launches for name in launch.flag_names())}
    varying = (name for name, values in knobs.items() if len(values) > 1 and name not in direct)
    return [warning for name in varying if (warning := next(_warnings(program, name, name in indirect), ""))]


def _warnings(program: Program, name: str, acts_otherwise: bool) -> Iterator[str]:
    files = program.files
    own = list(definitions(name, files))
    for found in own:
        line = files[found.place.path].split("\n")[found.place.line - 1]
        is_constant = re.search(r"#|constexpr|using|typedef", line) or not RUN_TIME_VALUE.search(found.value)
        siblings = [other.place.position for other in own if other.place.path == found.place.path]
        is_certain = _is_certain(files[found.place.path], found.place.position, siblings)
        if is_constant and is_certain and not _is_host_code(program, found.place):
            yield (
                f"{found.place} sets {name} to {' '.join(found.value.split())}, so the knob {name} does not change the "
                f'code there. Give the kernel overrides=["{name}"] to put the knob\'s value in its place.'
            )
    if acts_otherwise:
        return
    code = "\n".join([*map(code_only, files.values()), *(" ".join(launch.flags) for launch in program.launches)])
    mentions, useless = len(re.findall(rf"\b{name}\b", code)), f"The knob {name} changes nothing:"
    if not mentions:
        yield f"{useless} no source file, flag, launch size or argument names it."
    if all(launch.defines is not None and name not in launch.defines for launch in program.launches):
        yield f"{useless} it is not in `defines`, and no template argument, flag, launch size or argument names it."
    sources = {launch.source: files[launch.source] for launch in program.launches}
    for place in (place for place in declarations(name, sources) if _takes_effect(program, place)):
        if not re.search(r"(?:\.|->|::)\s*$", code_only(files[place.path])[: place.position][-20:]):
            yield f"{useless} {place} declares that name, so it is no macro. Pass it in `function` or as a ktui.Value."
    if mentions == len(re.findall(rf"(?:#\s*ifn?def|\bdefined\s*\(?)\s*{name}\b", code)):
        yield f"{useless} the source only asks whether it is defined, as it always is. Test it with `#if {name}`."


def _is_certain(text: str, position: int, siblings: Collection[int]) -> bool:
    """Whether a definition lies in no `#if`, or in the `#else` of an outermost one with a sibling in every branch."""
    around = [chain for chain in conditionals(text) if chain[0].start < position < chain[-1].start]
    if not around:
        return True
    last = around[-1][-2]
    covered = (any(a.end < at < b.start for at in siblings) for a, b in pairwise(around[-1]))
    return last.word == "else" and last.end < position and all(covered)


def _takes_effect(program: Program, place: Place) -> bool:
    """Whether the code here surely runs: not within an `#if`, and not in the host code of a CUDA file."""
    return not is_conditional(program.files[place.path], place.position) and not _is_host_code(program, place)


def _is_host_code(program: Program, place: Place) -> bool:
    text = program.files[place.path]
    heads = (head for head in scopes(text, place.position) if not re.search(r"\b(?:struct|class)\b", head))
    function = next((head for head in heads if ")" in head), None)
    is_host_code = function is not None and not re.search(r"__global__|__device__|DEVICE|KERNEL", function)
    return is_host_code and isinstance(program.launches[0], Cuda)
