"""Builds that have no `{out}`, and so overwrite each other in the project's folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from ktui.core.problem.command import filled, placeholders
from ktui.core.problem.program import Program
from ktui.core.schedule import Config
from ktui.core.states import Status
from ktui.devices import compile_cache
from ktui.devices.command.builder import locked, run_build
from ktui.devices.protocol import DeviceOptions, KernelFailure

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
        self._built_once: list[list[str]] | None = None

    def build(self, program: Program, values: Config) -> None:
        assert program.command
        steps = [filled(text, values) for text in program.command.build]
        if steps in (self._current, self._built_once):
            return
        timeout_s, varies = self._options.compile_timeout_s, not placeholders(*program.command.build).isdisjoint(values)
        if not self._is_locked:
            self._options.allow(float("inf"))  # The holder has deadlines of its own.
            self._lock.enter_context(locked(program.folder))
            self._is_locked = True
        self._options.allow(len(steps) * timeout_s * 2 + 30)
        if not varies:  # Every schedule has the same build, so devices need not take turns.
            run_build(program, values, timeout_s=timeout_s)
            self._built_once = steps
            self.release()
            return
        self._current, entry = None, compile_cache.entry(compile_cache.digest("last", program.folder), lambda _: None)
        before = last.read_text() if (last := entry / "last").exists() else ""
        (started := entry / "started").touch()
        # Make takes a target to be up to date when only a variable differs, so it is told to make them all.
        run_build(program, values, {"MAKEFLAGS": f"{os.environ.get('MAKEFLAGS', '')} -B".strip()}, timeout_s)
        this, since_ns = compile_cache.digest(steps), started.stat().st_ctime_ns
        places = _places(program.folder, [*steps, filled(program.command.run, values)])
        if before not in ("", this) and not any(_has_changed(place, since_ns) for place in places):
            raise KernelFailure(Status.COMPILE_ERROR, NOTHING_CHANGED)
        last.write_text(this)
        self._current = steps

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
