"""A workload on the device: its arguments between guard bands, and the check of what a kernel did to them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ktui.bench.answer import POISON, Answer, element, judge_alone
from ktui.bench.workload import Array, Slot, Workload, raw_bytes
from ktui.core.arguments import Scratch
from ktui.core.errors import DeviceError, InputError
from ktui.core.schedule import Config
from ktui.core.wording import counted
from ktui.devices.protocol import Buffer, Device, KernelFailure, Placed

GUARD_BYTES = 1 << 16
GUARD_WORD = 0x7FA0
"""Repeated, it is a signalling NaN, so a stray read spoils the result and a stray `+=` changes the band."""


class Guarded:
    """One array in device memory."""

    def __init__(self, device: Device, name: str, slot: Slot, index: int) -> None:
        self.name, self.slot = name, slot
        # Each array has its own pattern, so that copying one band onto another shows.
        self._band = np.full(GUARD_BYTES // 2, GUARD_WORD + index % 31, np.uint16).view(np.uint8)
        size = slot.size_bytes + 2 * GUARD_BYTES
        self._buffer = device.allocate(size)
        self._pristine: Buffer | None = None
        self._draw_bands()
        if slot.array is not None:
            self._buffer.write(GUARD_BYTES, raw_bytes(slot.array))
            self._pristine = device.allocate(size)
            self._pristine.copy_from(self._buffer)
        constant = slot.array if slot.role == "constant" else None
        self.placed = Placed(self._buffer, GUARD_BYTES, slot.shape, slot.dtype, slot.fortran, constant)

    def restore(self) -> None:
        """Put back what the kernel expects to find: an input's values, or a scratch buffer's zeros."""
        if self._pristine:
            self._buffer.copy_from(self._pristine)
        else:
            self._buffer.fill(GUARD_BYTES, self.slot.size_bytes, 0)

    def reset(self, poison: Array | None = None) -> None:
        if not self._pristine:
            self._draw_bands()
        if self.slot.role != "output":
            self.restore()
        elif poison is None:
            self._buffer.fill(GUARD_BYTES, self.slot.size_bytes, POISON)
        else:
            self._buffer.write(GUARD_BYTES, poison)

    def read(self) -> Array:
        data = self._buffer.read(GUARD_BYTES, self.slot.size_bytes)
        return data.view(self.slot.dtype).reshape(self.slot.shape, order="F" if self.slot.fortran else "C")

    def check_bands(self, on_host: bool) -> None:
        for side, offset in (("before the start", 0), ("past the end", GUARD_BYTES + self.slot.size_bytes)):
            if (changed := np.flatnonzero(self._buffer.read(offset, GUARD_BYTES) != self._band)).size:
                reach = int(changed[-1]) + 1 if offset else GUARD_BYTES - int(changed[0])
                values = math.ceil(reach / self.slot.dtype.itemsize)
                reason = f"wrote out of bounds, {side} of {self.name}; up to {counted(values, 'value')} away"
                raise KernelFailure("wrong", reason, fatal=on_host)

    def check_unchanged(self) -> None:
        assert self.slot.array is not None
        now, before = self._buffer.read(GUARD_BYTES, self.slot.size_bytes), raw_bytes(self.slot.array)
        word = np.uint64 if now.size % 8 == 0 else np.uint8
        if not np.array_equal(now.view(word), before.view(word)):
            changed = np.unique(np.flatnonzero(now != before) // self.slot.dtype.itemsize)
            first = element(self.name, int(changed[0]), self.slot.shape, self.slot.fortran)
            hint = "mark it ktui.InOut or ktui.Output if that is meant"
            raise KernelFailure(
                "wrong", f"changed the input {self.name}; {counted(changed.size, 'value')}, first {first}; {hint}"
            )

    def free(self) -> None:
        for buffer in filter(None, (self._buffer, self._pristine)):
            buffer.free()

    def _draw_bands(self) -> None:
        self._buffer.write(0, self._band)
        self._buffer.write(GUARD_BYTES + self.slot.size_bytes, self._band)


class Stage:
    """Inputs are uploaded once, and restored from a second copy on the device."""

    def __init__(self, device: Device, workload: Workload) -> None:
        self._device, self.workload = device, workload
        self.answers: dict[str, Answer] = {}
        self.arrays = {name: Guarded(device, name, slot, i) for i, (name, slot) in enumerate(workload.slots.items())}
        self.size_bytes = sum(slot.size_bytes * (1 if slot.array is None else 2) for slot in workload.slots.values())

    def scratch(self, config: Config) -> dict[str, Guarded]:
        """A schedule's own working buffers."""
        buffers = {}
        for index, (name, value) in enumerate(self.workload.arguments.items(), len(self.arrays)):
            if isinstance(value, Scratch):
                try:
                    shape = self.workload.scratch_shape(name, config)
                    buffers[name] = Guarded(self._device, name, Slot("scratch", shape, value.dtype), index)
                except (DeviceError, InputError) as error:
                    raise KernelFailure(
                        "launch_error", f"cannot make the scratch buffer {name}; {error}", fatal=True
                    ) from None
        return buffers

    def arguments(self, scratch: Mapping[str, Guarded]) -> dict[str, Any]:
        placed = {name: array.placed for name, array in (self.arrays | dict(scratch)).items()}
        return {name: placed.get(name, value) for name, value in self.workload.arguments.items()}

    def reset(self, scratch: Mapping[str, Guarded]) -> None:
        for name, array in (self.arrays | dict(scratch)).items():
            array.reset(self.answers[name].poison() if name in self.answers else None)

    def judge(self, scratch: Mapping[str, Guarded]) -> dict[str, float]:
        """The largest errors of a right result. Raises KernelFailure for a wrong one."""
        for array in (*self.arrays.values(), *scratch.values()):
            array.check_bands(self._device.info.on_host)
        errors: dict[str, float] = {}
        for array in self.arrays.values():
            if array.slot.role == "input":
                array.check_unchanged()
        for name in self.workload.results:
            actual = self.arrays[name].read()
            verdict = self.answers[name].judge(actual) if name in self.answers else judge_alone(name, actual)
            if verdict.reason:
                raise KernelFailure("wrong", verdict.reason)
            if name in self.answers:
                errors["max_abs_error"] = max(errors.get("max_abs_error", 0.0), verdict.max_abs_error)
                errors["max_rel_error"] = max(errors.get("max_rel_error", 0.0), verdict.max_rel_error)
        return errors

    def free(self) -> None:
        for array in self.arrays.values():
            array.free()
