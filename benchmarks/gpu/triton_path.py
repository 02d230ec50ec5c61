"""A Triton program's whole path, by a user's commands: capture, tune, approve, verify and apply."""

import json
import os
import sys
import tempfile
from importlib import util
from pathlib import Path
from typing import Any

from benchmarks.gpu import Failed, NotRun
from benchmarks.gpu.commands import Finished, run_module

PROGRAMS = Path(__file__).with_name("programs")
INTERPRETED = ["--trials=8", "--samples=3", "--final-samples=5", "--finalists=2"]


def require_triton() -> None:
    if not util.find_spec("triton"):
        raise NotRun("triton is not installed")


def budget_options(seconds: int) -> list[str]:
    """The options for `seconds` of tuning, or for a few trials under Triton's interpreter."""
    if os.environ.get("TRITON_INTERPRET") == "1":
        return INTERPRETED
    return [f"--time={seconds}s"]


def run(name: str) -> dict[str, Any]:
    """Each program checks its own answers against PyTorch's, and is right with any tile size."""
    require_triton()
    program = ["--", sys.executable, str(PROGRAMS / f"{name}.py")]
    seconds: dict[str, float] = {}

    def ktui(command: str, *words: str) -> Finished:
        finished = run_module("ktui", command, *words)
        seconds[command] = seconds.get(command, 0) + finished.seconds
        return finished

    budget = budget_options(30)
    kernels = {}
    with tempfile.TemporaryDirectory() as folder:
        captured = json.loads(ktui("capture", "-o", folder, "--json", *program).stdout)
        for kernel in captured["kernels"]:
            if not kernel["problem"]:
                raise Failed(f"{kernel['name']} was not captured: {' '.join(kernel['notes'])}")
            status = json.loads(ktui("run", kernel["problem"], "--json", *budget).stdout)
            knobs = sorted({knob for proposal in status["proposals"] for knob in proposal["knobs"]})
            if knobs:
                ktui("approve", kernel["problem"], *knobs)
            kernels[kernel["name"]] = _figures(json.loads(ktui("export", kernel["problem"]).stdout))
        verified = json.loads(ktui("verify", folder, "--json", *program).stdout)
        applied = ktui("apply", folder, *program)
    _require_winners_ran(kernels, verified, json.loads(applied.stdout))
    return {
        "kernels": kernels,
        "verified": verified,
        "seconds_by_command": seconds,
        "warnings": applied.stderr,
    }


def _figures(document: dict[str, Any]) -> dict[str, Any]:
    if not document["winners"]:
        raise Failed(
            f"{document['triton']['kernel']} has no winner: "
            f"{document['left_to_triton'][0]['reason']}"
        )
    [winner] = document["winners"]
    figures = {
        key: winner[key] for key in ("config", "authors_best", "median_ms", "gain_over_known")
    }
    return figures | {"approved": document["approved"], "timing_source": document["timing_source"]}


def _require_winners_ran(
    kernels: dict[str, Any], verified: dict[str, Any], ran: dict[str, Any]
) -> None:
    if ran.keys() != kernels.keys():
        raise Failed(f"the program launches {sorted(ran)}, and {sorted(kernels)} were tuned")
    for kernel in verified["kernels"]:
        if kernel["left_out"] or not kernel["compared"]:
            raise Failed(f"ktui verify left out launches of {kernel['name']}: {kernel['left_out']}")
    for name, config in ran.items():
        if not kernels[name]["config"].items() <= config.items():
            raise Failed(f"{name} ran {config}, and its winner is {kernels[name]['config']}")
