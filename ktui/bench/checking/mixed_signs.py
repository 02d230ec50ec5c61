"""Finding lost terms in long sums, by giving the terms both signs.

With inputs of one sign, as `rng.random` gives, a sum of K terms is K times a term. A kernel that
drops a few terms then stays within the tolerance. With mixed signs the sum is only about sqrt(K)
times a term, and the same loss shows.

The reference shows which input holds the terms: halving that input halves the results.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ktui.bench.checking.accuracy import FEW_VALUES, TOLERANCES, ExpectedOutput
from ktui.bench.checking.expected_results import ExpectedResults, reference_may_refuse
from ktui.bench.checking.magnitude import magnitude_of, sampling_step
from ktui.bench.inputs.arrays import Array, Slot
from ktui.bench.inputs.host_inputs import HostInputs

MOST_INPUTS_TRIED = 3
FEWEST_TERMS = 64
LEAST_SHRINKAGE = 8
"""A result that gets this many times smaller with mixed signs is a sum of that input's values."""
SPREAD_PER_TOLERANCE = 8
"""A lost term may hide where the square of the results' spread is under this times `rtol`."""
LEAST_RTOL = 2e-3
"""Mixed signs also magnify the rounding of each term. This tolerance lets TF32's pass."""
LEAST_RTOL_IF_NARROW = TOLERANCES["bfloat16"]
"""The same where a narrow input or a loose `rtol` shows that the arithmetic may be coarser."""


class SignedCase(NamedTuple):
    """One input with other signs, and the results that are then expected."""

    name: str
    slot: Slot
    expected: ExpectedResults


class MixedSigns:
    """The cases that show lost terms, for one set of inputs and expected results."""

    def __init__(self, original: ExpectedResults) -> None:
        self._original = original
        self.outputs: list[ExpectedOutput] = []
        """The expected outputs of the cases that have been made so far."""

    @cached_property
    def mixed(self) -> SignedCase | None:
        """An input with mixed signs that makes sums cancel; None if there is no need for one."""
        outputs = self._original.outputs.values()
        suspects = [output for output in outputs if _may_hide_lost_terms(output)]
        if not suspects:
            return None
        for name in _one_signed_inputs(self._original.inputs):
            sums = self._proportional_to(name, suspects)
            if sums:
                return self._cancelling_case(name, sums)
        return None

    @cached_property
    def negated(self) -> SignedCase | None:
        """The same input, negated. A kernel that relies on the input's sign fails this too."""
        assert self.mixed
        sums = [self._original.outputs[name] for name in self.mixed.expected.outputs]
        return self._case(self.mixed.name, Slot.negated, sums)

    def _proportional_to(self, name: str, outputs: list[ExpectedOutput]) -> list[ExpectedOutput]:
        """Those of `outputs` that are halved when the input `name` is.

        This tells terms from values such as coordinates, whose signs no kernel can be asked to
        survive. Halving is safe for either.
        """
        inputs = self._original.inputs
        halved_inputs = inputs.with_slots({name: inputs.slots[name].halved()})
        with reference_may_refuse():
            results = self._original.reference(halved_inputs)
            return [output for output in outputs if _is_half(results[output.name], output.values)]
        return []

    def _cancelling_case(self, name: str, sums: list[ExpectedOutput]) -> SignedCase | None:
        """The case with mixed signs in `name`, which checks just those `sums` that then cancel."""
        case = self._case(name, Slot.with_mixed_signs, sums)
        if case is None:
            return None
        for output in sums:
            if not _cancels(output.values, case.expected.outputs[output.name].values):
                del case.expected.outputs[output.name]
        return case if case.expected.outputs else None

    def _case(
        self, name: str, change: Callable[[Slot], Slot], sums: list[ExpectedOutput]
    ) -> SignedCase | None:
        """Run the reference with one input changed. None means that it refused."""
        original = self._original

        def sums_with(slot: Slot, inputs: HostInputs) -> dict[str, Array]:
            results = original.reference(inputs.with_slots({name: slot}))
            return {output.name: results[output.name] for output in sums}

        def reference(inputs: HostInputs) -> dict[str, Array]:
            return sums_with(change(inputs.slots[name]), inputs)

        inputs = original.inputs
        rtols = {output.name: _loosened_rtol(output, inputs) for output in sums}
        changed_slot = change(inputs.slots[name])
        with reference_may_refuse():
            values = sums_with(changed_slot, inputs)
            expected = ExpectedResults(inputs, values, reference, original.files, rtols)
            for output in sums:
                expected.outputs[output.name].allow_error_of(output.given_atol or 0.0)
            self.outputs += expected.outputs.values()
            return SignedCase(name, changed_slot, expected)
        return None


def _may_hide_lost_terms(output: ExpectedOutput) -> bool:
    """Whether the values could be sums of so many terms that one is within the tolerance.

    Sums of K terms of one sign differ from each other by about 1 / sqrt(K) of their size, and one
    term is 1 / K of it. So the values' spread tells, with no run of the reference.
    """
    if output.exact or not output.values.size:
        return False
    if output.values.size <= FEW_VALUES:
        return True
    sample = output.values[:: sampling_step(output.values.size)]
    sizes = np.abs(sample[np.isfinite(sample) & (sample != 0)]).astype(float)
    if not sizes.size:
        return False
    low, middle, high = np.quantile(sizes, [0.25, 0.5, 0.75])
    spread = (high - low) / middle
    return bool(spread**2 < SPREAD_PER_TOLERANCE * output.rtol)


def _one_signed_inputs(inputs: HostInputs) -> list[str]:
    """The names of the largest float inputs whose values are nearly all of one sign."""
    sizes = {}
    for name, slot in inputs.slots.items():
        if slot.role == "input" and slot.has_real_floats and _has_one_sign(slot.array):
            sizes[name] = slot.array.size
    largest_first = sorted(sizes, key=sizes.__getitem__, reverse=True)
    return largest_first[:MOST_INPUTS_TRIED]


def _has_one_sign(array: Array) -> bool:
    if array.size < FEWEST_TERMS:
        return False
    sample = array.flat[:: sampling_step(array.size)].astype(float)
    with np.errstate(all="ignore"):
        return bool(abs(sample.sum()) > np.abs(sample).sum() / 2)


def _is_half(values: Array, whole: Array) -> bool:
    """Whether `values` are about half of the flat array `whole`. A small bias may be added."""
    with np.errstate(all="ignore"):
        difference = 2 * values.reshape(-1).astype(whole.dtype) - whole
    return LEAST_SHRINKAGE * magnitude_of(difference).typical < magnitude_of(whole).typical


def _cancels(original: Array, mixed: Array) -> bool:
    """Whether mixing an input's signs made a result far smaller, and left it finite."""
    if not np.array_equal(np.isfinite(original), np.isfinite(mixed)):
        return False
    return 0 < LEAST_SHRINKAGE * magnitude_of(mixed).typical < magnitude_of(original).typical


def _loosened_rtol(output: ExpectedOutput, inputs: HostInputs) -> float:
    floats = [slot for slot in inputs.slots.values() if slot.has_float_values]
    has_narrow_input = any(slot.dtype.itemsize < 4 for slot in floats)
    if has_narrow_input or output.rtol > TOLERANCES["float32"]:
        return max(output.rtol, LEAST_RTOL_IF_NARROW)
    return LEAST_RTOL
