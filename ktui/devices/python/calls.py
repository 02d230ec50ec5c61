"""Binding a Python kernel's functions to one schedule and to the problem's arguments."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ktui.core.errors import InputError
from ktui.core.problem.autotuned import CapturedFunction, LoadedLaunches, captured_functions
from ktui.core.problem.kernel import Python
from ktui.core.schedule import Config, Fields
from ktui.devices.protocol import Placed


class Converter(Protocol):
    """Turns a problem's arguments into those of an array library."""

    def array(self, name: str, placed: Placed) -> Any:
        """The library's own array over the guarded memory, with no copy."""

    def scalar(self, value: object) -> Any: ...


class Call(NamedTuple):
    function: Callable[..., Any]
    names: list[str]
    """The problem's arguments that it takes."""
    positional: list[Any]
    keywords: dict[str, Any]

    def run(self) -> Any:
        return self.function(*self.positional, **self.keywords)


class BoundCalls(NamedTuple):
    calls: list[Call]
    arrays: dict[str, Any]
    """The library's arrays, by the name of their argument."""
    captured: list[LoadedLaunches]
    """What those calls run that come from a capture."""


def captured_function(launch: Python) -> CapturedFunction | None:
    return next(iter(captured_functions([launch])), None)


def bind_all(
    launches: Sequence[Python],
    converter: Converter,
    arguments: Mapping[str, Any],
    config: Config,
    fields: Fields,
) -> BoundCalls:
    """Bind each launch. A captured one gets the device's memory, and has its own tensors for it."""
    placed = {name: value for name, value in arguments.items() if isinstance(value, Placed)}
    values = dict(arguments)
    for name in arguments.keys() - placed.keys():
        values[name] = _scalar(converter, name, arguments[name])
    arrays = {}
    if not all(map(captured_function, launches)):
        arrays = {name: converter.array(name, array) for name, array in placed.items()}
    bound = BoundCalls([], arrays, [])
    for launch in launches:
        captured = captured_function(launch)
        if captured:
            loaded = captured.load(values, config, fields)
            bound.captured.append(loaded)
            bound.calls.append(Call(loaded.run, list(values), [], {}))
        else:
            bound.calls.append(_bind(launch, values | arrays, config, fields))
    return bound


def _scalar(converter: Converter, name: str, value: object) -> Any:
    module = type(value).__module__
    if module.startswith("jax") and hasattr(value, "__dlpack__"):
        raise InputError(
            f"The argument {name} is a {module} array, which ktui cannot guard or restore. Return "
            "a NumPy, PyTorch or CuPy array from `args`."
        )
    return converter.scalar(value)


def _bind(launch: Python, values: Mapping[str, Any], config: Config, fields: Fields) -> Call:
    """Give a function all arguments in call order if it takes them, or else those that it names."""
    function = launch.function
    names = list(values if launch.args is None else launch.args)
    positional = [values[name] for name in names]
    try:
        signature = inspect.signature(function)
    except ValueError:  # A built-in that does not tell.
        return Call(function, names, positional, dict(config))
    free_fields = {name: value for name, value in fields.items() if name not in values}
    keywords = _keywords(signature, config, free_fields)
    in_order = Call(function, names, positional, keywords)
    why_not = _why_not_accepted(signature, in_order)
    if not why_not:
        return in_order
    named = {name: values[name] for name in names if name in signature.parameters}
    by_name = Call(function, list(named), [], named | keywords)
    if not _why_not_accepted(signature, by_name):
        return by_name
    offered = ", ".join([*names, *(f"{knob}=..." for knob in config)])
    raise InputError(
        f"Cannot call {function_name(function)}{signature} with ({offered}): {why_not}. Make them "
        "agree."
    )


def _keywords(signature: inspect.Signature, config: Config, fields: Fields) -> dict[str, Any]:
    """The fields and knobs that a function names; with `**kwargs`, it gets all knobs."""
    parameters = signature.parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    named_fields = {name: value for name, value in fields.items() if name in parameters}
    knobs = {name: value for name, value in config.items() if takes_any or name in parameters}
    return named_fields | knobs


def _why_not_accepted(signature: inspect.Signature, call: Call) -> str:
    try:
        signature.bind(*call.positional, **call.keywords)
    except TypeError as error:
        return str(error)
    return ""


def keywords_text(config: Config) -> str:
    """A schedule as the keywords of a call, which is a Python kernel's "Source" listing."""
    return "".join(f"{name}={value!r},\n" for name, value in config.items())


def function_name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", "the kernel"))
