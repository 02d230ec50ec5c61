"""What a strategy is, and the two that learn nothing."""

from collections.abc import Sequence

import numpy as np

from ktui.core.search_protocol import SearchSpec
from ktui.core.states import Origin
from ktui.search.candidate_pool import Frontier
from ktui.search.observations import Pick


class Strategy:
    """Picks one schedule at a time. The frontiers hold all results, so a strategy can take over at any point."""

    def __init__(self, spec: SearchSpec, frontiers: Sequence[Frontier], rng: np.random.Generator) -> None:
        self.spec = spec
        self.frontiers = frontiers
        self.rng = rng

    def choose_shape(self, frontiers: Sequence[Frontier], trials_left: float) -> Frontier:
        """Shares trials out by weight among `frontiers`, those not known to be used up."""
        return min(frontiers, key=lambda frontier: frontier.spent / frontier.shape.weight)

    def pick(self, frontier: Frontier) -> Pick | None:
        """None only when the frontier has nothing left."""
        raise NotImplementedError

    def importance(self) -> dict[str, float]:
        return {}


class Random(Strategy):
    def pick(self, frontier: Frontier) -> Pick | None:
        rows = frontier.sample(self.rng, 1)
        return Pick(frontier.index, rows[0], Origin.RANDOM) if len(rows) else None


class Exhaustive(Strategy):
    def choose_shape(self, frontiers: Sequence[Frontier], trials_left: float) -> Frontier:
        """Keeps the shapes in step whatever their weights, so that a binary is used on all while it is at hand."""
        return min(frontiers, key=lambda frontier: frontier.spent)

    def pick(self, frontier: Frontier) -> Pick | None:
        rows = frontier.first()
        return Pick(frontier.index, rows[0], Origin.EXHAUSTIVE) if len(rows) else None
