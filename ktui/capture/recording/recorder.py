"""The part of `ktui capture` that runs inside the program. Whatever goes wrong here, the launch goes ahead."""

import functools
import os
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ktui.capture.hook import when_imported
from ktui.capture.recording.launch import LaunchRecording, launch_id
from ktui.capture.recording.tally import Entry, Kind, Stopwatch, Tally, is_recording_graph
from ktui.capture.schedules import fields_of, plain
from ktui.capture.source.identity import kernel_digest
from ktui.core.errors import InputError
from ktui.core.schedule import Fields
from ktui.devices.triton import internals
from ktui.devices.triton.internals import Autotuned, Launch, Proceed

DATA = "data"
MAX_MODES = 4
UNFINISHED = "Its launch raised an error, or the program ended during it."
IN_GRAPH = "It was launched only inside a CUDA graph. Run the program without graphs."
MORE_MODES = f"One key has more than {MAX_MODES} sets of constants. Winners are checked on the first {MAX_MODES}."
FOREIGN = "Its autotuner, {}, does not derive from Triton's. Give its configs to @triton.autotune instead."


def install(folder: Path, max_bytes: int, max_shapes: int, kernels: list[str]) -> None:
    recorder = Recorder(folder, max_bytes, max_shapes, kernels)
    internals.choose_configs(recorder.first_that_fits, recorder.on_reset, recorder.restart_stopwatch, provisional=True)
    internals.around_autotuned_launches(recorder.autotuned)
    kinds: dict[str, Kind] = {"triton": "jit", internals.INTERPRETER: "jit", internals.INDUCTOR: "torch.compile"}
    for module, kind in kinds.items():
        count = functools.partial(recorder.plain, kind)
        when_imported(module, functools.partial(internals.around_plain_launches, module, count))


class _Current(threading.local):
    """The launch that this thread is in."""

    inside = False
    recording: LaunchRecording | None = None
    stopwatch: Stopwatch | None = None


class Recorder:
    def __init__(self, folder: Path, max_bytes: int, max_shapes: int, kernels: Sequence[str]) -> None:
        self._folder, self._max_bytes, self._max_shapes, self._wanted = folder, max_bytes, max_shapes, kernels
        self._digests = weakref.WeakKeyDictionary[Any, str]()
        self._chosen = weakref.WeakKeyDictionary[Any, dict[str, Any]]()
        self._current = _Current()
        self._begin_process()
        os.register_at_fork(after_in_child=self._begin_process)

    def _begin_process(self) -> None:
        self._lock, self._shapes = threading.RLock(), dict[str, dict[str, list[str]]]()
        """For each kernel and key, the launches that are saved."""
        self._tally = functools.cache(lambda: Tally(self._folder))

    def first_that_fits(self, tuner: Any, launch: Launch) -> Any:
        """The config that the program runs with, in place of Triton's timing them all."""
        try:
            chosen, key = self._chosen.setdefault(tuner, {}), launch_id(fields_of(launch))
            if key not in chosen:
                chosen[key] = next(filter(launch.fits, launch.pruned(launch.kernel.configs)), None)
            return chosen[key]
        except Exception:  # Triton will meet the same error, and report it as it always does.
            return None

    def on_reset(self) -> None:
        if self._current.recording:
            self._current.recording.remember_inputs()
        self.restart_stopwatch()

    def restart_stopwatch(self) -> None:
        if self._current.stopwatch:
            self._current.stopwatch.restart()

    def plain(self, kind: Kind, name: str, proceed: Proceed) -> Any:
        if self._current.inside or not self._folder.exists():
            return proceed()
        with self._lock:
            if not (entry := self._tally().get((kind, name))):
                tuner = internals.foreign_tuner() if kind == "jit" else ""
                entry = self._tally().add((kind, name), Entry(name, kind, left_out=tuner and FOREIGN.format(tuner)))
        return self._counted(entry, proceed)

    def autotuned(self, tuner: Any, args: Sequence[Any], kwargs: dict[str, Any], proceed: Proceed) -> Any:
        if self._current.inside or not self._folder.exists():  # A process may outlive the command.
            return proceed()
        name, self._current.inside = internals.tuner_name(tuner), True
        with self._lock:
            try:
                entry, recording = self._begin(tuner, Launch(Autotuned.of(tuner), args, kwargs))
            except Exception as error:
                entry, recording = self._tally().add((name, str(error)), Entry(name, left_out=_why(error))), None
        self._current.recording = recording
        result = self._counted(entry, proceed)
        if recording:
            try:
                ran = internals.last_config(tuner) or self.first_that_fits(tuner, recording.launch)
                recording.save(self._folder / entry.kernel, self._folder / DATA, ran)
                entry.left_out = ""
            except Exception as error:
                entry.left_out = _why(error)
            self._tally().update(entry)
        return result

    def _begin(self, tuner: Any, launch: Launch) -> tuple[Entry, LaunchRecording | None]:
        name, fields = internals.tuner_name(tuner), fields_of(launch)
        if tuner not in self._digests:
            self._digests[tuner] = kernel_digest(launch.kernel)
        kernel, shape = self._digests[tuner], launch_id(fields)
        shapes = self._shapes.setdefault(kernel, {})
        id = launch_id(fields | {name: plain(value) for name, value in launch.modes.items()})
        if id not in (modes := shapes.get(shape, [])) and len(modes) == MAX_MODES:
            return self._tally().add((kernel, shape, MAX_MODES), Entry(name, kernel=kernel, left_out=MORE_MODES)), None
        entry = self._tally().get(key := (kernel, id))
        if entry and entry.left_out not in (UNFINISHED, IN_GRAPH):
            return entry, None
        if not modes and len(shapes) >= self._max_shapes:
            why = f"It has more than {self._max_shapes:,} shapes. Raise --max-shapes."
            return self._tally().add(kernel, Entry(name, kernel=kernel, left_out=why)), None
        shapes[shape] = modes + [id] * (not entry)
        entry = self._tally().add(key, Entry(name, kernel=kernel, launch=id, left_out=IN_GRAPH))
        if is_recording_graph():
            return entry, None
        self.first_that_fits(tuner, launch)  # So that its compiling is not timed.
        try:
            recording, entry.left_out = self._record(name, launch, fields, id), UNFINISHED
        except Exception as error:
            recording, entry.left_out = None, _why(error)
        self._tally().update(entry)
        return entry, recording

    def _record(self, name: str, launch: Launch, fields: Fields, id: str) -> LaunchRecording:
        if self._wanted and name not in self._wanted:
            raise InputError("--kernel does not name it.")
        recording = LaunchRecording(launch, fields, id)
        (self._folder / DATA).mkdir(exist_ok=True)
        if sum(f.stat().st_size for f in (self._folder / DATA).glob("*.bin")) + recording.size_bytes > self._max_bytes:
            raise InputError(
                f"Its inputs would take the capture past {self._max_bytes / 2**20:,.6g} MiB. "
                "Raise --max-size, or save fewer kernels with --kernel."
            )
        recording.remember_inputs()
        return recording

    def _counted(self, entry: Entry, proceed: Proceed) -> Any:
        current = self._current
        try:
            timed = self._tally().count(entry) and not is_recording_graph()
            current.inside, current.stopwatch = True, Stopwatch() if timed else None
            result = proceed()
            if current.stopwatch:
                self._tally().add_time(entry, current.stopwatch.seconds())
            return result
        finally:
            current.inside, current.recording, current.stopwatch = False, None, None


def _why(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"Saving it failed ({type(error).__name__}: {error})."
