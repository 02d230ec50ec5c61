"""A runner's cache of inputs and expected results, so that each is computed and uploaded once."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ktui.bench.checking.checked_inputs import CheckedInputs
from ktui.bench.checking.expected_results import ExpectedResults, Reference
from ktui.bench.checking.reference import call_reference, reference_knobs
from ktui.bench.inputs.arrays import Array
from ktui.bench.inputs.device_inputs import DeviceInputs
from ktui.bench.inputs.earlier_inputs import EarlierInputs
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.inputs.shared_files import SharedFiles, key_of
from ktui.bench.inputs.shared_inputs import SharedInputs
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
LARGE_SHARE_OF_ROOM = 1 / 8
"""A shape whose inputs take more of the cache than this has one set on the device at a time."""
MAX_VARIANTS = 8
"""How many sets of expected results are kept for a reference that depends on knobs."""
MAX_EARLIER_SETS = 3
"""How many `EarlierInputs` are kept for the finalists to share. An honest kernel needs no more."""

T = TypeVar("T")


class InputCache:
    """Keeps the sets of inputs that were used last on the device, as far as there is room."""

    def __init__(self, problem: Problem, device: Device, files: SharedFiles) -> None:
        self._problem = problem
        self._device = device
        self.files = files
        self._shared_inputs = SharedInputs(problem, files)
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
        # A probe may draw hundreds of other seeds, so those are not saved to files.
        earlier = EarlierInputs(self._host_inputs(spec, is_shared=seed == 0))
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
        reference = self.saving_results(partial(call_reference, config=config), variant)
        with deadline.expecting(deadline.SLOW_WORK_S, REFERENCE):
            expected = ExpectedResults(host_inputs, reference(host_inputs), reference, self.files)
        inputs.expected[variant] = expected
        return expected

    def saving_results(self, reference: Reference, variant: str) -> Reference:
        """`reference`, but a slow call is made once for all of a run's processes."""
        if not self.files.is_enabled:
            return reference

        def load_or_call(host_inputs: HostInputs) -> dict[str, Array]:
            # The inputs' own digest guards against an `args` that gives each runner other values.
            key = key_of("reference", _key(host_inputs.spec), variant, host_inputs.digest())
            results: dict[str, Array] | None = self.files.load(key)
            if results is None:
                start_s = time.monotonic()
                results = reference(host_inputs)
                if not any(values.dtype.hasobject for values in results.values()):
                    self.files.save(key, results, time.monotonic() - start_s)
            return results

        return load_or_call

    def _evict_for(self, spec: InputSpec) -> None:
        """Free sets of inputs until there is room for one more."""
        for key, inputs in list(self._sets.items()):
            is_large = inputs.size_bytes > LARGE_SHARE_OF_ROOM * self._room_bytes
            if is_large and inputs.host_inputs.fields == spec.fields:
                self._sets.pop(key).free()
        while len(self._sets) >= MAX_SETS or self._used_bytes() > self._room_bytes:
            oldest = next(iter(self._sets))
            self._sets.pop(oldest).free()

    def _used_bytes(self) -> int:
        return sum(inputs.size_bytes for inputs in self._sets.values())

    def _host_inputs(self, spec: InputSpec, is_shared: bool = True) -> HostInputs:
        cached = self._sets.get(_key(spec))
        if cached:
            return cached.host_inputs
        with deadline.expecting(deadline.SLOW_WORK_S, ARGS):
            if is_shared:
                return self._shared_inputs.get(spec)
            return HostInputs(self._problem, spec)


def _key(spec: InputSpec) -> str:
    return compile_cache.digest(spec.fields, spec.seed, spec.stress)
