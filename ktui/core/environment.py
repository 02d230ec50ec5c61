"""The environment variables that change how a kernel is compiled or run, and so belong to its revision."""

import os
import re

THREAD_VARIABLES = r"(?:G?OMP|KMP)_\w+|(?:MKL|OPENBLAS|BLIS|NUMBA)_NUM_THREADS|POCL_(?:MAX_PTHREAD|CPU_MAX_CU)_COUNT"
"""These count only for a kernel that runs on the host."""
COMPILER_VARIABLES = r"CPATH|C(?:PLUS)?_INCLUDE_PATH|NVCC_(?:PREPEND|APPEND)_FLAGS|POCL_EXTRA_BUILD_FLAGS"
DRIVER_VARIABLES = (
    r"CUDA_(?:LAUNCH_BLOCKING|FORCE_PTX_JIT|MPS_ACTIVE_THREAD_PERCENTAGE)|NVIDIA_TF32_OVERRIDE"
    r"|TORCH_ALLOW_TF32_CUBLAS_OVERRIDE|CUPY_TF32|TRITON_(?:INTERPRET|F32_DEFAULT|DEFAULT_FP_FUSION)|NUMBA_DISABLE_JIT"
)


def variables(*patterns: str) -> dict[str, str]:
    """The variables that are set, and whose names match one of the patterns."""
    return {
        name: value for name, value in sorted(os.environ.items()) if value and re.fullmatch("|".join(patterns), name)
    }
