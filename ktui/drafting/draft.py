"""A problem that is being drafted, as plain data that can be sent to a child process."""

import ast
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from ktui.core.expression import parse
from ktui.core.problem.kernel import IDENTIFIER, C, Cuda, OpenCL, SourceLaunch, whole
from ktui.core.problem.problem import Problem
from ktui.core.problem.source_string import SourceIn
from ktui.core.schedule import Value
from ktui.drafting.reading.names import usual_value

KERNEL_CLASSES: dict[str, type[SourceLaunch]] = {"cuda": Cuda, "c": C, "opencl": OpenCL}
Values = dict[str, Value]
"""A value for each knob and each shape field."""


class Role(StrEnum):
    """How a kernel uses an argument."""

    SCALAR = "scalar"
    INPUT = "input"
    OUTPUT = "output"
    UPDATED = "updated"
    """An array that the kernel reads and writes, or writes only a part of."""
    LOCAL = "local"
    """OpenCL's `__local` memory."""
    CONSTANT = "constant"
    """A CUDA `__constant__` array, which is no parameter."""
    STRUCT = "struct"


class Route(StrEnum):
    """How a knob or a shape field gets into the source."""

    NONE = "none"
    """It is only used in the launch."""
    PYTHON = "python"
    """ktui.source_in puts it into a string, where the Python file puts its own value."""
    OVERRIDE = "overrides"
    DEFINE = "defines"


@dataclass
class Argument:
    name: str
    role: Role
    dtype: str
    """A NumPy type's name."""
    expression: str = ""
    """A scalar's value, or the number of an array's elements or of a struct's bytes."""
    guess: str = ""
    """What is in doubt about the argument, if anything."""

    @property
    def is_array(self) -> bool:
        """Whether the argument is an array in the device's global memory."""
        return self.role in (Role.INPUT, Role.OUTPUT, Role.UPDATED)

    @property
    def is_integer(self) -> bool:
        """Whether the argument, or each of its elements, is an integer."""
        return "int" in self.dtype

    @property
    def is_result(self) -> bool:
        return self.role in (Role.OUTPUT, Role.UPDATED)


@dataclass
class Variable:
    """A knob or a shape field."""

    value: Value
    """A knob's default, or a field's value."""
    route: Route = Route.NONE
    guess: str = ""
    choices: list[Value] = field(default_factory=list)
    """A knob's values, once they have been chosen."""


@dataclass
class Geometry:
    """A launch's sizes, as expressions of knobs and shape fields. A C function has none."""

    block: tuple[str, ...] = ()
    grid: tuple[str, ...] = ()
    shared_bytes: str = ""


@dataclass
class Draft:
    kind: str
    source: Path | SourceIn
    """The file, or the string in a Python file, by its full path."""
    function: str
    arguments: list[Argument] = field(default_factory=list)
    fields: dict[str, Variable] = field(default_factory=dict)
    knobs: dict[str, Variable] = field(default_factory=dict)
    fixed: dict[str, str] = field(default_factory=dict)
    """Why each constant that keeps the source's value is no knob."""
    geometry: Geometry = field(default_factory=Geometry)
    options: dict[str, Any] = field(default_factory=dict)
    """The kernel's `flags`, `includes` and `compiler`, where it needs them."""
    guesses: dict[str, str] = field(default_factory=dict)
    """The doubts about the kernel's `function`, `grid` and other options, by their names."""
    has_positive_inputs: bool = False
    """Whether floats are drawn from 0 to 1, since negative ones give the kernel NaNs."""
    index_limit: str = "2"
    """The shape field or the number below which an integer array's values are drawn."""
    summed_output: str = ""
    """The output that has one value for each block, so that only its sum can be compared."""
    warnings: list[str] = field(default_factory=list)

    @property
    def variables(self) -> dict[str, Variable]:
        return self.fields | self.knobs

    @property
    def values(self) -> Values:
        """The shape, with the default schedule."""
        return {name: variable.value for name, variable in self.variables.items()}

    @property
    def size_fields(self) -> list[str]:
        """The shape fields whose values could be the sizes of arrays."""
        values = self.values
        return [name for name in self.fields if is_size(values[name])]

    @property
    def data_sizes(self) -> list[str]:
        """The `size_fields` that a grid may span: no template arguments, strides or radii."""
        in_template = IDENTIFIER.findall(self.function.partition("<")[2])
        sizes = [name for name in self.size_fields if usual_value(name) is None]
        return [name for name in sizes if name not in in_template]

    @property
    def arrays(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.is_array]

    @property
    def results(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.is_result]

    def is_mentioned(self, name: str) -> bool:
        """Whether the launch or an argument depends on this knob or shape field."""
        geometry = self.geometry
        texts = [self.function, *geometry.block, *geometry.grid, geometry.shared_bytes]
        texts += [argument.expression for argument in self.arguments]
        return name in IDENTIFIER.findall(" ".join(texts))

    def fix(self, name: str, reason: str) -> None:
        """Keep a knob at the source's value. One that the problem needs stays, with that value."""
        knob = self.knobs[name]
        self.fixed[name] = reason
        knob.choices = [knob.value]
        if knob.guess:
            return
        if knob.route == Route.NONE:
            self._substitute(name, str(knob.value))
        if not self.is_mentioned(name):
            del self.knobs[name]

    def _substitute(self, name: str, text: str) -> None:
        """Put `text` in place of a name, in the launch and in the arguments."""

        def replaced(expression: str) -> str:
            return re.sub(rf"\b{name}\b", text, expression)

        self.function = replaced(self.function)
        self.geometry = Geometry(
            tuple(map(replaced, self.geometry.block)),
            tuple(map(replaced, self.geometry.grid)),
            replaced(self.geometry.shared_bytes),
        )
        for argument in self.arguments:
            argument.expression = replaced(argument.expression)

    def routed(self, route: Route) -> list[str]:
        """The knobs and shape fields that get into the source in this way."""
        return [name for name, variable in self.variables.items() if variable.route == route]

    def kernel(self) -> SourceLaunch:
        options = dict(self.options)
        if isinstance(self.source, SourceIn):
            options["code"] = self.source
        else:
            options["source"] = str(self.source)
        if self.geometry.block:
            options["block"] = self.geometry.block
        if self.geometry.grid:
            options["grid"] = self.geometry.grid
        if self.geometry.shared_bytes:
            options["shared_bytes"] = self.geometry.shared_bytes
        return KERNEL_CLASSES[self.kind](
            function=self.function,
            defines=self.routed(Route.DEFINE),
            overrides=self.routed(Route.OVERRIDE),
            args=[each.name for each in self.arguments if each.role != Role.CONSTANT],
            **options,
        )

    def problem(self) -> Problem:
        """A problem that is enough to compile the kernel and open its device. It has no inputs."""
        space = {name: [knob.value] for name, knob in self.knobs.items()}
        shape = {name: variable.value for name, variable in self.fields.items()}
        return Problem(
            self.kernel(), space or {"KTUI_NO_KNOB": [0]}, args=lambda rng: {}, shapes=[shape]
        )


def is_size(value: Value) -> bool:
    return isinstance(value, int) and value > 1


def evaluate(expression: str, values: Values) -> int:
    return whole(expression, {}, values)


def product_of(expressions: Sequence[str], values: Values) -> int:
    return math.prod(evaluate(expression, values) for expression in expressions)


def names_in(*expressions: str) -> list[str]:
    """The knobs and shape fields that these expressions use, in their order."""
    names = []
    for expression in expressions:
        used = parse(expression).names
        names += [name for name in IDENTIFIER.findall(expression) if name in used]
    return list(dict.fromkeys(names))


def product_text(expressions: Sequence[str]) -> str:
    """An expression for the product of these, with only the brackets that it needs."""
    factors = [f"({expression})" for expression in expressions if expression != "1"]
    return tidied(" * ".join(factors) or "1")


def tidied(expression: str) -> str:
    """An expression without needless brackets."""
    return ast.unparse(ast.parse(expression, mode="eval"))
