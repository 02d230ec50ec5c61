"""Scores the guided strategy's candidates: an upper confidence bound, less penalties."""

import numpy as np

from ktui.core.space.space import Rows
from ktui.search.candidate_pool import CandidatePool
from ktui.search.observations import Floats, ObservationTable, row_keys
from ktui.search.surrogate.ensemble import Forecast
from ktui.search.surrogate.same_binary import SameBinary
from ktui.search.tuning import Tuning

_FEWEST_TRIALS = 5
_USUAL_TRIALS = 30
_MOST_TRIALS = 300
_STALL_TRIALS = 10
_LONGEST_STALL = 150
_TIE_SPEED = 0.97
"""A result ties with the best if its relative speed is above this."""
_USUAL_TIES = 2
_MOST_TIES = 16
_AGE_POWER = 0.1
_STALL_POWER = 0.12
_TIES_POWER = 0.3
_USUAL_SPREAD = 0.8
_LEAST_SPREAD = 0.2
"""These two are standard deviations of the logarithms of a shape's times."""
_MOST_PENDING = 80


def upper_bounds(pool: CandidatePool, forecast: Forecast, tuning: Tuning) -> Floats:
    """The fitness that each candidate could plausibly reach, relative to the shape's best."""
    return forecast.mean + _exploration(pool, tuning) * forecast.posterior.deviation


def _exploration(pool: CandidatePool, tuning: Tuning) -> float:
    """How many standard deviations to add to a candidate's expected fitness.

    They grow as the search goes on, as it stalls, and as results tie with the best, since a plateau
    has nothing more to give. They shrink where times spread widely, since little is then to be had
    far from the leaders. Each of these four ratios is about 1 in a usual, young search.
    """
    if pool.spent == 0:
        return 0.0  # A shape's first trial sets the scale for the later ones, and should be safe.
    results = pool.results
    age = np.clip(pool.spent, _FEWEST_TRIALS, _MOST_TRIALS) / _USUAL_TRIALS
    stall = 1 + min(results.since_gain, _LONGEST_STALL) / _STALL_TRIALS
    tie_count = np.count_nonzero(results.speeds > _TIE_SPEED)
    ties = np.clip(tie_count, _USUAL_TIES, _MOST_TIES) / _USUAL_TIES
    narrowness = _USUAL_SPREAD / _spread(results)
    factor = age**_AGE_POWER * stall**_STALL_POWER * ties**_TIES_POWER * narrowness**tuning.caution
    return float(tuning.exploration * factor)


def _spread(results: ObservationTable) -> float:
    """The standard deviation of the logarithms of the times that passed."""
    if results.passed < 2:
        return _USUAL_SPREAD
    times_ms = results.times_ms[np.isfinite(results.times_ms)]
    return max(float(np.log(times_ms).std()), _LEAST_SPREAD)


def penalties(pool: CandidatePool, rows: Rows, log_costs: Floats, tuning: Tuning) -> Floats:
    """The fitness that each candidate loses for being likely to cost much or repeat a binary."""
    if pool.deferred:
        # A deferred build is known to be costly, whatever the model of costs makes of it.
        is_deferred = [key in pool.deferred for key in row_keys(rows)]
        log_costs = np.where(is_deferred, log_costs + 1, log_costs)
    repeat_chances = SameBinary(pool.results).chance(rows, pool.pending_rows[-_MOST_PENDING:])
    log_new_chances = np.log1p(-repeat_chances)
    return tuning.cost_weight * log_costs - tuning.same_binary_weight * log_new_chances
