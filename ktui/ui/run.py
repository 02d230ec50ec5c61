"""Running the app: an engine is started before Textual is imported, so that the two load side by side."""

import asyncio
import gc
import os
import signal
import sys
from typing import TYPE_CHECKING

from ktui.client.protocol import LaunchRequest
from ktui.core.formatting import plain
from ktui.storage.event_log import bulk_load
from ktui.ui.config import load_preferences
from ktui.ui.model.loader import Opening
from ktui.ui.terminal.restore import guarded_terminal, shows_unicode
from ktui.ui.theme import chosen_theme

if TYPE_CHECKING:
    from ktui.ui.app import Ktui

SWITCH_S = 0.001
"""A key passes through three threads, and waits this long at each while an analysis runs."""


def run_app(launch: LaunchRequest | None, theme: str | None = None, ascii: bool = False, mouse: bool = True) -> None:
    """None opens the home screen. Raises what kept a launch from starting."""
    preferences = load_preferences()
    theme = chosen_theme(theme, preferences.theme)  # A bad one is refused before an engine starts.
    opening = Opening(launch) if launch else None
    try:
        app = _import_app()(opening, theme, preferences.keymap, ascii or not shows_unicode())
    except BaseException:
        if opening:
            opening.cancel()
        raise

    async def run() -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, app.fail, KeyboardInterrupt())
        await app.run_async(mouse=mouse)

    with guarded_terminal():
        asyncio.run(run())
    if farewell := app.view.farewell():
        print(plain(farewell))
    if app.failure:
        raise app.failure
    if app.return_code:
        sys.exit(app.return_code)


def _import_app() -> "type[Ktui]":
    os.environ.setdefault("ESCDELAY", "30")  # Milliseconds; Textual reads it as it is imported.
    sys.setswitchinterval(SWITCH_S)
    with bulk_load():
        from ktui.ui.app import Ktui

        gc.freeze()
    return Ktui
