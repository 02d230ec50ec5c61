"""A baseline's arguments in one library's arrays, and the ways to pass them."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from ktui.bench.inputs.arrays import Slot
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.loading.user_code import named
from ktui.core.errors import InputError, did_you_mean
from ktui.core.problem.kernel import Python
from ktui.devices.protocol import Buffer, Placed
from ktui.devices.python.frameworks import Framework, NumpyHost


class LibraryArguments:
    """Copies, so that nothing a baseline does can reach the kernel's own arrays."""

    def __init__(self, workload: HostInputs, framework: Framework) -> None:
        self._workload, self._framework = workload, framework
        self._values: dict[str, Any] = {}
        self._in_place: list[tuple[Buffer, Buffer]] = []

    def convert(self, name: str, value: Any) -> Any:
        """`value` is what NumPy code gets under that name."""
        if type(self._framework) is NumpyHost:
            return value
        if name not in self._values:
            slot = self._workload.resolve(name, {}) if name in self._workload.arguments else None
            self._values[name] = self._array(name, slot) if isinstance(slot, Slot) else self._framework.scalar(value)
        return self._values[name]

    def restore(self) -> None:
        for buffer, pristine in self._in_place:
            buffer.copy_from(pristine)

    def _array(self, name: str, slot: Slot) -> Any:
        buffers = [self._framework.allocate(slot.size_bytes) for _ in range(2 if slot.role == "inout" else 1)]
        if slot.memory is not None:
            for buffer in buffers:
                buffer.write(0, slot.memory)
        if slot.role == "inout":
            self._in_place.append((buffers[0], buffers[1]))
        return self._framework.array(name, Placed(buffers[0], slot.origin, slot.shape, slot.dtype, slot.strides))


def call_forms(baseline: Python, workload: HostInputs, arguments: LibraryArguments) -> list[Callable[[], object]]:
    """By name; then, for a function such as `torch.matmul` that names no argument, with the inputs in call order."""
    function = baseline.function

    def in_order(names: list[str]) -> Callable[[], object]:
        offered = workload.keywords(lambda **_: None, {})
        for name in (name for name in names if name not in offered):
            raise InputError(f"`baseline` cannot be given {name}. {did_you_mean(name, offered)}")
        return partial(function, *(arguments.convert(name, offered[name]) for name in names))

    if baseline.args is not None:
        return [in_order(list(baseline.args))]
    keywords = {name: arguments.convert(name, value) for name, value in workload.keywords(function, {}).items()}
    inputs = [name for name, slot in workload.slots.items() if slot.role in ("input", "constant")]
    if workload.arguments.keys().isdisjoint(named(function)) and _takes(function, len(inputs)):
        return [partial(function, **keywords), in_order(inputs)]
    return [partial(function, **keywords)]


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # A built-in that does not tell.
        pass
    return True
