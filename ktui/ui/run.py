"""The app's entry point.

It starts the engine before it imports Textual, so that the two load in parallel.
"""

import asyncio
import os
import signal
import sys

from ktui.client.protocol import LaunchRequest
from ktui.core.formatting import plain
from ktui.ui.config import load_preferences
from ktui.ui.model.loader import Opening, ProgramOpening
from ktui.ui.terminal.restore import guarded_terminal, shows_unicode
from ktui.ui.theme import chosen_theme

SWITCH_S = 0.001
"""The thread switch interval. A key passes three threads, and waits this long at each while an
analysis runs.
"""
TEXTUAL_SETTINGS = {"ESCDELAY": "30", "TEXTUAL_FPS": "500", "TEXTUAL_DISABLE_KITTY_KEY": "1"}
"""Read as Textual is imported. Frames are only drawn after a key or a tick, so a high rate only
shortens a key's wait for one.
"""


def run_app(
    launch: LaunchRequest | ProgramOpening | None,
    theme: str | None = None,
    ascii: bool = False,
    mouse: bool = True,
) -> None:
    """Run the app on a study or a program, or on the home screen for None.

    Raises the error that kept the app from starting.
    """
    preferences = load_preferences()
    theme = chosen_theme(theme, preferences.theme)  # A bad one is refused before an engine starts.
    opening = Opening(launch) if isinstance(launch, LaunchRequest) else launch
    for name, value in TEXTUAL_SETTINGS.items():
        os.environ.setdefault(name, value)
    sys.setswitchinterval(SWITCH_S)
    try:
        from ktui.ui.app import Ktui

        app = Ktui(opening, theme, preferences.keymap, ascii or not shows_unicode())
    except BaseException:
        if isinstance(opening, Opening):
            opening.cancel()
        raise

    async def run() -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, app.fail, KeyboardInterrupt())
        await app.run_async(mouse=mouse)

    with guarded_terminal():
        asyncio.run(run())
    exit_message = app.exit_message
    if exit_message:
        print(plain(exit_message))
    if app.failure:
        raise app.failure
    if app.return_code:
        sys.exit(app.return_code)
