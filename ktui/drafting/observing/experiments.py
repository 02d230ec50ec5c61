"""The experiments that the child process runs on a kernel. Each may raise KernelFailure."""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from ktui.bench.inputs.arrays import is_float
from ktui.devices.protocol import DeviceWithBuffers
from ktui.drafting.draft import Draft, Values, evaluate
from ktui.drafting.observing.workspace import Array, Workspace

CAPACITY = 2**22
"""The length of each array while its size is unknown."""
MARGIN = 2**16
"""The elements that follow an array once its size is known."""
ROUNDING = {2: 2e-2, 4: 1e-4, 8: 1e-10}
"""The relative difference that rounding explains, by the bytes of a float."""


@dataclass(frozen=True)
class Footprint:
    """What one launch does to one array."""

    extent: int
    """The last index that is written, plus 1."""
    count: int
    """How many elements are written."""
    is_read_too: bool
    """Whether the results depend on what the array held before."""
    is_finite: bool
    is_uniform: bool
    """Whether several elements are written, and all get one value."""


class Agreement(Enum):
    SAME_BITS = 1
    WITHIN_ROUNDING = 2
    DIFFERENT = 3


@dataclass(frozen=True)
class Launch:
    """A draft's kernel with one shape and one schedule."""

    draft: Draft
    values: Values
    length: int | None = CAPACITY
    """The length of every array. With None, each has its size in the draft, and a margin."""

    def workspace(self, device: DeviceWithBuffers) -> Workspace:
        lengths = {}
        for array in self.draft.arrays:
            lengths[array.name] = self.length or evaluate(array.expression, self.values) + MARGIN
        return Workspace(device, self.draft, self.values, lengths)


def footprints(device: DeviceWithBuffers, launch: Launch) -> dict[str, Footprint]:
    """The footprint in each array that the launch writes."""
    with launch.workspace(device) as workspace:
        results = _results(workspace)
        found = {}
        for name, result in results.items():
            # A second launch on other contents shows the writes that happened to change nothing.
            workspace.launch({name: 0})
            second = workspace.read(name)
            is_written = _differs(result, workspace.contents(name))
            is_written |= _differs(second, workspace.contents(name, changed_from=0))
            found[name] = _footprint(result, second, np.flatnonzero(is_written))
    return found


def extents(
    device: DeviceWithBuffers, launch: Launch, likely: Mapping[str, Sequence[int]], is_exact: bool
) -> dict[str, int]:
    """How far into each array the launch reaches, by writing or by reading what it then uses.

    Each extent is rounded up to the next of its sorted `likely` values, or else to CAPACITY. With
    `is_exact`, those values only shorten the search.
    """
    with launch.workspace(device) as workspace:
        written = {}
        for name, result in _results(workspace).items():
            written[name] = np.flatnonzero(_differs(result, workspace.contents(name)))
        expected = _read_at(workspace, written)

        def suffices(name: str, length: int) -> bool:
            """Whether the results stay the same when all that follows `length` changes."""
            if name in written and length <= written[name][-1]:
                return False
            workspace.launch({name: length})
            return _agreement(_read_at(workspace, written), expected) != Agreement.DIFFERENT

        def least(name: str, lengths: Sequence[int]) -> int:
            index = bisect.bisect_left(lengths, True, key=lambda each: suffices(name, each))
            return lengths[index] if index < len(lengths) else CAPACITY

        found = {}
        for name, lengths in likely.items():
            extent = least(name, lengths)
            if is_exact and extent > 0 and suffices(name, extent - 1):
                extent = least(name, range(extent))
            found[name] = extent
    return found


def compare(device: DeviceWithBuffers, first: Launch, others: Sequence[Launch]) -> Agreement:
    """The worst agreement of other launches' results with those of the first."""
    expected = _comparable_results(device, first)
    worst = Agreement.SAME_BITS
    for other in others:
        agreement = _agreement(_comparable_results(device, other), expected)
        if agreement == Agreement.DIFFERENT:
            return agreement
        if agreement == Agreement.WITHIN_ROUNDING:
            worst = agreement
    return worst


def _comparable_results(device: DeviceWithBuffers, launch: Launch) -> dict[str, Array]:
    """The arrays that a launch changes. An output with a value for each block gives its sum."""
    with launch.workspace(device) as workspace:
        results = _results(workspace)
    for array in launch.draft.arrays:
        if array.name == launch.draft.summed_output and array.name in results:
            partial_sums = results[array.name][: evaluate(array.expression, launch.values)]
            results[array.name] = partial_sums.sum(keepdims=True)
    return results


def _results(workspace: Workspace) -> dict[str, Array]:
    """Launch once, and return the arrays that have changed."""
    workspace.launch()
    results = {}
    for name in workspace.written:
        result = workspace.read(name)
        if _differs(result, workspace.contents(name)).any():
            results[name] = result
    workspace.written = list(results)
    return results


def _read_at(workspace: Workspace, indices: Mapping[str, Array]) -> dict[str, Array]:
    return {name: workspace.read(name, int(each[-1]) + 1)[each] for name, each in indices.items()}


def _footprint(result: Array, second: Array, indices: Array) -> Footprint:
    values = result[indices]
    agreement = _array_agreement(second[indices], values)
    return Footprint(
        extent=int(indices[-1]) + 1,
        count=len(indices),
        is_read_too=agreement == Agreement.DIFFERENT,
        is_finite=bool(np.isfinite(values).all()),
        is_uniform=len(values) > 1 and bool((values == values[0]).all()),
    )


def _differs(first: Array, second: Array) -> Array:
    """For each element, whether its bits differ."""
    bits = f"u{first.itemsize}"
    differs: Array = first.view(bits) != second.view(bits)
    return differs


def _agreement(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> Agreement:
    if actual.keys() != expected.keys():
        return Agreement.DIFFERENT
    agreements = [_array_agreement(actual[name], expected[name]) for name in expected]
    return max(agreements, key=lambda each: each.value, default=Agreement.SAME_BITS)


def _array_agreement(actual: Array, expected: Array) -> Agreement:
    if actual.shape != expected.shape:
        return Agreement.DIFFERENT
    differs = _differs(actual, expected)
    if not differs.any():
        return Agreement.SAME_BITS
    if not is_float(expected.dtype):
        return Agreement.DIFFERENT
    tolerance = ROUNDING[expected.itemsize]
    got = actual[differs].astype(np.float64)
    wanted = expected[differs].astype(np.float64)
    scale = np.median(np.abs(np.nan_to_num(wanted)))
    if np.allclose(got, wanted, rtol=tolerance, atol=tolerance * scale, equal_nan=True):
        return Agreement.WITHIN_ROUNDING
    return Agreement.DIFFERENT
