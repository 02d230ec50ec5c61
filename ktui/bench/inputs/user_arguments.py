"""Calling a problem's `args`, and turning each value that it returns into ktui's own form."""

import itertools
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ktui.bench.inputs import markers
from ktui.bench.inputs.arrays import Array, Slot
from ktui.bench.inputs.library_arrays import (
    ArrayKind,
    Downloader,
    imported_libraries,
    kind_of,
    seed_libraries,
)
from ktui.bench.loading.user_code import accepted, required, users_fault
from ktui.bench.protocol import InputSpec
from ktui.core.errors import InputError
from ktui.core.problem.arguments import Alias, Constant, InOut, Output, Scratch, Strided, Value
from ktui.core.problem.problem import Problem
from ktui.core.problem.tensor_map import TensorMap
from ktui.core.schedule import Fields, describe

OVERLAP_WORK = 10_000
"""The most steps that NumPy may take to decide whether two views overlap."""
NUMPY_TYPES = {bool: "bool_", int: "int32", float: "float32"}
"""The type to suggest in place of each kind of Python number."""

GivenArray = Array | InOut | Constant | Strided


class Arguments(NamedTuple):
    """What one call of `args` gave, in ktui's own form."""

    values: dict[str, Any]
    """In call order: slots, scalars, and the markers that each schedule resolves."""
    results: list[str]
    """The names of the arrays whose values are checked after a launch."""
    kinds: dict[str, ArrayKind]
    """By name, the library and the device of each array that was not NumPy's."""
    warnings: list[str]


def make_arguments(problem: Problem, spec: InputSpec) -> Arguments:
    """Call the problem's `args` for the shape and the seed of `spec`, and convert its values."""
    given = _call_args(problem, spec)
    kinds = {}
    on_host = {}
    downloader = Downloader()
    for name, value in given.items():
        kind = kind_of(_inside_markers(value))
        if kind:
            kinds[name] = kind
            value = _downloaded(name, value, downloader)
        on_host[name] = value

    values = {}
    for name, value in on_host.items():
        if name in kinds:  # Unlike NumPy's, such an array with no axes is no scalar.
            values[name] = _convert_array(name, value).stressed(spec.stress)
        else:
            values[name] = _convert_argument(name, value, problem, spec)
    results = [name for name, value in given.items() if isinstance(value, Output | InOut)]
    return Arguments(values, results, kinds, _layout_warnings(on_host))


def at_shape(fields: Fields) -> str:
    """A suffix for a message that names the shape, such as " (at n=8)"."""
    if not fields:
        return ""
    return f" (at {describe(fields)})"


def _call_args(problem: Problem, spec: InputSpec) -> Mapping[str, Any]:
    """Call the problem's `args` with the seed and the shape of `spec`."""
    knobs = sorted(required(problem.args) & problem.knobs.keys())
    if knobs:
        knob = knobs[0]
        raise InputError(
            f"`args` takes the knob {knob}, but all schedules share their inputs. A scalar, an "
            "output or a scratch buffer may depend on it, as in "
            f'ktui.Value("{knob} * 4", np.int32) or ktui.Scratch("{knob} * 64").'
        )
    seeded_libraries = imported_libraries()
    given = _seeded_call(problem, spec)
    if imported_libraries() != seeded_libraries:  # `args` has imported one, which had no seed.
        given = _seeded_call(problem, spec)
    if not isinstance(given, Mapping):
        raise InputError(
            f"`args` must return a dictionary of arguments, not a {type(given).__name__}."
        )
    return given


def _seeded_call(problem: Problem, spec: InputSpec) -> object:
    """A problem that draws from the global generators also gets the same inputs on every run."""
    np.random.seed(spec.seed)
    random.seed(spec.seed)
    seed_libraries(spec.seed)
    rng = np.random.default_rng(spec.seed)
    with users_fault(f"`args`{at_shape(spec.fields)}"):
        return problem.args(rng, **accepted(problem.args, spec.fields))


def _inside_markers(value: Any) -> Any:
    """The array that InOut, Constant or Strided hold. Any other value is returned as it is."""
    if isinstance(value, InOut | Constant):
        value = value.array
    if isinstance(value, Strided):
        value = value.view
    return value


def _downloaded(name: str, value: Any, downloader: Downloader) -> Any:
    """`value`, with a NumPy array in place of the library's, inside the same markers."""
    if isinstance(value, InOut | Constant):
        return replace(value, array=_downloaded(name, value.array, downloader))
    if not isinstance(value, Strided):
        return downloader.to_numpy(f"The argument {name}", value)
    if kind_of(value.view) == ArrayKind("cupy"):
        raise InputError(
            f"The argument {name} is a ktui.Strided of a CuPy array. Cut the view from a NumPy "
            "array."
        )
    return Strided(_downloaded(name, value.view, downloader))


def _convert_argument(name: str, value: Any, problem: Problem, spec: InputSpec) -> Any:
    """One value of `args` as a Slot, a scalar, or a marker that each schedule resolves."""
    if isinstance(value, Output | Scratch | Value):
        return _convert_marker(name, value, problem, spec.fields)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return value[()]
    if isinstance(value, np.ndarray | InOut | Constant | Strided):
        return _convert_array(name, value).stressed(spec.stress)
    if isinstance(value, TensorMap):
        _check_tensor_map(name, value, problem, spec.fields)
        return value
    if isinstance(value, np.generic | Alias) or problem.can.takes_any_object:
        return value
    raise InputError(_why_not_an_argument(name, value))


def _layout_warnings(given: Mapping[str, Any]) -> list[str]:
    """Warn of views that get packed, and of overlapping arrays that get separate copies."""
    arrays = {}
    warnings = []
    for name, value in given.items():
        if not isinstance(value, np.ndarray | InOut | Strided):
            continue
        array, keeps_strides = _unwrap(value)
        arrays[name] = array
        if not keeps_strides and not array.flags.forc:
            warnings.append(
                f"The argument {name} is a view with gaps between its elements, and the kernel "
                f"gets a packed copy. Pass ktui.Strided({name}) to keep the strides, or "
                f"np.ascontiguousarray({name}) if packing is meant."
            )
    for first, second in itertools.combinations(arrays, 2):
        if arrays[first].ndim and _overlap(arrays[first], arrays[second]):
            warnings.append(_overlap_warning(first, second, given))
    return warnings


def _convert_marker(name: str, marker: markers.Marker, problem: Problem, fields: Fields) -> Any:
    """Evaluate a marker now if all schedules can share the result, and else keep the marker."""
    marker = markers.normalised(name, marker, [*problem.knobs, *fields])
    if isinstance(marker, Scratch) or markers.knobs_in(marker, problem):
        return marker
    return markers.evaluate(name, marker, {}, fields)


def _convert_array(name: str, value: GivenArray) -> Slot:
    array, keeps_strides = _unwrap(value)
    if array.dtype.hasobject:
        raise InputError(f"The argument {name} holds Python objects; give it a numeric dtype.")
    if isinstance(value, Constant):
        return Slot.holding("constant", array)
    if isinstance(value, InOut):
        return Slot.holding("inout", array, keeps_strides)
    return Slot.holding("input", array, keeps_strides)


def _unwrap(value: GivenArray) -> tuple[Array, bool]:
    """The array inside any markers, and whether the kernel is to get its strides."""
    if isinstance(value, InOut | Constant):
        value = value.array
    if isinstance(value, Strided):
        return np.asarray(value.view), True
    return np.asarray(value), False


def _check_tensor_map(name: str, tensor_map: TensorMap, problem: Problem, fields: Fields) -> None:
    if not problem.can.takes_tensor_maps:
        raise InputError(
            f"The argument {name} is a ktui.TensorMap, which only a ktui.Cuda kernel can take."
        )
    known_names = [*problem.knobs, *fields]
    markers.check_expressions(tensor_map.expressions(), known_names, f"tensor map {name}'s")


def _why_not_an_argument(name: str, value: object) -> str:
    if value is None:
        return f"The argument {name} is None. For a null pointer, pass np.uint64(0)."
    example = "a NumPy array or scalar"
    if type(value) in NUMPY_TYPES:
        example = f"np.{NUMPY_TYPES[type(value)]}({value})"
    return (
        f"The argument {name} is a Python {type(value).__name__}, of no fixed width. "
        f"Pass {example}."
    )


def _overlap(one: Array, other: Array) -> bool:
    try:
        return bool(np.shares_memory(one, other, max_work=OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return False


def _overlap_warning(first: str, second: str, given: Mapping[str, Any]) -> str:
    # An alias has its target's role, so the array that is updated must be the target.
    if isinstance(given[second], InOut):
        remedy = f'Pass {first} as ktui.Alias("{second}")'
    else:
        remedy = f'Pass {second} as ktui.Alias("{first}")'
    return (
        f"The arguments {first} and {second} share memory, but the kernel gets a separate copy "
        f"of each. {remedy} for two pointers to one array, or a .copy() if that is meant."
    )
