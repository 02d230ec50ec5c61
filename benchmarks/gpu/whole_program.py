"""The example program's path to production: tune all its kernels, export them, and apply them."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.gpu import ROOT, Failed
from benchmarks.gpu.commands import cold_caches, run_module
from benchmarks.gpu.triton_path import budget_options, require_triton

PROGRAM = ["--", sys.executable, ROOT / "examples" / "triton_program.py"]
KERNEL_FIGURES = ("state", "share", "new_trials", "before_ms", "after_ms", "proposals")


def run() -> dict[str, Any]:
    """The program checks its own results, and `--strict` that the winners reached its launches."""
    require_triton()
    with tempfile.TemporaryDirectory() as folder:
        variables = cold_caches(Path(folder, "caches"))
        capture = Path(folder, "capture")
        winners = Path(folder, "tuned.json")
        options = [*budget_options(60), "--json", "-o", capture]
        tuned = run_module("ktui", *options, *PROGRAM, variables=variables)
        exported = run_module("ktui", "export", capture, "-o", winners, variables=variables)
        applied = run_module("ktui", "apply", "--strict", winners, *PROGRAM, variables=variables)
        winners_bytes = winners.stat().st_size

    document = json.loads(tuned.stdout)
    kernels = {}
    for kernel in document["kernels"]:
        if not kernel["new_trials"]:
            raise Failed(f"{kernel['name']} was not tuned: {kernel['state']}")
        kernels[kernel["name"]] = {key: kernel[key] for key in KERNEL_FIGURES}
    return {
        "gain": document["gain"],
        "kernels": kernels,
        "tuned_json_bytes": winners_bytes,
        "seconds_by_command": {
            "tune": tuned.seconds,
            "export": exported.seconds,
            "apply": applied.seconds,
        },
        "warnings": applied.stderr,
    }
