"""Finding the user's modules that some code imports, also inside functions, without running any of them."""

import contextlib
import dis
import importlib.util
import os
import pkgutil
import re
import types
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from itertools import accumulate
from pathlib import Path

from ktui.bench.loading.user_code import is_users


def imported_names(code: types.CodeType, package: str | None) -> Iterator[str]:
    """The absolute names that may be modules: `from a import b` gives `a` and `a.b`."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError):
                yield (name := importlib.util.resolve_name("." * level.argval + step.argval, package))
                yield from (f"{name}.{member}" for member in members.argval or ())
    if not {"import_module", "__import__"}.isdisjoint(code.co_names):
        yield from _computed_names(code, package)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from imported_names(constant, package)


def _computed_names(code: types.CodeType, package: str | None) -> list[str]:
    """The modules whose names start with one of the code's strings. Where there are none, all those beside it."""
    folder, own = os.path.split(code.co_filename)
    beside = [module.name for module in pkgutil.iter_modules([folder]) if f"{module.name}.py" != own]
    names = []
    for text in (c for c in code.co_consts if isinstance(c, str) and re.fullmatch(r"[\w.]+", c)):
        with contextlib.suppress(ImportError):
            specs: dict[str, ModuleSpec | None] = {}
            parent, dot, start = (full := importlib.util.resolve_name(text, package)).rpartition(".")
            for name in accumulate(full.split("."), "{}.{}".format):
                specs[name] = _find(name, specs)
            folders = spec.submodule_search_locations if (spec := specs.get(parent)) else None
            choices = [module.name for module in pkgutil.iter_modules(folders or [])] if parent else beside
            names += [parent + dot + name for name in choices if name.startswith(start)] + [full] * bool(specs[full])
    return names or [f"{package}.{name}" if package else name for name in beside]


def import_closure(names: Iterable[str]) -> dict[str, types.CodeType | bytes]:
    """The code of the user's modules among `names`, and of all that those import. An extension gives its bytes."""
    specs: dict[str, ModuleSpec | None] = {}
    found: dict[str, types.CodeType | bytes] = {}
    waiting = list(names)
    while waiting:
        for name in accumulate(waiting.pop().split("."), "{}.{}".format):
            if name in specs:
                continue
            spec = specs[name] = _find(name, specs)
            if spec and spec.has_location and spec.origin and is_users(spec.origin):
                found[name] = code = _read(spec.origin, isinstance(spec.loader, SourceFileLoader))
                package = name if spec.submodule_search_locations else name.rpartition(".")[0]
                waiting += imported_names(code, package) if isinstance(code, types.CodeType) else ()
    return found


def _find(name: str, specs: dict[str, ModuleSpec | None]) -> ModuleSpec | None:
    package, _, last = name.rpartition(".")
    with contextlib.suppress(ImportError, ValueError):
        if not package:
            return importlib.util.find_spec(name)
        if (parent := specs[package]) and (folders := parent.submodule_search_locations):
            return PathFinder.find_spec(last, list(folders))  # With the full name, it would need the package imported.
    return None


def _read(file: str, is_source: bool) -> types.CodeType | bytes:
    data = b""
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # Importing it will say what is wrong.
        data = Path(file).read_bytes()
        return compile(data, file, "exec", dont_inherit=True) if is_source else data
    return data
