"""A runner's cache of inputs and expected results, so that each is computed and uploaded once."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from ktui.bench.checking.checked_inputs import CheckedInputs
from ktui.bench.checking.expected_results import ExpectedResults
from ktui.bench.checking.reference import call_reference, reference_knobs
from ktui.bench.inputs.arrays import Array
from ktui.bench.inputs.device_inputs import DeviceInputs
from ktui.bench.inputs.earlier_inputs import EarlierInputs
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.protocol import ARGS, REFERENCE, InputSpec
from ktui.core.errors import DeviceError
from ktui.core.problem.problem import Problem
from ktui.core.schedule import Config, Fields, describe
from ktui.devices import compile_cache
from ktui.devices.protocol import Device
from ktui.process import deadline

MAX_SETS = 128
MAX_BYTES = 4 * 2**30
MAX_SHARE_OF_MEMORY = 1 / 4
LARGE_SET_BYTES = 64 * 2**20
"""A shape whose inputs are larger than this has one set of them on the device at a time."""
SLOW_REFERENCE_S = 0.3
"""The results of a slower reference are saved to a file, for the runners that follow."""
MAX_VARIANTS = 8
"""How many sets of expected results are kept for a reference that depends on knobs."""
MAX_EARLIER_SETS = 3
"""How many `EarlierInputs` are kept for the finalists to share. An honest kernel needs no more."""

T = TypeVar("T")


class InputCache:
    """Keeps the sets of inputs that were used last on the device, as far as there is room."""

    def __init__(self, problem: Problem, device: Device, scratch_folder: str) -> None:
        self._problem = problem
        self._device = device
        self._scratch_folder = scratch_folder
        self._room_bytes: float = MAX_BYTES
        if device.info.memory_bytes:
            self._room_bytes = min(MAX_BYTES, MAX_SHARE_OF_MEMORY * device.info.memory_bytes)
        self._sets: dict[str, CheckedInputs] = {}
        """From the least recently used to the most."""
        self._earlier: dict[str, EarlierInputs] = {}

    def get(self, spec: InputSpec) -> CheckedInputs:
        """The inputs of `spec` on the device, which are made and uploaded on first use."""
        key = _key(spec)
        inputs = self._sets.pop(key, None)
        if inputs is None:
            self._evict_for(spec)
            inputs = self.upload(self._host_inputs(spec))
        self._sets[key] = inputs
        return inputs

    def upload(self, host_inputs: HostInputs) -> CheckedInputs:
        """Put inputs on the device without caching them. The caller frees them."""
        return CheckedInputs(self.with_room(partial(DeviceInputs, self._device, host_inputs)))

    def with_room(self, allocate: Callable[[], T]) -> T:
        """Call `allocate`. If memory runs out, free the optional copies and call it once more."""
        try:
            return allocate()
        except DeviceError:
            for inputs in self._sets.values():
                inputs.checks.copies.free()
        return allocate()

    def clear(self) -> None:
        """Free all sets of inputs, with their expected results."""
        for inputs in self._sets.values():
            inputs.free()
        self._sets.clear()
        self._earlier.clear()

    def earlier(self, fields: Fields, seed: int = 0) -> EarlierInputs:
        """The start of the trials' inputs, or of another seed's. It takes no room on the device."""
        spec = InputSpec(fields, seed)
        key = _key(spec)
        if key in self._earlier:
            return self._earlier[key]
        if seed == 0:  # The final has moved on to another shape.
            self._earlier.clear()
        earlier = EarlierInputs(self._host_inputs(spec))
        if len(self._earlier) < MAX_EARLIER_SETS:
            self._earlier[key] = earlier
        return earlier

    def expected(self, inputs: CheckedInputs, config: Config) -> ExpectedResults | None:
        """A schedule's expected results; None if no function or kernel has given any.

        Knobs may change those results, through the reference's own parameters or through an
        argument's value or size. Each combination of such knobs is a variant, with its own results.
        """
        host_inputs = inputs.host_inputs
        variant = describe({knob: config[knob] for knob in sorted(reference_knobs(host_inputs))})
        if variant in inputs.expected or not callable(self._problem.reference):
            return inputs.expected.get(variant)
        if len(inputs.expected) >= MAX_VARIANTS:
            oldest = next(iter(inputs.expected))
            del inputs.expected[oldest]
        reference = partial(self._reference_results, config=config, variant=variant)
        with deadline.expecting(deadline.SLOW_WORK_S, REFERENCE):
            expected = ExpectedResults(host_inputs, reference(host_inputs), reference)
        inputs.expected[variant] = expected
        return expected

    def _evict_for(self, spec: InputSpec) -> None:
        """Free sets of inputs until there is room for one more."""
        for key, inputs in list(self._sets.items()):
            if inputs.host_inputs.fields == spec.fields and inputs.size_bytes > LARGE_SET_BYTES:
                self._sets.pop(key).free()
        while len(self._sets) >= MAX_SETS or self._used_bytes() > self._room_bytes:
            oldest = next(iter(self._sets))
            self._sets.pop(oldest).free()

    def _used_bytes(self) -> int:
        return sum(inputs.size_bytes for inputs in self._sets.values())

    def _host_inputs(self, spec: InputSpec) -> HostInputs:
        cached = self._sets.get(_key(spec))
        if cached:
            return cached.host_inputs
        with deadline.expecting(deadline.SLOW_WORK_S, ARGS):
            return HostInputs(self._problem, spec)

    def _reference_results(
        self, host_inputs: HostInputs, config: Config, variant: str
    ) -> dict[str, Array]:
        """Call the reference, or read the results that an earlier runner has saved."""
        if not self._scratch_folder:
            return call_reference(host_inputs, config)
        # The inputs' own digest guards against an `args` that gives each runner other values.
        digest = compile_cache.digest(_key(host_inputs.spec), variant, host_inputs.digest())
        file = Path(self._scratch_folder, f"reference-{digest}.npz")
        results = _load_results(file)
        if results is None:
            start_s = time.monotonic()
            results = call_reference(host_inputs, config)
            if time.monotonic() - start_s > SLOW_REFERENCE_S:
                _save_results(file, results)
        return results


def _key(spec: InputSpec) -> str:
    return compile_cache.digest(spec.fields, spec.seed, spec.stress)


def _load_results(file: Path) -> dict[str, Array] | None:
    """The saved results; None if there are none, or if the file is cut short or being written."""
    with contextlib.suppress(Exception), np.load(file) as saved:
        return {str(name): saved[f"arr_{index}"] for index, name in enumerate(saved["names"])}
    return None


def _save_results(file: Path, results: dict[str, Array]) -> None:
    """Save the results, unless the disk is full or NumPy's format cannot hold their types."""
    if any(values.dtype.kind not in "biufc" for values in results.values()):
        return
    try:
        np.savez(file, *results.values(), names=list(results))
    except OSError:
        file.unlink(missing_ok=True)
