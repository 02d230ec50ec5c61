"""What Triton's compiler sees of a launch's arguments."""

from collections.abc import Hashable
from typing import Any

from ktui.core.schedule import Fields, Value
from ktui.frontends.triton.configs import plain
from ktui.frontends.triton.identity import code_digest
from ktui.frontends.triton.internals import (
    Arguments,
    is_constexpr,
    is_descriptor,
    is_jit,
    is_tensor,
    python_function,
)
from ktui.frontends.triton.kernel import Autotuned

RUN_TIME_TYPES = (int, float, type(None))
"""The types of the arguments that a kernel gets at run time, unless they are constexprs."""
RUN_TIME_PARTS = ("base", "shape", "strides")
"""The parts of a tensor descriptor that a kernel gets at run time."""
LAUNCH_KEYWORDS = ("grid", "warmup")
"""The keywords that `kernel[grid](...)` adds to the arguments."""


def argument_constants(kernel: Autotuned, arguments: Arguments) -> Fields:
    """The compile-time values among a launch's arguments and options, outside its key."""
    constexprs = kernel.constexprs
    constants: Fields = {}
    for name, value in arguments.items():
        if name in kernel.keys:
            continue
        if name in constexprs or name not in kernel.parameters:
            constants[name] = constant(value)
        elif type(value) not in RUN_TIME_TYPES and not is_tensor(value):
            constants[name] = str(static_part(value, kernel.has_hooks))
    return constants


def constant(value: Any) -> Value:
    """A constexpr as a winners file holds it. A jitted function stands for its code."""
    if is_constexpr(value):
        return constant(value.value)
    if is_jit(value):
        return f"{plain(value)} {code_digest(python_function(value))}"
    return plain(value)


def static_part(value: Any, has_hooks: bool) -> Hashable:
    """What the compiler sees of an argument that is no constexpr."""
    if type(value) in RUN_TIME_TYPES:
        return type(value).__name__
    if isinstance(value, tuple):
        return tuple(static_part(item, has_hooks) for item in value)
    if is_descriptor(value):
        settings = []
        if not has_hooks:  # Otherwise a config's hook sets the tile, and what goes with it.
            settings = [part for name, part in vars(value).items() if name not in RUN_TIME_PARTS]
        return str(value.base.dtype), repr(settings)
    if is_tensor(value):
        return str(value.dtype)
    return constant(value)
