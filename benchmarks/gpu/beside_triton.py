"""ktui and Triton's own autotuner each tune a program as a whole command, from cold caches.

Each kernel of these programs has one autotuning key. Both winners' times are by ktui's timer.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import ktui
from benchmarks.gpu import Failed
from benchmarks.gpu.commands import cold_caches, run_module
from benchmarks.gpu.triton_path import PROGRAMS, budget_options, require_triton
from ktui.core.study.candidate import Candidate

AS_FAST = 1.02
"""A trial within this factor of the time of Triton's winner has reached its speed."""
TARGET = 0.5


def run(name: str, *arguments: str) -> dict[str, Any]:
    """Each tuner's time to the end and its winners, and how soon ktui had Triton's speed."""
    require_triton()
    program = [PROGRAMS / f"{name}.py", *arguments]
    with tempfile.TemporaryDirectory() as folder:
        variables = cold_caches(Path(folder, "triton"))
        theirs = run_module("benchmarks.gpu.triton_autotuning", *program, variables=variables)
        variables = cold_caches(Path(folder, "ktui"))
        options = [*budget_options(30), "--json", "-o", Path(folder, "capture")]
        ours = run_module("ktui", *options, "--", sys.executable, *program, variables=variables)

        tritons_kernels = json.loads(theirs.stdout.splitlines()[-1])
        kernels = {}
        for kernel in json.loads(ours.stdout)["kernels"]:
            tritons = tritons_kernels[kernel["name"]]
            kernels[kernel["name"]] = _compare(kernel, tritons, ours.began_at)

    reached_s = max(kernel["reached_tritons_speed_s"] for kernel in kernels.values())
    return {
        "kernels": kernels,
        "triton_s": theirs.seconds,
        "triton_autotuning_s": sum(kernel["autotuning_s"] for kernel in tritons_kernels.values()),
        "ktui_s": ours.seconds,
        "ktui_reached_tritons_speed_s": reached_s,
        # Both count from the start of the command, so ktui's includes its capture.
        "reached_over_tritons_time": reached_s / theirs.seconds,
        "target_at_most": TARGET,
    }


def _compare(kernel: dict[str, Any], tritons: dict[str, Any], began_at: float) -> dict[str, Any]:
    """One kernel's figures. `kernel` is its entry in ktui's JSON, and `tritons` in Triton's."""
    if not kernel["trials"]:
        raise Failed(f"{kernel['name']} was not tuned: {kernel['state']}")
    state = ktui.Study(kernel["problem"]).state
    passed = [candidate for candidate in state.revision.trials if candidate.ok]
    tritons_winner = _trial_of(tritons["config"], passed)
    winner = state.best(tritons_winner.shape)
    assert winner, "a trial has passed"
    as_fast = [each for each in passed if each.median_ms <= AS_FAST * tritons_winner.median_ms]
    return {
        "triton": tritons | {"median_ms": tritons_winner.median_ms},
        "ktui": {
            "trials": kernel["trials"],
            "config": winner.config,
            "median_ms": winner.median_ms,
            "fastest_with_proposals_ms": min(candidate.median_ms for candidate in passed),
        },
        "reached_tritons_speed_s": min(candidate.trial.at for candidate in as_fast) - began_at,
    }


def _trial_of(tritons_config: dict[str, Any], passed: list[Candidate]) -> Candidate:
    for candidate in passed:
        if candidate.config.items() <= tritons_config.items():
            return candidate
    raise Failed(f"ktui has no passing trial of Triton's winner, {tritons_config}")
