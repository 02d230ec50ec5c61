"""Running the app: an engine is started before Textual is imported, so that the two load side by side."""

import asyncio
import gc
import os
import signal
import sys

from ktui.core.wording import plain
from ktui.engine.messages import Launch
from ktui.ui.feed import Opening
from ktui.ui.preferences import load_preferences
from ktui.ui.terminal import guarded_terminal
from ktui.ui.theme import load_theme

SWITCH_S = 0.001
"""A key passes through three threads, and waits this long at each while an analysis runs."""


def run_app(launch: Launch | None, theme: str | None = None, ascii: bool = False, mouse: bool = True) -> None:
    """None opens the home screen. Raises what kept a launch from starting."""
    preferences = load_preferences()
    if theme := theme or preferences.theme:
        load_theme(theme)  # A bad one is refused before an engine starts.
    opening = Opening(launch) if launch else None
    os.environ.setdefault("ESCDELAY", "30")
    sys.setswitchinterval(SWITCH_S)
    gc.disable()
    from ktui.ui.app import Ktui

    gc.freeze()
    gc.enable()
    app = Ktui(opening, theme, preferences.keymap, ascii or "utf" not in (sys.stdout.encoding or "").lower())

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
