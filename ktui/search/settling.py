"""Estimates what more trials would gain on a shape: the chance of over 2%, and the expected gain.

Each estimate is a logistic regression, fitted to searches of recordings.
"""

import math
from typing import NamedTuple

import numpy as np

from ktui.search.candidate_pool import CandidatePool
from ktui.search.observations import Floats
from ktui.search.surrogate.ensemble import Forecast

WEIGHTS = np.array([5.65, -1.48, 0.0, 0.4, 1.67])
"""One for each of `Progress.predictors`. `python -m benchmarks.search.settling` fits them."""
GAIN_WEIGHTS = np.array([-1.38, -0.61, -0.11, 0.44, 0.0])
"""Likewise, for the expected gain."""
_LEAST_ODDS = 5.0
"""The odds never fall below this over the number of trials.

A model that priors guide is sure of itself long before it has reason to be.
"""
_USUAL_SIZE = 20_000
_LARGE_SIZE = 250_000
"""The candidates show less of a larger space, so more gains lie unseen. No recording is larger."""
_MOST_LOG_ODDS = 20
_LOGISTIC_SLOPE = 1.7
"""With this slope, a logistic curve is close to the normal distribution but for thicker tails."""


class Prospects(NamedTuple):
    """What more trials are likely to gain. `Step` has the fields' meanings."""

    gain_chance: float
    expected_gain: float


class Progress(NamedTuple):
    """How far the search of one shape has come."""

    trials: int
    since_gain: int
    """The number of trials for which the best has stood."""
    expected_gains: float
    """How many of the current candidates the model expects to beat the best."""
    untried_share: float
    largeness: float
    """0 in a space of a usual size, rising with the logarithm of the size to 1 in a large one."""

    @property
    def predictors(self) -> Floats:
        """The regression's inputs: a constant, the logarithms of three counts, and largeness."""
        counts = [self.trials + 1, self.since_gain + 5, self.expected_gains + 0.01]
        return np.array([1, *np.log(counts), self.largeness])


def progress_of(pool: CandidatePool, forecast: Forecast) -> Progress:
    """The progress on a shape, given the model's `forecast` for the current candidates."""
    deviations_below_best = -forecast.mean / forecast.posterior.deviation
    # The tails of the normal distribution are too thin for the times of kernels.
    log_chances = -np.logaddexp(0, _LOGISTIC_SLOPE * deviations_below_best)
    expected_gains = float(np.exp(log_chances).sum())
    return Progress(
        trials=len(pool.results),
        since_gain=pool.results.since_gain,
        expected_gains=expected_gains,
        untried_share=pool.untried_share,
        largeness=_largeness(pool.allowed_count),
    )


def _largeness(schedule_count: float) -> float:
    """Place a space's size between _USUAL_SIZE, at 0, and _LARGE_SIZE, at 1."""
    size = min(max(schedule_count, _USUAL_SIZE), _LARGE_SIZE)
    return math.log(size / _USUAL_SIZE) / math.log(_LARGE_SIZE / _USUAL_SIZE)


def gain_chance(progress: Progress, weights: Floats = WEIGHTS) -> float:
    """The chance that some untried schedule is over 2% faster than the best so far."""
    log_odds = min(float(progress.predictors @ weights), _MOST_LOG_ODDS)
    least_odds = _LEAST_ODDS / (progress.trials + 1)
    # The untried share differs from 1 only in small spaces.
    odds = max(math.exp(log_odds), least_odds) * progress.untried_share
    return odds / (1 + odds)


def expected_gain(progress: Progress, weights: Floats = GAIN_WEIGHTS) -> float:
    """The share of the best time so far that the next GAIN_HORIZON trials should save."""
    log_odds = min(float(progress.predictors @ weights), _MOST_LOG_ODDS)
    odds = math.exp(log_odds) * progress.untried_share
    return odds / (1 + odds)


def prospects_of(progress: Progress) -> Prospects:
    return Prospects(gain_chance(progress), expected_gain(progress))
