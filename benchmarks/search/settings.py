"""Chooses the guided search's settings, and scores each kernel with settings chosen without it.

    python -m benchmarks.search.settings GROUP... [--runs 150] [--seeds 20] [--hold-out NAME...]

Each run draws every setting at random from three levels. A regression of the runs' scores on the
levels then shows all the effects at once, and its maximum is the choice. This is repeated with each
kernel left out, and that kernel's recordings are scored with fresh seeds. ktui's own
settings are in `ktui/search/tuning.py`.
"""

import argparse
import gc
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.search.quality import table_row
from benchmarks.search.replay import Replay, all_replays, by_kernel, groups_in
from ktui.search.observations import Floats
from ktui.search.tuning import Tuning

RANGES = {
    "exploration": (1.7, 3.1),
    "caution": (0.15, 0.6),
    "relevance": (0.55, 1.65),
    "step_sd": (0.3, 1.1),
    "middle": (0.1, 0.45),
    "middle_sd": (0.17, 0.65),
    "unusual_products": (0.05, 0.25),
    "irregular": (0.13, 0.48),
    "switched_on": (0.03, 0.2),
    "log_weight": (0.6, 2.8),
    "rank_weight": (0.35, 1.8),
    "cost_weight": (0.3, 0.9),
    "tree_weight": (0.6, 3.7),
}
"""The lowest and highest level of each setting. The third is their geometric mean."""
WEIGHTS = {18: 0.4, 25: 0.7, 35: 1.0, 50: 1.8, 70: 2.5, 100: 4.0}
"""Of the score at each number of trials. Later scores differ less, and so weigh more."""
BUDGETS = [25, 50, 100]
LEAST_CURVATURE = 0.003
"""Assumed of each setting's effect, so that an effect within the noise moves it only a little."""
FIRST_SEED = 20_000


class Experiment(NamedTuple):
    """Runs on one kernel with random settings."""

    levels: Floats
    """For each run, the level of each setting: -1, 0 or 1."""
    scores: Floats
    """Each run's score, less the mean score on its recording."""


def tuning_at(levels: Floats) -> Tuning:
    """The settings at some levels from -1 to 1, rounded to two digits."""
    settings = {}
    for (name, (low, high)), level in zip(RANGES.items(), levels, strict=True):
        value = low * (high / low) ** ((level + 1) / 2)
        settings[name] = float(f"{value:.2g}")
    return Tuning(**settings)


def experiment(kernel: list[Replay], runs: int, rng: np.random.Generator) -> Experiment:
    """Search a kernel's recordings in turn, each time with settings drawn at random."""
    levels = rng.integers(-1, 2, (runs, len(RANGES))).astype(float)
    scores = np.empty(runs)
    trials = max(WEIGHTS)
    for number in range(runs):
        replay = kernel[number % len(kernel)]
        run = replay.run(trials, FIRST_SEED + number, tuning=tuning_at(levels[number]))
        curve = replay.curve(run, trials)
        scored = [curve.scores[budget - 1] for budget in WEIGHTS]
        scores[number] = np.average(scored, weights=list(WEIGHTS.values()))
    for first in range(len(kernel)):
        one_recording = slice(first, None, len(kernel))
        scores[one_recording] -= scores[one_recording].mean()
    return Experiment(levels, scores)


def choose(experiments: list[Experiment]) -> Tuning:
    """Fit a parabola to each setting's effect, and return the settings at the peaks."""
    levels = np.concatenate([each.levels for each in experiments])
    scores = np.concatenate([each.scores for each in experiments])
    columns = np.column_stack([levels, levels**2, np.ones(len(levels))])
    coefficients = np.linalg.lstsq(columns, scores)[0]
    slopes, curvatures = coefficients[:-1].reshape(2, -1)
    downward_curvatures = np.maximum(-curvatures, 0) + LEAST_CURVATURE
    peaks = slopes / (2 * downward_curvatures)
    return tuning_at(np.clip(peaks, -1, 1))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("groups", type=Path, nargs="+")
    parser.add_argument("--runs", type=int, default=150, help="for each kernel")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument(
        "--hold-out", nargs="*", default=["blur_CPU"], help="recordings that no choice may see"
    )
    options = parser.parse_args()
    groups = groups_in(options.groups)
    gc.freeze()
    rng = np.random.default_rng(0)
    kernels = by_kernel(all_replays(groups))
    experiments = {}
    for number, kernel in enumerate(kernels):
        if not any(replay.name in options.hold_out for replay in kernel):
            experiments[number] = experiment(kernel, options.runs, rng)
    chosen = choose(list(experiments.values()))
    print(f"Chosen from all {len(experiments)} kernels: {chosen}", flush=True)
    curves = {}
    trials = max(BUDGETS)
    for number, kernel in enumerate(kernels):
        tuning = choose([each for other, each in experiments.items() if other != number])
        for replay in kernel:
            runs = [replay.run(trials, seed, tuning=tuning) for seed in range(options.seeds)]
            curves[replay] = [replay.curve(run, trials) for run in runs]
            line = table_row(f"  {replay.name}", [curves[replay]], BUDGETS, replay.has_costs)
            print(line, flush=True)
    print(f"\nWith each kernel left out, at {BUDGETS} trials")
    for name, replays in groups.items():
        by_seconds = all(replay.has_costs for replay in replays)
        print(table_row(name, [curves[replay] for replay in replays], BUDGETS, by_seconds))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
