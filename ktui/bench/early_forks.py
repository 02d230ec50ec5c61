"""Starting the first device's fork server as soon as a problem file begins to import PyTorch.

The engine and the server then import it side by side, which saves seconds. The problem's kind is
not known yet, so the server is set up for a Python kernel, and is used only if that proves right.
"""

import contextlib
import os
import sys
from collections.abc import Iterator

from ktui.bench.forks import DeviceForks, runner_variables
from ktui.bench.loading import observing

SLOW_LIBRARY = "torch"
LIKELY_KIND = "python"
FIRST_DEVICE = "0"


class EarlyForks:
    """It is also an import finder, which finds nothing."""

    def __init__(self) -> None:
        self._forks: DeviceForks | None = None
        self._import_path: list[str] = []
        self._variables_at_start: dict[str, str] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Start the server if PyTorch is imported inside the `with` block."""
        self._import_path = list(sys.path)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        # With a folder put first on the import path, the server might find other modules.
        has_same_path = sys.path[: len(self._import_path)] == self._import_path
        if name == SLOW_LIBRARY and self._forks is None and has_same_path:
            with observing.paused():
                self._start()

    def take(self, kind: str, selector: str) -> DeviceForks | None:
        """The server, if it has started as this device's would. It imports the other libraries."""
        forks = self._forks
        if forks is None or SLOW_LIBRARY not in sys.modules:
            return None
        has_kept_variables = self._variables_at_start.items() <= os.environ.items()
        if not has_kept_variables or forks.variables != runner_variables(kind, selector):
            return None
        self._forks = None
        forks.server.extend(forks.preload(kind))
        return forks

    def close(self) -> None:
        """End the server, unless it has been taken."""
        if self._forks:
            self._forks.server.close()
        self._forks = None

    def _start(self) -> None:
        self._variables_at_start = dict(os.environ)
        self._forks = DeviceForks(LIKELY_KIND, FIRST_DEVICE)
        preload = self._forks.preload(LIKELY_KIND)
        self._forks.server.extend(preload._replace(libraries=[*preload.libraries, SLOW_LIBRARY]))
        self._forks.server.start()
