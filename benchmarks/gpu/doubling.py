"""ktui's times for a kernel that doubles an array, which other timers are compared with."""

import tempfile
from pathlib import Path

import numpy as np

import ktui
from benchmarks.gpu import plain_timer


def cuda_times_ms(sizes: list[int], is_cold: bool) -> dict[int, float]:
    """The same as `times_ms`, for the CUDA kernel that `plain_timer` launches."""
    kernel = ktui.Cuda(code=plain_timer.SOURCE, function="twice", block="BLOCK", grid="N // BLOCK")
    return times_ms(kernel, sizes, is_cold)


def times_ms(kernel: ktui.Cuda | ktui.Python, sizes: list[int], is_cold: bool) -> dict[int, float]:
    """The time that ktui reports for a kernel that sets y to 2 x, by the number of elements."""
    problem = ktui.Problem(
        kernel,
        {"BLOCK": [plain_timer.BLOCK]},
        lambda rng, N: {"y": ktui.Output(N), "x": np.ones(N, np.float32)},
        shapes=[{"N": size} for size in sizes],
        reference=lambda x, **_: {"y": 2 * x},
    )
    with tempfile.TemporaryDirectory() as folder:
        study = ktui.tune(problem, study=Path(folder, "study"), cold=is_cold)
        winners = study.winners()["winners"]
    return {winner["shape"]["N"]: winner["median_ms"] for winner in winners}
