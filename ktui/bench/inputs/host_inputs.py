"""A problem's arguments on the host, for one shape and one seed."""

import copy
import hashlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from ktui.bench.inputs import markers
from ktui.bench.inputs.arrays import Slot, raw_bytes
from ktui.bench.inputs.library_arrays import from_numpy
from ktui.bench.inputs.user_arguments import Arguments, at_shape, make_arguments
from ktui.bench.loading.fingerprint import fingerprint
from ktui.bench.loading.user_code import accepted, named
from ktui.bench.protocol import InputSpec
from ktui.core.errors import InputError, did_you_mean
from ktui.core.problem.arguments import Alias, Output, Scratch, Value
from ktui.core.problem.problem import Problem
from ktui.core.problem.tensor_map import TensorMap
from ktui.core.schedule import Config

DIGEST_LENGTH = 16


class HostInputs:
    """What `args` returned, checked for mistakes. All schedules share these arguments."""

    def __init__(self, problem: Problem, spec: InputSpec, made: Arguments | None = None) -> None:
        """`made` is what `args` has already given for `spec`. Without it, `args` is called."""
        if made is None:
            made = make_arguments(problem, spec)
        self.problem = problem
        self.spec = spec
        self.fields = spec.fields
        self.arguments = made.values
        """In call order: slots, scalars, and the markers that each schedule resolves."""
        self.results = made.results
        """The names of the arrays whose values are checked after a launch."""
        self.warnings = list(made.warnings)
        self._kinds = made.kinds
        self._digest = ""
        self.argument_knobs = self.knobs_of(self.arguments)
        """The knobs that arguments depend on. These tell apart schedules with the same binary."""
        self._check_launch_arguments()
        self._check_knobs_reach_python_kernel()
        self._check_targets()
        self.is_comparable = self._check_comparable()
        """False where there are no results, or no way to tell the right ones."""

    @property
    def slots(self) -> dict[str, Slot]:
        """The arrays that are the same for all schedules, by name."""
        return {name: value for name, value in self.arguments.items() if isinstance(value, Slot)}

    @property
    def where(self) -> str:
        """A suffix for a message that names the shape."""
        return at_shape(self.fields)

    def has_role(self, name: str, role: str) -> bool:
        """Whether the argument is one of the `slots`, with this role."""
        argument = self.arguments[name]
        return isinstance(argument, Slot) and argument.role == role

    def digest(self) -> str:
        """A hash of the arguments' values and layouts."""
        if self._digest:
            return self._digest
        hashed = hashlib.sha256()
        for name, value in self.arguments.items():
            hashed.update(repr((name, _description(value))).encode())
            if isinstance(value, Slot) and value.memory is not None:
                # Only the elements count: the gaps of a view may never have been initialised.
                hashed.update(raw_bytes(value.array).data)
        self._digest = hashed.hexdigest()[:DIGEST_LENGTH]
        return self._digest

    def with_slots(self, slots: Mapping[str, Slot]) -> "HostInputs":
        """A copy of these inputs in which some arrays are replaced."""
        other = copy.copy(self)
        other.arguments = {**self.arguments, **slots}
        other._digest = ""
        return other

    def shrunken(self, least_factor: float, seed: int) -> "HostInputs":
        """A copy with each float of each array times a random factor, from `least_factor` to 1."""
        rng = np.random.default_rng(seed)
        slots = {name: slot.shrunken(least_factor, rng) for name, slot in self.slots.items()}
        return self.with_slots(slots)

    def resolve(self, name: str, config: Config) -> Any:
        """The argument as one schedule gets it: a Slot, a scalar or a TensorMap."""
        name = self.target_of(name)
        value = self.arguments[name]
        if isinstance(value, Output | Scratch | Value):
            return markers.evaluate(name, value, config, self.fields)
        return value

    def target_of(self, name: str) -> str:
        """The name of the array that an alias points to. Any other argument is its own target."""
        value = self.arguments[name]
        if isinstance(value, Alias):
            return value.name
        return name

    def knobs_of(self, names: Collection[str]) -> set[str]:
        """The knobs that these arguments depend on. The size of a scratch buffer does not count."""
        knobs: set[str] = set()
        for name in names:
            value = self.arguments[name]
            if isinstance(value, Output | Value | TensorMap):
                knobs |= markers.knobs_in(value, self.problem)
        return knobs

    def keywords(
        self, function: Callable[..., Any], config: Config, knobs: Collection[str] = ()
    ) -> dict[str, Any]:
        """The keywords to call a function of the user's with.

        Its arrays are copies, of the library and on the device that `args` made them.
        """
        keywords = accepted(function, self.offered_to(function, config, knobs))
        for name, value in keywords.items():
            if isinstance(value, Slot):
                keywords[name] = self._copy_for_user(name, value)
        return keywords

    def offered_to(
        self, function: Callable[..., Any], config: Config, knobs: Collection[str] = ()
    ) -> dict[str, Any]:
        """The shape fields, knobs and resolved arguments that a function of the user's may take.

        A knob, or an argument that depends on one, goes only to a parameter of its name. `**kwargs`
        gets it too if the knob is among `knobs`.
        """
        parameters = named(function)
        offered: dict[str, Any] = dict(self.fields)
        for knob, value in config.items():
            if knob in parameters or knob in knobs:
                offered[knob] = value
        for name in self.arguments:
            target = self.target_of(name)
            if isinstance(self.arguments[target], Scratch | TensorMap):
                continue
            needs_no_other_knobs = self.knobs_of([target]).issubset(knobs)
            if needs_no_other_knobs or (config and name in parameters):
                offered[name] = self.resolve(name, config)
        return offered

    def _copy_for_user(self, name: str, slot: Slot) -> Any:
        array = slot.copy_of_array()
        kind = self._kinds.get(self.target_of(name))
        if kind is None:
            return array
        return from_numpy(array, kind)

    def _check_launch_arguments(self) -> None:
        for launch in [*self.problem.launches, *self.problem.reference_launches]:
            for name in launch.args or ():
                if name not in self.arguments:
                    hint = did_you_mean(name, self.arguments)
                    raise InputError(f"A launch takes {name}, which `args` does not return. {hint}")

    def _check_knobs_reach_python_kernel(self) -> None:
        """Refuse a knob that neither a Python kernel's parameters nor its arguments use."""
        launches = self.problem.launches
        functions = [launch.python_function for launch in launches if launch.python_function]
        if not functions:
            return
        used = set(self.argument_knobs)
        for function in functions:
            used.update(accepted(function, self.problem.knobs))
        for knob in self.problem.knobs:
            if knob not in used:
                name = getattr(functions[0], "__name__", "the kernel")
                raise InputError(f"The knob {knob} has no effect; give {name} that parameter.")

    def _check_targets(self) -> None:
        """Check that each alias and each tensor map names an array that the kernel gets."""
        arrays = []
        for name, value in self.arguments.items():
            if isinstance(value, Slot | Scratch | Output) and not self.has_role(name, "constant"):
                arrays.append(name)
        for name, value in self.arguments.items():
            if isinstance(value, Alias):
                _check_target(name, "Alias", value.name, arrays)
            elif isinstance(value, TensorMap):
                _check_target(name, "TensorMap", value.array, arrays)

    def _check_comparable(self) -> bool:
        """Whether results can be judged. If their sizes prevent that, raise or add a warning."""
        problem = self.problem
        sizing_knobs = self.knobs_of(self.results)
        if not sizing_knobs or problem.verify or callable(problem.reference):
            return bool(self.results)
        advice = (
            f"The size of an output depends on {', '.join(sorted(sizing_knobs))}, so schedules "
            "cannot be compared with one run. Give `reference` as a function that takes those "
            "knobs, or add `verify`."
        )
        if problem.reference:
            raise InputError(advice)
        self.warnings.append(advice)
        return False


def _check_target(name: str, marker_name: str, target: object, arrays: list[str]) -> None:
    if not isinstance(target, str):
        example = arrays[0] if arrays else "x"
        raise InputError(
            f'{name} must name another argument, as in ktui.{marker_name}("{example}", ...), '
            "and not hold it."
        )
    if target not in arrays:
        hint = did_you_mean(target, arrays)
        raise InputError(f"{name} refers to {target}, which is no array of `args`. {hint}")


def _description(argument: object) -> object:
    """A value whose `repr` stands for the argument in every process, apart from array contents."""
    if isinstance(argument, Slot):
        layout = (argument.shape, argument.strides, argument.origin)
        return argument.role, str(argument.dtype), layout
    if isinstance(argument, Output | Scratch | Value):
        function = markers.function_of(argument)
        if function:
            return fingerprint(function), argument.dtype
        return argument
    if isinstance(argument, np.generic | Alias | TensorMap | int | float | str):
        return argument
    # The `repr` of any other object may hold its address.
    return None
