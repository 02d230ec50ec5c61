"""The base class of search strategies, and the random and exhaustive strategies."""

from collections.abc import Sequence

import numpy as np

from ktui.core.search_protocol import Proposal, SearchSpec
from ktui.core.states import Origin
from ktui.search.candidate_pool import CandidatePool
from ktui.search.settling import Prospects
from ktui.search.tuning import Tuning


class Strategy:
    """Picks one schedule at a time.

    The pools hold all results, so strategies can be switched during a run.
    """

    def __init__(
        self,
        spec: SearchSpec,
        pools: Sequence[CandidatePool],
        rng: np.random.Generator,
        tuning: Tuning,
    ) -> None:
        self.pools = pools
        self.rng = rng
        self.tuning = tuning

    def begin_batch(self, count: int) -> None:
        """Prepare for up to `count` picks, during which no result or steering arrives."""

    def choose_shape(self, pools: Sequence[CandidatePool], trials_left: float) -> CandidatePool:
        """Choose the shape for the next trial, from the `pools` that may have schedules left.

        By default, the shapes share the trials in proportion to their weights.
        """
        return min(pools, key=lambda pool: pool.spent / pool.shape.weight)

    def pick(self, pool: CandidatePool) -> Proposal | None:
        """Propose one schedule from `pool`. None only when the pool has none left."""
        raise NotImplementedError

    def prospects(self) -> Prospects | None:
        """What more trials are likely to gain; None from a strategy that has no model."""
        return None


class Random(Strategy):
    """Picks uniformly among the schedules that are left."""

    def pick(self, pool: CandidatePool) -> Proposal | None:
        rows = pool.sample(self.rng, 1)
        if not len(rows):
            return None
        return pool.propose(rows[0], Origin.RANDOM)


class Exhaustive(Strategy):
    """Picks every schedule, in the space's own order."""

    def choose_shape(self, pools: Sequence[CandidatePool], trials_left: float) -> CandidatePool:
        """Take the shapes in turn whatever their weights, so that all use one build at once."""
        return min(pools, key=lambda pool: pool.spent)

    def pick(self, pool: CandidatePool) -> Proposal | None:
        rows = pool.next_in_order()
        if not len(rows):
            return None
        return pool.propose(rows[0], Origin.EXHAUSTIVE)
