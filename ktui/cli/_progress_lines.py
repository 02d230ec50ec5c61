"""Showing a search's progress on standard error."""

import shutil
import sys
import time

import click

from ktui.core.formatting import plain

LOG_EVERY_S = 10.0
CLEAR_LINE = "\r\x1b[K"


class ProgressLines:
    """In a terminal it is one line that redraws itself, and in a log a line now and then."""

    def __init__(self) -> None:
        self._is_live = sys.stderr.isatty()
        self._next_line_at = time.monotonic() + LOG_EVERY_S

    @property
    def is_due(self) -> bool:
        return self._is_live or time.monotonic() > self._next_line_at

    def show(self, line: str) -> None:
        """Show the progress so far."""
        self._next_line_at = time.monotonic() + LOG_EVERY_S
        if self._is_live:
            room = shutil.get_terminal_size().columns - 1
            click.echo(f"\r{plain(line)[:room]}\x1b[K", err=True, nl=False)
        else:
            self.print_line(line)

    def print_line(self, text: str) -> None:
        """Print a line that stays."""
        prefix = CLEAR_LINE if self._is_live else ""
        click.echo(prefix + plain(text), err=True)

    def clear(self) -> None:
        if self._is_live:
            click.echo(CLEAR_LINE, err=True, nl=False)
