"""A schedule's arguments without their values, for a compiler that has to call the kernel."""

from dataclasses import replace
from typing import Any

from ktui.bench.inputs.arrays import Slot
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.inputs.shared_files import SharedFiles
from ktui.bench.inputs.shared_inputs import SharedInputs
from ktui.bench.protocol import InputSpec
from ktui.core.problem.problem import Problem
from ktui.core.schedule import Config, Fields, shape_key
from ktui.devices.protocol import ArrayLayout


class LayoutCache:
    """Gets the inputs once for each shape, and keeps the arrays' layouts but not their memory."""

    def __init__(self, problem: Problem, scratch: str) -> None:
        """`scratch` is the folder in which a runner has saved the inputs, if `args` is slow."""
        self._shared_inputs = SharedInputs(problem, SharedFiles(scratch))
        self._by_shape: dict[str, HostInputs] = {}

    def __call__(self, config: Config, fields: Fields) -> dict[str, Any]:
        """The schedule's arguments in call order, with an ArrayLayout for each array."""
        key = shape_key(fields)
        if key not in self._by_shape:
            with_memory = self._shared_inputs.get(InputSpec(fields))
            self._by_shape[key] = _without_memory(with_memory)
        inputs = self._by_shape[key]
        arguments = {}
        for name in inputs.arguments:
            value = inputs.resolve(name, config)
            if isinstance(value, Slot):
                value = ArrayLayout(value.shape, value.strides, value.dtype, value.origin)
            arguments[name] = value
        return arguments


def _without_memory(inputs: HostInputs) -> HostInputs:
    emptied = {name: replace(slot, memory=None) for name, slot in inputs.slots.items()}
    return inputs.with_slots(emptied)
