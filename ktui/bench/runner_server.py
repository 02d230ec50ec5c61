"""The object in a runner's process that takes requests and answers them."""

from typing import Any

from msgspec import Struct

from ktui.bench.loading import compiled_log, observing
from ktui.bench.protocol import RunnerSetup
from ktui.bench.requests import KernelRequest, Request
from ktui.bench.runner import Runner
from ktui.core.failure import Failure

PROBLEMS_IN_MEMORY = 4
"""Of a program's kernels, only the latest few to be served keep their inputs on the device."""


class Reply(Struct, frozen=True):
    result: Any
    is_spoiled: bool
    """Whether the process must be replaced, since a kernel may have damaged or littered it."""


class RunnerServer:
    """Holds a `Runner` for each problem that it has been given, all on one device."""

    def __init__(self, setup: RunnerSetup, selector: str, reads_log: str) -> None:
        if reads_log:
            compiled_log.start(reads_log)
        self._selector = selector
        self._runners: dict[int, Runner] = {}
        self._in_memory: list[Runner] = []
        """The runners that may hold inputs. The latest to be served is last."""
        self.load(setup)

    def load(self, setup: RunnerSetup) -> None:
        observing.stop_observing()  # The engine has seen what loading a problem reads.
        self._runners[setup.key] = Runner(setup, self._selector)

    def serve(self, key: int, request: Request[Any]) -> Reply:
        """Serve a request for the problem with this key."""
        runner = self._runners[key]
        self._make_room_for(runner)
        result = request.serve(runner)
        if isinstance(result, Failure):
            return Reply(result, is_spoiled=result.fatal or _has_leftovers(runner))
        if isinstance(request, KernelRequest):
            return Reply(result, is_spoiled=_has_leftovers(runner))
        return Reply(result, is_spoiled=False)

    def _make_room_for(self, runner: Runner) -> None:
        if runner in self._in_memory:
            self._in_memory.remove(runner)
        self._in_memory.append(runner)
        if len(self._in_memory) > PROBLEMS_IN_MEMORY:
            self._in_memory.pop(0).release()


def _has_leftovers(runner: Runner) -> bool:
    try:
        return runner.has_leftovers()
    except Exception:  # Only damage to the process can make this question fail.
        return True
