"""The guided search's model: it combines a Gaussian process, boosted trees and the priors."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ktui.core.expression import parse
from ktui.core.search_protocol import REPORTS, SearchSpec
from ktui.core.space.space import Rows
from ktui.search.candidate_pool import CandidatePool
from ktui.search.observations import Floats, Indices
from ktui.search.surrogate.features import Features, feature_spec, field_values
from ktui.search.surrogate.fitness import FitnessScale, fitness
from ktui.search.surrogate.gaussian_process import GaussianProcess, Points, Posterior, Trend
from ktui.search.surrogate.gbdt import ONLINE, Trees, import_in_background
from ktui.search.surrogate.knob_points import KnobPoints
from ktui.search.surrogate.priors import Priors
from ktui.search.surrogate.regressions import predict_log_costs, predict_reports
from ktui.search.surrogate.training_set import TrainingSet, training_set
from ktui.search.tuning import Tuning

MIN_SHAPE_TRIALS = 3
"""The results that a shape needs before others learn from it. Its best says little till then."""
_PROCESS_ROWS = 256
_TREE_ROWS = 2000
_IMPORT_TREES_FROM = 13
"""With this many results the trees will soon be needed. A shorter search is spared their import."""
_ROWS_PER_SHAPE = 8
"""The fewest training rows worth taking from a shape. Of too many shapes, the nearest are used."""
_MAX_UNFINISHED = 64
_TREE_SHARE = 0.3
"""The trees' share of the expected fitness, where they know more than the Gaussian process."""
_PRIOR_SLOPE = 0.4
_PRIOR_SLOPE_SD = 0.5
_PRIOR_RELEVANCE = 0.5
_CONTEXT_RELEVANCE = 2.0
_SHARED_STEPS = 0.45
"""Steps over products of sizes start this much smaller with several shapes.

Each shape then has few trials, which would otherwise go on exploring the steps.
"""
_HYPERPARAMETER_STEPS = 2
_COST_LEADERS = 3


class Forecast(NamedTuple):
    """The model's predictions, with a value for each candidate in each array."""

    mean: Floats
    """The expected fitness, less that of the shape's best so far."""
    posterior: Posterior
    """The Gaussian process's own prediction. Its deviation serves as that of `mean`."""
    by_trees: Floats | None
    """The fitness that the trees alone predict, if they were asked."""
    speed: Floats
    """The expected speed, relative to the shape's best so far."""
    log_cost: Floats
    """The logarithm of the trial's expected cost over that of a cheap trial; never below 0."""


class _FittedTrees(NamedTuple):
    trees: Trees
    scale: FitnessScale
    """That of the results which the trees were fitted to."""
    version: int
    """How many results had been recorded by then."""


class Ensemble:
    """Predicts the fitness and cost of untried schedules, from the results in all the pools.

    Raises InputError for a prior or feature that does not fit.
    """

    def __init__(
        self,
        spec: SearchSpec,
        pools: Sequence[CandidatePool],
        rng: np.random.Generator,
        tuning: Tuning,
    ) -> None:
        self._units = spec.units
        self._pools = pools
        self._rng = rng
        self._tuning = tuning
        shapes = [pool.shape.fields for pool in pools]
        knobs = pools[0].space.knobs
        known_names = list(knobs)
        for shape in shapes:
            known_names += shape
        for feature in spec.features:
            parse(feature).check_names(known_names, "feature")
        self.features = Features(feature_spec(spec, knobs, field_values(shapes)))
        self.priors = Priors(spec, pools)
        self._shape_points = np.nan_to_num([self.features.shape_point(shape) for shape in shapes])
        self._process_version = 0
        self._fitted_trees: _FittedTrees | None = None

    @cached_property
    def knob_points(self) -> KnobPoints:
        """Made on first use, since it samples the space, which other strategies do not need."""
        tuning = self._tuning
        if len(self._pools) > 1:
            tuning = tuning._replace(step_sd=_SHARED_STEPS * tuning.step_sd)
        return KnobPoints(self.features.encoding, self._pools[0].space, tuning)

    def similar_shapes(self, focus: CandidatePool, count: int) -> list[CandidatePool]:
        """Up to `count` shapes with results to train on: `focus`, then those most like it."""
        distances = np.abs(self._shape_points - self._shape_points[focus.index]).sum(axis=1)
        distances[focus.index] = -1
        similar: list[CandidatePool] = []
        for index in np.argsort(distances, kind="stable"):
            pool = self._pools[index]
            has_enough = pool is focus or len(pool.results) >= MIN_SHAPE_TRIALS
            if has_enough and pool.results.passed:
                similar.append(pool)
            if len(similar) == count:
                break
        return similar

    def predict(self, pool: CandidatePool, candidates: Rows, with_trees: bool) -> Forecast:
        """Forecast `candidates` on one shape. `with_trees` asks for the trees' own prediction."""
        training = self._training_set(pool, _PROCESS_ROWS)
        target = fitness(training.speeds, self._tuning)
        scale = FitnessScale(training.speeds, target)

        # A deferred build is like a trial in flight: no result, and no reason to explore there.
        unfinished = np.concatenate(
            [pool.deferred_rows[-_MAX_UNFINISHED:], pool.pending_rows[-_MAX_UNFINISHED:]]
        )
        rows = np.concatenate([training.rows, unfinished, candidates])
        shapes = np.full(len(rows), pool.index)
        shapes[: len(training.rows)] = training.shapes
        encoded = self.features.encoding.matrix(rows)
        context = self._context(shapes, rows)
        points = self._points(training, shapes, rows, encoded, context)

        self._refit_process(points, target, training.passed)
        own_passed = np.count_nonzero(training.shapes[: training.passed] == pool.index)
        posterior = self._process.predict(
            points, target, training.passed, int(own_passed), len(unfinished)
        )

        if self._version >= _IMPORT_TREES_FROM:
            import_in_background()
        mean = posterior.mean
        by_trees = None
        trees_know_more = self._trees_know_more(pool, training)
        if with_trees or trees_know_more:
            # The trees have a training set of their own, so their fitness is converted via speed.
            by_trees = scale.to_fitness(self._tree_speeds(pool, candidates, training))
            if trees_know_more:
                mean = mean + _TREE_SHARE * (by_trees - mean)

        cost_inputs = np.column_stack([self.knob_points.coordinates(encoded), context])
        log_cost = _log_costs(pool, training, cost_inputs, len(candidates))
        return Forecast(mean - target.max(), posterior, by_trees, scale.to_speed(mean), log_cost)

    def _training_set(self, focus: CandidatePool, limit: int) -> TrainingSet:
        """About `limit` results to train on. The failures of `focus` count even before a pass."""
        similar = self.similar_shapes(focus, limit // _ROWS_PER_SHAPE)
        others = [pool for pool in similar if pool is not focus]
        return training_set(focus, others, limit, self._rng)

    @property
    def _version(self) -> int:
        """How many results have been recorded, on all shapes."""
        return sum(pool.results.version for pool in self._pools)

    def _by_shape(self, shapes: Indices, rows: Rows) -> Iterator[tuple[CandidatePool, Rows]]:
        """Cut `rows` into runs that belong to one shape. `shapes` has each row's shape index."""
        starts = np.flatnonzero(np.diff(shapes, prepend=-1))
        for start, run in zip(starts, np.split(rows, starts[1:]), strict=True):
            yield self._pools[shapes[start]], run

    def _context(self, shapes: Indices, rows: Rows) -> Floats:
        """Each row's shape fields and user's features, scaled so that each column spans 1."""
        parts = [
            self.features.context(run, pool.shape.fields)
            for pool, run in self._by_shape(shapes, rows)
        ]
        context = np.concatenate(parts)
        context = np.where(np.isfinite(context), context, 0)
        return np.asarray((context - context[0]) / (np.ptp(context, axis=0) + 1e-9))

    def _reports(self, training: TrainingSet, encoded: Floats) -> Floats:
        """What the compiler is expected to report for some encoded schedules."""
        if self._tuning.report_relevance == 0 or np.isnan(training.reports).all():
            return np.zeros((len(encoded), len(REPORTS)))
        known = self.knob_points.coordinates(self.features.encoding.matrix(training.rows))
        return predict_reports(known, training.reports, self.knob_points.coordinates(encoded))

    @cached_property
    def _process(self) -> GaussianProcess:
        """The Gaussian process, with its inputs and trends in the same order as in `_points`."""
        relevances = list(self.knob_points.relevances)
        relevances += [_CONTEXT_RELEVANCE] * self.features.context_width
        relevances += [self._tuning.report_relevance] * len(REPORTS)
        prior_count = len(self.priors.useful)
        if prior_count:
            relevances.append(_PRIOR_RELEVANCE)
        divisor = max(prior_count, 1)
        prior_trend = Trend(prior_count, _PRIOR_SLOPE / divisor, _PRIOR_SLOPE_SD / divisor)
        return GaussianProcess(relevances, [*self.knob_points.trends, prior_trend])

    def _points(
        self, training: TrainingSet, shapes: Indices, rows: Rows, encoded: Floats, context: Floats
    ) -> Points:
        """`rows`, which start with those of `training`, as the Gaussian process sees them."""
        knobs = self.knob_points.points(rows, encoded)
        by_priors = np.concatenate(
            [self.priors.speeds(pool, run) for pool, run in self._by_shape(shapes, rows)]
        )
        inputs = [knobs.inputs, context, self._reports(training, encoded)]
        if self.priors.useful:
            inputs.append(by_priors.mean(axis=1, keepdims=True))
        prior_trends = by_priors / (by_priors.std(axis=0) + 1e-9)
        trends = np.column_stack([knobs.trends, prior_trends])
        centred_trends = trends - trends[: training.passed].mean(axis=0)
        return Points(np.column_stack(inputs), centred_trends)

    def _refit_process(self, points: Points, target: Floats, passed: int) -> None:
        """Improve the process's hyperparameters, once a fifteenth of the results are new."""
        version = self._version
        if version - self._process_version >= max(version // 15, 1):
            passed_points = points.take(slice(passed))
            self._process.fit_hyperparameters(passed_points, target[:passed], _HYPERPARAMETER_STEPS)
            self._process_version = version

    def _trees_know_more(self, pool: CandidatePool, training: TrainingSet) -> bool:
        """Whether there are several shapes, or more results than the Gaussian process takes."""
        if self._tuning.tree_weight == 0:
            return False
        return len(self._pools) > 1 or len(pool.results) > len(training.rows)

    def _tree_speeds(self, pool: CandidatePool, rows: Rows, reported: TrainingSet) -> Floats:
        """The relative speeds that the trees predict for `rows` on one shape.

        The compiler's figures, which are among the trees' features, are predicted from `reported`.
        """
        fitted = self._fitted_trees
        if fitted is None or self._is_stale(fitted):
            fitted = self._fit_trees(pool, reported)
            self._fitted_trees = fitted
        matrix = self._tree_matrix(np.full(len(rows), pool.index), rows, reported)
        return fitted.scale.to_speed(fitted.trees.predict(matrix))

    def _is_stale(self, fitted: _FittedTrees) -> bool:
        """Trees are fitted again once 4% of the results are new: at least 3, and at most 100."""
        version = self._version
        new_results_needed = min(max(version // 25, 3), 100)
        return version - fitted.version >= new_results_needed

    def _fit_trees(self, focus: CandidatePool, reported: TrainingSet) -> _FittedTrees:
        training = self._training_set(focus, _TREE_ROWS)
        target = fitness(training.speeds, self._tuning)
        matrix = self._tree_matrix(training.shapes, training.rows, reported)
        trees = Trees.fit(matrix, target, ONLINE, seed=int(self._rng.integers(2**31)))
        return _FittedTrees(trees, FitnessScale(training.speeds, target), self._version)

    def _tree_matrix(self, shapes: Indices, rows: Rows, reported: TrainingSet) -> Floats:
        """The trees' columns: features, priors' predictions, size products and compiler figures."""
        parts = []
        for pool, run in self._by_shape(shapes, rows):
            features = self.features.matrix(run, pool.shape.fields, self._units)
            parts.append(np.column_stack([features, self.priors.speeds(pool, run)]))
        products = self.knob_points.products.octaves(rows)
        reports = self._reports(reported, self.features.encoding.matrix(rows))
        return np.column_stack([np.concatenate(parts), products, reports])


def _log_costs(
    pool: CandidatePool, training: TrainingSet, inputs: Floats, candidate_count: int
) -> Floats:
    """The candidates' `Forecast.log_cost`.

    `inputs` has rows for `training`, the deferred builds, the trials in flight and the candidates.
    """
    # A build that was deferred is expected to take as long again.
    deferred_costs_s = [2 * build.spent_s for build in pool.deferred.values()]
    costs_s = np.concatenate([training.costs_s, deferred_costs_s[-_MAX_UNFINISHED:]])
    leaders_costs_s = pool.results.costs_s[pool.results.fastest(_COST_LEADERS)]
    known = inputs[: len(costs_s)]
    wanted = inputs[len(inputs) - candidate_count :]
    return predict_log_costs(known, costs_s, wanted, leaders_costs_s)
