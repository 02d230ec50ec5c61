"""The terminal under the app. Either can die first, and neither is left in a bad way by the other."""

import contextlib
import locale
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

CHECK_S = 1.0
PLAIN_TERMS = re.compile(r"linux|dumb|vt\d")
HUNG_UP = 128 + signal.SIGHUP
MOUSE_MODES = (1000, 1003, 1006, 1015, 1016)
OTHER_MODES = (1004, 2004, 2048)
"""Reports of focus, pastes and resizes."""
RESET = "".join(f"\x1b[?{mode}l" for mode in MOUSE_MODES + OTHER_MODES) + "\x1b[<u\x1b[?7h\x1b[0m\x1b[?1049l\x1b[?25h"
"""After the modes: plain keys, line wrap, no style, the main screen and a visible cursor."""
GUARDIAN = """
trap '' HUP INT TERM TTOU
exec 3>&1
saved=$(stty -g <&3)
echo >&2
read _ && exit
case $(stty -a <&3) in *-isig*) stty "$saved" <&3;; esac
printf '%s\\r\\nktui was killed. A search that was running goes on: `ktui` attaches again.\\r\\n' "$1"
"""
"""Outlives a killed app. Only the app turns off `isig`, so line modes that a shell has since set are left alone."""


def shows_unicode() -> bool:
    """The Linux console speaks UTF-8, but its fonts lack the glyphs of the charts."""
    encodings = locale.getencoding(), sys.stdout.encoding  # Under LC_ALL=C, Python's own is UTF-8 all the same.
    return all("utf" in name.lower() for name in encodings) and not PLAIN_TERMS.match(os.environ.get("TERM", ""))


@contextlib.contextmanager
def guarded_terminal() -> Iterator[None]:
    for name in ("COLUMNS", "LINES"):
        os.environ.pop(name, None)  # Textual would believe them over the window, even after a resize.
    threading.Thread(target=_end_with_terminal, daemon=True).start()
    command = ["/bin/sh", "-c", GUARDIAN, "ktui-terminal", RESET]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, process_group=0) as guardian:
        assert guardian.stderr
        guardian.stderr.readline()  # It has saved the modes.
        with _errors_on_terminal():
            yield
        guardian.communicate(b"done\n")


@contextlib.contextmanager
def _errors_on_terminal() -> Iterator[None]:
    """Textual draws on standard error, which the user may have sent to a file."""
    original = os.dup(2)
    os.dup2(1, 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def _end_with_terminal() -> None:
    """Under nohup or sudo no hang-up arrives, and Textual would spin on the dead terminal. There is nothing to save."""
    while os.isatty(0):
        time.sleep(CHECK_S)
    os._exit(HUNG_UP)
