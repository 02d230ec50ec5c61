"""Running a whole command as a user would, and timing it from its start to its end."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu import Failed
from benchmarks.gpu.part import last_line

CACHE_VARIABLES = ("KTUI_CACHE", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")


class Finished(NamedTuple):
    stdout: str
    stderr: str
    began_at: float
    """In seconds since the epoch, as a study's events are dated."""
    seconds: float


def cold_caches(folder: Path) -> dict[str, str]:
    """The variables that put ktui's, Triton's and the driver's caches in an empty folder."""
    folder.mkdir()
    return {name: str(folder / name.lower()) for name in CACHE_VARIABLES}


def run_module(module: str, *words: object, variables: Mapping[str, str] = {}) -> Finished:
    """Run `python -m module`. Raises Failed unless it succeeds."""
    command = [sys.executable, "-m", module, *map(str, words)]
    began_at = time.time()
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **variables})
    seconds = time.time() - began_at
    if done.returncode:
        print(done.stdout, done.stderr)
        name = f"ktui {words[0]}" if module == "ktui" else module
        raise Failed(f"{name} ended with status {done.returncode}: {last_line(done.stderr)}")
    return Finished(done.stdout, done.stderr, began_at, seconds)
