"""The chance that more trials would find a schedule over 2% faster than a shape's best so far."""

import math

import numpy as np

from ktui.search.candidate_pool import CandidatePool
from ktui.search.observations import Floats
from ktui.search.surrogate.ensemble import Forecast

WEIGHTS = np.array([4.0, -0.5, -0.8, 0, 0, 0])
"""Of a logistic regression on `signs`. `python -m benchmarks.search_settling` fits and tests them."""


def signs(pool: CandidatePool, forecast: Forecast, open_neighbours: float) -> Floats:
    """What tells a finished search from one that is not. `open_neighbours` is the share untried of the best's."""
    results = pool.results
    shortfalls = -forecast.mean / forecast.deviation
    # A logistic curve stands in for the normal distribution, whose tails are too thin for kernels' times.
    expected_gains = float(np.exp(forecast.log_pass_chance - np.logaddexp(0, 1.7 * shortfalls)).sum())
    rivals = int(np.sum(results.speeds >= 0.95))
    logs = np.log([len(results) + 1, results.since_gain + 5, expected_gains + 0.01, max(rivals, 1)])
    return np.array([1, *logs, open_neighbours])


def gain_chance(signs: Floats, untried_share: float) -> float:
    """The odds shrink with the share of the space that is left, which matters only in small spaces."""
    odds = math.exp(min(signs @ WEIGHTS, 20)) * untried_share
    return odds / (1 + odds)
