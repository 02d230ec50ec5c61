"""The main loop of a supervised child process, which holds one object and answers calls to it."""

import contextlib
import ctypes
import os
import pickle
import resource
import socket
import traceback
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

from ktui.core.errors import DeviceError, KtuiError
from ktui.process import deadline
from ktui.process.framing import HEADER_BYTES, frame


class Holder:
    """Holds the object.

    Requests name a function to call until one returns the object. Later ones name its methods.
    """

    def __init__(self) -> None:
        self._object: object = None

    def answer(self, request: bytes) -> tuple[Any, Exception | None]:
        """A call's result, or else an error that can be pickled and raised in the parent."""
        try:
            return self._call(*pickle.loads(request)), None
        except (KtuiError, ChildProcessError) as error:
            return None, error
        except OSError as error:
            remedy = "Put that right, then run the same command to resume."
            return None, DeviceError(f"{error}. {remedy}")
        except Exception:
            return None, RuntimeError(traceback.format_exc())

    def _call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._object is not None:
            return getattr(self._object, method)(*args, **kwargs)
        factory = args[0]
        if isinstance(factory, str):
            factory = resolve_name(factory)
        self._object = factory()
        return None


def set_process_name(name: str) -> None:
    """Set the name that `top` and `ps -e` show. A forked child cannot have its own command line."""
    with contextlib.suppress(OSError):
        Path("/proc/self/comm").write_text(name)


def serve(link: socket.socket, deadline_descriptor: int, role: str) -> NoReturn:
    """Answer the calls that come over `link`, and exit when it closes."""
    set_process_name(role)
    link.set_inheritable(False)
    deadline.current = deadline.Deadline(deadline_descriptor)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A search can crash hundreds of times.
    with contextlib.suppress(OSError):
        # When memory runs out, Linux is to end this process and not the engine.
        Path("/proc/self/oom_score_adj").write_text("1000")

    pid = os.getpid()
    holder = Holder()
    requests = link.makefile("rb")
    while size := int.from_bytes(requests.read(HEADER_BYTES)):
        reply = holder.answer(requests.read(size))
        if os.getpid() != pid:  # A kernel forked, and this is its copy of the process.
            break
        deadline.current.clear()
        ctypes.CDLL(None).fflush(None)  # So that what a kernel printed goes with its result.
        link.sendall(frame(reply))
    os._exit(0)
