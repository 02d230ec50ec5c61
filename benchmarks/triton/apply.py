"""What `ktui.apply` adds to a launch after the first, beside the same launch without ktui.

The kernel does nothing, so only the host's CPU time is measured. The winner is a config of ktui's,
which takes the most checks at a launch: other warps for a plain kernel, and otherwise another tile.
"""

import json
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ktui
from benchmarks.triton import launches
from benchmarks.triton.launches import (
    CASES,
    TRITONS_RUNS,
    Case,
    Runs,
    functions_and_arguments,
    launcher,
    make_kernel,
)
from ktui.core.schedule import Config, schedule_id
from ktui.devices.names import torch_device_name
from ktui.frontends.triton.kernel import Autotuned
from ktui.frontends.triton.launch import TritonLaunch
from ktui.frontends.triton.plain import PlainLaunch

CALLS = 300
ROUNDS = 100
PLAIN_WINNER: Config = {"num_warps": 8, "num_stages": 3}
AUTOTUNED_WINNER: Config = {"BLOCK": 64, "num_warps": 8, "num_stages": 3}


def first_launch(kernel: Any, arguments: tuple[Any, ...], case: Case) -> TritonLaunch:
    """A kernel's launch as a capture would see it."""
    if case.sizes:
        return TritonLaunch(Autotuned.of(kernel), arguments, {"grid": (1,)})
    keywords = {"grid": (1,), "BLOCK": 16, "EVEN": case.has_heuristic}
    jit = kernel.fn if case.has_heuristic else kernel
    return PlainLaunch.of(jit, arguments, keywords)


def apply_winner(launch: TritonLaunch, config: Config) -> None:
    winner = {
        "shape": launch.fields(),
        "id": schedule_id(config),
        "config": config,
        "constants": [launch.constants(launch.config_for(config))],
        "median_ms": 1.0,
    }
    document = {
        "version": 1,
        "winners": [winner],
        "left_to_triton": [],
        "triton": {"kernel": launch.kernel.name, "digest": launch.kernel.identity().code},
        "device": {"name": torch_device_name(launch.kernel.emulator)},
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "winners.json")
        path.write_text(json.dumps(document))
        ktui.apply(path)


def microseconds(call: Callable[[], None], runs: Runs) -> float:
    runs.put_in_place()
    return timeit.timeit(call, timer=time.thread_time, number=CALLS) / CALLS * 1e6


def compare(function: Any, arguments: tuple[Any, ...], case: Case) -> None:
    kernel = make_kernel(function, case)
    winner = AUTOTUNED_WINNER if case.sizes else PLAIN_WINNER
    apply_winner(first_launch(kernel, arguments, case), winner)
    applied = launcher(kernel, arguments, case)
    applied()
    assert launches.latest_keywords["num_warps"] == winner["num_warps"], "the winner is not applied"
    ktuis_runs = Runs.present()
    untouched = launcher(make_kernel(function, case, name="untouched"), arguments, case)
    before = []
    after = []
    for _ in range(ROUNDS):
        before.append(microseconds(untouched, TRITONS_RUNS))
        after.append(microseconds(applied, ktuis_runs))
    print(
        f"{len(arguments)} arguments, {case.title}: "
        f"{min(before):.2f} us a launch, {min(after):.2f} applied, {min(after) - min(before):+.2f}"
    )


def main() -> None:
    for case in CASES:
        for function, arguments in functions_and_arguments():
            compare(function, arguments, case)


if __name__ == "__main__":
    main()
