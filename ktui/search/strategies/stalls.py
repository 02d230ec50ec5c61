"""What the guided strategy does once its best schedule has stood for a while.

The boosted trees then have a say in some of the picks. In a space of many knobs the search also
spreads out over *regions*, the combinations of the key knobs' values: the minor knobs offer so many
near copies of the leaders that it would otherwise spend its budget on one peak. Each of the trees'
picks is then an *escape*, to a region that has had no trial. With few knobs the good regions soon
run out, and this loses more than it gains.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ktui.core.space.space import Rows
from ktui.search.candidate_pool import CandidatePool
from ktui.search.observations import Floats, Indices, row_keys
from ktui.search.tuning import Tuning

_USUAL_KNOBS = 10
"""A space has many knobs if more than this number of them vary."""
_REGIONS_FROM = 50
"""With fewer results the key knobs are not yet known, and the first peak is still to be climbed."""
_TREES_FROM = 24
_CROWDING_PENALTY = 0.5
_ESCAPE_PENALTY = 15.0
"""These two are lost for each factor e in a region's trials: in a usual pick, and in an escape."""
_BEST_REGIONS = 10
_LEADERS_GROUPED = 200


class StallRule(NamedTuple):
    """When a search counts as stalled, and what it does then."""

    least_since_gain: int
    trees_every: int
    """The trees have a say in one of this many trials."""
    uses_regions: bool
    exploration_share: float
    """Scales the usual exploration, part of which the regions take over."""

    def is_stalled(self, pool: CandidatePool) -> bool:
        """Whether the best has stood for long, not counting trials picked before it was known."""
        informed_trials = pool.results.since_gain - len(pool.pending)
        return len(pool.results) >= _TREES_FROM and informed_trials >= self.least_since_gain

    def is_trees_turn(self, pool: CandidatePool, trial: int) -> bool:
        return self.is_stalled(pool) and trial % self.trees_every == 0


_USUAL = StallRule(least_since_gain=9, trees_every=4, uses_regions=False, exploration_share=1.0)
_BY_REGIONS = StallRule(least_since_gain=4, trees_every=2, uses_regions=True, exploration_share=0.7)


def stall_rule(pool: CandidatePool, tuning: Tuning) -> StallRule:
    """The rule that suits a shape's number of knobs, and the age of its search."""
    has_many_knobs = pool.varying_knobs > _USUAL_KNOBS
    if has_many_knobs and len(pool.results) >= _REGIONS_FROM and tuning.key_share > 0:
        return _BY_REGIONS
    return _USUAL


class Regions:
    """One shape's trials, grouped by their values of the key knobs."""

    def __init__(self, pool: CandidatePool, key_axes: Indices) -> None:
        self._pool = pool
        self._key_axes = key_axes

    def leaders(self) -> Rows:
        """The fastest schedule of each of the best regions, so that lesser peaks get climbed."""
        leader_of_region: dict[bytes, Rows] = {}
        fastest = self._pool.leaders(_LEADERS_GROUPED)
        for region, row in zip(self._regions_of(fastest), fastest, strict=True):
            leader_of_region.setdefault(region, row)
        leaders = list(leader_of_region.values())[:_BEST_REGIONS]
        return np.array(leaders, np.int32).reshape(-1, fastest.shape[1])

    def penalties(self, rows: Rows, is_escape: bool) -> Floats:
        """The score that each of `rows` loses for the finished and pending trials in its region."""
        taken = np.concatenate([self._pool.results.rows, self._pool.pending_rows])
        trials_by_region = Counter(self._regions_of(taken))
        trials = np.array([trials_by_region[region] for region in self._regions_of(rows)])
        weight = _ESCAPE_PENALTY if is_escape else _CROWDING_PENALTY
        return np.asarray(weight * np.log1p(trials))

    def _regions_of(self, rows: Rows) -> list[bytes]:
        return row_keys(rows[:, self._key_axes])
