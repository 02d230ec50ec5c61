"""Starting to capture, or to apply winners, in a program's process, once the program has imported Triton."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

VARIABLE = "KTUI_PROGRAM"
"""Names the folder in which the command has left its request, and in which the program's processes answer."""
REQUEST, STARTED, IMPORTED, FAILED = "request.json", "started", "imported", "failed"


def start() -> None:
    if (folder := Path(os.environ.get(VARIABLE, ""))).is_absolute() and (folder / REQUEST).exists():
        request = json.loads((folder / REQUEST).read_text())
        sys.dont_write_bytecode |= request.pop("leave_no_trace", False)
        (folder / STARTED).touch()
        when_imported("triton", lambda: _install(folder, request))


def _install(folder: Path, request: dict[str, Any]) -> None:
    try:
        (folder / IMPORTED).touch()
        import_module(request.pop("module")).install(folder, **request)
    except Exception as error:  # The program goes on as it would without ktui.
        remedy = f" Install ktui for {sys.executable}." * isinstance(error, ImportError)
        if folder.exists():
            (folder / FAILED).write_text(f"{error}{remedy}", errors="replace")


def when_imported(name: str, act: Callable[[], None]) -> None:
    """Call `act` as soon as a module has been imported; at once if it has been."""
    if name in sys.modules:
        act()
    else:
        sys.meta_path.insert(0, _Watcher(name, act))


class _Watcher:
    def __init__(self, name: str, act: Callable[[], None]) -> None:
        self._name, self._act = name, act

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))), None)
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._act()

            loader.exec_module = exec_module
        return spec
