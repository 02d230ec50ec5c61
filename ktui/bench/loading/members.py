"""Looking inside the classes and objects that the user's code refers to."""

import argparse
import ctypes
import functools
import sys
import types
from collections.abc import Mapping

from ktui.bench.loading.user_code import is_users
from ktui.formats.files import full_path


def in_users_module(kind: type) -> bool:
    return is_users(getattr(sys.modules.get(kind.__module__), "__file__", None) or "") or kind.__module__ == "__main__"


def rest_of(value: object, kind: type, attributes: Mapping[str, object], wrapped: list[object]) -> list[object]:
    """What a fingerprint leaves out of an object or a class: base classes, class attributes, slots and the like."""
    hashed = in_users_module(kind)  # It then has the object's attributes, and the class's own plain methods.
    bases = [
        base for base in kind.__mro__ if in_users_module(base) or any(map(_is_users_function, vars(base).values()))
    ]
    rest: list[object] = [
        (name, _unwrapped(member))
        for base in bases
        for name, member in vars(base).items()
        if (_is_users_function(member) and not (hashed and base is kind and isinstance(member, types.FunctionType)))
        or not (name.startswith(("__", "_abc_")) or isinstance(member, types.FunctionType))
    ]
    if isinstance(value, type):
        return rest
    slots = [(name, getattr(value, name, None)) for base in bases for name in vars(base).get("__slots__", ())]
    if hashed:
        return [*rest, *slots]
    if bases or isinstance(value, types.SimpleNamespace | argparse.Namespace):
        return [*rest, *slots, dict(attributes)]
    # A library's object may hold anything, such as counters and caches, so only the user's functions in it count.
    return [
        member for member in attributes.values() if _is_users_function(member) and id(member) not in map(id, wrapped)
    ]


def _unwrapped(member: object) -> object:
    """The function of a static method, a class method or a property."""
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    if isinstance(member, property):
        return member.fget
    return member.func if isinstance(member, functools.cached_property) else member


def _is_users_function(member: object) -> bool:
    function = _unwrapped(member)
    return (
        isinstance(function, types.FunctionType) and is_users(file := function.__code__.co_filename) and file[0] != "<"
    )


def library_files(value: object) -> list[str]:
    """The file of a ctypes library, or of the library that a ctypes function came from."""
    held = [value] if isinstance(value, ctypes.CDLL) else (getattr(value, "_objects", None) or {}).values()
    return [full_path(each._name) for each in held if isinstance(each, ctypes.CDLL) and each._name]
