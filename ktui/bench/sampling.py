"""How many times to time a schedule."""

import math
import time
from collections.abc import Callable

from ktui.core.statistics import median, median_interval
from ktui.devices.protocol import KernelFailure, Sample

FEWEST, FEWEST_IF_CLOSE, MOST = 3, 7, 16
HOPELESS = 1.10
"""A schedule is dropped once even the low end of its interval is this much slower than the best."""
TIGHT = 0.01
"""A close one is sampled until its median is known this well, either side."""
TRIAL_S = 0.4
WARM_UP_S, WARM_UP_LAUNCHES, SETTLED = 0.15, 50, 0.98
RETAKES = 8


class Sampler:
    """Takes samples, and retakes disturbed ones until its allowance is gone; after that it keeps and flags them."""

    def __init__(self) -> None:
        self.dropped = 0
        self.disturbed = ""

    def take(self, launch: Callable[[], Sample]) -> float:
        while (sample := launch()).disturbed and self.dropped < RETAKES:
            self.dropped += 1
        if not (math.isfinite(sample.ms) and sample.ms > 0):
            raise KernelFailure("launch_error", f"the timer reported {sample.ms} ms, which cannot be a kernel's time")
        self.disturbed = self.disturbed or sample.disturbed
        return sample.ms

    def trial(self, launch: Callable[[], Sample], best_ms: float, fixed: int | None) -> list[float]:
        samples: list[float] = []
        deadline = time.monotonic() + TRIAL_S
        while len(samples) < (fixed or FEWEST) or not (
            fixed or _enough(samples, best_ms) or time.monotonic() > deadline
        ):
            samples.append(self.take(launch))
        return samples


def warm_up(launch: Callable[[], Sample], best_ms: float) -> None:
    """Launch until the time has stopped falling, or the schedule is too slow for that to matter."""
    fastest, steady, deadline = math.inf, 0, time.monotonic() + WARM_UP_S
    for _ in range(WARM_UP_LAUNCHES):
        ms = launch().ms
        steady = 0 if ms < fastest * SETTLED else steady + 1
        fastest = min(fastest, ms)
        if steady >= 2 or fastest > 2 * best_ms or time.monotonic() > deadline:
            return


def _enough(samples: list[float], best_ms: float) -> bool:
    low, high = median_interval(samples)
    tight = len(samples) >= FEWEST_IF_CLOSE and high - low <= 2 * TIGHT * median(samples)
    return low > best_ms * HOPELESS or tight or len(samples) >= MOST
