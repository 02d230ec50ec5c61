"""The part of `ktui capture` that runs inside the program: counting, timing and saving launches.

Whatever goes wrong here, the launch goes ahead.
"""

import os
import threading
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ktui.capture import hook
from ktui.capture.recording.kinds import MOST_SAVED, Key, Kind, uniform_inputs
from ktui.capture.recording.launch import LaunchRecording
from ktui.capture.recording.limits import Limits, OverLimit
from ktui.capture.recording.refusal import NOT_NAMED, Refusal, reason_for
from ktui.capture.recording.stopwatch import Stopwatch, is_recording_graph
from ktui.capture.recording.store import Store
from ktui.capture.recording.tally import AUTOTUNED, PLAIN, CallCounter, Entry, Tally
from ktui.core.schedule import shape_key
from ktui.frontends.digest import digest_of
from ktui.frontends.protocol import Frontend, InterceptedLaunch, Reason

MOST_KEYS = 10_000
"""How many keys of one kernel are counted apart. The costliest of them are saved."""
CANNOT_WRITE = "cannot write"
"""A report, with the operating system's reason."""
MOST_COUNTERS = 20_000
"""Past this many, signatures are forgotten, so that sizes which never repeat leak no memory."""
UNFINISHED = Reason(
    "its launch failed", "Its launch raised an error, or the program ended during it."
)
IN_GRAPH = Reason(
    "only in a CUDA graph",
    "It was launched only inside a CUDA graph. Run the program without graphs.",
)


def install(
    frontend: Frontend, folder: str, max_bytes: int, max_shapes: int, kernels: list[str]
) -> None:
    """Start recording a front end's launches. With no `kernels`, all are saved."""
    limits = Limits(max_bytes, max_shapes)
    frontend.intercept(LaunchRecorder(frontend, Store(Path(folder)), limits, kernels))


class _Saving(NamedTuple):
    """A launch whose inputs have been copied, and that is stored once it has run."""

    recording: LaunchRecording
    key: Key
    kind: Kind
    uniform: set[str]
    """Its inputs that hold one value throughout."""


class _Plan(NamedTuple):
    """How a launch is counted, and whether it is saved."""

    entry: Entry
    key: Key | None = None
    kind: Kind | None = None
    saving: _Saving | None = None


class _Current(threading.local):
    """The launch that this thread is in."""

    is_inside = False
    saving: _Saving | None = None
    stopwatch: Stopwatch | None = None


class LaunchRecorder:
    """The `Recorder` of one front end in one process. Any thread may call it."""

    def __init__(
        self, frontend: Frontend, store: Store, limits: Limits, wanted: Sequence[str]
    ) -> None:
        self._frontend = frontend
        self._store = store
        self._limits = limits
        self._wanted = wanted
        self._current = _Current()
        self._begin_process()
        os.register_at_fork(after_in_child=self._begin_process)

    def _begin_process(self) -> None:
        self._lock = threading.RLock()
        self._keys: dict[str, dict[str, Key]] = {}
        """By the id of the kernel, and then by shape."""
        self.counters: dict[Hashable, CallCounter] = {}
        self._tally = Tally(self._store.folder, _report_unwritten)

    # The `Recorder` protocol

    @property
    def has_ended(self) -> bool:
        return not self._store.folder.exists()

    @property
    def is_inside_launch(self) -> bool:
        return self._current.is_inside

    def restart_stopwatch(self) -> None:
        if self._current.stopwatch:
            self._current.stopwatch.restart()

    def reread_inputs(self) -> None:
        if self._current.saving:
            self._current.saving.recording.remember_inputs()

    def count(
        self, name: str, kind: str, why: Reason, launch: Callable[[], Any], signature: Hashable
    ) -> Any:
        with self._lock:
            entry = self._tally.add((kind, name, why.label), Entry(name, kind, left_out=why))
        result, _ = self._run_counted(entry, launch)
        with self._lock:
            self._offer_counter(signature, entry)
        return result

    def record(self, intercepted: InterceptedLaunch) -> Any:
        self._current.is_inside = True
        with self._lock:
            entry, key, kind, saving = self._before_launch(intercepted)
        self._current.saving = saving
        try:
            result, seconds = self._run_counted(entry, intercepted.proceed)
            if saving:
                ran = intercepted.config_that_ran() or saving.key.config
                with self._lock:
                    self._save(saving, ran, seconds)
        finally:
            if saving:
                saving.kind.is_busy = False
        with self._lock:
            if key and kind and kind.is_one_size:
                self._offer_counter(intercepted.exact_signature, entry, key.next_look(kind))
            elif key and kind:
                self._offer_counter(intercepted.rough_signature, entry, key.next_look(kind))
        return result

    def _offer_counter(self, signature: Hashable, entry: Entry, due: int | None = None) -> None:
        """Let the front end count launches with this signature itself, up to the call `due`."""
        if signature is None:
            return
        if len(self.counters) >= MOST_COUNTERS:
            self.counters.clear()
        self.counters[signature] = self._tally.counter(entry, due)

    # Before a launch

    def _before_launch(self, intercepted: InterceptedLaunch) -> _Plan:
        """Find the entry that counts a launch, and copy its inputs if it is worth saving."""
        kernel = intercepted.launch.kernel
        entry = Entry(kernel.name, PLAIN if kernel.is_plain else AUTOTUNED)
        try:
            return self._plan(intercepted, entry)
        except Exception as error:
            failed = Entry(entry.name, entry.kind, left_out=reason_for(error))
            return _Plan(self._tally.add((entry.name, str(error)), failed))

    def _plan(self, intercepted: InterceptedLaunch, entry: Entry) -> _Plan:
        """`entry` is filled in, and counts the launch if that is the first of its kind."""
        launch = intercepted.launch
        entry.kernel = digest_of(intercepted.identity())
        shape = shape_key(launch.fields())
        keys = self._keys.setdefault(entry.kernel, {})
        if shape not in keys and len(keys) >= MOST_KEYS:
            entry.left_out = self._limits.too_many
            return _Plan(self._tally.add(entry.kernel, entry))
        key = keys.setdefault(shape, Key(self._tally))
        if key.config is None:
            key.config = launch.first_that_fits()
        config = intercepted.config or key.config
        entry.shape = shape
        entry.authors_only = intercepted.authors_only
        kind = key.kind_of(launch, config, entry)

        if is_recording_graph(self._frontend):
            if kind.saved_s is None and not kind.entry.left_out:
                self._note(kind, IN_GRAPH)
            return _Plan(kind.entry, key, kind)
        is_worth_saving = key.is_worth_saving(kind, launch)
        if is_worth_saving or self._tally.will_time(kind.entry):
            launch.fits(config)  # So that its compiling is not timed.
        if not is_worth_saving or self._is_saved_by_another_process(kind):
            return _Plan(kind.entry, key, kind)
        return _Plan(kind.entry, key, kind, self._begin_saving(intercepted, key, kind))

    def _is_saved_by_another_process(self, kind: Kind) -> bool:
        return kind.saved_s is None and self._store.has(kind.entry.kernel, kind.entry.launch)

    def _begin_saving(self, intercepted: InterceptedLaunch, key: Key, kind: Kind) -> _Saving | None:
        """Copy a launch's inputs; or note why it cannot be saved, and return None."""
        try:
            recording = self._make_recording(intercepted, key, kind)
            uniform = uniform_inputs(intercepted.launch, recording.inputs)
        except Exception as error:
            kind.is_refused = not isinstance(error, OverLimit)
            self._note(kind, reason_for(error))
            return None
        kind.is_busy = True
        self._note(kind, UNFINISHED)
        return _Saving(recording, key, kind, uniform)

    def _make_recording(
        self, intercepted: InterceptedLaunch, key: Key, kind: Kind
    ) -> LaunchRecording:
        """Nothing is dropped to make room before it is certain that the launch can be saved."""
        entry = kind.entry
        if self._wanted and entry.name not in self._wanted:
            raise Refusal(NOT_NAMED, "--kernel does not name it.")
        if intercepted.refusal:
            raise Refusal(*intercepted.refusal)
        for_shape = self._limits.displaced_by_key(key, self._keys[entry.kernel].values())
        recording = LaunchRecording(self._frontend, intercepted.launch, entry.launch)
        total_bytes = self._store.used_bytes() + recording.size_bytes
        all_keys = [each for keys in self._keys.values() for each in keys.values()]
        for_size = self._limits.displaced_by_size(key, kind, total_bytes, all_keys)
        self._give_up(for_size, self._limits.too_large)
        self._give_up(for_shape, self._limits.too_many)
        recording.remember_inputs()
        return recording

    def _give_up(self, dropped: Sequence[Kind], why: Reason) -> None:
        if not dropped:
            return
        with self._store.changing():
            self._remove(dropped)
        for kind in dropped:
            self._note(kind, why)

    # During and after a launch

    def _run_counted(self, entry: Entry, launch: Callable[[], Any]) -> tuple[Any, float]:
        """Make and count a launch. Returns its result, and its time if it was timed, or else 0."""
        current = self._current
        try:
            with self._lock:
                is_due = self._tally.will_time(entry)
                call = self._tally.count(entry)
            current.is_inside = True
            if (is_due or current.saving) and not is_recording_graph(self._frontend):
                current.stopwatch = Stopwatch(self._frontend)
            result = launch()
            if current.stopwatch is None:
                return result, 0.0
            seconds = current.stopwatch.seconds()
            with self._lock:
                self._tally.add_time(entry, call, seconds)
            return result, seconds
        finally:
            current.is_inside = False
            current.saving = None
            current.stopwatch = None

    def _save(self, saving: _Saving, ran: Any, seconds: float) -> None:
        """Store a launch that has run, if it is better than the one that its kind has."""
        kind = saving.kind
        try:
            if kind.is_beaten_by(saving.uniform, seconds):
                with self._store.changing():
                    saving.recording.save(self._store, kind.entry.kernel, ran)
                    kind.saved_s = seconds
                    kind.uniform = saving.uniform
                    self._remove(saving.key.saved[:-MOST_SAVED])
            kind.entry.uniform = len(kind.uniform)
            self._note(kind, None)
        except Exception as error:
            if isinstance(error, OSError):
                _report_unwritten(error)
            kind.is_refused = True
            self._note(kind, reason_for(error))

    def _remove(self, dropped: Sequence[Kind]) -> None:
        for kind in dropped:
            self._store.remove(kind.entry.kernel, kind.entry.launch)
            kind.saved_s = None

    def _note(self, kind: Kind, why_left_out: Reason | None) -> None:
        kind.entry.left_out = why_left_out
        self._tally.update(kind.entry)


def _report_unwritten(error: OSError) -> None:
    hook.report(CANNOT_WRITE, errno=error.errno, reason=error.strerror or str(error))
