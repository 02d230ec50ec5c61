"""Builds that have no `{out}`, and so overwrite each other in the project's folder."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from ktui.core.problem.command import filled, placeholders
from ktui.core.problem.program import Program
from ktui.core.schedule import Config
from ktui.core.states import Status
from ktui.devices import compile_cache
from ktui.devices.command.builder import locked, run_build, search_id
from ktui.devices.protocol import DeviceOptions, KernelFailure

FILE_CLOCK_S = 0.011
"""Files are dated in steps this coarse, and what was written before a build must not seem to be its work."""
NOTHING_CHANGED = (
    "the build changed no file, so the program would be another schedule's; start `build` with a clean step, or build "
    "in {out}"
)


class InPlaceBuilds:
    """Keeps the folder holding the build of whichever schedule runs next.

    It is locked from a schedule's first run until `release`, and what it held before that is never trusted.
    """

    def __init__(self, options: DeviceOptions) -> None:
        self._options, self._lock = options, ExitStack()
        self._is_locked = False
        self._current: list[list[str]] | None = None

    def build(self, program: Program, values: Config) -> None:
        assert program.command
        steps = [filled(text, values) for text in program.command.build]
        if steps == self._current:
            return
        if not self._is_locked:
            self._options.allow(math.inf)  # The holder has deadlines of its own.
            self._lock.enter_context(locked(program.folder))
            self._is_locked = True
        self._options.allow(len(steps) * self._options.compile_timeout_s * 2 + 30)
        self._current, varies = None, not placeholders(*program.command.build).isdisjoint(values)
        self._build(program, values, steps, varies)
        self._current = steps
        if not varies:  # Every schedule has the same build, so devices need not take turns.
            self.release()

    def _build(self, program: Program, values: Config, steps: list[list[str]], varies: bool) -> None:
        assert program.command
        record = compile_cache.entry(compile_cache.digest("last build", program.folder), lambda _: None) / "last"
        last, _, last_search = (record.read_text() if record.exists() else "").partition(" ")
        this = compile_cache.digest(steps)
        if not varies and (last, last_search) == (this, search_id()):
            return
        time.sleep(FILE_CLOCK_S)
        record.write_text(last)
        since_ns, is_another = record.stat().st_ctime_ns, last not in ("", this)
        # Make takes a target to be up to date when only a variable differs, so it is told to make them all.
        # MAKEFLAGS will not do: under an outer make it may end in variables, after which no option counts.
        always = {"GNUMAKEFLAGS": f"{os.environ.get('GNUMAKEFLAGS', '')} -B".strip()} if varies or is_another else {}
        run_build(program, values, always, self._options.compile_timeout_s)
        places = _places(program.folder, [*steps, filled(program.command.run, values)])
        if is_another and not any(_has_changed(place, since_ns) for place in places):
            raise KernelFailure(Status.COMPILE_ERROR, NOTHING_CHANGED)
        record.write_text(f"{this} {search_id()}")

    def release(self) -> None:
        self._lock.close()
        self._current, self._is_locked = None, False


def _places(folder: str, commands: Sequence[Sequence[str]]) -> Iterator[str]:
    """Where a build may have written: the project's folder, and any path that a command names."""
    yield folder
    for word in (word for words in commands for word in words if "/" in word):
        yield os.path.join(folder, word.rpartition("=")[2])


def _has_changed(place: str, since_ns: int) -> bool:
    files = (Path(root, name) for root, _, names in os.walk(place) for name in names)
    for path in files if os.path.isdir(place) else [Path(place)]:
        with suppress(OSError):
            if path.lstat().st_ctime_ns >= since_ns:
                return True
    return False
