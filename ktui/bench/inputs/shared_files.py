"""Files through which the processes of a run share arrays that are slow to make.

A file holds a pickle, followed by the bytes of the pickle's arrays. Each process maps the file
read-only, so a kernel's stray write faults and cannot change what other processes see. The files
lie in the run's private folder, which only its owner can enter and which goes when the run ends.
"""

import contextlib
import hashlib
import mmap
import os
import pickle
import shutil
import tempfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ktui.bench.inputs.arrays import raw_bytes
from ktui.core.cgroups import usable_memory_bytes

SUFFIX = ".arrays"
LEAST_WORK_S = 0.1
WRITTEN_BYTES_PER_S = 1e9
"""A value is saved only if making it took longer than LEAST_WORK_S, and than writing it would."""
MOST_SHARE_OF_ROOM = 1 / 4
"""The files' largest share of the free disk space, and of the memory, which may hold /tmp."""
ALIGNMENT = 64


class SharedFiles:
    """One problem's saved values. A value that is missing, for any reason, is simply made again."""

    def __init__(self, folder: str = "") -> None:
        """With no `folder`, nothing is saved. The folders of a run's problems lie side by side."""
        self.is_enabled = bool(folder)
        self._folder = Path(folder)

    def load(self, key: str) -> Any:
        """The saved value, whose arrays are read-only; None if there is none."""
        if not self.is_enabled:
            return None
        try:
            with self._path(key).open("rb") as file:
                return _read(file)
        except (OSError, EOFError, pickle.UnpicklingError):
            return None

    def save(self, key: str, value: object, took_s: float) -> None:
        """Save a value that took `took_s` to make, if that pays and there is room."""
        if not self.is_enabled or took_s < LEAST_WORK_S:
            return
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        contents = [buffer.raw() for buffer in buffers]
        size = len(pickled) + sum(each.nbytes for each in contents)
        if took_s < size / WRITTEN_BYTES_PER_S:
            return
        with contextlib.suppress(OSError):
            if self._has_room_for(size):
                self._write_whole(self._path(key), pickled, contents)

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}{SUFFIX}"

    def _has_room_for(self, size: int) -> bool:
        """Compilers and the engine use the same disk, so these files must never fill it."""
        all_problems_files = self._folder.parent.glob(f"*/*{SUFFIX}")
        used = sum(path.stat().st_size for path in all_problems_files)
        disk_bytes = shutil.disk_usage(self._folder).free + used
        return used + size <= MOST_SHARE_OF_ROOM * min(disk_bytes, usable_memory_bytes())

    def _write_whole(self, path: Path, pickled: bytes, contents: list[memoryview]) -> None:
        """Write the file under another name first, so that no process meets a part of one."""
        descriptor, unfinished = tempfile.mkstemp(dir=self._folder)
        try:
            with open(descriptor, "wb") as file:
                _write(file, pickled, contents)
            os.replace(unfinished, path)
        finally:
            Path(unfinished).unlink(missing_ok=True)


NO_FILES = SharedFiles()


def key_of(*parts: object) -> str:
    """A hash of arrays' contents, and of the `repr` of any other parts."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(repr((part.shape, part.strides, part.dtype)).encode())
            hashed.update(raw_bytes(part).data)
        else:
            hashed.update(repr(part).encode())
    return hashed.hexdigest()


def _write(file: BinaryIO, pickled: bytes, contents: list[memoryview]) -> None:
    sizes = [each.nbytes for each in contents]
    pickle.dump((pickled, sizes), file)
    for each in contents:
        file.write(bytes(_padding(file.tell())))
        file.write(each)


def _read(file: BinaryIO) -> Any:
    pickled, sizes = pickle.load(file)
    position = file.tell()
    mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    contents = []
    for size in sizes:
        position += _padding(position)
        contents.append(mapped[position : position + size])
        position += size
    if position != len(mapped):
        raise EOFError("the file is cut short")
    return pickle.loads(pickled, buffers=contents)


def _padding(position: int) -> int:
    """How many bytes lie between a position in the file and the next array's start."""
    return -position % ALIGNMENT
