"""Textual's terminal driver, changed to write the app's patches, enable fewer modes and survive invalid input."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

from textual.drivers.linux_driver import LinuxDriver

UNWANTED_MODES = re.compile(r"\x1b\[(\?100[34]h|>\d+u)")
"""Reports of mouse motion and of focus, and every key as an escape code. The app needs none of them, and after a
dropped SSH line, when nobody is left to turn them off, they would flood the user's own shell."""


def driver_for(on_made: Callable[[LinuxDriver], None]) -> type[LinuxDriver]:
    """A driver class that passes its instance to `on_made`, because Textual keeps the instance private."""

    class Driver(LinuxDriver):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            on_made(self)

        def write(self, data: str) -> None:
            super().write(UNWANTED_MODES.sub("", data))

        def run_input_thread(self) -> None:
            while not self.exit_event.is_set():
                with contextlib.suppress(UnicodeDecodeError):  # A key from a terminal that does not speak UTF-8.
                    super().run_input_thread()

    return Driver
