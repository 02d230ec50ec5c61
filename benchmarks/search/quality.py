"""How close ktui, Kernel Tuner and random search get to a recording's best, by trials and seconds.

    python -m benchmarks.search.quality GROUP... [--seeds 20] [--priors] [--in-flight 8] [--parts]

A group is a folder of recordings, or a quoted pattern. The score at N trials is the best recorded
time over the best among the first N distinct schedules tried, averaged over seeds and then over the
group. A failed schedule costs a trial. By seconds, each trial is charged its recorded build and
samples, one after another.
"""

import argparse
import gc
import math
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from msgspec import structs
from threadpoolctl import threadpool_limits

from benchmarks.search.peer import KernelTuner, rules_for
from benchmarks.search.replay import Curve, Replay, by_kernel, groups_in
from ktui.core.search_protocol import Observation, Prior
from ktui.search.tuning import Tuning

BUDGETS = (10, 25, 50, 100, 200)
SECONDS = (30, 60, 120)
GOAL = 0.95
LONG_BUILD_S = 10
PEERS = ("adaptive_tabu_greywolf", "genetic_algorithm", "dual_annealing")
PRIOR_SEEDS = range(10_000, 10_004)
"""The earlier studies have seeds of their own, and the scored runs take turns with them."""
PARTS = {
    "the trees": Tuning(tree_weight=0),
    "the lean to the middle": Tuning(middle=0, middle_sd=0, unusual_products=0),
    "the lean to powers of two": Tuning(irregular=0),
    "the logarithm of speed": Tuning(log_weight=0),
    "products and ratios": Tuning(step_sd=0, unusual_products=0),
    "the lean to switches that are on": Tuning(switched_on=0),
    "the model of costs": Tuning(cost_weight=0),
    "compiler reports": Tuning(report_relevance=0),
}

Contender = Callable[[Replay, int], list[Observation]]
"""Searches a recording with a seed."""
Curves = list[list[Curve]]
"""For each recording, a curve for each seed."""


@cache
def earlier_study(replay: Replay, trials: int, seed: int) -> list[Observation]:
    return replay.run(trials, seed, whole=True)


def priors_for(others: list[Replay], trials: int, seed: int, shuffled: bool = False) -> list[Prior]:
    """A study of each of `others`, as a prior. With `shuffled`, its times say nothing."""
    priors = []
    for number, other in enumerate(others):
        run = earlier_study(other, trials, PRIOR_SEEDS[seed % len(PRIOR_SEEDS)])
        if shuffled:
            order = np.random.default_rng([seed, number]).permutation(len(run))
            run = [
                structs.replace(seen, time_ms=run[index].time_ms)
                for seen, index in zip(run, order, strict=True)
            ]
        priors.append(other.as_prior(run))
    return priors


def contenders(
    replays: list[Replay], options: argparse.Namespace, folder: Path
) -> Iterator[tuple[str, Contender]]:
    """The searches that the options ask for on one group, each with its label."""
    siblings = {}
    for kernel in by_kernel(replays):
        for replay in kernel:
            siblings[replay] = [other for other in kernel if other is not replay]

    def ktui(replay: Replay, seed: int, **settings: Any) -> list[Observation]:
        return replay.run(options.trials, seed, **settings)

    def with_all_priors(replay: Replay, seed: int, shuffled: bool = False) -> list[Observation]:
        return ktui(replay, seed, priors=priors_for(siblings[replay], 200, seed, shuffled))

    def with_one_prior(replay: Replay, seed: int) -> list[Observation]:
        others = siblings[replay]
        if others:
            turn = seed // len(PRIOR_SEEDS)
            others = [others[turn % len(others)]]
        return ktui(replay, seed, priors=priors_for(others, 100, seed))

    @cache
    def peer(replay: Replay) -> KernelTuner:
        rules = rules_for(replay, options.rules or options.groups[0].parent / "formats")
        return KernelTuner(replay, rules, folder / f"{replay.name}.json")

    def kernel_tuner(strategy: str, replay: Replay, seed: int) -> list[Observation]:
        return replay.tried(peer(replay).run(strategy, options.trials, seed))

    yield "ktui", ktui
    records = chain.from_iterable(replay.recording.records for replay in replays)
    if any(record.build_s > LONG_BUILD_S for record in records):
        yield "ktui, long builds deferred", partial(ktui, defer=True)
    if options.priors and any(siblings.values()):
        yield "ktui, one prior of 100", with_one_prior
        yield "ktui, all priors of 200", with_all_priors
    if options.shuffled and any(siblings.values()):
        yield "ktui, shuffled priors", partial(with_all_priors, shuffled=True)
    if options.in_flight > 1:
        yield f"ktui, {options.in_flight} in flight", partial(ktui, in_flight=options.in_flight)
    if options.parts:
        for part, tuning in PARTS.items():
            yield f"ktui without {part}", partial(ktui, tuning=tuning)
    yield "ktui de", partial(ktui, strategy="de")
    yield "random", partial(ktui, strategy="random")
    for strategy in options.peers:
        yield f"Kernel Tuner {strategy}", partial(kernel_tuner, strategy)


def table_row(label: str, curves: Curves, budgets: list[int], by_seconds: bool) -> str:
    """The mean score at each budget, with its standard error over seeds; then those by seconds."""
    line = f"{label:<38}"
    for budget in budgets:
        scores = [[curve.scores[budget - 1] for curve in by_seed] for by_seed in curves]
        seed_means = np.mean(scores, axis=0)
        error = seed_means.std() / math.sqrt(max(len(seed_means) - 1, 1))
        line += f"  {seed_means.mean():.3f} ±{error:.3f}"
    if by_seconds:
        runs = list(chain.from_iterable(curves))
        for seconds in SECONDS:
            line += f"{np.mean([curve.score_at(seconds) for curve in runs]):8.3f}"
        line += f"{np.median([curve.seconds_to(GOAL) for curve in runs]):10.1f} s"
    return line


def table_heading(title: str, budgets: list[int], by_seconds: bool) -> str:
    line = f"{title:<38}" + "".join(f"{budget:>14}" for budget in budgets)
    if by_seconds:
        line += "".join(f"{seconds:6} s" for seconds in SECONDS) + f"     to {GOAL}"
    return line


def random_score(replay: Replay, trials: int) -> float:
    """Exactly what random search is expected to score."""
    scores = [replay.best_ms / (record.time_ms or math.inf) for record in replay.recording.records]
    scores.sort(reverse=True)
    # The chance that each schedule is tried, given that no better one is.
    chances = np.minimum(trials / np.arange(len(scores), 0, -1), 1)
    none_better_tried = np.cumprod([1, *(1 - chances[:-1])])
    return float(np.sum(scores * chances * none_better_tried))


def draw(groups: dict[str, dict[str, Curves]], path: Path) -> None:
    """Plot each contender's mean curve, in a panel for each group."""
    panel_rows = math.ceil(len(groups) / 2)
    figure = Figure(figsize=(13, 4 * panel_rows + 1), layout="constrained")
    for number, (title, curves_by_label) in enumerate(groups.items(), start=1):
        axes = figure.add_subplot(panel_rows, 2, number, xlabel="trials", ylim=(0.5, 1.005))
        axes.set_title(title, parse_math=False)
        axes.grid(alpha=0.3)
        for label, curves in curves_by_label.items():
            scores = np.mean([curve.scores for curve in chain.from_iterable(curves)], axis=0)
            axes.plot(
                np.arange(1, len(scores) + 1),
                scores,
                label=label,
                linewidth=2.5 if label == "ktui" else 1.2,
                linestyle="--" if "Tuner" in label else "-",
            )
        axes.legend()
    figure.suptitle("Best recorded time over the best tried so far (replays of recorded times)")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"\nCurves: {path}")


def score_group(name: str, replays: list[Replay], options: argparse.Namespace) -> dict[str, Curves]:
    """Run every contender on one group, and print the group's table."""
    budgets = sorted({min(budget, options.trials) for budget in BUDGETS})
    by_seconds = all(replay.has_costs for replay in replays)
    print("\n" + table_heading(f"{name}: {len(replays)} recordings", budgets, by_seconds))
    curves: dict[str, Curves] = {}
    with tempfile.TemporaryDirectory() as folder:
        for label, search in contenders(replays, options, Path(folder)):
            seed_count = options.seeds
            if "Tuner" in label and options.peer_seeds:
                seed_count = options.peer_seeds
            seeds = range(options.first_seed, options.first_seed + seed_count)
            curves[label] = []
            for replay in replays:
                runs = [search(replay, seed) for seed in seeds]
                curves[label].append([replay.curve(run, options.trials) for run in runs])
            print(table_row(label, curves[label], budgets, by_seconds), flush=True)
    for replay, by_seed in zip(replays, curves["ktui"], strict=True):
        scores = np.mean([curve.scores for curve in by_seed], axis=0)
        lead = min(scores[budget - 1] - random_score(replay, budget) for budget in budgets)
        line = table_row(f"  ktui on {replay.name}", [by_seed], budgets, by_seconds)
        print(f"{line}   least lead on random {lead:+.3f}")
    return curves


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "groups", type=Path, nargs="+", help="recordings in which every valid schedule was measured"
    )
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=max(BUDGETS))
    parser.add_argument(
        "--priors", action="store_true", help="also start from studies on the other recordings"
    )
    parser.add_argument(
        "--shuffled", action="store_true", help="also start from those with their times shuffled"
    )
    parser.add_argument(
        "--in-flight", type=int, default=1, help="also run with this many trials at once"
    )
    parser.add_argument(
        "--parts", action="store_true", help="also run with each part of the search turned off"
    )
    parser.add_argument(
        "--peers", nargs="*", default=PEERS, help="Kernel Tuner's strategies; bayes_opt is slow"
    )
    parser.add_argument("--peer-seeds", type=int, help="fewer seeds for Kernel Tuner")
    parser.add_argument(
        "--rules", type=Path, help="a folder of T1 files with the rules (default: GROUP/../formats)"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path(__file__).parents[1] / "results" / "search_quality.png",
    )
    options = parser.parse_args()
    groups = groups_in(options.groups)
    # The recordings are millions of objects, which every collection would otherwise visit.
    gc.freeze()
    draw(
        {name: score_group(name, replays, options) for name, replays in groups.items()},
        options.output,
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
