"""Running the user's build for one schedule, into a folder of its own in the compile cache."""

import fcntl
import math
import os
import shlex
import shutil
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ktui.core.device_info import Build
from ktui.core.environment import COMPILER_VARIABLES, variables
from ktui.core.failure import clip
from ktui.core.problem.command import filled
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status
from ktui.devices import compile_cache
from ktui.devices.command.child import run_to_end
from ktui.devices.command.sources import changed_sources, edited_during_search
from ktui.devices.protocol import KernelFailure
from ktui.devices.source.compiler import first_error
from ktui.formats.files import full_path

OUT, DONE = "out", "done"
BUILD_VARIABLES = r"CC|CXX|FC|CUDACXX|CUDAARCHS|HIPCC|CMAKE_BUILD_TYPE|(?:C|CXX|CPP|F|LD|CUDA|NVCC|HIP|RUST)FLAGS"
COMPILERS = ("cc", "c++", "gfortran", "nvcc", "hipcc", "rustc")
_STARTED_AT = str(time.time_ns())
MOST_HASHED_BYTES = 64 * 2**20


class CommandBuilder:
    def __init__(self, program: Program, is_earlier: bool) -> None:
        """An earlier revision's sources may have changed since. The current one's must not."""
        assert program.command
        self._program, self._command, self._is_earlier = program, program.command, is_earlier
        settings = variables(BUILD_VARIABLES) if program.command.build else {}
        self.identity = " ".join(["the command's own build", *(f"{k}={v}" for k, v in settings.items())])

    def build(self, config: Config, fields: Fields) -> Build:
        """Build in `{out}`. A build with no `{out}` has to wait until just before its run: see `in_place`."""
        command, values = self._command, {**fields, **config}
        entry = compile_cache.entry(self._key(values), lambda folder: (folder / OUT).mkdir())
        recipe = self._recipe(values | {"out": str(entry / OUT)})
        with locked(entry):
            is_ready = command.builds_apart and (entry / DONE).exists()
            changed = changed_sources(self._program)
            if changed and not self._is_earlier:
                raise edited_during_search(changed)
            in_run = {full_path(os.path.join(self._program.folder, w)) for w in filled(command.run, values)}
            if changed and (not is_ready or in_run.intersection(changed)):
                return Build(Status.COMPILE_ERROR, "its sources have changed since", command=recipe)
            if not is_ready:
                try:
                    self._build_anew(entry, values)
                except KernelFailure as failure:
                    return Build(failure.status, failure.reason, failure.log, command=recipe)
            contents = (entry / DONE).read_text()
        digest = contents and compile_cache.digest(contents, filled(command.run, values))
        return Build(binaries=[str(entry / DONE)], digest=digest, command=recipe)

    def listings(self, config: Config, fields: Fields) -> dict[str, str]:
        commands = (shlex.join(filled(text, {**fields, **config})) for text in self._command.texts)
        return {"Source": "\n".join(commands) + "\n"}

    def _build_anew(self, entry: Path, values: Config) -> None:
        if self._command.builds_apart:
            _empty(entry / OUT)  # Of whatever a build that was cut short has left.
            try:
                run_build(self._program, values | {"out": str(entry / OUT)})
            except KernelFailure:
                _empty(entry / OUT)
                raise
            if changed := changed_sources(self._program):
                raise edited_during_search(changed)
        (entry / DONE).write_text(_contents_digest(entry / OUT) if self._command.builds_apart else "")

    def _key(self, values: Config) -> str:
        command = self._command
        steps = [filled(text, values) for text in (command.build if command.builds_apart else command.texts)]
        programs = filter(None, map(shutil.which, [*COMPILERS, *(words[0] for words in steps if "/" not in words[0])]))
        # With no `sources`, nothing says when a build is out of date, so only this search may use it.
        search = "" if command.sources else search_id()
        tools = [(path, os.stat(path).st_mtime_ns) for path in programs]
        settings = variables(BUILD_VARIABLES, COMPILER_VARIABLES)
        return compile_cache.digest(
            "command", self._program.folder, self._program.files, steps, tools, settings, search
        )

    def _recipe(self, values: Config) -> str:
        steps = [["cd", self._program.folder], *(filled(text, values) for text in self._command.texts)]
        return " && ".join(map(shlex.join, steps))


def run_build(
    program: Program, values: Config, environment: Mapping[str, str] = {}, timeout_s: float = math.inf
) -> None:
    """Run the build's commands in order, each within `timeout_s`. Raises KernelFailure if one fails."""
    assert program.command
    for text in program.command.build:
        words = filled(text, values)
        try:
            ended = run_to_end(words, program.folder, environment, timeout_s, is_build=True)
        except (OSError, ValueError) as error:
            raise KernelFailure(Status.COMPILE_ERROR, cannot_start(words, values, error)) from None
        log = ended.output.replace(str(values["out"]), "{out}")
        if ended.timed_out:
            reason = f"the build did not finish in {timeout_s:g} s; --compile-timeout sets the limit"
            raise KernelFailure(Status.COMPILE_ERROR, reason, clip(log))
        if ended.status == -signal.SIGKILL and math.isinf(timeout_s) and not ended.flooded:
            raise ChildProcessError("the build was killed")  # Perhaps for memory, which is worth another try.
        if ended.status or ended.flooded:
            compile_cache.raise_on_disk_fault(log)
            reason = first_error(log) if "error" in log.lower() else f"{os.path.basename(words[0])} {ended.how}"
            last = log.rstrip().rpartition("\n")[2].strip() if "error" not in log.lower() else ""
            raise KernelFailure(Status.COMPILE_ERROR, reason + f": {last[:200]}" * bool(last), clip(log))


def search_id() -> str:
    """The same in all of one search's processes. Outside a search, it stands for the command that is running."""
    return os.environ.get("KTUI_RUN") or _STARTED_AT


def cannot_start(words: Sequence[str], values: Config, error: Exception) -> str:
    program = words[0].replace(str(values["out"]), "{out}")
    hint = "; a program in the folder is named like ./bench" if "/" not in program else ""
    return f"cannot start {program}: {getattr(error, 'strerror', None) or error}{hint}"


@contextmanager
def locked(folder: Path | str) -> Iterator[None]:
    """Keep ktui's other processes, of any study, from building in this folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)


def _contents_digest(folder: Path) -> str:
    """A hash of all that a build made, by which identical builds share a timing; empty if that is large, or nothing."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    if not files or sum(path.stat().st_size for path in files) > MOST_HASHED_BYTES:
        return ""
    return compile_cache.digest(*(part for p in files for part in (str(p.relative_to(folder)), p.read_bytes())))
