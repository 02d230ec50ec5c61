"""Picks the guided strategy's first trials, before there are results to fit a model to."""

import math

import numpy as np

from ktui.core.search_protocol import Proposal
from ktui.core.space.space import Rows
from ktui.core.states import Origin
from ktui.search.build_limit import build_limit_s
from ktui.search.candidate_pool import CandidatePool
from ktui.search.observations import Floats
from ktui.search.surrogate.ensemble import MIN_SHAPE_TRIALS, Ensemble
from ktui.search.surrogate.knob_encoding import Kind
from ktui.search.tuning import Tuning

_USUAL_TRIALS = 5
_LONG_TRIALS = 10
"""A start that outlasts this many results has met mostly failures, and drops its assumptions.

Trials in flight do not count: a first batch of any size keeps to the favourites.
"""
_SAMPLE = 2048
_FAVOURITES = 150
_MIDDLE_WEIGHT = 6.0
_SWITCH_WEIGHT = 6.0
_IRREGULAR_WEIGHT = 12.0
"""These weigh the model's first assumptions against chance, when favourites are drawn."""
_LEADERS_PER_PRIOR = 3
_MOST_PRIOR_LEADERS = 80
_MOST_TAKEN = 256
_ENOUGH_DISTANCE = 0.3
"""Starting trials are spread out only until they lie this share of the space's diagonal apart."""
_ENOUGH_PRIOR_DISTANCE = 1.0
"""The priors' picks are penalised within this distance of a trial. A knob's whole range is 1."""


def start_is_over(pool: CandidatePool) -> bool:
    """Whether a shape has enough results to fit a model to."""
    if pool.spent < _USUAL_TRIALS or len(pool.results) < MIN_SHAPE_TRIALS:
        return False
    passes_needed = 2 if len(pool.results) < _LONG_TRIALS else 1
    return pool.results.passed >= passes_needed


class Start:
    """Spreads the first trials out among the schedules that are most likely to be fast."""

    def __init__(self, model: Ensemble, rng: np.random.Generator, tuning: Tuning) -> None:
        self._model = model
        self._rng = rng
        self._tuning = tuning
        self._favourites_by_shape: dict[int, Rows] = {}

    def pick(self, pool: CandidatePool, random_rows: Rows) -> Proposal:
        """Propose a starting trial. `random_rows` are a sample of the proposable schedules."""
        # One random row joins the favourites, since all of those may be taken or excluded.
        rows = pool.proposable(np.concatenate([self.favourites(pool), random_rows[:1]]))
        enough_distance = _ENOUGH_DISTANCE
        if len(pool.results) >= _LONG_TRIALS:
            rows = random_rows
            enough_distance = math.inf
        manhattan, euclidean = self._distances_to_taken(pool, rows)
        if self._model.priors.useful:
            origin = Origin.PRIOR
            scores = self._prior_speeds(pool, rows) * np.minimum(manhattan, _ENOUGH_PRIOR_DISTANCE)
        else:
            # Of the rows that are far enough, the first wins, and favourites come best first.
            origin = Origin.START
            scores = np.minimum(euclidean, enough_distance)
        row = rows[np.argmax(scores)]
        return pool.propose(row, origin, build_limit_s=build_limit_s(pool, row))

    def _distances_to_taken(self, pool: CandidatePool, rows: Rows) -> tuple[Floats, Floats]:
        """Each row's Manhattan and Euclidean distance to the nearest schedule proposed so far.

        The Euclidean distance is a share of the space's diagonal.
        """
        parts = [pool.results.rows, pool.pending_rows, pool.deferred_rows]
        taken = np.concatenate([part[-_MOST_TAKEN:] for part in parts])
        encoding = self._model.features.encoding
        kinds = (Kind.POSITION, Kind.LABEL)
        points = encoding.matrix(rows, kinds)
        farthest = float(points.shape[1])
        manhattan = np.full(len(rows), farthest)
        euclidean = np.full(len(rows), farthest)
        for taken_point in encoding.matrix(taken, kinds):
            differences = points - taken_point
            manhattan = np.minimum(manhattan, np.abs(differences).sum(axis=1))
            euclidean = np.minimum(euclidean, np.sqrt((differences**2).mean(axis=1)))
        return manhattan, euclidean

    def _prior_speeds(self, pool: CandidatePool, rows: Rows) -> Floats:
        """The speeds that the priors predict: first their mean, then each prior's own in turn."""
        speeds = self._model.priors.speeds(pool, rows)
        prior_count = speeds.shape[1]
        turn = pool.spent % (prior_count + 1)
        if turn == 0:
            return np.asarray(speeds.mean(axis=1))
        return speeds[:, turn - 1]

    def favourites(self, pool: CandidatePool) -> Rows:
        """The schedules that look best before any trial, best first. They are drawn only once."""
        if pool.index not in self._favourites_by_shape:
            rows = pool.sample(self._rng, _SAMPLE)
            if self._model.priors.useful:
                ranked = self._rank_by_priors(pool, rows)
            else:
                ranked = self._rank_by_assumptions(rows)
            self._favourites_by_shape[pool.index] = ranked[:_FAVOURITES]
        return self._favourites_by_shape[pool.index]

    def _rank_by_priors(self, pool: CandidatePool, sample: Rows) -> Rows:
        """Rank `sample`, the priors' leaders and their neighbours by the priors' predictions."""
        priors = self._model.priors
        leaders = np.concatenate([prior.leaders(_LEADERS_PER_PRIOR) for prior in priors.useful])
        leaders = leaders[:_MOST_PRIOR_LEADERS]
        neighbours = pool.neighbours(leaders, self._rng)
        rows = pool.proposable(np.concatenate([sample, leaders, neighbours]))
        speeds = priors.speeds(pool, rows)
        preference = speeds.max(axis=1) + speeds.mean(axis=1)
        return rows[np.argsort(-preference)]

    def _rank_by_assumptions(self, rows: Rows) -> Rows:
        """Shuffle `rows`, leaning to powers of two, switches that are on, and ranges' middles.

        Whoever lists a range expects the answer inside it, and its ends are what fails or takes
        longest to build.
        """
        off_centre = self._model.knob_points.off_centre(rows)
        irregularity = self._model.features.encoding.irregularity(rows)
        switches_on = self._model.features.encoding.switches_on(rows)
        preference = self._rng.gumbel(size=len(rows))
        preference -= _MIDDLE_WEIGHT * self._tuning.middle * off_centre
        preference -= _IRREGULAR_WEIGHT * self._tuning.irregular * irregularity
        preference += _SWITCH_WEIGHT * self._tuning.switched_on * switches_on
        return rows[np.argsort(-preference)]
