"""A geometric-mean speed-up over shapes, and how far to trust it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

DRAWS = 2000


class Speedup(NamedTuple):
    ratio: float
    low: float
    """With `high`, the 95% bootstrap interval."""
    high: float
    shapes: int


def geometric_speedup(pairs: Sequence[tuple[Sequence[float], Sequence[float]]]) -> Speedup | None:
    """Of each shape's second samples over its first. Both the shapes and their samples are drawn again."""
    if not pairs:
        return None
    rng = np.random.default_rng(0)
    logs = np.array([np.log(_medians(before, rng) / _medians(after, rng)) for before, after in pairs])
    drawn = logs[rng.integers(len(pairs), size=logs.shape), np.arange(DRAWS)].mean(axis=0)
    centre = np.mean([np.log(np.median(before) / np.median(after)) for before, after in pairs])
    low, high = np.exp(np.quantile(drawn, [0.025, 0.975]))
    return Speedup(float(np.exp(centre)), float(low), float(high), len(pairs))


def _medians(samples: Sequence[float], rng: np.random.Generator) -> NDArray[np.float64]:
    """The middle one of n uniform draws has a beta distribution, so no resample need be made to get its median."""
    middle = (len(samples) + 1) / 2
    ranks = (rng.beta(middle, middle, DRAWS) * len(samples)).astype(int)
    return np.sort(np.asarray(samples, np.float64)).take(ranks, mode="clip")
