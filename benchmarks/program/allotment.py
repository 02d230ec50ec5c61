"""How soon a program's trials reach 95% of its possible saving, beside an even split of the time.

python -m benchmarks.program.allotment FOLDER... [--kernels 20] [--programs 100] [--seeds 1]

Each program draws recordings with repeats, and the kernel of rank r has a share of its time that
goes as 1 / r ** SKEW. A kernel's time before tuning is the best of its first AUTHORS_CONFIGS
trials, which stand for its author's configs. All times are recorded ones. One trial runs at a time,
so a kernel's search does not depend on the allotment, and is played only once for each seed.
"""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.search.replay import Replay, all_replays, groups_in, observations
from ktui.core.programs.allotment import Claimant, allot

TRIALS = 200
AUTHORS_CONFIGS = 5
SKEW = 1.5
WANTED_SHARE = 0.95


class Step(NamedTuple):
    """A search, just after one of its trials."""

    speed: float
    """The recording's best time over the best time so far. 0 while no trial has passed."""
    cost_s: float
    expected_gain: float | None


class Kernel:
    """A kernel of a program, part of the way through its search."""

    def __init__(self, steps: Sequence[Step], share: float) -> None:
        self.trials = 0
        self.spent_s = 0.0
        self._steps = steps
        self._share = share
        passing = [step.speed for step in steps[AUTHORS_CONFIGS - 1 :] if step.speed]
        self._authors_speed = passing[0]

    @property
    def has_trials_left(self) -> bool:
        return self.trials < len(self._steps)

    @property
    def time(self) -> float:
        """Its time now, as a share of the program's time before tuning."""
        speed = self._steps[self.trials - 1].speed if self.trials else 0.0
        return self._share * self._authors_speed / max(speed, self._authors_speed)

    @property
    def least_time(self) -> float:
        return self._share * self._authors_speed

    def claimant(self) -> Claimant:
        if not self.trials:
            return Claimant(self.time, most=1)
        expected_gain = self._steps[self.trials - 1].expected_gain
        return Claimant(self.time, 1, self.trials, expected_gain, self.spent_s / self.trials)

    def run_trial(self) -> None:
        self.spent_s += self._steps[self.trials].cost_s
        self.trials += 1


def play(replay: Replay, seed: int) -> list[Step]:
    searcher = replay.searcher(seed)
    steps = []
    speed = 0.0
    for seen in observations(searcher, replay.observer(seed), TRIALS):
        speed = max(speed, replay.score(seen))
        steps.append(Step(speed, seen.build_s + seen.run_s, searcher.expected_gain))
    return steps


def by_allotment(kernels: Sequence[Kernel]) -> Kernel:
    counts = allot([kernel.claimant() for kernel in kernels], slots=1)
    return kernels[counts.index(1)]


def by_even_split(kernels: Sequence[Kernel]) -> Kernel:
    return min(kernels, key=lambda kernel: kernel.spent_s)


def seconds_to_saving(
    searches: Sequence[Sequence[Step]], choose: Callable[[Sequence[Kernel]], Kernel]
) -> float:
    """The recorded time until WANTED_SHARE of the possible saving. Infinite if it is never made."""
    shares = 1 / np.arange(1, len(searches) + 1) ** SKEW
    kernels = list(map(Kernel, searches, shares / shares.sum()))
    possible_saving = 1 - sum(kernel.least_time for kernel in kernels)
    while 1 - sum(kernel.time for kernel in kernels) < WANTED_SHARE * possible_saving:
        open_kernels = [kernel for kernel in kernels if kernel.has_trials_left]
        if not open_kernels:
            return math.inf
        choose(open_kernels).run_trial()
    return sum(kernel.spent_s for kernel in kernels)


def report(searches: Sequence[Sequence[Step]], kernels: int, programs: int) -> None:
    rng = np.random.default_rng(0)
    pairs = []
    for _ in range(programs):
        drawn = [searches[index] for index in rng.choice(len(searches), kernels)]
        even_s = seconds_to_saving(drawn, by_even_split)
        if math.isfinite(even_s):
            pairs.append((seconds_to_saving(drawn, by_allotment), even_s))
    ratios = [ours_s / even_s for ours_s, even_s in pairs]
    low, high = np.quantile(ratios, [0.1, 0.9])
    print(
        f"{len(pairs)} of {programs} programs reach {WANTED_SHARE:.0%} in {TRIALS} trials a kernel."
    )
    print(f"Median recorded time, by allotment: {median(pair[0] for pair in pairs):,.0f} s")
    print(f"Median recorded time, split evenly: {median(pair[1] for pair in pairs):,.0f} s")
    print(f"Median ratio: {median(ratios):.2f}; 80% lie from {low:.2f} to {high:.2f} (target: 0.5)")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--kernels", type=int, default=20)
    parser.add_argument("--programs", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    searches = []
    for replay in all_replays(groups_in(options.folders)):
        if replay.has_costs:
            searches += [play(replay, seed) for seed in range(options.seeds)]
    report(searches, options.kernels, options.programs)


if __name__ == "__main__":
    main()
