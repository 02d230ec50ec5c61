"""Makes a draft's arguments from a compiled kernel's parameters."""

import re
from collections.abc import Iterator

from ktui.bench.inputs.c_types import element_name, scalar_name
from ktui.core.device_info import Parameter
from ktui.core.errors import InputError
from ktui.devices.opencl.compiler import LOCAL
from ktui.drafting.draft import Argument, Role
from ktui.drafting.reading.host_expressions import number_in, read_expression
from ktui.drafting.reading.kernels import KernelSource, declared_name
from ktui.drafting.reading.launch_sites import Lookup

BYTE_TYPES = {
    "bool": "bool",
    "_Bool": "bool",
    "char": "int8",
    "signed char": "int8",
    "int8_t": "int8",
    "unsigned char": "uint8",
    "uchar": "uint8",
    "uint8_t": "uint8",
}
INTEGER_VECTOR = re.compile(r"(u?(?:char|short|int|long))\d+")
COMPLEX = re.compile(r"(?i)complex")
CONSTANT_ARRAY = re.compile(
    r"\b__constant__\s+(?P<type>[\w ]+?)\s+(?P<name>\w+)\s*\[([^;=]+)\]\s*;"
)


def arguments_for(kernel: KernelSource, parameters: list[Parameter]) -> list[Argument]:
    """An argument for each parameter, with no value or size yet.

    The types are the compiler's. The names, and the first idea of which arrays are written, come
    from the text.
    """
    declarations = kernel.parameters
    if len(declarations) != len(parameters):  # A macro or an #if hides some.
        declarations = [f"argument{number}" for number in range(len(parameters))]
    code = kernel.used_code
    arguments: list[Argument] = []
    for declaration, parameter in zip(declarations, parameters, strict=True):
        name = declared_name(declaration)
        is_unnamed = len(re.findall(r"\w+", declaration.replace("const", ""))) == 1
        if is_unnamed or any(argument.name == name for argument in arguments):
            name = f"argument{len(arguments)}"
        if parameter.type.endswith(("*", "&")) or re.search(r"[*\[]", declaration):
            role = Role.LOCAL if parameter.kind == LOCAL else _role_in(code, name, declaration)
            arguments.append(_array(name, role, parameter.type, kernel))
        else:
            arguments.append(_scalar(name, parameter))
    return arguments


def constant_arrays(kernel: KernelSource, lookup: Lookup) -> Iterator[Argument]:
    """An argument for each `__constant__` array that the kernel uses and the host must fill."""
    for type, name, sizes in dict.fromkeys(CONSTANT_ARRAY.findall(kernel.used_code)):
        count = _element_count(sizes.replace("][", ")*("), lookup)
        dtype = _numpy_type(type.removeprefix("__device__").strip())
        if count and dtype:
            yield Argument(name, Role.CONSTANT, dtype, str(count), "its values")


def _element_count(sizes: str, lookup: Lookup) -> int | None:
    """The product of an array's sizes, which may be named constants. None if it is not known."""

    def value_of(name: re.Match[str]) -> str:
        return str(number_in(lookup(name[0])))

    numbers = re.sub(r"\b[A-Za-z_]\w*", value_of, sizes)
    count = number_in(read_expression(f"({numbers})"))
    return count if isinstance(count, int) else None


def _array(name: str, role: Role, type: str, kernel: KernelSource) -> Argument:
    if type.endswith("**"):
        raise InputError(
            f"The parameter {name} of {kernel.name} is an array of pointers, which a problem "
            "cannot pass. Add a kernel or a function that takes plain arrays and calls this one, "
            "and name it with --kernel."
        )
    element = type.rstrip("*&")
    dtype = _numpy_type(element)
    if dtype:
        return Argument(name, role, dtype)
    return Argument(name, role, "float32", guess=f"the type, for `{element or '?'}`")


def _scalar(name: str, parameter: Parameter) -> Argument:
    dtype = scalar_name(parameter.type) or BYTE_TYPES.get(parameter.type)
    if dtype:
        return Argument(name, Role.SCALAR, dtype)
    if parameter.kind == "b":
        guess = f"zeros, for a `{parameter.type or 'struct'}`"
        return Argument(name, Role.STRUCT, "void", str(parameter.size), guess)
    # An enum, or a type that a macro hides.
    family = "float" if parameter.kind == "f" else "int"
    bits = 8 * parameter.size or 32
    return Argument(name, Role.SCALAR, f"{family}{bits}")


def _numpy_type(c_type: str) -> str:
    """The NumPy name of a C type, or of a vector's or a complex number's parts. Empty if none."""
    vector = INTEGER_VECTOR.fullmatch(c_type)
    if vector:
        c_type = vector[1]
    if COMPLEX.search(c_type):
        return "float64" if "double" in c_type.lower() else "float32"
    return element_name(c_type) or BYTE_TYPES.get(c_type, "")


def _role_in(code: str, name: str, declaration: str) -> Role:
    """How the kernel's text seems to use an array. A trial run replaces this with what it sees."""
    if re.search(r"\b(?:const|__constant)\b[^*]*[*\[]", declaration):
        return Role.INPUT
    element = rf"\b{name}\s*\[[^;=]*\](?:\.\w)?\s*"
    if re.search(rf"{element}[-+*/|&^]=|\batomic\w*\s*\([\s&(]*{name}\b", code):
        return Role.UPDATED
    assignments = len(re.findall(rf"{element}=(?!=)", code))
    is_read = len(re.findall(rf"\b{name}\s*\[", code)) > assignments + declaration.count("[")
    if assignments:
        return Role.UPDATED if is_read else Role.OUTPUT
    return Role.INPUT if is_read else Role.OUTPUT
