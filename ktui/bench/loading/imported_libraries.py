"""Noting which libraries a problem imports as it loads, so that a fork server can import them once.

A library that the problem's functions import only when they are called is not noted. A runner
imports it for itself, and that is how the revision learns that it depends on the library.
"""

import contextlib
import os
import sys
from collections.abc import Iterator

from ktui.bench.loading import call_stack
from ktui.bench.loading.user_code import is_users

_variables_at_import: dict[str, dict[bytes, bytes]] = {}
"""By the name of each module that problems have imported, in order."""


def names() -> list[str]:
    """The installed modules that problems have imported in this process, in order."""
    present_variables = _variables().items()
    libraries = []
    for name, variables in _variables_at_import.items():
        # The fork server inherits the variables as they are now. A library that saw a value which
        # has since changed is left to each process, and so are later ones, which may import it.
        if not variables.items() <= present_variables:
            break
        if _is_installed(name):
            libraries.append(name)
    return libraries


@contextlib.contextmanager
def noting() -> Iterator[None]:
    """Note the libraries that are imported inside the `with` block."""
    watcher = _ImportWatcher()
    sys.meta_path.insert(0, watcher)
    try:
        yield
    finally:
        sys.meta_path.remove(watcher)


class _ImportWatcher:
    """An import finder that finds nothing, and notes each import that no library's import made."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if not _is_inside_library_import():
            _variables_at_import[name] = _variables()


def _is_inside_library_import() -> bool:
    """Whether the nearest module that is being run is a library's."""
    for frame in call_stack.frames():
        if frame.f_code.co_name == "<module>":
            is_main = frame.f_globals.get("__name__") == "__main__"
            return not is_main and not call_stack.is_users_frame(frame)
    return False


def _is_installed(name: str) -> bool:
    path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return bool(path) and not is_users(path)


def _variables() -> dict[bytes, bytes]:
    """A copy of the environment. Reading `os.environ` would count as a read by the problem."""
    return dict(os.environb)
