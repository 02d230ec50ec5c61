"""The default strategy: a short space-filling start, then Bayesian optimisation by upper confidence bound."""

import math
from collections.abc import Sequence

import numpy as np

from ktui.core.search_protocol import Proposal, SearchSpec
from ktui.core.space.space import Rows
from ktui.core.states import Origin
from ktui.search.candidate_pool import CandidatePool
from ktui.search.strategies.base import Strategy
from ktui.search.surrogate.ensemble import MIN_SHAPE_TRIALS, Ensemble

_START_TRIALS = 5
_LEAD_TRIALS = 40
"""Trials on one shape before the others begin, so that those start from good schedules; at most 1/4 of all."""
_EXPLORATION = 2.5
"""Standard deviations added to a schedule's predicted merit to give its upper confidence bound."""
_LEADERS = 3
_RANDOM_CANDIDATES = 400
_MUTANTS = 400
_START_CANDIDATES = 200
_START_SAMPLE = 4096
_SHORTLIST = 100
_OTHER_SHAPES = 64
_PRIOR_GAP = 1.0
"""A start picked by priors is penalised within this distance of an earlier one. A knob's whole range is 1."""
_PIN_EVERY = 3
_PIN_NEIGHBOURS = 8
"""A pin's neighbours get every third trial until this many are tried, whatever the model predicts for them."""


class Guided(Strategy):
    def __init__(self, spec: SearchSpec, pools: Sequence[CandidatePool], rng: np.random.Generator) -> None:
        super().__init__(spec, pools, rng)
        self._model = Ensemble(spec, pools, rng)
        self._shortlists: dict[int, Rows] = {}
        """Each shape's best candidates of the last pick. They are mutated and scored again, as in hill climbing."""
        self._start_rows: dict[int, Rows] = {}
        self._gain: dict[int, float] = {}
        """For each shape, how far the highest upper confidence bound lay above its best result at its last pick."""

    def choose_shape(self, pools: Sequence[CandidatePool], trials_left: float) -> CandidatePool:
        """Search one typical shape first, then each other for a few trials, then the one with most to gain."""
        by_size = sorted(pools, key=lambda pool: pool.shape.size)
        middle = by_size[len(by_size) // 2]
        lead = max(pools, key=lambda pool: (pool.shape.weight, pool is middle))
        short = [pool for pool in pools if pool.spent < MIN_SHAPE_TRIALS]
        spare = trials_left - sum(MIN_SHAPE_TRIALS - pool.spent for pool in short)
        spent = [pool.spent for pool in self.pools]
        if max(spent) < min(_LEAD_TRIALS, (sum(spent) + trials_left) / 4) and spare > 0:
            return lead
        if short:
            # With too few trials left for all, every shape gets one before any gets two.
            return min(short, key=lambda p: (-p.spent if spare >= 0 else p.spent, -p.shape.weight))
        return max(pools, key=lambda p: p.shape.weight * self._gain.get(p.index, math.inf) / math.sqrt(p.spent))

    def pick(self, pool: CandidatePool) -> Proposal | None:
        if len(pool.pins) and pool.spent % _PIN_EVERY == 0 and len(rows := self._near_pins(pool)):
            return self._best(pool, rows, Origin.NEAR_PIN)
        rows = pool.sample(self.rng, _RANDOM_CANDIDATES)
        if len(rows) <= 1:
            return pool.propose(rows[0], Origin.RANDOM) if len(rows) else None
        if not self._can_fit(pool):
            return self._start(pool, pool.proposable(np.concatenate([self._start_candidates(pool), rows[:1]])), rows)
        leaders = pool.results.rows[pool.leaders(_LEADERS)]
        shortlist = self._shortlists.get(pool.index, rows[:0])
        centres = np.concatenate([leaders, pool.pins[-_LEADERS:], shortlist[:1]])
        others = self._model.similar_shapes(pool, _OTHER_SHAPES)
        candidates = [
            pool.neighbours(centres, self.rng),
            pool.mutants(leaders[:1], 2, _MUTANTS, self.rng),
            pool.mutants(centres, 3, _MUTANTS // 2, self.rng),
            *(other.results.rows[other.results.fastest(_LEADERS)] for other in others if other is not pool),
            self._start_candidates(pool),
            shortlist,
            rows,
        ]
        return self._best(pool, pool.proposable(np.concatenate(candidates)), Origin.MODEL)

    def _can_fit(self, pool: CandidatePool) -> bool:
        """Whether this shape or another has enough results to fit a model."""
        return any(
            each.spent >= _START_TRIALS and len(each.results) >= MIN_SHAPE_TRIALS and each.results.passed
            for each in (pool, *self.pools)
        )

    def _best(self, pool: CandidatePool, rows: Rows, origin: Origin) -> Proposal:
        if not self._can_fit(pool):
            return pool.propose(rows[self.rng.integers(len(rows))], origin)
        forecast = self._model.predict(pool, rows)
        # A shape's first trial does not explore, since its time sets the scale for the later ones.
        exploration = _EXPLORATION if pool.spent else 0.0
        order = np.argsort(-(forecast.mean + exploration * forecast.deviation), kind="stable")
        if origin == Origin.MODEL:
            upper_bound = forecast.mean + _EXPLORATION * forecast.deviation
            self._gain[pool.index] = max(float(upper_bound.max()), 0.1) if exploration else math.inf
            self._shortlists[pool.index] = rows[order[1:_SHORTLIST]]
        speed, best_ms = forecast.speed[order[0]], pool.results.best_ms
        settled = len(pool.results) >= MIN_SHAPE_TRIALS and speed > 0 and math.isfinite(best_ms)
        return pool.propose(rows[order[0]], origin, float(best_ms / speed) if settled else None)

    def _start(self, pool: CandidatePool, preferred: Rows, others: Rows) -> Proposal:
        """A starting trial: the candidate farthest from all so far or, with priors, their best that is not near one."""
        rows = preferred if pool.spent < 2 * _START_TRIALS else others
        taken = np.concatenate([pool.results.rows[-256:], pool.pending_rows[-256:]])
        points, visited = (self._model.encoding.matrix(part, ("position", "label")) for part in (rows, taken))
        gaps = np.full(len(rows), float(points.shape[1]))
        for point in visited:
            gaps = np.minimum(gaps, np.abs(points - point).sum(axis=1))
        if (by_priors := self._model.prior_predictions(pool, rows)).shape[1]:
            # The priors' mean first, then each prior's own choice in turn.
            turn = pool.spent % (by_priors.shape[1] + 1)
            speeds = by_priors[:, turn - 1] if turn else by_priors.mean(axis=1)
            return pool.propose(rows[np.argmax(speeds * np.minimum(gaps, _PRIOR_GAP))], Origin.PRIOR)
        return pool.propose(rows[np.argmax(gaps)], Origin.START)

    def _start_candidates(self, pool: CandidatePool) -> Rows:
        """A fixed sample biased to what the priors predict is fast, or else to powers of two and ends of ranges.

        Those are the schedules that suit hardware most often, and that show each knob's effect most clearly.
        """
        if pool.index not in self._start_rows:
            rows, encoding = pool.sample(self.rng, _START_SAMPLE), self._model.encoding
            if priors := self._model.priors:
                leaders = np.concatenate([prior.leaders(_LEADERS) for prior in priors])[:_SHORTLIST]
                rows = pool.proposable(np.concatenate([rows, leaders, pool.neighbours(leaders, self.rng)]))
                by_priors = self._model.prior_predictions(pool, rows)
                preference = by_priors.max(axis=1) + by_priors.mean(axis=1)
            else:
                extremity = np.abs(2 * encoding.matrix(rows, ("position",)) - 1).sum(axis=1)
                preference = extremity - 2 * encoding.irregularity(rows) + self.rng.gumbel(size=len(rows))
            self._start_rows[pool.index] = rows[np.argsort(-preference)[:_START_CANDIDATES]]
        return self._start_rows[pool.index]

    def _near_pins(self, pool: CandidatePool) -> Rows:
        taken = np.concatenate([pool.results.rows, pool.pending_rows])
        due = [((taken != pin).sum(axis=1) == 1).sum() < _PIN_NEIGHBOURS for pin in pool.pins]
        return pool.proposable(pool.neighbours(pool.pins[due], self.rng))
