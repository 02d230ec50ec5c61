"""Each kind of kernel on a small and a large shape, through `ktui run`, the app and `ktui.tune`.

tests/fake_gpu/run python -m benchmarks.engine.kinds [--trials 10] [--kinds C CUDA] [--through run]

Each search is of an example, from cold caches, with one seed. Its time is from the start of the
command to the end of the final. The parts are those that the study records for `ktui run`; "final"
is also counted in them. CUDA on the test GPU and Triton under its interpreter are emulated, so
their checking and timing say nothing of a GPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.app.terminal import Terminal
from ktui.core.study.events import Event, Stopped, Trial
from ktui.storage.event_log import read_events

EXAMPLES = Path(__file__).parents[2] / "examples"
KINDS = {
    "C": ("sgemm_cpu.py", "M=40,N=56,K=72", "M=1100,N=900,K=700"),
    "NumPy": ("softmax_numpy.py", "M=50,N=70", "M=6000,N=3000"),
    "OpenCL": ("transpose_opencl.py", "rows=90,columns=70", "rows=5000,columns=3000"),
    "command": ("stencil_cmake.py", "N=100", "N=3000"),
    "CUDA": ("affine_cuda.py", "N=3000", "N=300000"),
    "Triton": ("matmul_triton.py", "M=40,N=24,K=56", "M=200,N=150,K=300"),
}
"""For each kind: its example, a small shape and a large one."""
TUNE_SCRIPT = """
import sys, ktui
problem, study, shape, trials = sys.argv[1:]
ktui.tune(problem, study=study, shape=[shape], trials=int(trials))
"""
LONGEST_S = 600

Interface = Callable[[str, Path, str, str], None]
"""Takes a problem file, a study's folder, a shape and a number of trials, and runs the search."""


def through_run(problem: str, study: Path, shape: str, trials: str) -> None:
    options = ["--study", str(study), "--shape", shape, "--trials", trials]
    command = [sys.executable, "-m", "ktui", "run", problem, *options]
    subprocess.run(command, check=True, capture_output=True)


def through_app(problem: str, study: Path, shape: str, trials: str) -> None:
    options = ["--study", str(study), "--shape", shape, "--trials", trials]
    with Terminal([sys.executable, "-m", "ktui", problem, *options]) as terminal:
        terminal.until("Finished", LONGEST_S)


def through_tune(problem: str, study: Path, shape: str, trials: str) -> None:
    command = [sys.executable, "-c", TUNE_SCRIPT, problem, str(study), shape, trials]
    subprocess.run(command, check=True, capture_output=True)


INTERFACES: dict[str, Interface] = {"run": through_run, "app": through_app, "tune": through_tune}


def search(
    interface: Interface, example: str, shape: str, trials: int
) -> tuple[float, list[Event]]:
    """Search from cold caches. Returns the seconds to the study's last event, and all events."""
    with tempfile.TemporaryDirectory() as folder:
        for variable in ("KTUI_HOME", "KTUI_CACHE", "POCL_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[variable] = f"{folder}/{variable}"
        study = Path(folder) / "study"
        start = time.time()
        interface(str(EXAMPLES / example), study, shape, str(trials))
        events = list(read_events(study))
    return events[-1].at - start, events


def parts_of(events: list[Event]) -> str:
    """Where a search's seconds went, and how many of them came after its last trial."""
    stopped = events[-1]
    assert isinstance(stopped, Stopped) and stopped.time_spent
    spent = stopped.time_spent
    last_trial = [event for event in events if isinstance(event, Trial)][-1]
    return (
        f"starting {spent.starting_s:.1f}, building {spent.building_s:.1f}, "
        f"checking {spent.checking_s:.1f}, timing {spent.timing_s:.1f}, "
        f"waiting {spent.waiting_s:.1f}; final {stopped.at - last_trial.at:.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    options = parser.parse_args()
    for kind in options.kinds:
        example, *shapes = KINDS[kind]
        for shape in shapes:
            line = f"{kind:8}{shape:24}"
            parts = ""
            for name in options.through:
                seconds, events = search(INTERFACES[name], example, shape, options.trials)
                line += f"{name} {seconds:5.1f} s  "
                if name == "run":
                    parts = parts_of(events)
            print(line + parts, flush=True)


if __name__ == "__main__":
    main()
