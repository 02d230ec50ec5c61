"""Having Triton compile for a GPU that is not there, through its private interface."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from ktui.frontends.triton.internals import INTERPRETER, Arguments, api

WARP = 32
PROPERTIES = {
    "max_shared_mem": "shared_memory_per_block_optin",
    "max_num_regs": "regs_per_multiprocessor",
    "multiprocessor_count": "multi_processor_count",
    "warpSize": "warp_size",
}
"""The names that Triton's driver has for a GPU's properties, with PyTorch's."""
LISTINGS = {"TTGIR": "ttgir", "PTX": "ptx"}
"""By title, the endings of the files in Triton's cache that are shown as they are."""


class Compiled(NamedTuple):
    """A kernel in Triton's cache, as a `Binary`."""

    name: str
    threads: int
    shared_bytes: int
    tensor_memory_columns: int
    files: dict[str, str]
    """By ending: "cubin", "ptx", "ttgir" and so on."""

    @classmethod
    def of(cls, kernel: Any) -> "Compiled":
        metadata = kernel.metadata
        return cls(
            name=kernel.name,
            threads=metadata.num_warps * WARP,
            shared_bytes=metadata.shared,
            tensor_memory_columns=getattr(metadata, "tmem_size", 0) or 0,
            files={name.rpartition(".")[2]: path for name, path in kernel.metadata_group.items()},
        )

    @property
    def path(self) -> str:
        return self.files["cubin"]

    def usage(self) -> tuple[int, int]:
        report = _run_tool("cuobjdump", "-res-usage", self.path)
        counts = dict(re.findall(r"\b([A-Z]+):(\d+)", report))
        local_bytes = int(counts["STACK"]) + int(counts["LOCAL"])
        return int(counts["REG"]), local_bytes

    def listings(self) -> dict[str, str]:
        texts = {}
        for title, ending in LISTINGS.items():
            if ending in self.files:
                texts[title] = Path(self.files[ending]).read_text()
        texts["SASS"] = _run_tool("nvdisasm", "--print-code", self.path)
        return texts


def _run_tool(name: str, *words: str) -> str:
    """The output of `cuobjdump` or `nvdisasm`, which come with Triton."""
    tool = str(getattr(api().knobs.nvidia, name).path)
    return subprocess.run([tool, *words], capture_output=True, text=True, check=True).stdout


class _NoGpu:
    """Stands in for Triton's driver. Whatever would need a GPU, such as a timer, is missing."""

    def __init__(self, capability: int, properties: object) -> None:
        self._target = api().GPUTarget("cuda", capability, WARP)
        self._properties = properties
        self.utils = SimpleNamespace(get_device_properties=self._get_device_properties)

    def _get_device_properties(self, device: int) -> dict[str, int]:
        known = {}
        for tritons_name, torchs_name in PROPERTIES.items():
            if hasattr(self._properties, torchs_name):
                known[tritons_name] = getattr(self._properties, torchs_name)
        return known

    def get_current_target(self) -> Any:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return import_module("torch").device("cuda", 0)


def turn_interpreter_off() -> None:
    """Turn it off whatever a problem file sets later. Call this before Triton's first import."""
    os.environ["TRITON_INTERPRET"] = "0"
    api().knobs.runtime.interpret = False


@contextmanager
def _replacing(owner: type, name: str, method: Callable[..., Any]) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, method)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def launching_nothing() -> Iterator[None]:
    """Make launches do nothing at all, whether they are compiled or interpreted."""

    def run(self: Any, /, *args: Any, **kwargs: Any) -> None:
        return None

    with (
        _replacing(api().JITFunction, "run", run),
        _replacing(import_module(INTERPRETER).InterpretedFunction, "run", run),
    ):
        yield


@contextmanager
def compiling_only(
    capability: int,
    on_compiled: Callable[[Compiled], None],
    on_shared_bytes: Callable[[int], None] = lambda _: None,
    properties: object = None,
) -> Iterator[None]:
    """Make launches compile for a CUDA GPU of this capability, and not run.

    `on_shared_bytes` may raise to end a compile as soon as its shared memory is known, before the
    slowest stages. `properties` are the GPU's, as PyTorch names them.
    """
    triton = api()
    backend = import_module("triton.backends.nvidia.compiler").CUDABackend
    tritons_make_ptx = backend.make_ptx
    tritons_run = triton.JITFunction.run

    def make_ptx(self: Any, source: Any, metadata: Arguments, *rest: Any) -> Any:
        on_shared_bytes(metadata["shared"])
        return tritons_make_ptx(self, source, metadata, *rest)

    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        kwargs["warmup"] = True
        kernel = tritons_run(self, *args, **kwargs)
        on_compiled(Compiled.of(kernel))
        return kernel

    earlier_driver = triton.driver._active
    triton.driver.set_active(_NoGpu(capability, properties))
    try:
        with (
            _replacing(backend, "make_ptx", make_ptx),
            _replacing(triton.JITFunction, "run", run),
        ):
            yield
    finally:
        triton.driver.set_active(earlier_driver)
