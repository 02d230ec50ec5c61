"""Copying the memory of a launch's tensors, with their strides, alignment and overlaps."""

import hashlib
import math
import os
from collections.abc import Collection, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ktui.bench.inputs.arrays import Array
from ktui.capture.records import Block, View

ALIGNMENT = 16
"""Triton compiles another binary for a pointer that is a multiple of this."""
SURROUNDINGS, SURROUNDING_BYTES = 4, 2**20
"""Kernels may reach beyond a view, so its storage is kept whole up to this many times its size, plus these bytes."""


class LiveBlock:
    """Tensors that overlap in the program's memory."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._tensors = tensors
        extents = [_extent(tensor) for tensor in tensors.values()]
        self._start = min(start for start, _ in extents) // ALIGNMENT * ALIGNMENT
        views = [
            View(name, _dtype(t), tuple(t.shape), tuple(t.stride()), max(t.data_ptr() - self._start, 0))
            for name, t in tensors.items()
        ]
        self.block = Block(views, max(end for _, end in extents) - self._start)
        self._before: Array = np.empty(0, np.uint8)

    def remember(self) -> None:
        self._before = self._read()

    def save(self, folder: Path, read: Collection[str], written: Collection[str]) -> Block:
        """Once the kernel has run. `read` and `written` name the tensors that its source may read and write."""
        block, changed = self.block, self._read() != self._before
        names = {view.name for view in block.views}
        first = next((view for view in block.views if view.name in written), block.views[0])
        block.views.sort(key=lambda view: view is not first)
        has_changed = bool(changed.any())
        size = self._tensors[first.name].element_size()
        strides = (*(step * size for step in first.strides), 1)
        elements = np.ndarray((*first.shape, size), bool, changed, first.offset, strides) if block.size else changed
        all_changed = math.prod(first.shape) * size == block.size > 0 and bool(elements.any(axis=-1).all())
        elements[...] = False
        block.flat = bool(changed.any()) or len({(v.dtype, v.shape, v.strides, v.offset) for v in block.views}) > 1
        if not names & set(written):
            block.role = "updated" if has_changed else "input"
        elif names & set(read):
            block.role = "updated"
        else:
            block.role = "written" if all_changed and self._tensors[first.name].is_contiguous() else "partly written"
        if block.role in ("input", "updated") and block.size:
            block.file = save_bytes(folder, self._before.data, ".bin")
        return block

    def _read(self) -> Array:
        torch, memory = import_module("torch"), np.zeros(self.block.size, np.uint8)
        for tensor in self._tensors.values():
            (start, end), storage = _extent(tensor), tensor.untyped_storage()
            if end > start:
                raw = torch.empty(0, dtype=torch.uint8, device=tensor.device)
                raw.set_(storage, start - storage.data_ptr(), (end - start,))
                torch.from_numpy(memory[start - self._start : end - self._start]).copy_(raw)
        return memory


def live_blocks(tensors: Mapping[str, Any]) -> list[LiveBlock]:
    """The tensors, grouped by the memory that they share, in the order of their names."""
    groups, end = list[set[str]](), 0
    for name in sorted(tensors, key=lambda name: _span(tensors[name])):
        start, stop = _span(tensors[name])
        if start >= end:
            groups.append(set())
        groups[-1].add(name)
        end = max(end, stop)
    groups.sort(key=lambda group: min(map(list(tensors).index, group)))
    return [LiveBlock({name: tensor for name, tensor in tensors.items() if name in group}) for group in groups]


def save_bytes(folder: Path, data: bytes | memoryview, ending: str) -> str:
    """Store data under the name of its hash, so that weights which many launches share are kept once."""
    path = folder / (hashlib.sha256(data).hexdigest()[:16] + ending)
    if not path.exists():
        (partial := path.with_suffix(f".{os.getpid()}.part")).write_bytes(data)
        partial.replace(path)
    return path.name


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _span(tensor: Any) -> tuple[int, int]:
    """The addresses of a tensor's first byte, and of the one after its last."""
    if not tensor.numel():
        return 0, 0
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (reach + 1) * tensor.element_size()


def _extent(tensor: Any) -> tuple[int, int]:
    (start, end), storage = _span(tensor), tensor.untyped_storage()
    if end > start and storage.nbytes() <= SURROUNDINGS * (end - start) + SURROUNDING_BYTES:
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    return start, end
