"""A draft's kernel on a device, with arrays that are longer than it should need."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches NumPy the name "bfloat16".)
import numpy as np
from numpy.typing import NDArray

from ktui.core.expression import parse
from ktui.core.states import Status
from ktui.devices.protocol import Argument as DeviceArgument
from ktui.devices.protocol import DeviceWithBuffers, KernelFailure, Placed
from ktui.drafting.building import build
from ktui.drafting.draft import Argument, Draft, Role, Values, evaluate
from ktui.process import deadline

Array = NDArray[Any]
FRONT_BYTES = 2**16
"""Room before each array, so that a kernel which reaches back from its pointer survives."""
PERIOD = 65_537
"""Random values repeat after this many. It is prime, so that no two rows are alike."""
CHANGED_SCALE = -100
"""Changed floats are this many times the usual ones, so that any use of them shows."""
BYTE_LIMIT = 127
"""Bytes are drawn below this, which suits both signed and unsigned ones."""
LAUNCH_LIMIT_S = 30.0


class Workspace:
    """Launches one schedule on random arrays, parts of which may be changed between launches."""

    def __init__(
        self, device: DeviceWithBuffers, draft: Draft, values: Values, lengths: Mapping[str, int]
    ) -> None:
        """`lengths` has the number of each array's elements. Raises KernelFailure."""
        self._device = device
        self._draft = draft
        self._values = values
        self._lengths = lengths
        self._placed: dict[str, Placed] = {}
        self._stale = {array.name for array in draft.arrays}
        """The arrays that must be uploaded before the next launch."""
        self.written = [array.name for array in draft.arrays]
        """The arrays that a launch may change. A caller that knows better shortens the list."""

        program, built = build(draft, values, device.info)
        if built.status != Status.OK:
            raise KernelFailure(built.status, built.reason)
        arguments = {each.name: self._device_argument(each) for each in draft.arguments}
        config = {name: values[name] for name in draft.knobs}
        fields = {name: values[name] for name in draft.fields}
        self._launcher = device.load(program, built, config, fields, arguments)

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:  # After a fault, the device takes no more calls.
            self._launcher.close()
            for placed in self._placed.values():
                placed.buffer.free()

    def contents(self, name: str, changed_from: int | None = None) -> Array:
        """What an array holds before a launch, with other values from `changed_from` on."""
        position = [argument.name for argument in self._draft.arguments].index(name)
        argument = self._draft.arguments[position]
        limit = _integer_limit(argument, self._draft, self._values)
        recipe = (argument.dtype, position, limit, self._draft.has_positive_inputs)
        length = self._lengths.get(name) or evaluate(argument.expression, self._values)
        usual = _random_array(length, *recipe, is_changed=False)
        if changed_from is None:
            return usual
        changed = _random_array(length, *recipe, is_changed=True)
        return np.concatenate([usual[:changed_from], changed[changed_from:]])

    def launch(self, changed_from: Mapping[str, int] | None = None) -> None:
        """Launch once, with other values in the named arrays from the given elements on."""
        changed_from = changed_from or {}
        for name in self._stale.union(changed_from):
            contents = self.contents(name, changed_from.get(name))
            self._placed[name].buffer.write(FRONT_BYTES, contents.view(np.uint8))
        self._stale = {*self.written, *changed_from}
        deadline.current.expect(LAUNCH_LIMIT_S)
        self._launcher.run()
        deadline.current.expect(deadline.SLOW_WORK_S)

    def read(self, name: str, count: int | None = None) -> Array:
        """The first `count` elements of an array after the last launch, or all of them."""
        placed = self._placed[name]
        if count is None:
            count = self._lengths[name]
        data = placed.buffer.read(FRONT_BYTES, count * placed.dtype.itemsize)
        return data.view(placed.dtype).copy()

    def _device_argument(self, argument: Argument) -> DeviceArgument:
        if argument.role == Role.STRUCT:
            return np.void(bytes(int(argument.expression)))
        dtype = np.dtype(argument.dtype)
        if argument.role == Role.SCALAR:
            number = parse(argument.expression).evaluate(self._values)
            scalar: np.generic = np.array([number]).astype(dtype)[0]
            return scalar
        contents = self.contents(argument.name)
        buffer = self._device.allocate(FRONT_BYTES + contents.nbytes)
        buffer.fill(0, FRONT_BYTES, 0)
        constant = contents if argument.role == Role.CONSTANT else None
        placed = Placed(buffer, FRONT_BYTES, contents.shape, dtype, contents.strides, constant)
        self._placed[argument.name] = placed
        return placed


def _integer_limit(argument: Argument, draft: Draft, values: Values) -> int:
    """The bound below which an array's values are drawn. 0 for an array of floats."""
    if argument.dtype == "bool":
        return 2
    if not argument.is_integer:
        return 0
    if np.dtype(argument.dtype).itemsize == 1:
        return BYTE_LIMIT
    return max(evaluate(draft.index_limit, values), 2)


@lru_cache(maxsize=16)
def _random_array(
    length: int, dtype: str, seed: int, limit: int, is_positive: bool, is_changed: bool
) -> Array:
    """Random values. The changed ones differ from the usual ones at every position."""
    rng = np.random.default_rng(seed)
    period: Array
    if limit:
        period = rng.integers(limit, size=PERIOD)
        if limit > 2:  # As indices or lengths, these reach as far as any input can.
            period[::2] = limit - 1
        if is_changed:
            period = (period + 1) % limit
    else:
        period = rng.random(PERIOD) if is_positive else rng.standard_normal(PERIOD)
        if is_changed:
            period = CHANGED_SCALE * period
    return np.resize(period.astype(dtype), length)
