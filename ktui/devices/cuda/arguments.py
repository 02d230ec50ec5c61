"""Packing arguments as the compiled kernel lays them out."""

from collections.abc import Sequence

import numpy as np

from ktui.devices.cuda.binary import Parameter
from ktui.devices.cuda.memory import CudaBuffer
from ktui.devices.protocol import Placed


def pack(parameters: Sequence[Parameter], arguments: Sequence[Placed | np.generic]) -> bytes:
    """The arguments are known to suit the parameters."""
    packed = b""
    for parameter, argument in zip(parameters, arguments, strict=True):
        packed = packed.ljust(parameter.offset, b"\0") + _passed_value(argument).tobytes()
    return packed


def _passed_value(argument: Placed | np.generic) -> np.generic:
    if not isinstance(argument, Placed):
        return argument
    assert isinstance(argument.buffer, CudaBuffer)
    return np.uint64(argument.buffer.address + argument.offset)
