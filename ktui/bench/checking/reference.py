"""Calling the problem's `reference` for the expected results."""

from collections.abc import Mapping

import numpy as np

from ktui.bench.inputs.arrays import Array
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.inputs.library_arrays import Downloader
from ktui.bench.loading.user_code import named, users_fault
from ktui.core.errors import InputError, did_you_mean
from ktui.core.schedule import Config, describe


def reference_knobs(inputs: HostInputs) -> set[str]:
    """The knobs that the reference's results may depend on.

    Those are the knobs that it names, and those that its arguments or the outputs' sizes use.
    """
    problem = inputs.problem
    if not callable(problem.reference):
        return set()
    parameters = set(named(problem.reference))
    arguments = parameters & inputs.arguments.keys()
    knobs = (parameters - arguments) & problem.knobs.keys()
    # With `verify`, the reference's results need not have the outputs' sizes.
    if not problem.verify:
        arguments.update(inputs.results)
    return knobs | inputs.knobs_of(arguments)


def call_reference(inputs: HostInputs, config: Config) -> dict[str, Array]:
    """The reference's results by name. Without `verify`, they have the outputs' shapes."""
    reference = inputs.problem.reference
    assert callable(reference)
    if not inputs.results:
        raise InputError(
            "There is a `reference`, but no argument is a ktui.Output or ktui.InOut to compare "
            "with it."
        )
    with users_fault(f"`reference`{inputs.where}"), np.errstate(all="ignore"):
        returned = reference(**inputs.keywords(reference, config, reference_knobs(inputs)))
        values = _arrays_by_name(returned, inputs.results)
    if inputs.problem.verify:
        return values
    for name in values:
        if name not in inputs.results:
            hint = did_you_mean(str(name), inputs.results)
            raise InputError(
                f"`reference` returns {name}, which is no ktui.Output or ktui.InOut. {hint}"
            )
    return {name: _in_output_shape(name, values, inputs, config) for name in inputs.results}


def _arrays_by_name(returned: object, results: list[str]) -> dict[str, Array]:
    """A reference returns a dictionary, or just the array where there is only one result."""
    if isinstance(returned, Mapping):
        by_name = returned
    elif returned is not None and len(results) == 1:
        by_name = {results[0]: returned}
    else:
        raise InputError(
            f"`reference` must return a dictionary with an array for {', '.join(results)}."
        )
    downloader = Downloader()
    arrays = {}
    for name, value in by_name.items():
        arrays[name] = downloader.to_numpy(f"The reference for {name}", value)
    return arrays


def _in_output_shape(
    name: str, returned: Mapping[str, Array], inputs: HostInputs, config: Config
) -> Array:
    """One result's expected values, in the kernel's shape. Only axes of length 1 may differ."""
    if name not in returned:
        raise InputError(
            f"`reference` returns nothing for {name}. Add it, or make {name} a ktui.Scratch."
        )
    values = returned[name]
    if values.dtype.kind in "OUS":
        raise InputError(f"`reference` must return numbers for {name}, not {values.dtype}.")
    shape = inputs.resolve(name, config).shape
    squeezed_shape = tuple(size for size in shape if size != 1)
    if values.squeeze().shape == squeezed_shape:
        return values.reshape(shape)

    problem = (
        f"The reference for {name} has shape {values.shape}, but the kernel's {name} has shape "
        f"{shape}{inputs.where}"
    )
    knobs = {knob: config[knob] for knob in sorted(inputs.knobs_of([name]))}
    if not knobs:
        raise InputError(f"{problem}. Make them the same.")
    raise InputError(
        f"{problem} with {describe(knobs)}. Give `reference` the parameter "
        f"{' and '.join(knobs)}, or compare them with `verify`."
    )
