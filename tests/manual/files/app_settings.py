"""Open the app with the manual's settings, and type each of its filters."""

import asyncio
from pathlib import Path

from ktui.ui.config import load_preferences
from tests.ui.driving import viewing


async def try_filters():
    async with viewing(Path("viewed")) as user:
        for line in Path("filters").read_text().splitlines():
            await user.enter("/", line)
            assert user.rows and f"filter {line}" in await user.settle()
            await user.press("escape")


assert load_preferences().keymap.keys("retime") == ["r", "f5"]
asyncio.run(try_filters())
