"""Launches and times kernels with NVRTC and PyCUDA alone, so that no code of ktui's has a part."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any

import numpy as np
from cuda.bindings import nvrtc

from benchmarks.gpu import Failed

BLOCK = 256
SOURCE = f"""
extern "C" __global__ void twice(float* y, const float* x) {{
    int i = blockIdx.x * {BLOCK} + threadIdx.x;
    y[i] = 2 * x[i];
}}"""
Launch = Callable[[], object]


@contextlib.contextmanager
def primary_context() -> Iterator[None]:
    """Make the first GPU's context current, which the other functions here need."""
    cuda = _driver()
    cuda.init()
    context = cuda.Device(0).retain_primary_context()
    context.push()
    try:
        yield
    finally:
        context.pop()


def twice_launch(size: int) -> Launch:
    """A launch of the kernel in `SOURCE`, which doubles `size` floats."""
    cuda = _driver()
    function = _compile(SOURCE, "twice", {})
    x = cuda.to_device(np.ones(size, np.float32))
    y = cuda.mem_alloc(size * np.dtype(np.float32).itemsize)
    function.prepare("PP")
    return lambda: function.prepared_call((size // BLOCK, 1), (BLOCK, 1, 1), y, x)


def sgemm_launch(source: str, knobs: Mapping[str, int], size: int) -> Launch:
    """A launch of one schedule of the SGEMM example, on square matrices."""
    cuda = _driver()
    function = _compile(source, "sgemm", knobs)
    matrices = np.random.default_rng(0).standard_normal((3, size, size), dtype=np.float32)
    c, a, b = map(cuda.to_device, matrices)
    grid = (-(-size // knobs["BN"]), -(-size // knobs["BM"]))
    block = (knobs["BN"] // knobs["TN"], knobs["BM"] // knobs["TM"], 1)
    function.prepare("PPPiii")
    return lambda: function.prepared_call(grid, block, c, a, b, size, size, size)


def batch_ms(launch: Launch, launches: int) -> tuple[float, float]:
    """The mean time of launches in a row, between two events and by the host's clock."""
    cuda = _driver()
    for _ in range(2):  # The first batch warms the GPU up.
        cuda.Context.synchronize()
        began = time.perf_counter()
        start = cuda.Event().record()
        for _ in range(launches):
            launch()
        events_ms = start.time_till(cuda.Event().record().synchronize())
        host_ms = 1000 * (time.perf_counter() - began)
    return events_ms / launches, host_ms / launches


def _driver() -> Any:
    """PyCUDA's driver module, which cannot be imported on a machine with no driver."""
    return import_module("pycuda.driver")


def _compile(source: str, name: str, macros: Mapping[str, int]) -> Any:
    cuda = _driver()
    major, minor = cuda.Device(0).compute_capability()
    options = [f"-arch=sm_{major}{minor}", "-lineinfo"]
    options += [f"-D{macro}={value}" for macro, value in macros.items()]
    if nvrtc.nvrtcVersion()[1:] >= (12, 9):
        options.append("--no-cache")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), list(map(str.encode, options)))
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise Failed(f"NVRTC cannot compile {name}: {status.name}")
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    return cuda.module_from_buffer(bytes(cubin)).get_function(name)
