"""Kernel Tuner's side of the CUDA SGEMM comparison: the script that its user would write.

It imports nothing of ktui's, so its wall time is Kernel Tuner's alone.
"""

import json
import random
import sys
from functools import partial
from pathlib import Path

import numpy as np
from kernel_tuner import tune_kernel

BLOCK_SIZES = [4, 8, 16, 32, 64, 128]
BLOCK_RULES = ["block_size_x * TN == BN", "block_size_y * TM == BM"]
"""Kernel Tuner takes a block's size from two knobs, so these tie them to the tile."""


def backend_for_test_gpu(nvcc: str) -> str:
    """The test GPU serves neither the default backend's static CUDA runtime, nor a linker."""
    from kernel_tuner.backends import pycuda

    pycuda.DynamicSourceModule = partial(pycuda.SourceModule, nvcc=nvcc)
    return "PYCUDA"


def with_constant_unroll(source: str) -> str:
    """nvcc expands no macro of the source in a pragma, so the knob goes through a constant."""
    source = source.replace("#pragma unroll UNROLL", "#pragma unroll unroll_factor")
    return f"constexpr int unroll_factor = UNROLL;\n{source}"


def main() -> None:
    job = json.loads(sys.argv[1])
    size = job["size"]
    backend = "CUDA"
    if job["emulating_nvcc"]:
        backend = backend_for_test_gpu(job["emulating_nvcc"])
    random.seed(0)
    A, B = np.random.default_rng(0).standard_normal((2, size, size), dtype=np.float32)
    C = np.zeros_like(A)
    results, _ = tune_kernel(
        "sgemm",
        with_constant_unroll(Path(job["source"]).read_text()),
        (size, size),
        [C, A, B, np.int32(size), np.int32(size), np.int32(size)],
        job["space"] | {"block_size_x": BLOCK_SIZES, "block_size_y": BLOCK_SIZES},
        grid_div_x=["BN"],
        grid_div_y=["BM"],
        restrictions=job["rules"] + BLOCK_RULES,
        answer=[A @ B, None, None, None, None, None],
        atol=1e-4 * size**0.5,
        lang=backend,
        compiler_options=["--std=c++17"],
        strategy="genetic_algorithm",
        strategy_options={"max_fevals": job["trials"], "time_limit": job["seconds"]},
        quiet=True,
    )
    times = {}
    for row in results:
        values = tuple(int(row[knob]) for knob in job["space"])
        times[values] = row.get("time")
    # A failed schedule's time is not a float.
    passed = [values for values, ms in times.items() if isinstance(ms, float)]
    fastest = min(passed, key=lambda values: times[values])
    winner = dict(zip(job["space"], fastest, strict=True))
    print(json.dumps({"trials": len(times), "winner": winner}))


if __name__ == "__main__":
    main()
