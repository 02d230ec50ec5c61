"""A problem's arguments and right answers for one shape, on the host."""

import hashlib
import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ktui.bench.fingerprint import fingerprint
from ktui.bench.orders import Case
from ktui.bench.user_code import accepted, required, users_fault
from ktui.core.arguments import Constant, InOut, Output, Scratch
from ktui.core.errors import InputError, did_you_mean
from ktui.core.expression import parse
from ktui.core.kernel import whole
from ktui.core.problem import Problem
from ktui.core.schedule import Config, describe

Array = np.ndarray[Any, np.dtype[Any]]


@dataclass(frozen=True)
class Slot:
    """An array argument."""

    role: str
    """"input", "constant", "inout" or "output"."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    array: Array | None = None

    @property
    def fortran(self) -> bool:
        return self.array is not None and not self.array.flags.c_contiguous

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Workload:
    def __init__(self, problem: Problem, case: Case) -> None:
        self._problem, self.case = problem, case
        # A problem that draws from the global generators must still get the same inputs on every run.
        np.random.seed(case.seed)
        random.seed(case.seed)
        for knob in required(problem.args) & problem.knobs.keys():
            remedy = f'Only a Scratch may depend on knobs, as in ktui.Scratch("{knob} * 64", np.float32)'
            raise InputError(f"`args` takes the knob {knob}, but all schedules share their arguments. {remedy}.")
        with users_fault(f"`args`{self._where}"):
            given = problem.args(np.random.default_rng(case.seed), **accepted(problem.args, case.fields))
        if not isinstance(given, Mapping):
            raise InputError(
                f"`args` must return a dictionary of the kernel's arguments, not a {type(given).__name__}."
            )
        self.arguments = {name: self._classify(name, value) for name, value in given.items()}
        self.slots = {name: value for name, value in self.arguments.items() if isinstance(value, Slot)}
        self.results = {name: slot for name, slot in self.slots.items() if slot.role in ("output", "inout")}
        for name in (name for launch in problem.launches for name in launch.args or () if name not in given):
            raise InputError(f"A launch takes {name}, which `args` does not return. {did_you_mean(name, given)}")

    def digest(self) -> str:
        hashed = hashlib.sha256()
        for name, value in self.arguments.items():
            if isinstance(value, Slot):
                hashed.update(repr((name, value.role, value.shape, str(value.dtype))).encode())
                hashed.update(b"" if value.array is None else raw_bytes(value.array).data)
            elif isinstance(value, Scratch) and callable(value.shape):
                hashed.update(repr((name, fingerprint(value.shape), value.dtype)).encode())
            elif isinstance(value, np.generic | Scratch | int | float | str):
                hashed.update(repr((name, value)).encode())
        return hashed.hexdigest()[:16]

    def scratch_shape(self, name: str, config: Config) -> tuple[int, ...]:
        sizes, fields = self.arguments[name].shape, self.case.fields
        if callable(sizes):
            with users_fault(f"The size of {name}"):
                sizes = [str(size) for size in np.atleast_1d(sizes(**accepted(sizes, fields | config)))]
        return tuple(max(whole(size, config, fields), 0) for size in sizes)

    def bind(self, function: Callable[..., Any]) -> Callable[[], Any]:
        """`function` with the keywords that it takes: the shape's fields and copies of the arguments."""
        offered = {**self.case.fields, **{n: v for n, v in self.arguments.items() if not isinstance(v, Scratch)}}
        keywords = accepted(function, offered)
        for name, slot in keywords.items():
            if isinstance(slot, Slot):
                keywords[name] = np.zeros(slot.shape, slot.dtype) if slot.array is None else slot.array.copy("K")
        return lambda: function(**keywords)

    def reference(self) -> dict[str, Array]:
        assert self._problem.reference
        if not self.results:
            raise InputError(
                "There is a `reference`, but no argument is a ktui.Output or ktui.InOut to compare with it."
            )
        with users_fault(f"`reference`{self._where}"), np.errstate(all="ignore"):
            given = self.bind(self._problem.reference)()
            if given is not None and not isinstance(given, Mapping) and len(self.results) == 1:
                given = dict.fromkeys(self.results, given)
            if not isinstance(given, Mapping):
                raise InputError(f"`reference` must return a dictionary with an array for {', '.join(self.results)}.")
            answers = {name: np.asarray(value) for name, value in given.items()}
        for name in answers.keys() - self.results.keys():
            hint = did_you_mean(str(name), self.results)
            raise InputError(f"`reference` returns {name}, which is no ktui.Output or ktui.InOut. {hint}")
        for name, slot in self.results.items():
            if name not in answers:
                raise InputError(f"`reference` returns nothing for {name}. Add it, or make {name} a ktui.Scratch.")
            if answers[name].dtype.kind in "OUS":
                raise InputError(f"`reference` must return numbers for {name}, not {answers[name].dtype}.")
            if answers[name].squeeze().shape != tuple(size for size in slot.shape if size != 1):
                shapes = f"has shape {answers[name].shape}, but the kernel's {name} has shape {slot.shape}"
                raise InputError(f"The reference for {name} {shapes}{self._where}. Make them the same.")
        return {name: answers[name].reshape(slot.shape) for name, slot in self.results.items()}

    @property
    def _where(self) -> str:
        return f" (at {describe(self.case.fields)})" if self.case.fields else ""

    def _classify(self, name: str, value: Any) -> Any:
        if isinstance(value, Output):
            with users_fault(f"Reading the Output {name}"):
                shape, dtype = tuple(int(size) for size in np.atleast_1d(value.shape)), as_dtype(value.dtype)
            if any(size < 0 for size in shape):
                raise InputError(f"The Output {name} has the shape {shape}; sizes cannot be negative.")
            return Slot("output", shape, dtype)
        if isinstance(value, Scratch) and callable(value.shape):
            return replace(value, dtype=as_dtype(value.dtype))
        if isinstance(value, Scratch):
            sizes = value.shape if isinstance(value.shape, list | tuple) else [value.shape]
            for size in sizes:
                parse(str(size)).check_names([*self._problem.knobs, *self.case.fields], what=f"size of {name}")
            with users_fault(f"Reading the Scratch {name}"):
                return replace(value, shape=tuple(map(str, sizes)), dtype=as_dtype(value.dtype))
        if isinstance(value, np.ndarray) and value.ndim == 0:
            return value[()]
        if isinstance(value, np.ndarray | InOut | Constant):
            array = np.asarray(value if isinstance(value, np.ndarray) else value.array)
            if array.dtype.hasobject:
                raise InputError(f"The argument {name} holds Python objects; give it a numeric dtype.")
            array = _stressed(array if array.flags.forc else np.ascontiguousarray(array), self.case.stress)
            role = {InOut: "inout", Constant: "constant"}.get(type(value), "input")
            return Slot(role, array.shape, array.dtype, array)
        if isinstance(value, np.generic) or self._problem.kind == "python":
            return value
        example = {int: f"np.int32({value})", float: f"np.float32({value})"}.get(type(value), "a NumPy array or scalar")
        raise InputError(f"The argument {name} is a Python {type(value).__name__}, of no fixed width. Pass {example}.")


def as_dtype(given: Any) -> np.dtype[Any]:
    if isinstance(given, str) and given.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401  (registers the names)
    dtype: np.dtype[Any] = np.dtype(given)
    return dtype


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" or dtype.name.startswith(("bfloat", "float"))


def float_info(dtype: np.dtype[Any]) -> Any:
    if dtype.type.__module__ == "numpy":
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def raw_bytes(array: Array) -> Array:
    return array.ravel("K").view(np.uint8)


def _stressed(array: Array, stress: str) -> Array:
    if not stress or not is_float(array.dtype):
        return array
    if stress == "constant":
        return np.full_like(array, 0.5)
    # The fourth root leaves room for products of two inputs, and for long sums of those.
    factor = min(float(float_info(array.dtype).max) ** 0.25, 1e4)
    return (array * (factor if stress == "large" else 1 / factor)).astype(array.dtype, order="K")
