"""Packing arguments as the compiled kernel lays them out. A mismatch would otherwise be a silent wrong answer."""

from collections.abc import Mapping, Sequence

import numpy as np

from ktui.devices.cuda.binary import Parameter
from ktui.devices.cuda.memory import CudaBuffer
from ktui.devices.protocol import Argument, KernelFailure, Placed


def pack(
    function: str, parameters: Sequence[Parameter], arguments: Mapping[str, Argument], names: Sequence[str]
) -> bytes:
    if len(names) != len(parameters):
        reason = f"{function} takes {len(parameters)} arguments but is given {len(names)} ({', '.join(names)})"
        raise KernelFailure("launch_error", reason)
    packed = b""
    for position, (name, parameter) in enumerate(zip(names, parameters, strict=True), 1):
        value = _passed_value(arguments[name])
        if remedy := _mismatch(value, parameter):
            given = "an array" if isinstance(arguments[name], Placed) else _describe(value)
            kind = {"f": "float", "b": "value"}.get(parameter.kind, "integer" + " or pointer" * (parameter.size == 8))
            reason = f"{name} is {given}, but parameter {position} of {function} is a {parameter.size * 8}-bit {kind}"
            raise KernelFailure("launch_error", f"{reason}: {remedy}")
        packed = packed.ljust(parameter.offset, b"\0") + value.tobytes()
    return packed


def _passed_value(argument: Argument) -> np.generic:
    if not isinstance(argument, Placed):
        return argument
    assert isinstance(argument.buffer, CudaBuffer)
    return np.uint64(argument.buffer.address + argument.offset)


def _mismatch(value: np.generic, parameter: Parameter) -> str:
    """The remedy, or "" where the value suits the parameter."""
    wrong_kind = value.dtype.kind in {"f": "iub", "u": "f", "s": "f"}.get(parameter.kind, "")
    if value.dtype.itemsize == parameter.size and not wrong_kind:
        return ""
    if value.dtype.names:
        return "match the struct's fields, and give its dtype align=True"
    return "check the order and the NumPy types of the arguments"


def _describe(value: np.generic) -> str:
    return f"a struct of {value.dtype.itemsize} bytes" if value.dtype.names else str(value.dtype)
