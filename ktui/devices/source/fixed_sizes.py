"""Finding the shape fields that a kernel's source fixes at another value, so that it would run on another size."""

import re
from collections.abc import Iterator, Sequence

from ktui.core.name_lookup import code_only, declarations, definitions, scopes, unqualified
from ktui.core.problem.kernel import SourceLaunch
from ktui.core.problem.program import Program
from ktui.core.schedule import Fields
from ktui.devices.source.top_level_declarations import expanded, macro_bodies, top_level


def fixed_size_warnings(program: Program, shapes: Sequence[Fields]) -> Iterator[str]:
    files = program.files
    for name in shapes[0] if shapes else ():
        own = [d for d in definitions(name, files) if not scopes(files[d.place.path], d.place.position)]
        values = {found.value.strip("()") for found in own}
        wanted = [str(fields.get(name)) for fields in shapes if str(fields.get(name)) not in values]
        if (
            wanted
            and own
            and all(map(str.isdigit, values))
            and any(_uses_its_own(program, k, name) for k in program.launches)
        ):
            yield (
                f"{own[0].place} sets {name} to {own[0].value}, and the kernel uses that where the shape has "
                f'{name}={wanted[0]}. If both mean the same size, give the kernel overrides=["{name}"].'
            )


def _uses_its_own(program: Program, launch: SourceLaunch, name: str) -> bool:
    """Whether the kernel's own text, or a macro in it, names the source's value and not the shape's."""
    if name in (*(launch.defines or ()), *launch.overrides) or re.search(rf"-D ?{name}\b", " ".join(launch.flags)):
        return False
    function, codes = unqualified(launch.function), [code_only(text) for text in program.files.values()]
    macros = macro_bodies(codes)
    found = ((code, each) for code in codes if function in code for each in top_level(code, macros))
    text = " ".join(code[each.start : each.end] for code, each in found if function in each.names)
    return bool(re.search(rf"\b{name}\b", expanded(text, macros))) and not any(declarations(name, {"": text}))
