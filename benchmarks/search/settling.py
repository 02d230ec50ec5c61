"""Fits and tests the chance that more trials gain over 2%, and what `--until-settled` makes of it.

    python -m benchmarks.search.settling GROUP... [--seeds 20] [--hold-out NAME...]

More trials gain if the recording's optimum is over 2% faster than the best tried so far. Each
kernel is scored with weights that were fitted without it, and with those that ktui has. The weights
of the expected gain are fitted too, to the share of the time that the next trials did save.
"""

import argparse
import gc
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from benchmarks.search.replay import Replay, all_replays, by_kernel, groups_in, observations
from ktui.core.search_protocol import GAIN, GAIN_HORIZON, SETTLED_CHANCE
from ktui.core.study.settings import DEFAULT_TRIALS
from ktui.search import settling
from ktui.search.observations import Floats

BIN_EDGES = (0.1, 0.2, 0.4, 0.6, 0.8)
WEIGHT_BOUNDS = [(None, None), (None, 0), (None, 0), (0, None), (0, None)]
"""More trials and a longer stall may only lower an estimate. The other two may only raise it."""


class Estimate(NamedTuple):
    """What the search knew when it estimated its chance of a gain, and the truth."""

    progress: settling.Progress
    can_gain: bool
    saved: float
    """The share of the best time that the next GAIN_HORIZON trials saved."""


Run = list[Estimate]


def watch(replay: Replay, seed: int) -> Run:
    """Search a recording for the default budget, and note each estimate."""
    progress_by_trials = {}
    scores = [0.0]
    budget = DEFAULT_TRIALS + GAIN_HORIZON
    trials = observations(replay.searcher(seed), replay.observer(seed), budget)
    with patch.object(settling, "gain_chance", wraps=settling.gain_chance) as gain_chance:
        for seen in trials:
            if gain_chance.called:
                progress = gain_chance.call_args.args[0]
                progress_by_trials[progress.trials] = progress
            scores.append(max(scores[-1], replay.score(seen)))
    run = []
    for done, progress in progress_by_trials.items():
        if done <= DEFAULT_TRIALS:
            can_gain = scores[done] * (1 + GAIN) < 1
            later_score = scores[: done + GAIN_HORIZON + 1][-1]
            run.append(Estimate(progress, can_gain, saved=1 - scores[done] / later_score))
    return run


def estimates_on(replays: list[Replay], runs: dict[Replay, list[Run]]) -> list[Estimate]:
    estimates: list[Estimate] = []
    for replay in replays:
        estimates += chain.from_iterable(runs[replay])
    return estimates


def fit(estimates: list[Estimate], truth: str) -> Floats:
    """Fit the weights that predict the field of Estimate named `truth`, by logistic regression."""
    predictors = np.array([estimate.progress.predictors for estimate in estimates])
    truths = np.array([getattr(estimate, truth) for estimate in estimates], float)

    def loss(weights: Floats) -> float:
        log_odds = predictors @ weights
        return float(np.mean(np.logaddexp(0, log_odds) - truths * log_odds))

    return np.asarray(minimize(loss, np.zeros(len(WEIGHT_BOUNDS)), bounds=WEIGHT_BOUNDS).x)


def ending(run: Run, weights: Floats) -> Estimate:
    """The estimate at which the run settles, or else its last."""
    for estimate in run:
        if settling.gain_chance(estimate.progress, weights) < SETTLED_CHANCE:
            return estimate
    return run[-1]


def report(
    groups: dict[str, list[Replay]], runs: dict[Replay, list[Run]], weights: dict[Replay, Floats]
) -> None:
    """Print how each group's runs end, and how well the chances are calibrated."""
    chances = []
    gains = []
    for name, replays in groups.items():
        endings = []
        for replay in replays:
            endings += [ending(run, weights[replay]) for run in runs[replay]]
            for estimate in chain.from_iterable(runs[replay]):
                chances.append(settling.gain_chance(estimate.progress, weights[replay]))
                gains.append(estimate.can_gain)
        close_share = np.mean([not each.can_gain for each in endings])
        trials = np.mean([each.progress.trials for each in endings])
        print(f"  {name:<16} ends within 2% in {close_share:.0%} of runs, in {trials:.0f} trials")
    bins = np.digitize(chances, BIN_EDGES)
    cells = []
    for number in np.unique(bins):
        shown = np.mean(chances, where=bins == number)
        true = np.mean(gains, where=bins == number)
        cells.append(f"{shown:.0%}: {true:.0%}")
    print(f"  the chance shown, and how often a gain was left: {', '.join(cells)}")


def calibration(estimates: list[Estimate]) -> str:
    """ktui's mean chance of a gain and mean expected gain, each beside the truth."""
    chance = np.mean([settling.gain_chance(each.progress) for each in estimates])
    can_gain = np.mean([each.can_gain for each in estimates])
    expected = np.mean([settling.expected_gain(each.progress) for each in estimates])
    saved = np.mean([each.saved for each in estimates])
    return f"chance {chance:.0%}, true {can_gain:.0%}; expected {expected:.1%}, saved {saved:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("groups", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument(
        "--hold-out", nargs="*", default=["blur_CPU"], help="recordings that no fit may see"
    )
    options = parser.parse_args()
    groups = groups_in(options.groups)
    gc.freeze()
    runs = {}
    for replay in all_replays(groups):
        runs[replay] = [watch(replay, seed) for seed in range(options.seeds)]
    fitted_on = [replay for replay in runs if replay.name not in options.hold_out]
    for name, truth in (("WEIGHTS", "can_gain"), ("GAIN_WEIGHTS", "saved")):
        weights = fit(estimates_on(fitted_on, runs), truth)
        print(f"{name}, fitted to all: {weights.round(2).tolist()}")
    weights_without: dict[Replay, Floats] = {}
    for kernel in by_kernel(runs):
        others = [replay for replay in fitted_on if replay not in kernel]
        weights_without |= dict.fromkeys(kernel, fit(estimates_on(others, runs), "can_gain"))
    print("With each kernel left out")
    report(groups, runs, weights_without)
    print("With ktui's weights")
    report(groups, runs, dict.fromkeys(runs, settling.WEIGHTS))
    for name, replays in groups.items():
        print(f"  {name:<16} {calibration(estimates_on(replays, runs))}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
