"""A hash of a Triton kernel that changes with its code, and not with its comments, its place or its file's name."""

import ast
import hashlib
import types
from collections.abc import Iterable
from typing import Any

from ktui.capture.schedules import knob_names, plain
from ktui.capture.source.definitions import Node, attribute_paths, bare, closure_values, free_names, locate
from ktui.devices.triton.internals import Autotuned, is_constexpr, is_jit, python_function

CONSTANTS = (bool, int, float, str, types.NoneType)


def kernel_digest(kernel: Autotuned) -> str:
    """It covers the kernel, the jitted functions and constants that it uses, its heuristics, its key and its knobs."""
    parts: list[object] = [kernel.keys, sorted(knob_names(kernel.configs))]
    parts += [(name, _text(heuristic)) for name, heuristic in kernel.heuristics.items()]
    functions = [python_function(kernel.jit)]
    for function in functions:  # The list grows.
        parts.append(_text(function))
        for path, value in referenced(function).items():
            if is_jit(value) and not is_tritons(helper := python_function(value)):
                functions += [helper] * all(helper.__code__ != other.__code__ for other in functions)
            elif _is_constant(value):
                parts.append((path, plain(value)))
    return digest_of(parts)


def digest_of(parts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode(errors="replace")).hexdigest()[:16]


def is_tritons(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] == "triton"


def referenced(function: types.FunctionType) -> dict[tuple[str, ...], Any]:
    """What a function takes from outside, by the path that it names: `helpers.relu` is looked up in its module."""
    if not (definition := locate(function)):
        return {}
    node: Node = bare(definition.node)
    scope, free, found = function.__globals__ | closure_values(function), free_names(node), {}
    for path in sorted({path for path in attribute_paths(node) if path[0] in free and path[0] in scope}):
        value, length = scope[path[0]], 1
        while isinstance(value, types.ModuleType) and length < len(path):
            value, length = getattr(value, path[length], None), length + 1
        if not (isinstance(root := scope[path[0]], types.ModuleType) and root.__name__.partition(".")[0] == "triton"):
            found[path[:length]] = value.value if is_constexpr(value) else value
    return found


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(_is_constant(item) or is_constexpr(item) for item in value)
    return isinstance(value, CONSTANTS) or type(value).__name__ == "dtype"


def _text(function: Any) -> str:
    definition = locate(function) if isinstance(function, types.FunctionType) else None
    return ast.unparse(bare(definition.node)) if definition else ""
