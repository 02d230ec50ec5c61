"""The kinds of kernel that a problem can tune: C, CUDA, OpenCL, Python, or a replayed recording."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from msgspec import msgpack, structs

from ktui.core.clock import Clock, ReplayClock, VirtualClock
from ktui.core.errors import InputError
from ktui.core.expression import parse
from ktui.core.problem.autotuned import CapturedFunction
from ktui.core.problem.command import Command
from ktui.core.problem.kernel_base import KernelBase, T
from ktui.core.problem.recording import Recording
from ktui.core.problem.source_kernel import IDENTIFIER as IDENTIFIER
from ktui.core.problem.source_kernel import PLACEHOLDER as PLACEHOLDER
from ktui.core.problem.source_kernel import SourceKernel as SourceKernel
from ktui.core.schedule import Config, Fields, describe, shape_key

ARCH_FLAG = re.compile(r"(?:^| )--?(?:arch|gpu-architecture)[= ](sm_\w+)")


class C(SourceKernel, frozen=True, tag="c"):
    """A plain `void` function, built by the system's C or C++ compiler.

    Arrays arrive as pointers, scalars by value, and knobs as macros.

    >>> import pathlib, numpy as np, ktui
    >>> _ = pathlib.Path("twice.c").write_text('''
    ... void twice(float* y, const float* x, int n) {
    ...     for (int i = 0; i < n; i += UNROLL)
    ...         for (int j = i; j < i + UNROLL; j++) y[j] = 2 * x[j];
    ... }''')
    >>> problem = ktui.Problem(
    ...     kernel=ktui.C("twice.c", "twice", flags=["-O2"]),
    ...     space={"UNROLL": [1, 4, 16]},
    ...     args=lambda rng: {
    ...         "y": ktui.Output(1024),
    ...         "x": rng.random(1024, np.float32),
    ...         "n": np.int32(1024),
    ...     },
    ...     reference=lambda x: {"y": 2 * x},
    ... )

    The function may be static, a template's instance or in a namespace. Of several overloads, one
    must be `extern "C"`. `$CC` builds it, or `$CXX` for a `.cpp` file or a flag such as
    `-std=c++17`. `ktui.Cuda` describes `defines`, `overrides` and `flags`.

    A function that takes under 50 microseconds is called several times a sample. Its time includes
    the call from Python, which is about a microsecond.
    """

    kind: ClassVar[str] = "c"


class GridKernel(SourceKernel, frozen=True):
    """A kernel that is launched as a grid of blocks."""

    block: Sequence[str] = ("1",)
    """Threads per block, as one to three expressions of knobs and shape fields."""
    grid: Sequence[str] = ("1",)
    """The number of blocks (work-groups), as one to three such expressions."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("block", "grid"):
            self._set_sizes(name)

    def expressions(self) -> list[str]:
        return [*self.block, *self.grid]

    def geometry(self, config: Config, fields: Fields) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The grid and the block, each in three dimensions.

        Raises InputError if a size is not a whole number.
        """
        grid = three_dimensions(self.grid, config, fields)
        block = three_dimensions(self.block, config, fields)
        return grid, block

    def check_launch(self, config: Config, fields: Fields) -> None:
        self.geometry(config, fields)

    def _set_sizes(self, name: str) -> None:
        """Store the field `name`, which may be one size or several, as a tuple of expressions."""
        given = getattr(self, name)
        if not isinstance(given, list | tuple):
            given = [given]
        sizes = tuple(str(size) for size in given)
        if not 1 <= len(sizes) <= 3:
            raise InputError(
                f"The {name} of {self.function} has {len(sizes)} dimensions; give one to three."
            )
        structs.force_setattr(self, name, sizes)


class Cuda(GridKernel, frozen=True, tag="cuda"):
    """A CUDA `__global__` function.

    `function` may be a C++ name, or a template instance that mentions knobs. `block` and `grid` are
    expressions of knobs and shape fields.

    >>> import pathlib, numpy as np, ktui
    >>> _ = pathlib.Path("twice.cu").write_text('''
    ... __global__ void twice(float* y, const float* x, int n) {
    ...     int i = blockIdx.x * BLOCK + threadIdx.x;
    ...     if (i < n) y[i] = 2 * x[i];
    ... }''')
    >>> problem = ktui.Problem(
    ...     kernel=ktui.Cuda("twice.cu", "twice", block="BLOCK", grid="cdiv(N, BLOCK)"),
    ...     space={"BLOCK": [64, 128, 256]},
    ...     shapes=[{"N": 1000}],
    ...     args=lambda rng, N: {
    ...         "y": ktui.Output(N),
    ...         "x": rng.random(N, np.float32),
    ...         "n": np.int32(N),
    ...     },
    ...     reference=lambda x: {"y": 2 * x},
    ... )

    Knobs, which reach `ktui.C` and `ktui.OpenCL` in the same ways:

    - Without `defines`, every knob is a macro, unless the source declares that name. With
      `defines`, exactly the listed knobs and shape fields are. A string goes in as it is, so
      "float" can be a type, and a truth value goes in as 1 or 0.
    - Macros are undefined around each `#include` of a library's header, so a knob may be named `T`
      or `N`. For a macro that a library must read, write `flags=["-DLIMIT={LIMIT}"]` and leave the
      knob out of `defines`.
    - `overrides` replaces the value of a macro, constant, enumerator, type alias or template
      default. It changes ktui's copy of the source, and never your files.
    - In `flags`, `{NAME}` becomes the value of that knob or shape field. A flag that comes out
      empty is left out. Sources, objects, libraries and the paths of `-I`, `-include`, `-isystem`,
      `-L`, `-Wl,-rpath` and `@` may be relative to the problem file. Any other path must be
      absolute.

    Compiling:

    - An overloaded function is named with its parameters, as in `scale(float*, int)`.
    - `compiler="auto"` tries NVRTC, and then nvcc if the source needs it. `compiler="nvrtc"` is
      several times quicker for a file with host code: ktui keeps only the declarations that the
      kernel can reach, and leaves out the headers of PyTorch, cuBLAS, pybind11 and their like.
    - `at::Half`, `at::BFloat16`, `<type_traits>`, `<limits>`, `<array>` and `<utility>` get
      stand-ins. A kernel whose body needs more of PyTorch needs its folders in `includes`.
    - A flag such as `-arch=sm_80` sets `arch`, and `-gencode` flags are left out.

    Launching:

    - Give a struct's dtype `align=True`. A struct cannot hold pointers to arguments, so fill such a
      struct in a `ktui.CudaHost`.
    - Launches from one file with the same flags share their `__device__` variables.
    - ktui opts in to `shared_bytes` above 48 KiB. It also sets `NON_PORTABLE_CLUSTER_SIZE_ALLOWED`
      for a cluster of over 8 blocks. Your application must do the same.
    - A schedule is pruned if it exceeds a limit on threads, grid, shared memory, registers or its
      `__launch_bounds__`. It is also pruned if its cluster has over 16 blocks or does not divide
      the grid, or if a cooperative launch's blocks cannot all be resident.
    """

    kind: ClassVar[str] = "cuda"
    shared_bytes: str = "0"
    arch: str | None = None
    compiler: str = "auto"
    """"nvrtc", "nvcc", or "auto" for NVRTC where it works."""
    cooperative: bool = False
    """Launch all blocks at once, so that `grid.sync()` works."""
    cluster: Sequence[str] | None = None
    """Blocks per cluster, as one to three expressions, if the kernel has no `__cluster_dims__`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        structs.force_setattr(self, "shared_bytes", str(self.shared_bytes))
        if self.cluster is not None:
            self._set_sizes("cluster")
        if self.compiler not in ("auto", "nvrtc", "nvcc"):
            raise InputError(
                f"Unknown CUDA compiler {self.compiler!r}; use 'auto', 'nvrtc' or 'nvcc'."
            )

    def expressions(self) -> list[str]:
        return [*super().expressions(), self.shared_bytes, *(self.cluster or ())]

    def own_arch(self) -> str | None:
        """The architecture that the launch insists on, in a flag or in `arch`."""
        named = ARCH_FLAG.findall(" ".join(self.flags))
        return named[-1] if named else self.arch


class CudaHost(SourceKernel, frozen=True, tag="cuda-host"):
    """A host function that launches CUDA kernels itself, built by nvcc.

    Arrays arrive as device pointers. ktui supplies a last parameter of type `cudaStream_t`.

    >>> import pathlib, numpy as np, ktui
    >>> _ = pathlib.Path("twice.cu").write_text('''
    ... __global__ void twice(float* y, const float* x) {
    ...     int i = blockIdx.x * BLOCK + threadIdx.x;
    ...     y[i] = 2 * x[i];
    ... }
    ... extern "C" void launch(float* y, const float* x, int n, cudaStream_t stream) {
    ...     twice<<<n / BLOCK, BLOCK, 0, stream>>>(y, x);
    ... }''')
    >>> problem = ktui.Problem(
    ...     kernel=ktui.CudaHost("twice.cu", "launch"),
    ...     space={"BLOCK": [64, 128, 256]},
    ...     args=lambda rng: {
    ...         "y": ktui.Output(1024),
    ...         "x": rng.random(1024, np.float32),
    ...         "n": np.int32(1024),
    ...     },
    ...     reference=lambda x: {"y": 2 * x},
    ... )

    The function is `extern "C"`, or any C++ name that is not overloaded, such as `launch<BM, BN>`.
    Name libraries in `flags`, as in `-lcublas`. For a kernel that takes a struct of pointers, write
    a file that includes the kernel's file and fills the struct from plain arguments.

    If the headers of PyTorch or their like are missing, ktui keeps only the declarations that the
    launcher can reach. `C10_CUDA_CHECK`, `C10_CUDA_KERNEL_LAUNCH_CHECK` and `checkCudaErrors` get
    stand-ins. Define any other such macro above the `#include`.

    A trial fails if the launcher leaves a CUDA error behind, or returns a `cudaError_t` or another
    enum that is not 0. A launch that is too large costs a trial, so rule it out with `rules`. The
    registers, spills and shared memory shown are the largest among the file's kernels.

    The time runs from the first launch to the end of the last, and leaves the host code out. It
    includes the host code if the launcher waits for the GPU, as `cudaMemcpy` and `cudaFree` do, or
    if the file creates streams with flags or priorities. So pass workspaces as `ktui.Scratch`, and
    keep handles in `static` variables.
    """

    kind: ClassVar[str] = "cuda-host"
    arch: str | None = None


class OpenCL(GridKernel, frozen=True, tag="opencl"):
    """An OpenCL `__kernel` function.

    `block` is the local size and `grid` the number of work-groups, as in CUDA.

    >>> import pathlib, numpy as np, ktui
    >>> _ = pathlib.Path("twice.cl").write_text('''
    ... __kernel void twice(__global float* y, __global const float* x) {
    ...     int i = get_global_id(0);
    ...     y[i] = 2 * x[i];
    ... }''')
    >>> problem = ktui.Problem(
    ...     kernel=ktui.OpenCL("twice.cl", "twice", block="GROUP", grid="1024 // GROUP"),
    ...     space={"GROUP": [16, 64]},
    ...     args=lambda rng: {"y": ktui.Output(1024), "x": rng.random(1024, np.float32)},
    ...     reference=lambda x: {"y": 2 * x},
    ... )

    - For a `__local` parameter, pass a `ktui.Scratch` of one work-group's size. A `ktui.Constant`
      is an ordinary buffer. There are no images.
    - A file that is one C++ raw string, `R"(...)"`, is read as the code within. Where the host
      program joins several files, name the earlier ones in `flags`, as in `-include common.cl`.
    - `--device` counts across all platforms, GPUs first. A wrong number lists the devices.
    - A schedule whose work-group or local memory is too large is pruned. NVIDIA's driver
      understates that limit, so there it costs a trial.
    - Times come from the device's events. On a GPU, up to 256 MiB is overwritten before each sample
      to empty the cache.
    """

    kind: ClassVar[str] = "opencl"


@dataclass(frozen=True)
class Python(KernelBase):
    """Any callable, such as a function that launches a Triton kernel.

    It gets the arguments in call order, then the knobs as keywords.

    >>> import numpy as np, ktui
    >>> def matmul(C, A, B, *, ROWS):
    ...     for row in range(0, len(A), ROWS):
    ...         C[row : row + ROWS] = A[row : row + ROWS] @ B
    >>> problem = ktui.Problem(
    ...     kernel=ktui.Python(matmul, framework="numpy"),
    ...     space={"ROWS": [8, 32]},
    ...     args=lambda rng: {
    ...         "C": ktui.Output((64, 64), np.float64),
    ...         "A": rng.random((64, 64)),
    ...         "B": rng.random((64, 64)),
    ...     },
    ...     reference=lambda A, B: {"C": A @ B},
    ... )

    - `framework` is "numpy", "torch" or "cupy", and says whose arrays the function gets. PyTorch
      uses the GPU if there is one, unless `device` is "cpu" or "cuda".
    - `args=[...]` picks the arguments. A function that cannot take them in order gets those whose
      names match its parameters. It also gets the shape fields that it names.
    - The function may return its results in place of writing them. A dictionary goes to the
      arguments that it names, and an array or a tuple to the array arguments that the function does
      not take. That copy is not timed.
    - The first call is never timed, and may take up to `--compile-timeout`. A function that refers
      to Triton or to a Triton kernel is compiled ahead, on tensors that have no memory, unless it
      needs real values as `.item()` does. ktui takes the place of `@triton.autotune`.
    - On the host, OpenBLAS is held to one thread unless `OPENBLAS_NUM_THREADS` is set.
    - On a GPU, Python's launch overhead is left out, unless the function takes over a millisecond
      to queue its work or waits for the GPU. Work on another stream makes a schedule `wrong`,
      unless that stream waits for the current one and is joined to it again.
    - With `TRITON_INTERPRET=1` or `NUMBA_ENABLE_CUDASIM=1`, times are labelled as emulated.
    """

    kind: ClassVar[str] = "python"
    function: Callable[..., Any]
    framework: str = "numpy"
    """What arrays arrive as: "numpy", "torch" or "cupy"."""
    device: str = "auto"
    """"cpu", "cuda", or "auto" for the GPU where the framework has one."""
    args: Sequence[str] | None = None

    def identity(self) -> dict[str, object]:
        if isinstance(self.function, CapturedFunction):
            kernel = self.function.describe()
            return {"source": [kernel.digest]}
        return {"source": [self.function, self.framework, self.args]}

    @property
    def python_function(self) -> Callable[..., Any]:
        return self.function

    @property
    def array_library(self) -> tuple[str, str]:
        return self.framework, self.device

    @property
    def is_captured(self) -> bool:
        return isinstance(self.function, CapturedFunction)


@dataclass(frozen=True)
class Replay(KernelBase):
    """A recorded tuning run, whose stored results stand in for compiling and timing."""

    kind: ClassVar[str] = "replay"
    recording: Recording
    noise: float = 0.0
    """Synthetic log-normal noise around the recorded time, for testing the statistics."""
    drift: float = 0.0
    """Synthetic slowing for each sample drawn, as a share of the recorded time."""
    pace: float = 0.0
    """A trial waits for this share of the time that it took in the recording."""
    args: Sequence[str] | None = None

    def identity(self) -> dict[str, object]:
        return {"source": [msgpack.encode(self.recording.records), self.noise, self.drift]}

    def surroundings_used(self, surroundings: dict[str, T]) -> dict[str, T]:
        return {}

    def data_digests(self) -> dict[str, str]:
        digests = {}
        for other in self.recording.other_shapes:
            records = msgpack.encode(other.records)
            digests[shape_key(other.shape)] = hashlib.sha256(records).hexdigest()[:16]
        return digests

    def shape_warnings(self, shapes: Sequence[Fields]) -> list[str]:
        warnings = []
        for fields in shapes:
            recorded = self.recording.at(fields).shape
            if recorded and recorded != fields:
                warnings.append(
                    f"The times at {describe(fields)} were recorded at {describe(recorded)}."
                )
        return warnings

    def clock(self, virtual: bool) -> Clock:
        if virtual:
            return VirtualClock(self.recording)
        return ReplayClock(self.recording)


SourceLaunch = C | Cuda | CudaHost | OpenCL
Kernel = SourceLaunch | Python | Command | Replay


def whole(text: str, config: Config, fields: Fields) -> int:
    """The value of a size expression."""
    value = parse(text).evaluate({**fields, **config})
    if isinstance(value, str) or value != int(value):
        raise InputError(f"The size {text!r} is {value!r}, not a whole number; use // or cdiv.")
    return int(value)


def three_dimensions(sizes: Sequence[str], config: Config, fields: Fields) -> tuple[int, ...]:
    """The values of one to three size expressions, padded with ones."""
    values = [whole(size, config, fields) for size in sizes]
    padding = [1] * (3 - len(values))
    return tuple(values + padding)
