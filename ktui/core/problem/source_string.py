"""Kernel source that a Python file holds as a string."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from ktui.core.errors import InputError
from ktui.core.schedule import Value, plain_value

VALUE_MACRO = "KTUI_VALUE_"
"""Prefix of the macro that stands for the source's own value of a knob or a shape field."""
UNPLACED = "<code>"
"""The made-up file name of a string that lies in no Python file."""


class SourceIn(Struct, frozen=True, omit_defaults=True):
    """Which string of which Python file is meant. Only the engine reads the file."""

    path: str
    name: str = ""
    line: int = 0
    values: dict[str, Value] = {}


def source_in(
    path: str | os.PathLike[str],
    name: str = "",
    *,
    line: int = 0,
    values: Mapping[str, object] | None = None,
) -> SourceIn:
    """The kernel source that a Python file holds as a string, for a kernel's `code`.

    The file is read and never run. The string is the one that defines the kernel's `function`.
    Where several do, give the `name` of its variable, or any `line` of it. Values that the file
    puts into the string are worked out, and `values` gives those that cannot be. One that has the
    name of a knob or a shape field takes that knob's or field's value.

    >>> import pathlib, numpy as np, ktui
    >>> _ = pathlib.Path("model.py").write_text('''
    ... BLOCK = 128
    ... module = SourceModule(\"\"\"
    ... __global__ void twice(float* y, const float* x) {
    ...     int i = blockIdx.x * %d + threadIdx.x;
    ...     y[i] = 2 * x[i];
    ... }\"\"\" % BLOCK)''')
    >>> kernel = ktui.Cuda(
    ...     code=ktui.source_in("model.py"), function="twice", block="BLOCK", grid="1024 // BLOCK"
    ... )

    It follows variables, sums, lists of strings, f-strings, `%`, `format`, `Template`, `replace`,
    `join` and `dedent`. It does not follow loops, imports or your own functions, so build such a
    string in the problem file. The string may have up to 4,194,304 characters.
    """
    if not isinstance(name, str) or not isinstance(line, int):
        raise InputError(
            "ktui.source_in takes a variable's name as text, and `line` as a whole number."
        )
    plain_values = {}
    for key, value in (values or {}).items():
        plain_values[key] = plain_value(value, f"The value for {key}")
    return SourceIn(os.fspath(path), name, line, plain_values)


class HeldString(Struct, frozen=True, omit_defaults=True):
    """Where one of a program's sources lies in a Python file."""

    wanted: SourceIn
    """With a full path."""
    function: str
    lines: list[int]
    """For each line of the source, its line in the Python file."""
    tuned: list[str] = []
    """The knobs and shape fields that the Python file puts into the string."""


def at_python_lines(message: str, strings: Mapping[str, HeldString]) -> str:
    """`message` with each place in a string, such as `model.py#code(3)`, as `model.py(41)`."""
    for path, held in strings.items():
        message = _renumbered(message, Path(path).name, held)
    return message


def _renumbered(message: str, name: str, held: HeldString) -> str:
    file_name = Path(held.wanted.path).name

    def python_place(place: re.Match[str]) -> str:
        if not place["line"]:
            return file_name
        line = min(int(place["line"]), len(held.lines))
        return f"{file_name}{place['mark']}{held.lines[line - 1]}"

    pattern = rf"{re.escape(name)}\b(?:(?P<mark>[(:])(?P<line>\d+))?"
    return re.sub(pattern, python_place, message)
