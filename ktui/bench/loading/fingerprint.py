"""Hashing a Python function with the helpers and values that it uses, ignoring comments and line numbers."""

import _ctypes
import ctypes
import dataclasses
import functools
import hashlib
import os
import sys
import types
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from ktui.bench.loading.imports import import_closure, imported_names
from ktui.bench.loading.members import in_users_module, library_files, rest_of
from ktui.bench.loading.named_in_code import CODE, CODE_OR_DATA, files_named
from ktui.bench.loading.user_code import is_users

MAX_DEPTH = 40


def fingerprint(*values: object) -> str:
    walk = _Walk()
    walk.visit(values, 0)
    return walk.hashed.hexdigest()[:16]


class Dependencies(NamedTuple):
    """What some values depend on, beyond what `fingerprint` hashes. A hash is empty where there is nothing."""

    imports: str
    """A hash of the user's modules that they reach through imports."""
    objects: str
    """A hash of the rest of the classes and objects that they use, such as base classes and class attributes."""
    code_files: list[str]
    """The files of the user's functions and modules."""
    named_files: list[str]
    """The other files that their code names, and the libraries that they hold through ctypes."""


def dependencies(*values: object) -> Dependencies:
    (walk := _Walk()).visit(values, 0)
    walk.hashed = hashlib.sha256()
    while walk.left_out:
        walk.visit(walk.left_out.pop(), 0)
    objects = walk.hashed.hexdigest()[:16] if walk.hashed.digest() != hashlib.sha256().digest() else ""
    closure, hashed, files = _users_code(walk)
    modules = {name: code for name, code in closure.items() if name not in hashed}
    compiled = [code for code in closure.values() if isinstance(code, types.CodeType)]
    files |= {code.co_filename for code in compiled}
    code_files = sorted(filter(os.path.isfile, files))
    folders = set(map(os.path.dirname, code_files))
    named = files_named(walk.strings, folders, CODE_OR_DATA)
    walk.visit(compiled, 0)  # Much of a module may never run, and the data that it names may be its own output.
    named |= files_named(walk.strings, folders, CODE)
    imports = fingerprint(sorted(modules.items())) if modules else ""
    return Dependencies(imports, objects, code_files, sorted(filter(is_users, named - files)))


def _users_code(walk: "_Walk") -> tuple[dict[str, types.CodeType | bytes], set[str], set[str]]:
    """The modules that imports reach, the names of those that the walk has hashed, and the files of its code."""
    names, hashed, files = list[str](), set[str](), set[str]()
    for value in walk.seen.values():
        if isinstance(value, types.FunctionType) and is_users(value.__code__.co_filename):
            names += imported_names(value.__code__, value.__globals__.get("__package__"))
            files.add(value.__code__.co_filename)
        elif isinstance(value, types.ModuleType) and any(map(is_users, _places(value))):
            hashed.add(value.__name__)
            files.update(_places(value))
            names += [name for name in list(sys.modules) if f"{name}.".startswith(f"{value.__name__}.")]
    return import_closure(names), hashed, files


class _Walk:
    def __init__(self) -> None:
        self.hashed = hashlib.sha256()
        self.seen: dict[int, object] = {}
        self.strings: set[str] = set()
        """Those that may name a file."""
        self.left_out: list[object] = []
        """What has not been hashed, since stored studies have fingerprints without it."""

    def visit(self, value: object, depth: int) -> None:
        self.hashed.update(f"<{type(value).__name__}>".encode())
        if isinstance(value, str | PurePath):
            self.strings.add(str(value))
        elif isinstance(value, ctypes.CDLL | _ctypes.CFuncPtr):
            self.strings.update(library_files(value))
        if isinstance(value, str | bytes | int | float | complex | range | np.generic | np.dtype | None):
            self.hashed.update(repr(value).encode(errors="replace"))
        elif isinstance(value, np.ndarray):
            data = b"" if value.dtype.hasobject else value.tobytes()
            self.hashed.update(repr((value.shape, value.dtype)).encode() + data)
        elif depth < MAX_DEPTH and id(value) not in self.seen:
            if not isinstance(value, tuple | frozenset):  # Whether equal constants are shared is up to the compiler.
                self.seen[id(value)] = value
            for part in _parts(value, self.left_out):
                self.visit(part, depth + 1)


def _parts(value: object, left_out: list[object]) -> list[object]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, dict):
        return list(value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and type(value).__module__.startswith("ktui."):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, PurePath):
        return [value.name]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, types.ModuleType):
        file = getattr(value, "__file__", None)
        return [Path(file).read_bytes()] if file and is_users(file) and os.path.isfile(file) else [value.__name__]
    if isinstance(value, types.FunctionType) and is_users(value.__code__.co_filename):
        used = [(name, value.__globals__[name]) for name in _names(value.__code__) if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
    # Decorators such as triton.jit, numba.njit and functools.cache keep the user's function under one of these names.
    attributes = getattr(value, "__dict__", {})
    wrapped = [attributes[name] for name in ("fn", "py_func", "__wrapped__", "code") if name in attributes]
    kind = value if isinstance(value, type) else type(value)
    left_out += rest_of(value, kind, attributes, wrapped)
    if in_users_module(kind):
        methods = [item for item in vars(kind).items() if isinstance(item[1], types.FunctionType)]
        return [methods, value is kind or attributes]
    return [getattr(value, "__name__", ""), wrapped]


def _places(module: types.ModuleType) -> list[str]:
    return [vars(module).get("__file__") or "", *vars(module).get("__path__", ())]


def _names(code: types.CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, types.CodeType) for name in _names(constant))
    return sorted({*code.co_names, *inner})
