"""Bytes that the checks of a PyTorch kernel copy between host and device, counted on CPU tensors.

python -m benchmarks.cuda.tensor_transfers [--rows 1024]

No GPU is used. ktui's buffers and checker for a GPU run on PyTorch's CPU tensors. Each upload and
download is counted, and so is each number that Python reads from a tensor.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any
from unittest import mock

import numpy as np
from msgspec import structs

import ktui
from benchmarks.cuda.transfers import TARGET_BYTES
from ktui.bench.loading.problem_source import source_of
from ktui.bench.protocol import BuiltSchedule, InputSpec, RunnerSetup
from ktui.bench.runner import Runner
from ktui.core.device_info import Build
from ktui.core.failure import Failure
from ktui.core.problem.program import Program
from ktui.core.study.settings import Settings
from ktui.devices import python
from ktui.devices.protocol import Bytes
from ktui.devices.python.frameworks import TorchHost
from ktui.devices.python.gpu import GpuBuffer

COLUMNS = 4096
FREE_BYTES = 2**34


class CountingTensors(TorchHost):
    """PyTorch on the CPU, with the buffers of a GPU, whose transfers it counts."""

    def __init__(self) -> None:
        super().__init__()
        self.info = structs.replace(self.info, on_host=False)
        self.library = self._torch
        self.uploaded_bytes = 0
        self.downloaded_bytes = 0

    def allocate(self, size: int) -> GpuBuffer:
        as_gpu: Any = self
        return GpuBuffer(as_gpu, self.library.zeros(size, dtype=self.library.uint8))

    def upload(self, data: Bytes) -> Any:
        self.uploaded_bytes += data.size
        return self.library.tensor(data)

    def download(self, data: Any) -> Bytes:
        self.downloaded_bytes += len(data)
        return np.array(data.numpy())

    def free_bytes(self) -> int:
        return FREE_BYTES

    def bytes_copied(self, work: Callable[[], object]) -> tuple[int, int]:
        """To the device and to the host, while `work` runs. It must not return a failure."""
        self.uploaded_bytes = 0
        self.downloaded_bytes = 0
        with self.library.profiler.profile() as profile:
            outcome = work()
        if isinstance(outcome, Failure):
            raise SystemExit(f"The schedule failed: {outcome.reason}")
        numbers_read = sum(event.name == "aten::_local_scalar_dense" for event in profile.events())
        return self.uploaded_bytes, self.downloaded_bytes + numbers_read * np.int64().nbytes


def scaled_sum(rows: int) -> ktui.Problem:
    """A kernel with three float16 tensors of `rows` by COLUMNS."""

    def kernel(out: Any, a: Any, b: Any, VARIANT: int) -> None:
        import_module("torch").add(a, b, alpha=2, out=out)

    def args(rng: np.random.Generator) -> dict[str, Any]:
        a, b = rng.standard_normal((2, rows, COLUMNS), np.float32).astype(np.float16)
        return {"out": ktui.Output((rows, COLUMNS), np.float16), "a": a, "b": b}

    def reference(a: Any, b: Any) -> Any:
        return a.astype(np.float32) + 2 * b.astype(np.float32)

    launch = ktui.Python(kernel, "torch", "cpu")
    return ktui.Problem(launch, {"VARIANT": [0]}, args, reference=reference)


def measure(rows: int) -> dict[str, tuple[int, int]]:
    problem = scaled_sum(rows)
    setup = RunnerSetup(source_of(problem), problem.kind, Program(), Settings(samples=3))
    tensors = CountingTensors()
    with mock.patch.object(python, "open_framework", return_value=tensors):
        runner = Runner(setup, "0")
    inputs = InputSpec({})
    schedule = BuiltSchedule("only", {"VARIANT": 0}, Build())
    # A schedule that may win is checked again after its timing.
    trial = partial(runner.measure, inputs, schedule, math.inf)
    steps: dict[str, Callable[[], object]] = {
        "first trial": trial,
        "later trial": trial,
        "finalist's check": partial(runner.check, inputs, schedule, 3),
        "host's check": partial(runner.check, inputs, schedule, 1, on_host=True),
    }
    return {name: tensors.bytes_copied(step) for name, step in steps.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1024)
    copied = measure(parser.parse_args().rows)
    print(f"{'on CPU tensors':24}{'to the device':>15}{'to the host':>15}")
    for name, (up, down) in copied.items():
        print(f"{name:24}{up:15,}{down:15,}")
    trial_bytes = sum(copied["later trial"])
    verdict = "met" if trial_bytes < TARGET_BYTES else "MISSED"
    print(f"{trial_bytes:,} bytes a trial; target: under {TARGET_BYTES:,}: {verdict}")


if __name__ == "__main__":
    main()
