"""An array in device memory between guard bands, and the checks of what a kernel did to it."""

import math

import numpy as np

from ktui.bench.answer import POISON, element
from ktui.bench.arrays import Array, Slot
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
        if slot.memory is not None:
            self._buffer.write(GUARD_BYTES, slot.memory)
            self._pristine = device.allocate(size)
            self._pristine.copy_from(self._buffer)
        constant = slot.array if slot.role == "constant" else None
        self.placed = Placed(self._buffer, GUARD_BYTES + slot.origin, slot.shape, slot.dtype, slot.strides, constant)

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
        return self.slot.view(self._buffer.read(GUARD_BYTES, self.slot.size_bytes))

    def check_bands(self, on_host: bool) -> None:
        for side, offset in (("before the start", 0), ("past the end", GUARD_BYTES + self.slot.size_bytes)):
            if (changed := np.flatnonzero(self._buffer.read(offset, GUARD_BYTES) != self._band)).size:
                reach = int(changed[-1]) + 1 if offset else GUARD_BYTES - int(changed[0])
                values = math.ceil(reach / self.slot.dtype.itemsize)
                reason = f"wrote out of bounds, {side} of {self.name}; up to {counted(values, 'value')} away"
                raise KernelFailure("wrong", reason, fatal=on_host)

    def check_unchanged(self) -> None:
        """An input must be as it was, and so must what lies between the elements of a view that is updated."""
        slot = self.slot
        if slot.role != "input" and (slot.role != "inout" or slot.order):
            return
        assert slot.memory is not None
        now = self._buffer.read(GUARD_BYTES, slot.size_bytes)
        word = np.uint64 if now.size % 8 == 0 else np.uint8
        if np.array_equal(now.view(word), slot.memory.view(word)):
            return
        differs = (now != slot.memory).view(np.uint8)
        elements = np.ndarray((*slot.shape, slot.dtype.itemsize), np.uint8, differs, slot.origin, (*slot.strides, 1))
        if slot.role == "input" and (changed := np.flatnonzero(elements.any(axis=-1))).size:
            first = element(self.name, int(changed[0]), slot.shape)
            hint = "mark it ktui.InOut or ktui.Output if that is meant"
            raise KernelFailure(
                "wrong", f"changed the input {self.name}; {counted(changed.size, 'value')}, first {first}; {hint}"
            )
        elements[...] = 0
        if stray := int(np.count_nonzero(differs)):
            reason = f"wrote between the elements of the view {self.name}; {counted(stray, 'byte')} changed"
            raise KernelFailure("wrong", reason)

    def free(self) -> None:
        for buffer in filter(None, (self._buffer, self._pristine)):
            buffer.free()

    def _draw_bands(self) -> None:
        self._buffer.write(0, self._band)
        self._buffer.write(GUARD_BYTES + self.slot.size_bytes, self._band)
