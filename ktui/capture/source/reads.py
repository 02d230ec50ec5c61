"""Cutting the objects that a launch's functions use down to what those functions read of them.

A grid function may take one number from a model, or from settings that hold a password. So the
functions are copied, with a `Part` in place of each object, and the copies are run. What they have
read is all that is saved.

Stored pickles name `Part` and `_Method`, and hold the questions that a part has answered.
"""

import ast
import contextlib
import enum
import functools
import inspect
import operator
import os
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from importlib import import_module
from typing import Any

import numpy as np

from ktui.capture.source.pickling import is_infrastructure, is_movable
from ktui.frontends.definitions import (
    CONSTANTS,
    attribute_paths,
    bare,
    closure_values,
    locate,
    names_in,
    outer_scope,
)
from ktui.frontends.imports import package_of

SHORT_TUPLE = 8
"""A tuple of up to this many whole numbers is a shape or a grid, and counts as one value."""
SINGLE_VALUES = (
    *CONSTANTS,
    bytes,
    complex,
    range,
    enum.Enum,
    np.generic,
    types.ModuleType,
    types.BuiltinFunctionType,
)
MODULE_FACTS = ("__name__", "__package__", "__builtins__", "__loader__", "__spec__", "__file__")
ANSWERED_OPERATIONS: dict[str, Callable[..., Any]] = {
    "__getitem__": operator.getitem,
    "__contains__": operator.contains,
    "__len__": len,
    "__bool__": bool,
    "__int__": int,
    "__index__": operator.index,
    "__float__": float,
}
"""The operations of which a part keeps only the answer."""
WHOLE_OPERATIONS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
    *("radd", "rsub", "rmul", "rtruediv", "rfloordiv", "rmod", "rpow"),
    *("and", "or", "xor", "lshift", "rshift"),
    *("rand", "ror", "rxor", "rlshift", "rrshift"),
    *("lt", "le", "gt", "ge", "neg", "abs", "str", "format", "reversed", "next"),
    *("setitem", "delitem", "instancecheck", "enter", "exit", "fspath", "array"),
)
"""The special methods that take the object as a whole, so that all of it is saved."""
COLLECTIONS = (list, set, deque)
ADDING_METHODS = ("append", "appendleft", "add", "insert", "extend", "update")
"""These change a collection, with values that differ by config, so that all of it is saved."""

Question = tuple[Any, ...]


class Reads:
    """Makes the copies of one launch's functions. An object that several use has one part."""

    def __init__(self, library: str, is_argument: Callable[[Any], bool]) -> None:
        """The front end's `library` has objects that are saved as they are.

        So are the tensors that the kernel gets, which `is_argument` tells.
        """
        self._library = library
        self._is_argument = is_argument
        self._copies: dict[int, Any] = {}
        """By the id of the original."""
        self._originals: list[Any] = []
        """Kept alive, so that their ids stay their own."""
        self._followed: set[int] = set()
        self.is_closed = False
        """Once this is set, parts answer only from what they have kept."""

    def copy(self, value: Any) -> Any:
        """A function whose outer values are copies; a single value as it is; or else a part."""
        if id(value) in self._copies:
            return self._copies[id(value)]
        if type(value) is Part or self._is_single_value(value):
            return value
        if isinstance(value, types.FunctionType):
            return self._copy_function(value)
        if isinstance(value, types.MethodType):
            return types.MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if isinstance(value, functools.partial):
            args = [self.copy(item) for item in value.args]
            return functools.partial(self.copy(value.func), *args, **self._copy_all(value.keywords))
        part = Part(self, value)
        self._remember(value, part)
        return part

    def _copy_all(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.copy(value) for name, value in values.items()}

    def _remember(self, original: Any, copy: Any) -> None:
        self._originals.append(original)
        self._copies[id(original)] = copy

    def _is_single_value(self, value: Any) -> bool:
        """Whether a value has no parts that could be left out of the capture."""
        torch = import_module("torch")
        if isinstance(value, torch.Tensor):
            return self._is_argument(value)
        if isinstance(value, (*SINGLE_VALUES, torch.Size, torch.dtype, torch.device)):
            return True
        if package_of(type(value)) == self._library:
            return True
        if type(value) is tuple:
            return len(value) <= SHORT_TUPLE and all(type(item) is int for item in value)
        if isinstance(value, type):
            return issubclass(value, enum.Enum | BaseException) or not _is_saved_by_value(value)
        return _is_imported_function(value)

    def _copy_function(self, function: types.FunctionType) -> types.FunctionType:
        code = function.__code__
        original_scope = function.__globals__
        scope = {name: original_scope[name] for name in MODULE_FACTS if name in original_scope}
        cells = {name: types.CellType() for name in code.co_freevars}
        copy = types.FunctionType(code, scope, function.__name__, None, tuple(cells.values()))
        copy.__qualname__ = function.__qualname__
        copy.__module__ = function.__module__
        self._remember(function, copy)  # First, since the function may name itself.
        for name in names_in(code):
            if name in original_scope:
                scope[name] = self.copy(original_scope[name])
        for name, value in closure_values(function).items():
            # `super()` needs the real class.
            cells[name].cell_contents = value if name == "__class__" else self.copy(value)
        if function.__defaults__:
            copy.__defaults__ = tuple(map(self.copy, function.__defaults__))
        if function.__kwdefaults__:
            copy.__kwdefaults__ = self._copy_all(function.__kwdefaults__)
        vars(copy).update(self._copy_all(vars(function)))
        return copy

    def follow(self, value: Any) -> None:
        """Keep all that a copied function's source names. It is for hooks, which cannot be run."""
        if id(value) in self._followed:
            return
        self._followed.add(id(value))
        if type(value) is Part:
            whole(value)
        elif isinstance(value, types.MethodType):
            self._follow_source(value.__func__, [value.__self__], {})
        elif isinstance(value, functools.partial):
            self._follow_source(value.func, value.args, value.keywords)
        elif isinstance(value, types.FunctionType):
            self._follow_source(value, [], {})

    def _follow_source(
        self, function: Any, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> None:
        """Read each path that a function names, such as `settings.sizes["n"]`, and follow its end.

        `args` and `keywords` are already bound to the function.
        """
        definition = locate(function)
        if definition is None:
            _keep_whole(function, [*args, *keywords.values()])
            return
        bound = inspect.signature(function).bind_partial(*args, **keywords)
        bound.apply_defaults()
        scope = outer_scope(function) | bound.arguments
        node = _Lookups().visit(deepcopy(bare(definition.node)))
        for name, *steps in attribute_paths(node, with_items=True):
            with contextlib.suppress(Exception):  # It lies in a branch that cannot be taken.
                value = _end_of_path(scope.get(name), steps)
                if package_of(value) != self._library and not _is_imported_function(value):
                    self.follow(value)


class Part:
    """Stands for an object. It passes each question on to the object, and keeps the answer."""

    __slots__ = ("_answers", "_is_whole", "_reads", "_source")

    def __init__(self, reads: Reads | None = None, source: Any = None) -> None:
        """One that is unpickled has neither `reads` nor a `source`, and only its answers."""
        object.__setattr__(self, "_reads", reads)
        object.__setattr__(self, "_source", source)
        object.__setattr__(self, "_answers", {})
        object.__setattr__(self, "_is_whole", False)

    def __getattr__(self, name: str) -> Any:
        if name == "get" and self._is_mapping:
            return functools.partial(_get, self)
        return self._answer(("attribute", name), lambda: self._attribute(name), AttributeError)

    def __setattr__(self, name: str, value: Any) -> None:
        self._answers["attribute", name] = value

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """The object's class, for `isinstance` and `super`."""
        if self._is_open or ("class",) in self._answers:
            return self._answer(("class",), lambda: type(self._source), AttributeError)
        return Part

    def __iter__(self) -> Iterator[Any]:
        def copy_items() -> list[Any]:
            return [self._reads.copy(item) for item in self._source]

        items: list[Any] = self._answer(("items",), copy_items, TypeError)
        return iter(items)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        was_followed = ("attribute", "__call__") in self._answers
        if was_followed or _is_python_method(self._source, "__call__"):
            return self.__getattr__("__call__")(*args, **kwargs)
        return whole(self)(*_originals(args), **_originals(kwargs))

    def __eq__(self, other: object) -> Any:
        if self is other or not self._is_open:
            return self is other
        return whole(self) == _originals(other)

    def __hash__(self) -> int:
        return hash(whole(self)) if self._is_open else id(self)

    @classmethod
    def __torch_function__(
        cls, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return function(*_originals(args), **_originals(kwargs or {}))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        if not self._is_whole:
            return Part, (), self._answers
        if self._source is os.environ:  # The replay reads its own, and no secret is saved.
            return getattr, (os, "environ")
        return operator.getitem, ([self._source], 0)  # Loads as the object itself.

    def __setstate__(self, answers: dict[Question, Any]) -> None:
        self._answers.update(answers)

    @property
    def _is_mapping(self) -> bool:
        if self._is_open:
            return isinstance(self._source, Mapping)
        return any(question[0] == "__contains__" for question in self._answers)

    @property
    def _is_open(self) -> bool:
        """Whether new questions may still go to the object."""
        return self._reads is not None and not self._reads.is_closed

    def _answer(self, question: Question, ask: Callable[[], Any], missing: type[Exception]) -> Any:
        """The kept answer; or else that of `ask`; or, once closed, the error `missing`."""
        if question not in self._answers:
            if not self._is_open:
                raise missing(
                    f"{question[-1]!r} was not read while the program was captured. Capture it "
                    "again."
                )
            self._answers[question] = ask()
        return self._answers[question]

    def _attribute(self, name: str) -> Any:
        """A copy of the object's attribute. A method is bound to this part instead."""
        value = getattr(self._source, name)
        is_method = getattr(value, "__self__", None) is self._source
        if not is_method:
            return self._reads.copy(value)
        if _is_python_method(self._source, name):
            return types.MethodType(self._reads.copy(value.__func__), self)
        if isinstance(self._source, COLLECTIONS) and name in ADDING_METHODS:
            whole(self)
        return _Method(self, name)

    def _call(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Apply a method or an operator that is not written in Python.

        With plain arguments only its answer is kept, and otherwise the whole object.
        """
        given = (*args, *kwargs.values())
        if not all(map(_is_key, given)):
            return function(whole(self), *_originals(args), **_originals(kwargs))

        def ask() -> Any:
            return self._reads.copy(function(self._source, *args, **kwargs))

        question = (name, tuple(kwargs), _as_asked(given))
        return self._answer(question, ask, KeyError)


class _Method:
    """A part's method that is not written in Python."""

    def __init__(self, part: Part, name: str) -> None:
        self.part = part
        self._name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.part._call(self._name, self._call_on, args, kwargs)

    def _call_on(self, source: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(source, self._name)(*args, **kwargs)


def _add_operations() -> None:
    """Give `Part` its operators, which Python looks up on the class and not by `__getattr__`."""

    def answered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def operation(self: Part, *args: Any) -> Any:
            return self._call(name, function, args, {})

        return operation

    def on_whole(name: str) -> Callable[..., Any]:
        def operation(self: Part, *args: Any) -> Any:
            source = whole(self)
            return getattr(type(source), name)(source, *_originals(args))

        return operation

    for name, function in ANSWERED_OPERATIONS.items():
        setattr(Part, name, answered(name, function))
    for name in WHOLE_OPERATIONS:
        setattr(Part, f"__{name}__", on_whole(f"__{name}__"))


_add_operations()


def whole(part: Part) -> Any:
    """The object that a part stands for, all of which is saved from now on."""
    if not part._is_open:
        raise TypeError(
            "An object is used in a way that it was not while the program was captured. Capture "
            "it again."
        )
    object.__setattr__(part, "_is_whole", True)
    return part._source


def _originals(value: Any) -> Any:
    """A value with the whole object in place of each part, also in tuples, lists and dicts."""
    if type(value) is Part:
        return whole(value)
    if type(value) in (tuple, list):
        return type(value)(map(_originals, value))
    if type(value) is dict:
        return {name: _originals(item) for name, item in value.items()}
    return value


def _keep_whole(function: Any, arguments: list[Any]) -> None:
    """Keep all that a callable holds, since there is no source to say what it reads."""
    held = [function]
    if isinstance(function, types.FunctionType):
        held = list(outer_scope(function).values())
    for value in (*arguments, *held):
        if type(value) is Part:
            whole(value)


def _get(part: Any, key: Any, default: Any = None) -> Any:
    """A mapping's `get`, in terms of the two operations whose answers a part keeps."""
    return part[key] if key in part else default  # noqa: SIM401


def _is_key(value: Any) -> bool:
    """Whether a value can be part of a question."""
    torch = import_module("torch")
    if type(value) is tuple:
        return all(map(_is_key, value))
    return type(value) in (*CONSTANTS, torch.dtype, torch.device)


def _as_asked(key: Any) -> Any:
    """A key in which all devices are alike, since a launch may be replayed on another."""
    if type(key) is tuple:
        return tuple(map(_as_asked, key))
    return "the device" if type(key) is import_module("torch").device else key


def _end_of_path(value: Any, steps: list[Any]) -> Any:
    """Take the steps of a `path_of` for as long as they lead through parts."""
    for step in steps:
        if type(value) is not Part:
            break
        value = _step_into(value, step)
    if type(value) is _Method:
        return value.part
    return value


def _step_into(part: Any, step: str | tuple[Any]) -> Any:
    """Read an attribute, or the item whose key is in a tuple. A missing text key gives None."""
    if isinstance(step, str):
        return getattr(part, step)
    [key] = step
    if isinstance(key, str) and hasattr(part._source, "__contains__") and key not in part:
        return None
    return part[key]


class _Lookups(ast.NodeTransformer):
    """Spells `a.get("b")` and `"b" in a` as `a["b"]`, and `getattr(a, "b")` as `a.b`."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node.func, node.args:
            case ast.Attribute(attr="get", value=owner), [ast.Constant() as key, *defaults]:
                return _with_defaults(ast.Subscript(owner, key), defaults)
            case ast.Name("getattr" | "hasattr"), [owner, ast.Constant(str(name)), *defaults]:
                return _with_defaults(ast.Attribute(owner, name), defaults)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        match node.left, node.ops, node.comparators:
            case ast.Constant(str()) as key, [ast.In() | ast.NotIn()], [owner]:
                return ast.Subscript(owner, key)
        return node


def _with_defaults(lookup: ast.expr, defaults: list[ast.expr]) -> ast.expr:
    """A lookup, beside any default that names something to be followed too."""
    if all(isinstance(default, ast.Constant) for default in defaults):
        return lookup
    return ast.Tuple([lookup, *defaults])


def _is_python_method(source: Any, name: str) -> bool:
    """Whether a method can run on a part. Those of a mapping or a tensor read all its insides."""
    if isinstance(source, Mapping) or hasattr(source, "data_ptr"):
        return False
    method = getattr(source, name, None)
    return isinstance(getattr(method, "__func__", None), types.FunctionType)


def _is_saved_by_value(value: Any) -> bool:
    """Whether a pickle holds a function or a class itself, and not the name to import it by."""
    package = package_of(value)
    is_nested = "<" in value.__qualname__
    return package == "__main__" or (is_nested and not is_infrastructure(package))


def _is_imported_function(value: Any) -> bool:
    """Whether a value is a library's function, which a pickle holds by its name."""
    if type(value) is not types.FunctionType:
        return False
    return not is_movable(value) and not _is_saved_by_value(value)
