"""The default strategy: a short space-filling start, then Bayesian optimisation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ktui.core.search_protocol import Proposal, SearchSpec
from ktui.core.space.space import Rows
from ktui.core.states import Origin
from ktui.search import settling
from ktui.search.build_limit import build_limit_s
from ktui.search.candidate_pool import CandidatePool
from ktui.search.observations import Indices, ObservationTable, row_keys
from ktui.search.strategies.acquisition import penalties, upper_bounds
from ktui.search.strategies.base import Strategy
from ktui.search.strategies.shape_order import next_shape
from ktui.search.strategies.start import Start, start_is_over
from ktui.search.surrogate.ensemble import MIN_SHAPE_TRIALS, Ensemble, Forecast
from ktui.search.tuning import Tuning

_LEADERS = 3
_RANDOM_CANDIDATES = 250
_AROUND_LEADERS = (250, 80)
"""How many candidates are drawn from around the fastest schedule, and the second fastest."""
_FAVOURITES_UNTIL = 15
"""With no priors, the start's favourites stay candidates for this many trials."""
_SHORTLIST = 80
_OTHER_SHAPES = 64
_PIN_EVERY = 3
_PIN_NEIGHBOURS = 8
"""A pin's neighbours get every third trial until this many are tried, whatever the model says."""
_LEAST_HEADROOM = 0.1
_NOTHING_LEFT = settling.Prospects(gain_chance=0.0, expected_gain=0.0)
_ONE_LEFT = settling.Prospects(gain_chance=0.5, expected_gain=0.02)
"""For a shape that is down to its last schedule before the model was ever asked."""
_TREES_FROM = 24
_STALL_TRIALS = 9
_TREES_EVERY = 4
"""Once the best has stood for _STALL_TRIALS, the trees have a say in one of this many picks."""
_PICKS_PER_FIT = 16
"""A larger batch draws fresh candidates and fits the model again after this many picks."""


@dataclass
class _Fit:
    """One shape's candidates and the model's forecast for them, which serve a batch of picks."""

    rows: Rows
    forecast: Forecast
    picks: list[int] = field(default_factory=list)
    """The indices of the rows picked so far."""

    def free_indices(self, pool: CandidatePool) -> Indices:
        """The indices of the rows that are not in flight."""
        return np.flatnonzero([key not in pool.pending for key in row_keys(self.rows)])

    def is_used_up(self, pool: CandidatePool) -> bool:
        return len(self.picks) >= _PICKS_PER_FIT or not len(self.free_indices(pool))


class Guided(Strategy):
    """Draws some hundreds of candidates, and picks the one that the model scores highest."""

    def __init__(
        self,
        spec: SearchSpec,
        pools: Sequence[CandidatePool],
        rng: np.random.Generator,
        tuning: Tuning,
    ) -> None:
        super().__init__(spec, pools, rng, tuning)
        self._model = Ensemble(spec, pools, rng, tuning)
        self._start = Start(self._model, rng, tuning)
        self._batch_size = 1
        # The following are by shape index, and as of the shape's latest pick.
        self._fits: dict[int, _Fit] = {}
        self._shortlists: dict[int, Rows] = {}
        """The runners-up, which are candidates again. The first is varied, as in hill climbing."""
        self._headroom: dict[int, float] = {}
        """How far the highest upper confidence bound lay above the best result."""
        self._prospects: dict[int, settling.Prospects] = {}

    def begin_batch(self, count: int) -> None:
        self._batch_size = count
        self._fits.clear()

    def choose_shape(self, pools: Sequence[CandidatePool], trials_left: float) -> CandidatePool:
        return next_shape(pools, self.pools, trials_left, self._headroom)

    def prospects(self) -> settling.Prospects | None:
        """The shapes' prospects, averaged by weight. None until every shape has them."""
        if len(self._prospects) < len(self.pools):
            return None
        by_shape = [self._prospects[pool.index] for pool in self.pools]
        weights = [pool.shape.weight for pool in self.pools]
        means = np.average(by_shape, axis=0, weights=weights)
        return settling.Prospects(*means.tolist())

    def pick(self, pool: CandidatePool) -> Proposal | None:
        if len(pool.pins) and pool.spent % _PIN_EVERY == 0:
            proposal = self._pick_near_pin(pool)
            if proposal is not None:
                return proposal
        fit = self._fits.get(pool.index)
        if fit is not None and not fit.is_used_up(pool):
            return self._pick_by_model(pool, fit, Origin.MODEL)
        random_rows = pool.sample(self.rng, _RANDOM_CANDIDATES)
        if len(random_rows) == 0:
            self._prospects[pool.index] = _NOTHING_LEFT
            return None
        if len(random_rows) == 1:
            self._prospects.setdefault(pool.index, _ONE_LEFT)
            return pool.propose(random_rows[0], Origin.RANDOM)
        if not self._has_model(pool):
            return self._start.pick(pool, random_rows)
        fit = self._fit(pool, self._candidates(pool, random_rows), self._batch_size)
        self._fits[pool.index] = fit
        return self._pick_by_model(pool, fit, Origin.MODEL)

    def _has_model(self, pool: CandidatePool) -> bool:
        """Whether this shape or any other has enough results to fit the model to."""
        return start_is_over(pool) or any(start_is_over(other) for other in self.pools)

    def _pick_near_pin(self, pool: CandidatePool) -> Proposal | None:
        """Propose a one-knob change of a pin. None once enough of those were tried."""
        taken = np.concatenate([pool.results.rows, pool.pending_rows])
        needs_more = []
        for pin in pool.pins:
            knobs_changed = (taken != pin).sum(axis=1)
            needs_more.append(np.count_nonzero(knobs_changed == 1) < _PIN_NEIGHBOURS)
        rows = pool.proposable(pool.neighbours(pool.pins[needs_more], self.rng))
        if not len(rows):
            return None
        if not self._has_model(pool):
            return pool.propose(rows[self.rng.integers(len(rows))], Origin.NEAR_PIN)
        return self._pick_by_model(pool, self._fit(pool, rows, picks=1), Origin.NEAR_PIN)

    def _candidates(self, pool: CandidatePool, random_rows: Rows) -> Rows:
        """The proposable schedules that the model scores."""
        leaders = pool.leaders(_LEADERS)
        shortlist = self._shortlists.get(pool.index, random_rows[:0])
        centres = np.concatenate([leaders, pool.pins[-_LEADERS:], shortlist[:1]])
        parts = [pool.neighbours(centres, self.rng)]
        for leader, count in zip(leaders, _AROUND_LEADERS, strict=False):
            parts.append(pool.around(leader, count, self.rng))
        for other in self._model.similar_shapes(pool, _OTHER_SHAPES):
            if other is not pool:
                parts.append(other.results.rows[other.results.fastest(_LEADERS)])
        if pool.spent < _FAVOURITES_UNTIL or self._model.priors.useful:
            parts.append(self._start.favourites(pool))
        parts += [pool.deferred_rows[-_SHORTLIST:], shortlist, random_rows]
        return pool.proposable(np.concatenate(parts))

    def _fit(self, pool: CandidatePool, rows: Rows, picks: int) -> _Fit:
        """Forecast `rows` for a shape's next `picks`. The trees are asked only if a turn is due."""
        trials = range(pool.spent, pool.spent + min(picks, _PICKS_PER_FIT))
        is_turn_due = any(_is_trees_turn(pool, trial) for trial in trials)
        with_trees = is_turn_due and self.tuning.tree_weight > 0
        return _Fit(rows, self._model.predict(pool, rows, with_trees))

    def _pick_by_model(self, pool: CandidatePool, fit: _Fit, origin: Origin) -> Proposal:
        """Propose the candidate that scores highest, of those that are not in flight."""
        forecast = fit.forecast
        if fit.picks:
            forecast.posterior.add_pending(fit.picks[-1])
        free = fit.free_indices(pool)
        bounds = upper_bounds(pool, forecast, self.tuning)[free]
        scores = bounds - penalties(pool, fit.rows[free], forecast.log_cost[free], self.tuning)
        if _is_trees_turn(pool, pool.spent) and forecast.by_trees is not None:
            scores += self.tuning.tree_weight * forecast.by_trees[free]
        ranking = free[np.argsort(-scores, kind="stable")]

        # A pin's neighbours say nothing of what the rest of the space holds.
        if origin == Origin.MODEL:
            self._shortlists[pool.index] = fit.rows[ranking[1:_SHORTLIST]]
            self._note_prospects(pool, forecast, float(bounds.max()))

        best = int(ranking[0])
        fit.picks.append(best)
        row = fit.rows[best]
        predicted_ms = _predicted_ms(pool.results, forecast.speed[best])
        return pool.propose(row, origin, predicted_ms, build_limit_s(pool, row))

    def _note_prospects(self, pool: CandidatePool, forecast: Forecast, top_bound: float) -> None:
        """Update a shape's headroom and its prospects."""
        if pool.spent:
            self._headroom[pool.index] = max(top_bound, _LEAST_HEADROOM)
        else:
            self._headroom[pool.index] = math.inf
        if pool.results.passed:
            progress = settling.progress_of(pool, forecast)
            self._prospects[pool.index] = settling.prospects_of(progress)


def _is_trees_turn(pool: CandidatePool, trial: int) -> bool:
    """Whether the trees have a say in a shape's pick of this number."""
    # The trials that were picked before the best was known say nothing of a stall.
    informed_trials = pool.results.since_gain - len(pool.pending)
    is_stalled = len(pool.results) >= _TREES_FROM and informed_trials >= _STALL_TRIALS
    return is_stalled and trial % _TREES_EVERY == 0


def _predicted_ms(results: ObservationTable, speed: float) -> float | None:
    """The time that a relative `speed` stands for. None while the shape's best says too little."""
    if len(results) >= MIN_SHAPE_TRIALS and results.passed and speed > 0:
        return float(results.best_ms / speed)
    return None
