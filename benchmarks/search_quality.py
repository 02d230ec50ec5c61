"""How close each search gets to a recording's best schedule in so many trials: ktui, Kernel Tuner and random search.

python -m benchmarks.search_quality FOLDER [--seeds 20] [--priors] [--shuffled] [--in-flight 8]

The score at N trials is the best recorded time over the best among the first N distinct schedules tried, averaged over
seeds and then over recordings. A failed schedule costs a trial.
"""

import argparse
import gc
import math
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from msgspec import structs
from threadpoolctl import threadpool_limits

from benchmarks.replay import Replay
from benchmarks.search_peer import KernelTuner, rules_for
from ktui.core.errors import InputError
from ktui.core.search_protocol import Observation, Prior
from ktui.formats.recordings.detect import read_recordings

BUDGETS = (25, 50, 100, 200)
PEERS = ("adaptive_tabu_greywolf", "genetic_algorithm", "dual_annealing")
PRIOR_TRIALS = 200
PRIOR_SEEDS = range(10_000, 10_004)
"""The earlier studies have seeds of their own, and the scored runs take turns with them."""
Run = Callable[[Replay, int], list[dict]]


@cache
def earlier_study(replay: Replay, seed: int) -> list[Observation]:
    return replay.run(PRIOR_TRIALS, seed, whole=True)


def priors_for(replay: Replay, replays: list[Replay], seed: int, shuffled: bool) -> list[Prior]:
    """A study on each other recording that has the same knobs."""
    priors = []
    for other in replays:
        if other is not replay and other.recording.knobs.keys() == replay.recording.knobs.keys():
            seen = earlier_study(other, PRIOR_SEEDS[seed % len(PRIOR_SEEDS)])
            if shuffled:
                order = np.random.default_rng([seed, len(priors)]).permutation(len(seen))
                seen = [structs.replace(each, time_ms=seen[at].time_ms) for each, at in zip(seen, order, strict=True)]
            priors.append(other.as_prior(seen))
    return priors


def contenders(replays: list[Replay], options: argparse.Namespace, folder: Path) -> Iterator[tuple[str, str, Run]]:
    """Each one's label, its target, and how to run it."""

    def ktui(replay: Replay, seed: int, strategy: str = "guided", in_flight: int = 1, shuffled: bool | None = None):
        priors = [] if shuffled is None else priors_for(replay, replays, seed, shuffled)
        return [each.config for each in replay.run(options.trials, seed, strategy, in_flight, priors)]

    @cache
    def peer(replay: Replay) -> KernelTuner:
        if (rules := rules_for(replay, options.rules or options.folder.parent / "formats")) is None:
            print(f"No T1 file has the rules of {replay.name}: Kernel Tuner gets a function, which may handicap it.")
        return KernelTuner(replay, rules, folder / f"{replays.index(replay)}.json")

    def kernel_tuner(strategy: str, replay: Replay, seed: int) -> list[dict]:
        return peer(replay).run(strategy, options.trials, seed)

    yield "ktui", "0.80 / 0.90 / 0.965 / 0.995", ktui
    if options.priors:
        yield "ktui, priors", "0.94 at 25, 0.985 at 100", partial(ktui, shuffled=False)
    if (count := options.in_flight) > 1:
        yield f"ktui, {count} in flight", "within 0.02 of ktui at 200", partial(ktui, in_flight=count)
    if options.shuffled:
        yield "ktui, shuffled priors", "within 0.02 of ktui at 100", partial(ktui, shuffled=True)
    yield "ktui de", "", partial(ktui, strategy="de")
    yield "random", "", partial(ktui, strategy="random")
    for strategy in options.peers:
        yield f"Kernel Tuner {strategy}", "", partial(kernel_tuner, strategy)


def row(label: str, scores: np.ndarray, budgets: list[int], target: str = "") -> str:
    """`scores` is seeds by trials."""
    at = scores[:, np.array(budgets) - 1]
    errors = at.std(axis=0) / math.sqrt(max(len(at) - 1, 1))
    cells = "".join(f"  {mean:.3f} ±{error:.3f}" for mean, error in zip(at.mean(axis=0), errors, strict=True))
    return f"{label:<36}{cells}   {target}".rstrip()


def draw(curves: dict[str, np.ndarray], names: list[str], path: Path) -> None:
    panels = [("mean of all", slice(None)), *((name, slice(at, at + 1)) for at, name in enumerate(names))]
    rows = math.ceil(len(panels) / 3)
    figure = Figure(figsize=(13, 3.2 * rows + 1), layout="constrained")
    for at, (title, part) in enumerate(panels):
        axes = figure.add_subplot(rows, 3, at + 1, xlabel="trials", ylabel="score", ylim=(0.5, 1.005))
        axes.set_title(title, parse_math=False)
        axes.grid(alpha=0.3)
        for label, scores in curves.items():
            curve = scores[part].mean(axis=(0, 1))
            style = {"linewidth": 2.5 if label == "ktui" else 1.2, "linestyle": "--" if "Tuner" in label else "-"}
            axes.plot(np.arange(1, len(curve) + 1), curve, label=None if at else label, **style)
    figure.suptitle("Best recorded time over the best tried so far (replays of recorded times)")
    figure.legend(loc="outside lower center", ncols=4)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"\nCurves: {path}")


def replays_in(folder: Path) -> list[Replay]:
    replays = []
    for path in sorted(folder.iterdir()) if folder.is_dir() else [folder]:
        try:
            replays.append(Replay(path.name.removesuffix(".gz").removesuffix(".json"), read_recordings(path)[0]))
        except InputError as error:
            print(f"Skipped: {error}")
    if not replays:
        raise SystemExit(f"{folder} holds no recordings. Name a folder of Kernel Tuner caches, T4 or KTT results.")
    return replays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="recordings in which every valid schedule was measured")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=max(BUDGETS))
    parser.add_argument("--priors", action="store_true", help="also start from studies on the other recordings")
    parser.add_argument("--shuffled", action="store_true", help="also start from those with their times shuffled")
    parser.add_argument("--in-flight", type=int, default=1, help="also run with this many trials at once")
    parser.add_argument("--peers", nargs="*", default=PEERS, help="Kernel Tuner's strategies; bayes_opt is slow")
    parser.add_argument("--rules", type=Path, help="a folder of T1 files with the rules (default: FOLDER/../formats)")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent / "results" / "search_quality.png")
    options = parser.parse_args()
    replays, seeds = replays_in(options.folder), range(options.first_seed, options.first_seed + options.seeds)
    gc.freeze()  # The recordings are millions of objects, which every collection would otherwise visit.
    budgets, curves = sorted({min(budget, options.trials) for budget in BUDGETS}), {}
    print(f"Score on {len(replays)} recordings, {len(seeds)} seeds, with its standard error over seeds")
    print(" " * 36 + "".join(f"{budget:>14}" for budget in budgets) + "   target", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for label, target, run in contenders(replays, options, Path(folder)):
            curves[label] = np.array([[r.curve(run(r, seed), options.trials) for seed in seeds] for r in replays])
            print(row(label, curves[label].mean(axis=0), budgets, target), flush=True)
    print("\nktui on each")
    for replay, scores in zip(replays, curves["ktui"], strict=True):
        print(row(replay.name, scores, budgets))
    draw(curves, [replay.name for replay in replays], options.output)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
