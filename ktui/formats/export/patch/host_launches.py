"""Finding where the user's own code launches a kernel, and which values its sizes depend on."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ktui.formats.export.patch.c_sources import Sources
from ktui.formats.export.patch.edits import Span
from ktui.formats.python_strings.literals import PythonFile
from ktui.formats.python_strings.variables import Variables

CHEVRON_ORDER = ("grid", "block", "shared_bytes")
PYTHON_KEYWORDS = {
    "grid": "grid",
    "block": "block",
    "shared": "shared_bytes",
    "shared_mem": "shared_bytes",
    "shared_size": "shared_bytes",
}
"""The keywords of PyCUDA's and CuPy's launches, and the field of `ktui.Cuda` that each is."""
DIMENSION_LIST = re.compile(r"(?:dim3\s*)?[({](?=.*,.*[)}]$)", re.DOTALL)


class Dependency(NamedTuple):
    """A name that a size depends on, and where it gets its value.

    A dimension's first dependency is its own expression, which has no name.
    """

    name: str
    value: Span


class HostLaunch(NamedTuple):
    place: str
    sizes: dict[str, list[list[Dependency]]]
    """For "grid", "block" and "shared_bytes", the dependencies of each dimension."""

    def dependencies(self, size: str, dimension: int) -> list[Dependency]:
        """Those of one dimension. A size that is not written out has one list for all of them."""
        dimensions = self.sizes.get(size, [])
        if len(dimensions) == 1:
            return dimensions[0]
        if dimension < len(dimensions):
            return dimensions[dimension]
        return []


def c_launches(sources: Sources, function: str) -> Iterator[HostLaunch]:
    """Each `function<<<...>>>` in the sources."""
    pattern = rf"\b{re.escape(function)}\s*(?:<(?!<)[^;{{}}]*?>\s*)?<<\s*<"
    for opening in sources.mentions(pattern):
        rest = sources.code(
            opening._replace(start=opening.end, end=len(sources.files[opening.path]))
        )
        closing = re.search(r">>\s*>", rest)
        if not closing:
            continue
        end = opening.end + closing.start()
        arguments = sources.arguments(opening.path, opening.end)
        sizes = {}
        for size, argument in zip(CHEVRON_ORDER, arguments, strict=False):
            if argument.start < end:
                dimensions = _c_dimensions(sources, argument._replace(end=min(argument.end, end)))
                sizes[size] = [_c_dependencies(sources, each) for each in dimensions]
        yield HostLaunch(sources.place(opening), sizes)


def _c_dimensions(sources: Sources, size: Span) -> list[Span]:
    """The dimensions of `dim3(x, y)`, or of a variable that is set so. Otherwise `size` itself."""
    listed = size
    name = sources.code(size).strip()
    if name.isidentifier():
        values = sources.values_seen_from(name, size)
        if len(values) == 1:
            listed = values[0]
    listed = sources.trimmed(listed)
    opening = DIMENSION_LIST.match(sources.code(listed))
    if not opening:
        return [size]
    dimensions = sources.arguments(listed.path, listed.start + opening.end())
    return dimensions if len(dimensions) > 1 else [size]


def _c_dependencies(sources: Sources, expression: Span) -> list[Dependency]:
    named = [Dependency(name, value) for name, value in sources.dependencies(expression)]
    return [Dependency("", sources.trimmed(expression)), *named]


class PythonLaunches:
    """The launches in a Python file, by PyCUDA, CuPy or PyOpenCL."""

    def __init__(self, file: PythonFile, is_opencl: bool) -> None:
        self._file = file
        self._is_opencl = is_opencl
        self._variables = Variables(file.tree)

    def of(self, function: str) -> Iterator[HostLaunch]:
        for call in ast.walk(self._file.tree):
            if not isinstance(call, ast.Call) or not self._calls(call.func, function):
                continue
            sizes = {}
            for size, node in self._sizes(call).items():
                sizes[size] = [self._dependencies(each) for each in self._dimensions(node)]
            if sizes:
                yield HostLaunch(f"{Path(self._file.path).name}:{call.lineno}", sizes)

    def _calls(self, callee: ast.expr, function: str) -> bool:
        """Whether a callee is the kernel, as `module.get_function("name")` or a variable for it."""
        if isinstance(callee, ast.Attribute) and callee.attr.startswith("prepared_"):
            callee = callee.value
        maker = self._resolved(callee)
        if self._is_opencl and isinstance(maker, ast.Attribute):
            return maker.attr == function
        if not isinstance(maker, ast.Call):
            return False
        arguments = [*maker.args, *(keyword.value for keyword in maker.keywords)]
        texts = [ast.unparse(self._resolved(argument)) for argument in arguments]
        return any(re.match(rf"f?'(?:\w+::)*{re.escape(function)}['<]", text) for text in texts)

    def _sizes(self, call: ast.Call) -> dict[str, ast.expr]:
        """A call's launch sizes, by the names that `ktui.Cuda` has for them."""
        if self._is_opencl:
            after_the_queue = call.args[1:]
            return dict(zip(("grid", "block"), after_the_queue, strict=False))
        sizes = {}
        for keyword in call.keywords:
            if keyword.arg in PYTHON_KEYWORDS:
                sizes[PYTHON_KEYWORDS[keyword.arg]] = keyword.value
        if "block" not in sizes:
            sizes |= dict(zip(("grid", "block"), call.args, strict=False))
        return sizes

    def _dimensions(self, size: ast.expr) -> list[ast.expr]:
        listed = self._resolved(size)
        if isinstance(listed, ast.Tuple | ast.List):
            return listed.elts
        return [size]

    def _dependencies(self, expression: ast.expr) -> list[Dependency]:
        found = [Dependency("", self._span(expression))]
        waiting = [expression]
        for each in waiting:  # The loop also visits the expressions that it appends.
            for node in ast.walk(each):
                value = self._assigned(node)
                if value is None or value in waiting:
                    continue
                name = ast.unparse(node).rpartition(".")[2]
                found.append(Dependency(name, self._span(value)))
                waiting.append(value)
        return found

    def _span(self, node: ast.expr) -> Span:
        start, end, _ = self._file.origin(node)
        return Span(self._file.path, start, end)

    def _resolved(self, node: ast.expr) -> ast.expr:
        return self._assigned(node) or node

    def _assigned(self, node: ast.AST) -> ast.expr | None:
        value = self._variables.value_of(node)
        return value if isinstance(value, ast.expr) else None
