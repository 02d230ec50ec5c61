"""The part of `ktui verify` that runs inside the program: trying each winner on copies."""

import functools
import itertools
import os
import threading
from importlib import import_module
from types import FunctionType
from typing import Any

from ktui.capture import hook
from ktui.capture.applying.comparison import Comparison, Outcome
from ktui.capture.applying.copies import CopiedLaunch, blocks_of, tensors_of
from ktui.capture.applying.winner_files import WinnerFiles, received
from ktui.capture.recording.stopwatch import is_recording_graph
from ktui.capture.tensors import as_integers
from ktui.core.schedule import describe
from ktui.frontends.protocol import Frontend, Kernel, Launch, ProgramsConfig, Rule, Traits

# Reports. A process that dies after TRYING was brought down by the winner.
TRYING = "trying"
COMPARED = "compared"
LEFT_OUT = "left out"

MEMORY_FACTOR = 4
"""The most that a comparison takes, in sizes of its tensors: three copies and a mask."""
MOST_CHARACTERS = 300

# Why launches are left out.
NO_WINNER = "no winner applies to them"
IN_GRAPH = "they are in a CUDA graph; run the program without graphs"
OVER_LIMIT = "copies of their tensors would pass --max-memory"
NO_MEMORY = "the device has no memory for copies of their tensors"
UNKNOWN_CONFIG = "their autotuner does not say which config it ran"
HOOK_HOLDS_TENSOR = "a config's hook changes a tensor of the program's that it was not given"


def install(frontend: Frontend, path: str, max_bytes: int) -> None:
    """What `ktui verify` does in each of the program's processes."""
    winners = WinnerFiles(frontend)
    winners.add(received(path))
    frontend.verify(winners, LaunchVerifier(frontend, max_bytes))


class LaunchVerifier:
    """The `Verifier` of one front end. It reports each launch as compared or as left out."""

    def __init__(self, frontend: Frontend, max_bytes: int) -> None:
        self._frontend = frontend
        self._max_bytes = max_bytes
        self._turns = itertools.count()
        self._traits: dict[FunctionType, Traits] = {}
        self._with_unsafe_hooks: set[Rule] = set()
        """The rules of kernels whose hooks have changed the program's own tensors."""

    def leave_out(self, name: str, error: Exception | None = None) -> None:
        _report_left_out(name, NO_WINNER if error is None else _why_not_run(error))

    def compare(self, rule: Rule, launch: Launch, winner: Any, programs: ProgramsConfig) -> None:
        try:
            with import_module("torch").no_grad():
                why_left_out = self._compare(rule, launch, winner, programs)
        except Exception as error:  # If the fault is the program's, its own launch meets it too.
            why_left_out = _why_not_run(error)
        if why_left_out:
            _report_left_out(launch.kernel.name, why_left_out)

    def _compare(self, rule: Rule, launch: Launch, winner: Any, programs: ProgramsConfig) -> str:
        """Compare a launch and report on it; or return why it is left out."""
        if is_recording_graph(self._frontend):
            return IN_GRAPH
        if rule in self._with_unsafe_hooks:
            return HOOK_HOLDS_TENSOR
        blocks = blocks_of(launch)
        if MEMORY_FACTOR * sum(live.block.size for live in blocks) > self._max_bytes:
            return OVER_LIMIT
        authors = programs(lambda: CopiedLaunch(launch, blocks).launch)
        if authors is None:
            return UNKNOWN_CONFIG
        traits = self._traits_of(launch.kernel)
        comparison = Comparison(self._frontend, launch, authors, blocks, rule.check, traits)
        where = _where(launch, winner, authors)
        report = functools.partial(_report, launch.kernel.name, where=where)
        report(kind=TRYING)
        checksums = _checksums(launch)
        outcome = self._run(comparison, winner)
        if _checksums(launch) != checksums:
            self._with_unsafe_hooks.add(rule)
            return HOOK_HOLDS_TENSOR
        outcome.mismatch = _clipped(outcome.mismatch)
        report(kind=COMPARED, **vars(outcome))
        return ""

    def _run(self, comparison: Comparison, winner: Any) -> Outcome:
        """The order alternates, since the first config warms the caches for the second."""
        winner_first = next(self._turns) % 2 == 0
        try:
            return comparison.run(winner, winner_first)
        except import_module("torch").OutOfMemoryError:
            raise
        except Exception as error:
            return Outcome(mismatch=f"it raised {type(error).__name__}: {error}")

    def _traits_of(self, kernel: Kernel) -> Traits:
        if kernel.function() not in self._traits:
            self._traits[kernel.function()] = self._frontend.traits(kernel)
        return self._traits[kernel.function()]


def _where(launch: Launch, winner: Any, authors: Any) -> str:
    winners_text, authors_text = map(describe, launch.kernel.schedules([winner, authors]))
    shape = describe(launch.fields())
    return _clipped(f"at {shape}, with {winners_text} in place of {authors_text}")


def _checksums(launch: Launch) -> list[int]:
    """Numbers that change if a hook writes to the program's own tensors, and not to the copies."""
    if not launch.kernel.has_hooks:
        return []
    return [int(as_integers(tensor).sum()) for tensor in tensors_of(launch).values()]


def _why_not_run(error: Exception) -> str:
    if isinstance(error, import_module("torch").OutOfMemoryError):
        return NO_MEMORY
    return _clipped(f"they cannot be run on copies ({type(error).__name__}: {error})")


def _report_left_out(name: str, reason: str) -> None:
    _report(name, LEFT_OUT, reason=reason)


def _report(name: str, kind: str, **fields: object) -> None:
    """Report on this thread's present launch of a kernel."""
    thread = f"{os.getpid()} {threading.get_ident()}"
    hook.report(kind, kernel=name, trial=thread, **fields)


def _clipped(text: str) -> str:
    """One line that is short enough to pass through the pipe whole."""
    return " ".join(text.split())[:MOST_CHARACTERS]
