"""ktui and Kernel Tuner each tune the CUDA SGEMM as a whole command, from cold caches."""

import json
import tempfile
from importlib import util
from pathlib import Path
from typing import Any

import ktui
from benchmarks.gpu import EMULATED, ROOT, NotRun, plain_timer
from benchmarks.gpu.commands import cold_caches, run_module
from ktui.bench.loading.problem_source import read_problem
from ktui.core.schedule import Config
from ktui.devices.cuda.find_tools import toolkit_program

EXAMPLE = ROOT / "examples" / "sgemm_cuda.py"
SOURCE = EXAMPLE.with_suffix(".cu")
SIZE = 64 if EMULATED else 4096
TRIALS = 4 if EMULATED else 200
MOST_SECONDS = 180
"""Either tuner stops after this long, so that both fit in one step."""
RETIMED_LAUNCHES = 2 if EMULATED else 100
TARGET = 5.0


def run() -> dict[str, Any]:
    """Each tuner's time to the end, its trials a second, and its winner's time by a plain timer."""
    if not util.find_spec("kernel_tuner"):
        raise NotRun("kernel_tuner is not installed")
    with tempfile.TemporaryDirectory() as folder:
        theirs = _tune_with_kernel_tuner(Path(folder, "kernel-tuner"))
        ours = _tune_with_ktui(Path(folder, "ktui"))
    for figures in (ours, theirs):
        figures["trials_a_second"] = figures["trials"] / figures["seconds"]
        figures["winner_ms"] = _retimed_ms(figures["winner"])
    return {
        "size": SIZE,
        "ktui": ours,
        "kernel_tuner": theirs,
        "trials_a_second_over_kernel_tuners": ours["trials_a_second"] / theirs["trials_a_second"],
        "target_at_least": TARGET,
        "winner_ms_over_kernel_tuners": ours["winner_ms"] / theirs["winner_ms"],
    }


def _tune_with_ktui(folder: Path) -> dict[str, Any]:
    variables = cold_caches(folder)
    options = ["--study", folder / "study", "--shape", f"M={SIZE},N={SIZE},K={SIZE}"]
    options += ["--trials", TRIALS, "--time", f"{MOST_SECONDS}s"]
    if EMULATED:
        options += ["--finalists", 1, "--final-samples", 3]
    finished = run_module("ktui", "run", EXAMPLE, *options, variables=variables)
    study = ktui.Study(folder / "study")
    return {
        "seconds": finished.seconds,
        "trials": study.state.revision.trial_count,
        "winner": study.winners()["winners"][0]["config"],
    }


def _tune_with_kernel_tuner(folder: Path) -> dict[str, Any]:
    problem, _ = read_problem(EXAMPLE)
    job = {
        "source": str(SOURCE),
        "space": problem.knobs,
        "rules": list(problem.rules),
        "size": SIZE,
        "trials": TRIALS,
        "seconds": MOST_SECONDS,
        "emulating_nvcc": toolkit_program("nvcc") if EMULATED else None,
    }
    script = "benchmarks.gpu.kernel_tuner_script"
    finished = run_module(script, json.dumps(job), variables=cold_caches(folder))
    result = json.loads(finished.stdout.splitlines()[-1])
    return {"seconds": finished.seconds, **result}


def _retimed_ms(config: Config) -> float:
    macros = {knob: int(value) for knob, value in config.items()}
    with plain_timer.primary_context():
        launch = plain_timer.sgemm_launch(SOURCE.read_text(), macros, SIZE)
        events_ms, _ = plain_timer.batch_ms(launch, RETIMED_LAUNCHES)
    return events_ms
