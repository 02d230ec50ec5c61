"""Bytes that a passing trial of the CUDA SGEMM copies between host and the test GPU.

tests/fake_gpu/run python -m benchmarks.cuda.transfers [--size 128]

It runs at M=N=K of the size and of four times that. The first trial also uploads the inputs and the
expected values.
"""

import argparse
import ctypes
import math
import runpy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from ktui.bench.builder import open_compiler
from ktui.bench.loading.problem_source import source_of
from ktui.bench.protocol import BuiltSchedule, InputSpec, RunnerSetup
from ktui.bench.runner import Runner
from ktui.core.failure import Failure
from ktui.core.schedule import Config
from ktui.core.study.settings import Settings
from ktui.devices.source.read_sources import read_program

EXAMPLE = Path(__file__).parents[2] / "examples" / "sgemm_cuda.py"
SCHEDULE: Config = {"BM": 64, "BN": 64, "BK": 16, "TM": 8, "TN": 8, "VEC": 4, "PAD": 0, "UNROLL": 4}
"""One with few instructions, which the test GPU gets through quickly."""
TARGET_BYTES = 10**6


def bytes_so_far() -> tuple[int, int]:
    """The bytes that this process has copied to the device, and to the host."""
    try:
        count = ctypes.CDLL("libcuda.so.1").fakeGpuBytesCopied
    except (OSError, AttributeError):
        raise SystemExit(
            "Only the test GPU counts bytes. Put tests/fake_gpu/run before the command."
        ) from None
    up = ctypes.c_uint64()
    down = ctypes.c_uint64()
    count(ctypes.byref(up), ctypes.byref(down))
    return up.value, down.value


def bytes_copied(work: Callable[[], object]) -> tuple[int, int]:
    """To the device and to the host, while `work` runs. It must not return a failure."""
    up_before, down_before = bytes_so_far()
    outcome = work()
    if isinstance(outcome, Failure):
        raise SystemExit(f"The schedule failed: {outcome.reason}")
    up_after, down_after = bytes_so_far()
    return up_after - up_before, down_after - down_before


def measure(size: int) -> dict[str, tuple[int, int]]:
    problem = replace(runpy.run_path(str(EXAMPLE))["problem"], folder=EXAMPLE.parent)
    setup = RunnerSetup(
        source_of(problem), "cuda", read_program(problem), Settings(samples=3, timeout_s=600)
    )
    runner = Runner(setup, "0")
    case = InputSpec({"M": size, "N": size, "K": size})
    entrant = BuiltSchedule(
        "sgemm", SCHEDULE, open_compiler(setup.program, runner.info()).build(SCHEDULE, case.fields)
    )
    # One that may win is checked again after its timing.
    trial = partial(runner.measure, case, entrant, math.inf)
    steps: dict[str, Callable[[], object]] = {
        "first trial": trial,
        "later trial": trial,
        "host's check": partial(runner.check, case, entrant, 1, on_host=True),
    }
    return {name: bytes_copied(step) for name, step in steps.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128)
    size = parser.parse_args().size
    bytes_so_far()  # Exits before any work if this is not the test GPU.
    most = 0
    print(f"{'emulated':24}{'to the device':>15}{'to the host':>15}")
    for each in (size, 4 * size):
        copied = measure(each)
        for name, (up, down) in copied.items():
            print(f"{f'{each}^3, {name}':24}{up:15,}{down:15,}")
        most = max(most, sum(copied["later trial"]))
    print(
        f"{most:,} bytes a trial; target: under {TARGET_BYTES:,}: "
        f"{'met' if most < TARGET_BYTES else 'MISSED'}"
    )


if __name__ == "__main__":
    main()
