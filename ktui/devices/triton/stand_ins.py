"""Tensors with no memory that pass for a GPU's, so that a Python kernel can be called just to compile."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

from ktui.devices.protocol import ArrayLayout, Placed
from ktui.devices.python.tensors import Tensors


class StandIns(Tensors):
    def __init__(self, torch: Any) -> None:
        self._torch = torch

    def tensor(self, name: str, layout: ArrayLayout) -> Any:
        """A meta tensor with the layout's strides and alignment, on both of which Triton specialises a kernel."""
        reach = sum(max(size - 1, 0) * abs(step) for size, step in zip(layout.shape, layout.strides, strict=True))
        size = layout.offset + reach + layout.dtype.itemsize
        buffer: Any = _Memory(self._torch.empty(size, dtype=self._torch.uint8, device="meta"))
        return self.array(name, Placed(buffer, layout.offset, layout.shape, layout.dtype, layout.strides))

    @contextmanager
    def as_gpu(self) -> Iterator[None]:
        """Within it, meta tensors say that they lie on the GPU, and new tensors for the GPU are meta tensors."""
        torch = self._torch
        gpu = torch.device("cuda", 0)
        answers = {torch.Tensor.is_cuda.__get__: True, torch.Tensor.device.__get__: gpu, torch.Tensor.get_device: 0}

        def without_gpu(value: Any) -> Any:
            return "meta" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

        class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
            def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                if function in answers and args[0].is_meta:
                    return answers[function]
                if function is torch.Tensor.cuda:
                    return args[0].to("meta")
                if function is torch.device:
                    return function(*args, **kwargs or {})
                return function(*map(without_gpu, args), **{k: without_gpu(v) for k, v in (kwargs or {}).items()})

        with Mode(), mock.patch.object(torch.cuda, "device", nullcontext):  # Choosing a device would start the driver.
            yield


class _Memory:
    def __init__(self, data: Any) -> None:
        self.data = data
