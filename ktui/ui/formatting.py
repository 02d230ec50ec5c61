"""Compact text for sizes, errors, ages and paths."""

import os

NOISE_SAMPLES = 5
"""The fewest samples whose scatter is shown as noise."""


def byte_size(count: float) -> str:
    if count < 1024:
        return f"{count:.0f}"
    if count < 1e6:
        return f"{count / 1024:.3g}K"
    return f"{count / 2**20:.3g}M"


def error_text(error: float) -> str:
    return f"{error:.1e}" if error else "0"


def ago(seconds: float) -> str:
    for unit_s, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= unit_s:
            return f"{seconds // unit_s:.0f} {unit} ago"
    return "just now"


def brief_path(path: str | os.PathLike[str]) -> str:
    text = os.fspath(path)
    home = os.path.expanduser("~")
    return f"~{text.removeprefix(home)}" if text.startswith(f"{home}/") else text
