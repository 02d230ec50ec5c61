"""Pickling a launch, with its functions saved by their place in the source.

They are rebuilt from that source as it is later. So an edit to a kernel takes effect, and nothing
else in its file is run: that file may be the whole program.

Stored pickles name `_fill`, `Sources.function` and `Sources.value`, so those keep their place and
their parameters.
"""

import ast
import contextlib
import io
import linecache
import os
import pickle
import sys
import types
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import resolve_name
from typing import Any

import cloudpickle

from ktui.bench.loading.user_code import is_users
from ktui.capture.source.rebuilding import Sources
from ktui.core.errors import InputError
from ktui.frontends import FRONTENDS
from ktui.frontends.definitions import (
    CONSTANTS,
    Definition,
    SourceFile,
    closure_values,
    free_names,
    locate,
    parsed,
)
from ktui.frontends.imports import package_of
from ktui.frontends.protocol import Frontend

SOURCES = "sources"
"""The persistent id of the `Sources` that a pickle is loaded with."""


class _CallOnLoad:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._function = function
        self._args = args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, self._args


class LaunchPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles into its `buffer`. `tensor_id` says what stands for a tensor in the pickle."""

    def __init__(self, frontend: Frontend, tensor_id: Callable[[Any], object]) -> None:
        self.buffer = io.BytesIO()
        super().__init__(self.buffer)
        self.texts: dict[str, str] = {}
        """The source files that the pickle refers to, by path."""
        self._frontend = frontend
        self._tensor_id = tensor_id
        self._tensor_class = import_module("torch").Tensor
        self._sources = object()
        """Stands for the `Sources` that the pickle will be loaded with."""
        self._compiled: set[types.FunctionType] = set()
        """The Python functions that the front end compiles: the kernel's body and its helpers."""

    def persistent_id(self, value: object) -> object:
        if isinstance(value, self._tensor_class):
            return self._tensor_id(value)
        return SOURCES if value is self._sources else None

    def reducer_override(self, value: Any) -> Any:
        function = self._frontend.compiled_function(value)
        if function:
            return self._reduce_compiled(value, function)
        name = self._name_in_library(value)
        if name:
            return getattr, (sys.modules[type(value).__module__], name)
        if isinstance(value, types.FunctionType) and (value in self._compiled or is_movable(value)):
            definition = locate(value)
            if definition:
                return self._reduce_by_source(value, definition)
        return super().reducer_override(value)

    def _reduce_compiled(self, value: Any, function: types.FunctionType) -> tuple[Any, ...]:
        if package_of(function) == self._frontend.library:
            return getattr, (sys.modules[function.__module__], function.__name__)
        if not locate(function):
            raise InputError(f"Python has no source for {function.__name__}. Put it in a file.")
        self._compiled.add(function)
        return self._frontend.reduce(value)

    def _name_in_library(self, value: Any) -> str:
        """The name of a library's object that each process has its own of, such as a driver.

        Empty for any other value.
        """
        if package_of(type(value)) != self._frontend.library:
            return ""
        module = sys.modules.get(type(value).__module__)
        for name, other in getattr(module, "__dict__", {}).items():
            if other is value:
                return str(name)
        return ""

    def _reduce_by_source(
        self, function: types.FunctionType, definition: Definition
    ) -> tuple[Any, ...]:
        """A function is rebuilt first, and gets its outer values after: those may refer to it."""
        path = self._add_file(definition.file)
        scope = function.__globals__
        closure = closure_values(function)
        values = {}
        for name in free_names(definition.node):
            if name in closure:
                values[name] = closure[name]
            elif name in scope:
                values[name] = self._global(definition.file, scope, name, scope[name])
        annotations = function.__annotations__ if function in self._compiled else {}
        signature = (function.__defaults__, function.__kwdefaults__, annotations)
        position = self._position_of(definition)
        place = (path, position, function.__module__, scope.get("__package__"))
        state = (self._sources, path, values)
        return Sources.function, (self._sources, *place, signature), state, None, None, _fill

    def _global(
        self, file: SourceFile, scope: Mapping[str, Any], name: str, value: Any
    ) -> _CallOnLoad:
        """Loads as a global's captured value, unless its definition has been edited by then."""
        statements = file.statements_for(name)
        is_constant = isinstance(value, CONSTANTS) or self._frontend.is_constant(value)
        if is_constant and len(statements) == 1 and isinstance(statements[0], ast.ImportFrom):
            with contextlib.suppress(ImportError, KeyError, SyntaxError):
                value = self._follow_import(statements[0], scope, value)
        return _CallOnLoad(Sources.value, self._sources, self._add_file(file), name, value)

    def _follow_import(
        self, statement: ast.ImportFrom, scope: Mapping[str, Any], value: Any
    ) -> Any:
        """Save an imported constant as a global of the user's module that sets it."""
        relative_name = "." * statement.level + (statement.module or "")
        module = sys.modules[resolve_name(relative_name, scope.get("__package__"))]
        path = vars(module)["__file__"]
        if not path.endswith(".py") or not is_users(path):
            return value
        file = parsed(path, "".join(linecache.getlines(path)))
        return self._global(file, vars(module), statement.names[0].name, value)

    def _position_of(self, definition: Definition) -> int:
        return definition.position

    def _add_file(self, file: SourceFile) -> str:
        """Keep a file's text, and return the path under which the pickle knows it."""
        path = os.path.abspath(file.path) if os.path.exists(file.path) else file.path
        self.texts[path] = file.text
        return path


class PlacelessPickler(LaunchPickler):
    """Leaves out where each function is defined, so that moving one changes nothing.

    Its pickles are only hashed, and cannot be loaded.
    """

    def _position_of(self, definition: Definition) -> int:
        return 0

    def _add_file(self, file: SourceFile) -> str:
        return ""


def unpickle(
    frontend: Frontend, data: bytes, sources: Sources, tensor: Callable[[Any], Any]
) -> Any:
    """Load what a `LaunchPickler` wrote. `tensor` makes a tensor from its id."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, saved_id: Any) -> Any:
            return sources if saved_id == SOURCES else tensor(saved_id)

        def find_class(self, module: str, name: str) -> Any:
            return super().find_class(*frontend.renamed(module, name))

    return Unpickler(io.BytesIO(data)).load()


def _fill(function: types.FunctionType, state: tuple[Sources, str, dict[str, Any]]) -> None:
    sources, path, values = state
    sources.fill(function, path, values)


def is_infrastructure(package: str) -> bool:
    """Whether a package's functions are always imported by name, and never saved by their text."""
    return package in ("ktui", "torch") or package in FRONTENDS


def is_movable(function: types.FunctionType) -> bool:
    """Whether a function is to be saved by its source, and works outside its place.

    That is so for the user's functions, and for a library's that cannot be imported by name.
    """
    code = function.__code__
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    is_nested = "<" in code.co_qualname
    if is_infrastructure(package) or not (is_users(code.co_filename) or is_nested):
        return False
    if "__class__" in code.co_freevars:  # It calls `super()`.
        return False
    definition = locate(function)
    if not definition:
        return False
    return not any(isinstance(part, ast.Nonlocal) for part in ast.walk(definition.node))
