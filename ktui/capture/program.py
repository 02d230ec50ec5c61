"""Running the user's program, unchanged, with ktui's hook in each of its Python processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ktui.capture import hook
from ktui.core.errors import InputError

STARTUP = Path(__file__).with_name("startup")


def run_program(words: Sequence[str], folder: Path, request: Mapping[str, Any], quiet: bool = False) -> int:
    """Run it to its end, and return its exit status as a shell would. With `quiet`, its output goes to stderr."""
    (folder / hook.REQUEST).write_text(json.dumps(request))
    import_path = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {hook.VARIABLE: str(folder), "PYTHONPATH": import_path}
    try:
        process = subprocess.Popen(words, env=environment, stdout=sys.stderr if quiet else None, close_fds=False)
    except OSError as error:
        hint = f" Write: -- python {words[0]}" if words[0].endswith(".py") and not shutil.which(words[0]) else ""
        raise InputError(f"Cannot run {words[0]}: {error.strerror}.{hint}") from None
    # The terminal sends Ctrl+C to the program too. That is how a server ends, and what it launched still counts.
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    try:
        status = process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def why_unhooked(folder: Path) -> str:
    """Why ktui saw nothing of the program's Triton; empty if it did."""
    if (folder / hook.FAILED).exists():
        return (folder / hook.FAILED).read_text()
    if not (folder / hook.STARTED).exists():
        return "The command started no Python that ktui can reach: -I, -E, -S or a container keeps PYTHONPATH from it."
    return "" if (folder / hook.IMPORTED).exists() else "The program never imported Triton."
