"""Sorts the integer constants that a kernel uses into knobs, shape fields and fixed ones."""

import re

from ktui.core.name_lookup import definitions
from ktui.core.problem.kernel import IDENTIFIER
from ktui.drafting.draft import Draft, Route, Variable
from ktui.drafting.reading import names
from ktui.drafting.reading.host_expressions import number_in, read_expression
from ktui.drafting.reading.kernels import KernelSource, declared_name

NOT_A_TUNING_NAME = "not named like a tile size"
DEFINED_TWICE = "defined in several places"


def sort_constants(draft: Draft, kernel: KernelSource) -> dict[str, Variable]:
    """Add the kernel's constants to a draft. Returns the fixed ones, which a launch may yet use."""
    code = kernel.used_code
    own_names = {declared_name(each) for each in (*kernel.parameters, *kernel.template_parameters)}
    fixed = {}
    for name in dict.fromkeys(IDENTIFIER.findall(code)):
        if name in own_names or name != names.python_name(name):
            continue
        constant = constant_named(name, kernel)
        if constant is None:
            if names.suggests_knob(name) and _has_several_numbers(name, kernel):
                draft.fixed[name] = DEFINED_TWICE
        elif name in draft.fields:
            draft.fields[name].route = constant.route
        elif names.suggests_knob(name) or _is_unroll_factor(name, code):
            draft.knobs[name] = constant
        elif names.suggests_size(name):
            draft.fields[name] = constant
        else:
            fixed[name] = constant
            draft.fixed[name] = NOT_A_TUNING_NAME
    return fixed


def constant_named(name: str, kernel: KernelSource) -> Variable | None:
    """The integer constant of this name, if the source or its Python file defines just one."""
    if name in kernel.python_numbers:
        return Variable(kernel.python_numbers[name], Route.PYTHON)
    found = list(definitions(name, kernel.files))
    if len(found) != 1:
        return None
    number = number_in(read_expression(found[0].value))
    if not isinstance(number, int):
        return None
    return Variable(int(number), Route.OVERRIDE)


def _has_several_numbers(name: str, kernel: KernelSource) -> bool:
    numbers = [number_in(read_expression(each.value)) for each in definitions(name, kernel.files)]
    return len(numbers) > 1 and None not in numbers


def _is_unroll_factor(name: str, code: str) -> bool:
    return bool(re.search(rf"\bunroll[ \t(]+{name}\b", code))
