"""The guided search: a short space-filling start, then the schedule that could plausibly be the fastest."""

import math
from collections.abc import Sequence

import numpy as np

from ktui.core.search_protocol import SearchSpec
from ktui.core.space.space import Rows
from ktui.core.states import Origin
from ktui.search.candidate_pool import Frontier
from ktui.search.observations import Pick
from ktui.search.strategies.base import Strategy
from ktui.search.surrogate.ensemble import SETTLING_TRIALS, Surrogate

_START_TRIALS = 5
_LEAD_TRIALS = 40
"""Spent on one shape before the others begin, so that they start from good schedules; at most 1/4 of all."""
_OPTIMISM = 2.5
"""Standard deviations added to a schedule's expected merit."""
_LEADERS = 3
_RANDOM_CANDIDATES = 400
_MUTANTS = 400
_FAVOURITES = 200
_FAVOURITES_FROM = 4096
_SHORTLIST = 100
_OTHER_SHAPES = 64
_PRIOR_GAP = 1.0
"""A start that priors pick is marked down if it is nearer than this to another: one knob from end to end."""
_PIN_EVERY = 3
_PIN_NEIGHBOURS = 8
"""A pin gets every third trial until this many of its neighbours are known, whatever the model thinks of it."""


class Guided(Strategy):
    def __init__(self, spec: SearchSpec, frontiers: Sequence[Frontier], rng: np.random.Generator) -> None:
        super().__init__(spec, frontiers, rng)
        self._surrogate = Surrogate(spec, frontiers, rng)
        self._shortlists: dict[int, Rows] = {}
        """Each shape's best candidates of last time. They are changed a little and weighed again: a slow climb."""
        self._favourites: dict[int, Rows] = {}
        self._promise: dict[int, float] = {}
        """How far a candidate could plausibly beat each shape's best, as of its latest turn."""

    def importance(self) -> dict[str, float]:
        return self._surrogate.importance()

    def choose_shape(self, frontiers: Sequence[Frontier], trials_left: float) -> Frontier:
        """One typical shape first, then a few trials on each of the others, then whichever has most to gain."""
        by_size = sorted(frontiers, key=lambda frontier: frontier.shape.size)
        middle = by_size[len(by_size) // 2]
        lead = max(frontiers, key=lambda frontier: (frontier.shape.weight, frontier is middle))
        unsettled = [frontier for frontier in frontiers if frontier.spent < SETTLING_TRIALS]
        owed = sum(SETTLING_TRIALS - frontier.spent for frontier in unsettled)
        spare = trials_left - owed
        spent = [frontier.spent for frontier in self.frontiers]
        if max(spent) < min(_LEAD_TRIALS, (sum(spent) + trials_left) / 4) and spare > 0:
            return lead
        if unsettled:
            # With too few trials left for all, every shape gets one before any gets two.
            return min(unsettled, key=lambda f: (-f.spent if spare >= 0 else f.spent, -f.shape.weight))
        return max(frontiers, key=lambda f: f.shape.weight * self._promise.get(f.index, math.inf) / math.sqrt(f.spent))

    def pick(self, frontier: Frontier) -> Pick | None:
        if len(frontier.pins) and frontier.spent % _PIN_EVERY == 0 and len(rows := self._near_pins(frontier)):
            return self._best(frontier, rows, Origin.NEAR_PIN)
        rows = frontier.sample(self.rng, _RANDOM_CANDIDATES)
        if len(rows) <= 1:
            return Pick(frontier.index, rows[0], Origin.RANDOM) if len(rows) else None
        if not self._informed(frontier):
            return self._start(frontier, frontier.open(np.concatenate([self._favoured(frontier), rows[:1]])), rows)
        leaders = frontier.ledger.rows[frontier.leaders(_LEADERS)]
        shortlist = self._shortlists.get(frontier.index, rows[:0])
        centres = np.concatenate([leaders, frontier.pins[-_LEADERS:], shortlist[:1]])
        others = self._surrogate.teachers(frontier, _OTHER_SHAPES)
        guesses = [
            frontier.neighbours(centres, self.rng),
            frontier.mutants(leaders[:1], 2, _MUTANTS, self.rng),
            frontier.mutants(centres, 3, _MUTANTS // 2, self.rng),
            *(other.ledger.rows[other.ledger.fastest(_LEADERS)] for other in others if other is not frontier),
            self._favoured(frontier),
            shortlist,
            rows,
        ]
        return self._best(frontier, frontier.open(np.concatenate(guesses)), Origin.MODEL)

    def _informed(self, frontier: Frontier) -> bool:
        """Whether there is enough to fit a model on, from this shape or another."""
        return any(
            each.spent >= _START_TRIALS and len(each.ledger) >= SETTLING_TRIALS and each.ledger.passed
            for each in (frontier, *self.frontiers)
        )

    def _best(self, frontier: Frontier, rows: Rows, origin: Origin) -> Pick:
        if not self._informed(frontier):
            return Pick(frontier.index, rows[self.rng.integers(len(rows))], origin)
        forecast = self._surrogate.forecast(frontier, rows)
        # A shape's first trial takes the safest bet: it sets the scale for its later ones.
        optimism = _OPTIMISM if frontier.spent else 0.0
        order = np.argsort(-(forecast.mean + optimism * forecast.deviation), kind="stable")
        if origin == Origin.MODEL:
            hope = forecast.mean + _OPTIMISM * forecast.deviation
            self._promise[frontier.index] = max(float(hope.max()), 0.1) if optimism else math.inf
            self._shortlists[frontier.index] = rows[order[1:_SHORTLIST]]
        speed, best_ms = forecast.speed[order[0]], frontier.ledger.best_ms
        settled = len(frontier.ledger) >= SETTLING_TRIALS and speed > 0 and math.isfinite(best_ms)
        return Pick(frontier.index, rows[order[0]], origin, float(best_ms / speed) if settled else None)

    def _start(self, frontier: Frontier, favoured: Rows, others: Rows) -> Pick:
        """The candidate farthest from all so far; or, with priors, the one that they think best and is not near."""
        rows = favoured if frontier.spent < 2 * _START_TRIALS else others
        taken = np.concatenate([frontier.ledger.rows[-256:], frontier.pending_rows[-256:]])
        places, visited = (self._surrogate.traits.matrix(part, ("position", "label")) for part in (rows, taken))
        gaps = np.full(len(rows), float(places.shape[1]))
        for place in visited:
            gaps = np.minimum(gaps, np.abs(places - place).sum(axis=1))
        if (opinions := self._surrogate.opinions(frontier, rows)).shape[1]:
            # The consensus first, then each prior's own choice in turn.
            turn = frontier.spent % (opinions.shape[1] + 1)
            opinion = opinions[:, turn - 1] if turn else opinions.mean(axis=1)
            return Pick(frontier.index, rows[np.argmax(opinion * np.minimum(gaps, _PRIOR_GAP))], Origin.PRIOR)
        return Pick(frontier.index, rows[np.argmax(gaps)], Origin.START)

    def _favoured(self, frontier: Frontier) -> Rows:
        """A fixed sample that leans to what the priors like, or else to powers of two and the ends of each range.

        Those are the schedules that suit hardware most often, and that show each knob's effect most clearly.
        """
        if frontier.index not in self._favourites:
            rows, traits = frontier.sample(self.rng, _FAVOURITES_FROM), self._surrogate.traits
            if priors := self._surrogate.priors:
                leaders = np.concatenate([prior.leaders(_LEADERS) for prior in priors])[:_SHORTLIST]
                rows = frontier.open(np.concatenate([rows, leaders, frontier.neighbours(leaders, self.rng)]))
                opinions = self._surrogate.opinions(frontier, rows)
                appeal = opinions.max(axis=1) + opinions.mean(axis=1)
            else:
                extremity = np.abs(2 * traits.matrix(rows, ("position",)) - 1).sum(axis=1)
                appeal = extremity - 2 * traits.irregularity(rows) + self.rng.gumbel(size=len(rows))
            self._favourites[frontier.index] = rows[np.argsort(-appeal)[:_FAVOURITES]]
        return self._favourites[frontier.index]

    def _near_pins(self, frontier: Frontier) -> Rows:
        taken = np.concatenate([frontier.ledger.rows, frontier.pending_rows])
        due = [((taken != pin).sum(axis=1) == 1).sum() < _PIN_NEIGHBOURS for pin in frontier.pins]
        return frontier.open(frontier.neighbours(frontier.pins[due], self.rng))
