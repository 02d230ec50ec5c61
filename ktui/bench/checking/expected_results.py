"""The expected results of one set of inputs, whose tolerances adapt to what the reference shows."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from ktui.bench.checking.accuracy import TOLERANCES, ExpectedOutput
from ktui.bench.checking.moments import moments_of
from ktui.bench.checking.verdict import Verdict
from ktui.bench.inputs.arrays import Array, as_dtype, float_info, is_float
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.inputs.shared_files import NO_FILES, SharedFiles, key_of
from ktui.bench.protocol import REFERENCE
from ktui.core.errors import DeviceError, InputError, did_you_mean
from ktui.core.formatting import listing
from ktui.core.problem.problem import Tolerance
from ktui.devices.protocol import ignoring_refusals
from ktui.process import deadline

Reference = Callable[[HostInputs], dict[str, Array]]
"""Computes the right results for some inputs, by a function of the user's or by a kernel."""


class Rerun(NamedTuple):
    """A further run of the reference, with each float input multiplied by a random factor."""

    least_factor: float
    allow: Callable[[ExpectedOutput, Array], None]
    """Adapts one output's tolerance, given that output's values in this run."""


UNEVEN = Rerun(1 / 4, ExpectedOutput.allow_for_cancellation)
NUDGED = Rerun(63 / 64, ExpectedOutput.allow_for_noise)
RERUNS = [UNEVEN, UNEVEN, UNEVEN, NUDGED, NUDGED, NUDGED, NUDGED]
LEAST_TIE_NUDGE = TOLERANCES["float32"]
MOST_TIE_NUDGE = 2.0**-7
"""The bounds of the share by which inputs are nudged to find ties. The upper is bfloat16's step."""
OTHER_DRAWS = 3
"""How many more times `args` is called to learn the usual size of a result with few values."""
MANY_VALUES = 1 << 21
"""The tolerances of a result with at least this many values are saved for other processes."""


class ExpectedResults:
    """All of a problem's expected results. Schedules that agree in `reference_knobs` share them."""

    def __init__(
        self,
        inputs: HostInputs,
        values: dict[str, Array],
        reference: Reference,
        files: SharedFiles = NO_FILES,
        rtols: Mapping[str, float] | None = None,
    ) -> None:
        """`values` are the results of `reference` for `inputs`.

        `rtols`, by the name of each result, replace the problem's own `rtol` and `atol`.
        """
        self.inputs = inputs
        self.reference = reference
        self.files = files
        self._has_drawn_others = False
        self._has_counted_ties = False
        self._reruns = list(RERUNS)
        self.for_verify: dict[str, Array] = {}
        """The reference's results as they are, where `verify` does the comparing."""
        self.outputs: dict[str, ExpectedOutput] = {}
        """The results with their tolerances, where ktui does the comparing."""
        atols: dict[str, float] = {}
        if rtols is None:
            rtols, atols = _users_tolerances(inputs)
        if inputs.problem.verify:
            self.for_verify = values
            return
        for name, array in values.items():
            self.outputs[name] = self._output(name, array, rtols.get(name), atols.get(name))

    def reconsider(self, name: str, verdict: Verdict) -> bool:
        """After a failure, ask the reference whether the result's tolerance was too strict.

        Values may be small by chance or by cancellation, and quantised values may lie on a tie.
        Only other inputs show that. Returns whether a tolerance may have changed, so that the
        result is worth checking again.
        """
        output = self.outputs[name]
        if output.has_few_values and not self._has_drawn_others:
            self._has_drawn_others = True
            self._draw_others()
            return True
        if output.may_be_ties(verdict) and not self._has_counted_ties:
            self._has_counted_ties = True
            self._count_ties()
            return True
        if self._reruns and output.may_be_cancellation(verdict):
            rerun = self._reruns.pop(0)
            self._rerun(rerun, seed=len(self._reruns))
            return True
        return False

    def warnings(self) -> list[str]:
        """Warn if a kernel would get every result right by doing nothing, or by writing zeros."""
        slots = self.inputs.slots
        if not self.outputs:
            return []
        for name, output in self.outputs.items():
            if name not in slots or output.check(slots[name].array).reason:
                return []
        if all(slots[name].role == "output" for name in self.outputs):
            shortcut = "writes zeros"
        else:
            shortcut = "does nothing"
        return [
            f"A kernel that {shortcut} would pass the check of {listing(self.outputs)}. Lower "
            "`atol`, or change the inputs."
        ]

    def moments(self) -> list[float]:
        """A few figures that change when the right results do."""
        arrays = [output.values for output in self.outputs.values()]
        arrays += [array for array in self.for_verify.values() if array.dtype.kind in "biufc"]
        moments = []
        for array in arrays:
            moments += moments_of(array)
        return moments

    def _output(
        self, name: str, values: Array, rtol: float | None, atol: float | None
    ) -> ExpectedOutput:
        """One result with its tolerances, which another process may have worked out already."""
        dtype = self.inputs.arguments[name].dtype
        initial = None
        if self.inputs.has_role(name, "inout"):
            initial = self.inputs.slots[name].array
        # Each field of a struct has tolerances of its own, which are not saved.
        if not self.files.is_enabled or values.size < MANY_VALUES or dtype.names:
            return _with_own_tolerances(ExpectedOutput(name, values, dtype, rtol, atol), initial)

        key = key_of("tolerances", values, initial, dtype, rtol, atol)
        known = self.files.load(key)
        if known:
            return ExpectedOutput(name, values, dtype, rtol, atol, known)
        start_s = time.monotonic()
        output = _with_own_tolerances(ExpectedOutput(name, values, dtype, rtol, atol), initial)
        self.files.save(key, output.tolerances, time.monotonic() - start_s)
        return output

    def _rerun(self, rerun: Rerun, seed: int) -> None:
        with reference_may_refuse():
            values = self.reference(self.inputs.shrunken(rerun.least_factor, seed))
            for name, output in self.outputs.items():
                rerun.allow(output, values[name])

    def _count_ties(self) -> None:
        """Learn how many quantised values change when the float inputs move by one rounding."""
        floats = [slot.dtype for slot in self.inputs.slots.values() if slot.has_float_values]
        if not floats:
            return
        coarsest_epsilon = max(float(float_info(dtype).eps) for dtype in floats)
        nudge = min(max(coarsest_epsilon, LEAST_TIE_NUDGE), MOST_TIE_NUDGE)
        self._rerun(Rerun(1 - nudge, ExpectedOutput.allow_for_ties), seed=0)

    def _draw_others(self) -> None:
        """Learn the usual size of each result that has few values, from other seeds."""
        problem = self.inputs.problem
        spec = self.inputs.spec
        with reference_may_refuse():
            draws = []
            for step in range(1, OTHER_DRAWS + 1):
                other_spec = structs.replace(spec, seed=spec.seed + step)
                draws.append(self.reference(HostInputs(problem, other_spec)))
            for name, output in self.outputs.items():
                if output.has_few_values:
                    output.allow_for_chance([draw[name] for draw in draws])


def _with_own_tolerances(output: ExpectedOutput, initial: Array | None) -> ExpectedOutput:
    """Fit a result's default tolerances to its parts, and to its update of any `initial` values."""
    if initial is not None:
        output.hold_update_to_its_own_size(initial)
    output.hold_parts_to_their_own_scale()
    return output


@contextlib.contextmanager
def reference_may_refuse() -> Iterator[None]:
    """The reference may refuse inputs that `args` would never give. The tolerances then stand."""
    time_limit = deadline.expecting(deadline.SLOW_WORK_S, REFERENCE)
    with contextlib.suppress(InputError, DeviceError), ignoring_refusals(), time_limit:
        yield


def _users_tolerances(inputs: HostInputs) -> tuple[dict[str, float], dict[str, float]]:
    """The `rtol` and the `atol` that the problem gives, each by the name of a result."""
    dtypes = {name: inputs.arguments[name].dtype for name in inputs.results}
    rtols = _by_result("rtol", inputs.problem.rtol, dtypes)
    # The user's `atol` was chosen for inputs of ordinary size.
    if inputs.spec.stress == "large":
        return rtols, {}
    return rtols, _by_result("atol", inputs.problem.atol, dtypes)


def _by_result(
    option: str, given: Tolerance, dtypes: Mapping[str, np.dtype[Any]]
) -> dict[str, float]:
    """Spread the option `rtol` or `atol` over the results, whose types are `dtypes`."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        # If any result holds floats, one number applies only to those, so that indices stay exact.
        inexact = [name for name, dtype in dtypes.items() if is_float(dtype) or dtype.names]
        return dict.fromkeys(inexact or dtypes, given)
    for key in given:
        if key not in dtypes and not _names_float_type(key):
            hint = did_you_mean(str(key), [*dtypes, *TOLERANCES])
            raise InputError(
                f"`{option}` names {key}, which is no ktui.Output, ktui.InOut or float type. {hint}"
            )
    tolerances = {}
    for name, dtype in dtypes.items():
        if name in given:
            tolerances[name] = given[name]
        elif dtype.name in given:
            tolerances[name] = given[dtype.name]
    return tolerances


def _names_float_type(name: str) -> bool:
    try:
        dtype = as_dtype(name)
    except TypeError:
        return False
    return is_float(dtype) and dtype.name == name
