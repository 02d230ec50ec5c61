"""The app and its terminal can each die first. Neither is left in a bad way by the other."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator

CHECK_S = 1.0
HUNG_UP = 128 + signal.SIGHUP
RESET = "".join(
    f"\x1b[{code}"
    for code in [
        "?1000l",
        "?1003l",
        "?1015l",
        "?1006l",
        "?1016l",
        "?1004l",
        "?2004l",
        "?2048l",
        "<u",
        "?7h",
        "0m",
        "?1049l",
        "?25h",
    ]
)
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


@contextlib.contextmanager
def guarded_terminal() -> Iterator[None]:
    threading.Thread(target=_end_with_terminal, daemon=True).start()
    command = ["/bin/sh", "-c", GUARDIAN, "ktui-terminal", RESET]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, process_group=0) as guardian:
        assert guardian.stderr
        guardian.stderr.readline()  # It has saved the modes.
        yield
        guardian.communicate(b"done\n")


def _end_with_terminal() -> None:
    """Under nohup or sudo no hang-up arrives, and Textual would spin on the dead terminal. There is nothing to save."""
    while os.isatty(0):
        time.sleep(CHECK_S)
    os._exit(HUNG_UP)
