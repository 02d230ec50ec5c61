"""The parts that measure: ktui's timer beside another, a trial's cost, and example winners."""

import tempfile
import time
from importlib import util
from pathlib import Path
from typing import Any

import numpy as np

import ktui
from benchmarks.gpu import EMULATED, ROOT, Failed, NotRun, doubling, machine, plain_timer
from benchmarks.gpu.part import require

SECONDS_AN_EXAMPLE = 45
AGREEMENT = 0.1
"""How far the two timers may differ on the longest kernel. On short ones a batch counts gaps."""
BATCH = 10 if EMULATED else 500
OVERHEAD_SHAPE = "M=1024,N=1024,K=1024"
"""Small enough that the launches which warm up and check add little to ktui's own cost."""
OVERHEAD_TARGET_MS = 20
EMULATED_SHAPES = {
    "affine_cuda": "N=50001",
    "rmsnorm_cuda": "M=12,N=512",
    "sgemm_cuda": "M=96,N=72,K=40",
    "softmax_cuda": "M=12,N=512",
}
ONLY_ON = {"hgemm_tma_cuda": "sm_90"}


def timers() -> dict[str, Any]:
    """Time a kernel that doubles an array with ktui and with a plain timer, on a warm cache."""
    sizes = [2**14, 2**16] if EMULATED else [2**20, 2**23, 2**25, 2**27]
    ours_ms = doubling.cuda_times_ms(sizes, is_cold=False)
    rows: list[dict[str, Any]] = []
    for size in sizes:
        with plain_timer.primary_context():
            events_ms, host_ms = plain_timer.batch_ms(plain_timer.twice_launch(size), BATCH)
        rows.append(
            {
                "elements": size,
                "ktui_ms": ours_ms[size],
                "batch_events_ms": events_ms,
                # An emulator's events have a clock of their own.
                "batch_host_clock_ms": None if EMULATED else host_ms,
                "ktui_over_batch": ours_ms[size] / events_ms,
            }
        )
    ratio = rows[-1]["ktui_over_batch"]
    if abs(ratio - 1) > AGREEMENT:
        return {
            "status": "failed",
            "reason": f"ktui's time is {ratio:.2f} times the batch's",
            "kernels": rows,
        }
    return {"kernels": rows}


def overhead() -> dict[str, Any]:
    """The cost of a trial, from a short and a long search of the SGEMM, so that start-up cancels.

    A first search fills the compile cache.
    """
    few = 4 if EMULATED else 10
    many = 16 if EMULATED else 70
    options: dict[str, Any] = {
        "strategy": "random",
        "samples": 10,
        "finalists": 1,
        "final_samples": 10,
        "shape": OVERHEAD_SHAPE,
    }
    if EMULATED:
        options["shape"] = EMULATED_SHAPES["sgemm_cuda"]

    def search(trials: int) -> np.ndarray:
        """A search's wall time, and the time of its timed launches."""
        with tempfile.TemporaryDirectory() as folder:
            study = ktui.tune(
                _example("sgemm_cuda"),
                study=Path(folder, "s"),
                trials=trials,
                detach=True,
                **options,
            )
            began = time.perf_counter()
            study.wait()
            wall_ms = 1000 * (time.perf_counter() - began)
            table = study.trials()
        if len(table) != trials:
            raise Failed(f"a search of {trials} trials ended after {len(table)}")
        return np.array([wall_ms, (table["median_ms"] * table["samples"]).sum()])

    search(many)
    wall_ms, launches_ms = (search(many) - search(few)) / (many - few)
    return {
        "trials": many - few,
        "wall_ms_a_trial": wall_ms,
        "timed_launches_ms_a_trial": launches_ms,
        "overhead_ms_a_trial": None if EMULATED else wall_ms - launches_ms,
        "target_at_most_ms": OVERHEAD_TARGET_MS,
    }


def winner(name: str) -> dict[str, Any]:
    """Tune an example, and time the vendor's library on the same shape."""
    _require_can_run(name)
    with tempfile.TemporaryDirectory() as folder:
        study = ktui.tune(_example(name), study=Path(folder, "study"), **_budget(name))
        document = study.winners()
        trials = len(study.trials())
    won = document["winners"][0]
    timing_source = "emulated" if EMULATED else "measured"
    if won["verified"] != "reference" or document["timing_source"] != timing_source:
        raise Failed(
            f"the winner was verified by {won['verified']}, and its times are "
            f"{document['timing_source']}"
        )
    figures = {
        key: won[key]
        for key in ("shape", "config", "median_ms", "interval_ms", "gain_over_default")
    }
    return figures | {
        "trials": trials,
        "warnings": document["warnings"],
        "vendor": _vendor(name, won),
    }


def _require_can_run(name: str) -> None:
    if name in ONLY_ON:
        arch = machine.gpu()["arch"]
        if arch != ONLY_ON[name]:
            raise NotRun(f"it needs {ONLY_ON[name]}, and this GPU is {arch}")
    if EMULATED and name not in EMULATED_SHAPES:
        raise NotRun("it does not run on an emulated GPU")
    if "triton" in name and not util.find_spec("triton"):
        raise NotRun("triton is not installed")


def _budget(name: str) -> dict[str, Any]:
    if EMULATED:
        return {"shape": EMULATED_SHAPES[name], "trials": 8, "finalists": 2}
    if "triton" in name:  # Its compiler is slower.
        return {"time": f"{2 * SECONDS_AN_EXAMPLE}s"}
    return {"time": f"{SECONDS_AN_EXAMPLE}s"}


def _vendor(name: str, won: dict[str, Any]) -> dict[str, Any]:
    try:
        require("torch")
    except NotRun as reason:
        return {"status": "not run", "reason": str(reason)}
    from benchmarks.gpu import vendor

    library, make = vendor.OPERATIONS[name]
    median_ms = vendor.cold_median_ms(make("cuda", **won["shape"]))
    return {
        "library": library,
        "median_ms": median_ms,
        "winner_over_vendor": won["median_ms"] / median_ms,
    }


def _example(name: str) -> Path:
    return ROOT / "examples" / f"{name}.py"
