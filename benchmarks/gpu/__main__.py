"""Run the steps, each part in a process of its own, and keep the results in one file."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.gpu import ROOT, machine
from benchmarks.gpu.steps import STEPS, Part

VERSION = 1
STEP_LIMIT_S = 460.0
GRACE_S = 10.0
NAME = "gpu-figures.json"
INTERRUPTED = 128 + signal.SIGINT
NOT_REACHED = {"status": "not run", "reason": "its step has not got to it"}


def run_part(part: Part, more: list[str], limit_s: float) -> dict[str, Any]:
    """Run a part in a process of its own, with `more` arguments, and return its result."""
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "result.json")
        command = [sys.executable, "-m", "benchmarks.gpu.part", str(file)]
        command += [part.framework, part.function, *part.arguments, *more]
        environment = os.environ | {"KTUI_HOME": folder, "PYTHONUNBUFFERED": "1"}
        child = subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True)
        try:
            status = child.wait(limit_s)
            cause = f"it ended with status {status}, for the reason in the output"
        except subprocess.TimeoutExpired:
            cause = f"the step took over {STEP_LIMIT_S:.0f} s"
        finally:
            _end(child)
        result: dict[str, Any] = {"status": "failed", "reason": cause}
        if file.exists():
            result = json.loads(file.read_text())
    return result | {"seconds": round(time.monotonic() - began, 1)}


def _end(child: subprocess.Popen[bytes]) -> None:
    """An interrupt comes first, so that a search stops its engine."""
    for number in (signal.SIGINT, signal.SIGKILL):
        if child.poll() is None:
            os.killpg(child.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(GRACE_S)


class Results:
    """The file of results. It is kept in build/ between commands, and copied to $OUT."""

    def __init__(self, afresh: bool) -> None:
        self.paths = [ROOT / "build" / NAME]
        if os.environ.get("OUT"):
            self.paths.append(Path(os.environ["OUT"], NAME))
        self.heading = {"version": VERSION, **machine.conditions()}
        kept = {} if afresh else self._earlier_steps()
        self.steps: dict[str, dict[str, Any]] = {}
        for step, parts in STEPS.items():
            earlier = kept.get(step, {})
            self.steps[step] = {part.name: earlier.get(part.name, NOT_REACHED) for part in parts}

    def _earlier_steps(self) -> dict[str, Any]:
        """The results of earlier commands, if those ran under the same conditions."""
        try:
            earlier = json.loads(self.paths[0].read_text())
        except (OSError, ValueError):
            return {}
        if any(earlier.get(key) != value for key, value in self.heading.items()):
            return {}
        return dict(earlier["steps"])

    def record(self, step: str, part: Part, result: dict[str, Any]) -> None:
        self.steps[step][part.name] = result
        for path in self.paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(self.heading | {"steps": self.steps}, indent=1) + "\n")


def run_step(step: str, results: Results, pytest_arguments: list[str]) -> list[str]:
    """Run a step, and return each part's status. With arguments for pytest, only tests run."""
    began = time.monotonic()
    statuses = []
    for part in STEPS[step]:
        if pytest_arguments and not part.is_pytest and step != "doctor":
            continue
        left_s = began + STEP_LIMIT_S - time.monotonic()
        if left_s > 0:
            result = run_part(part, pytest_arguments if part.is_pytest else [], left_s)
        else:
            result = {"status": "not run", "reason": "its step ran out of time"}
        results.record(step, part, result)
        statuses.append(result["status"])
        reason = f": {result['reason']}" if "reason" in result else ""
        print(f"{result['status']:<8}{step}, {part.name}{reason}", flush=True)
    print(f"The step {step} took {time.monotonic() - began:.0f} s.", flush=True)
    return statuses


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/test_gpu.sh", allow_abbrev=False)
    parser.add_argument("--step", action="append", choices=STEPS)
    parser.add_argument("--list", action="store_true")
    options, pytest_arguments = parser.parse_known_args()
    if options.list:
        for step, parts in STEPS.items():
            print(f"{step:<21}{', '.join(part.name for part in parts)}")
        return 0
    results = Results(afresh=not options.step)
    steps = [step for step in STEPS if not options.step or step in options.step]
    if not results.heading["gpu"]:
        steps = ["doctor"]  # Every part would fail alike, and this step gives the remedy.
    statuses: list[str] = []
    for step in steps:
        statuses += run_step(step, results, pytest_arguments)
        if step == "doctor" and "failed" in statuses:
            break
    counts = ", ".join(
        f"{statuses.count(status)} {status}" for status in ("passed", "failed", "not run")
    )
    print(f"{counts}, on {results.heading['gpu'] or 'no GPU'}. See {results.paths[-1]}")
    return 1 if "failed" in statuses else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
