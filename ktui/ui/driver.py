"""Textual's terminal driver, made to serve the app's patches and to survive any bytes that are typed."""

import contextlib
from collections.abc import Callable
from typing import Any

from textual.drivers.linux_driver import LinuxDriver


def driver_for(on_made: Callable[[LinuxDriver], None]) -> type[LinuxDriver]:
    """Textual makes the driver from its class, and keeps it private."""

    class Driver(LinuxDriver):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            on_made(self)

        def run_input_thread(self) -> None:
            while not self.exit_event.is_set():
                with contextlib.suppress(UnicodeDecodeError):  # A key from a terminal that does not speak UTF-8.
                    super().run_input_thread()

    return Driver
