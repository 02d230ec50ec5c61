"""The steps of scripts/test_gpu.sh, which tests ktui on a GPU and leaves one file of figures."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EMULATED = bool(os.environ.get("KTUI_EMULATED"))


class NotRun(Exception):
    """This machine lacks something that a part needs. The message says what."""


class Failed(Exception):
    """A part ran, and its result is wrong."""
