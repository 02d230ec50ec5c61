"""What `ktui capture` adds to a program of a million launches, beside that program alone.

The kernel does nothing, so only the host's CPU time is measured. It includes saving and timing the
first launches. With `--steps`, one argument is a step number, so no two launches are alike.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from benchmarks.triton.launches import CASES, Case, functions_and_arguments, make_kernel

MODULE = "benchmarks.triton.capture"
CAPTURED_CASES = [case for case in CASES if not case.has_heuristic and len(case.sizes) != 1]
KERNEL_COUNT = len(CAPTURED_CASES) * len(functions_and_arguments())
WARM_SHARE = 0.1
"""Memory's growth is counted from this share of the launches on."""


def peak_kib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(launch: Callable[[int], None], launches: int) -> dict[str, float]:
    warm = int(WARM_SHARE * launches)
    start_s = time.process_time()
    for step in range(warm):
        launch(step)
    warm_kib = peak_kib()
    for step in range(warm, launches):
        launch(step)
    seconds = time.process_time() - start_s
    return {"us": seconds / launches * 1e6, "grown_kib": peak_kib() - warm_kib}


def launcher(
    kernel: Any, arguments: tuple[Any, ...], case: Case, has_steps: bool
) -> Callable[[int], None]:
    """A function that launches a kernel at a step. With `has_steps`, that is its argument `K`."""
    c, a, b, M, N, K, *rest = arguments
    constexprs = {} if case.sizes else {"BLOCK": 16}

    def launch(step: int) -> None:
        kernel[(1,)](c, a, b, M, N, step if has_steps else K, *rest, **constexprs)

    return launch


def program(launches: int, has_steps: bool, report: str) -> None:
    results = {}
    for case in CAPTURED_CASES:
        for function, arguments in functions_and_arguments():
            launch = launcher(make_kernel(function, case), arguments, case, has_steps)
            results[f"{len(arguments)} arguments, {case.title}"] = measure(launch, launches)
    with open(report, "w") as file:
        json.dump(results, file)


def run_program(launches: int, has_steps: bool, is_captured: bool) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        report = f"{folder}/report.json"
        command = [sys.executable, "-m", MODULE, f"--launches={launches}", f"--report={report}"]
        if has_steps:
            command.append("--steps")
        if is_captured:
            capture = [sys.executable, "-m", "ktui", "capture", "--json", "-o", folder, "--"]
            kernels = json.loads(subprocess.check_output([*capture, *command]))["kernels"]
            assert sum(bool(kernel["problem"]) for kernel in kernels) == KERNEL_COUNT, kernels
            assert {kernel["calls"] for kernel in kernels} == {launches}, kernels
        else:
            subprocess.run(command, check=True)
        with open(report) as file:
            return dict(json.load(file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=1_000_000, help="of each kernel")
    parser.add_argument("--steps", action="store_true", help="pass each launch its step number")
    parser.add_argument("--report", help="be the program, and write its measurements here")
    options = parser.parse_args()
    if options.report:
        program(options.launches, options.steps, options.report)
        return
    alone = run_program(options.launches, options.steps, is_captured=False)
    captured = run_program(options.launches, options.steps, is_captured=True)
    for title, before in alone.items():
        after = captured[title]
        print(
            f"{title}: {before['us']:.2f} us a launch, {after['us']:.2f} captured, "
            f"{after['us'] - before['us']:+.2f}; memory grew by {before['grown_kib']} KiB alone, "
            f"and {after['grown_kib']} KiB captured"
        )


if __name__ == "__main__":
    main()
