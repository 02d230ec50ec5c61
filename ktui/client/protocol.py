"""The messages between an engine and its clients, as lines of JSON.

Results are not among them. The engine commits results and says how long the log is, and viewers
read the log for themselves. So a slow viewer only falls behind on notices, each of which the next
one replaces.
"""

import time
from typing import Any

import msgspec
from msgspec import Struct, field

from ktui.core.errors import DeviceError, InputError, KtuiError
from ktui.core.failure import clip
from ktui.core.study.actions import Action

MAX_LINE_BYTES = 16 * 2**20
WAITING_FOR = "waiting for"
"""How a step of an engine's start begins if another engine holds it up."""


class Watch(Struct, frozen=True, tag=True):
    """A request for an `Activity` after every change, until the engine ends."""


class Steer(Struct, frozen=True, tag=True):
    action: Action


class Stop(Struct, frozen=True, tag=True):
    reason: str = "stopped"


class Reply(Struct, frozen=True):
    outcome: str = "done"
    """"done"; "busy" when the study is another engine's or this one is ending; the name of an
    error; or "step" from an engine that is starting, and will say more.
    """
    text: str = ""
    position: int = 0
    """The action's position in the log."""

    @classmethod
    def of(cls, error: KtuiError) -> "Reply":
        text = clip(str(error))
        if isinstance(error, InputError):
            return cls("input", text)
        if isinstance(error, DeviceError):
            return cls("device", text)
        return cls("error", text)

    def raise_error(self) -> None:
        """Raise the error that this reply stands for, if any."""
        if self.outcome == "input":
            raise InputError(self.text)
        if self.outcome == "device":
            raise DeviceError(self.text)
        if self.outcome not in ("done", "busy"):
            raise KtuiError(self.text)


class LaunchRequest(Struct, frozen=True):
    """What to start an engine on."""

    folder: str
    path: str = ""
    """The problem file; empty for the one that the study already names, or for a problem sent from
    Python.
    """
    options: dict[str, Any] = {}
    """The settings that the user named. The rest stay as the study has them."""
    requests_only: bool = False
    """Serve `actions` on the problem as it stood, and go on searching only if the study had
    finished.
    """
    actions: list[Action] = []


class ProgramLaunch(Struct, frozen=True):
    """What to start a program's engine on."""

    folder: str
    """The capture's."""
    options: dict[str, Any] = {}
    """The settings that the user named. The rest stay as the program's last run had them."""
    added_s: float = 0.0
    """Time to add to the budget."""
    asked_at: float = field(default_factory=time.time)
    """The moment from which the budget counts."""


class Skip(Struct, frozen=True, tag=True):
    """Spend no more of a program's budget on one kernel; or with `on` False, take it up again."""

    kernel: str
    on: bool = True


class Launch(Struct, frozen=True, tag=True):
    """Serve requests to a kernel's study in its program's engine, since that holds the devices."""

    launch: LaunchRequest


ProgramRequest = Skip | Launch
Request = Watch | Steer | Stop | ProgramRequest


def line(message: Struct) -> bytes:
    return msgspec.json.encode(message) + b"\n"
