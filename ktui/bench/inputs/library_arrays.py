"""Converting the PyTorch and CuPy arrays of `args` and `reference` to NumPy's, and back.

The host keeps the one copy of each input that no kernel on a device can reach. So an array that
`args` makes on a device is downloaded once, and is then like any other input.
"""

import sys
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ktui.bench.inputs.arrays import Array, as_dtype
from ktui.core.errors import InputError

LIBRARIES = ("torch", "cupy")


class ArrayKind(NamedTuple):
    """The library of an array that is not NumPy's, and the device that it lay on."""

    library: str
    device: str = ""
    """As PyTorch names it. A CuPy array lies on the current GPU."""


def imported_libraries() -> list[str]:
    return [name for name in LIBRARIES if name in sys.modules]


def seed_libraries(seed: int) -> None:
    """Seed the global generators of the libraries that have been imported."""
    torch = sys.modules.get("torch")
    if torch:
        torch.manual_seed(seed)
    cupy = sys.modules.get("cupy")
    if cupy and cupy.is_available():
        cupy.random.seed(seed)


def kind_of(value: Any) -> ArrayKind | None:
    """The kind of a PyTorch or CuPy array; None for any other value."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return ArrayKind("torch", str(value.device))
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(value, cupy.ndarray):
        return ArrayKind("cupy")
    return None


def from_numpy(array: Array, kind: ArrayKind) -> Any:
    """A library's array with the values of `array`. On the CPU, the two may share their memory."""
    library = import_module(kind.library)
    if kind.library == "cupy":
        return library.asarray(array)
    if array.dtype.type.__module__ == "numpy":
        return library.from_numpy(array).to(kind.device)
    # PyTorch does not know the types of ml_dtypes, so their bits travel as integers.
    bits = library.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(library, array.dtype.name)).to(kind.device)


class Downloader:
    """Makes NumPy arrays. Tensors that share memory on their device also share it on the host."""

    def __init__(self) -> None:
        self._storages: dict[tuple[str, int], tuple[Any, Array]] = {}
        """By device and address: a storage, which is kept so that its address is, and its bytes."""

    def to_numpy(self, name: str, value: Any) -> Array:
        """`value` as a NumPy array. `name` is for error messages."""
        kind = kind_of(value)
        if kind is None:
            return np.asarray(value)
        if kind.library == "cupy":
            return np.asarray(value.get(order="A"))
        return self._tensor_to_numpy(name, value)

    def _tensor_to_numpy(self, name: str, tensor: Any) -> Array:
        """The tensor's values, with its strides and its offset in a copy of its storage."""
        torch = import_module("torch")
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
            raise InputError(f"{name} is a sparse, nested or meta tensor. Give a dense one.")
        try:
            dtype = as_dtype(tensor.dtype)
        except TypeError:
            raise InputError(
                f"{name} has the dtype {tensor.dtype}, which NumPy lacks. Give its bits, as with "
                ".view(torch.uint8)."
            ) from None
        shape = tuple(tensor.shape)
        if not tensor.numel():
            return np.zeros(shape, dtype)
        tensor = tensor.detach().resolve_conj().resolve_neg()
        strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
        offset = tensor.storage_offset() * dtype.itemsize
        return np.ndarray(shape, dtype, self._storage_bytes(tensor), offset, strides)

    def _storage_bytes(self, tensor: Any) -> Array:
        torch = import_module("torch")
        storage = tensor.untyped_storage()
        key = (str(tensor.device), storage.data_ptr())
        if key not in self._storages:
            on_device = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            self._storages[key] = (storage, on_device.cpu().numpy())
        _, on_host = self._storages[key]
        return on_host
