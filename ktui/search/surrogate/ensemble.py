"""The guided search's surrogate model: it blends boosted trees, a Gaussian process and the priors' predictions."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ktui.core.expression import parse
from ktui.core.search_protocol import SearchSpec
from ktui.core.space.space import Rows
from ktui.search.candidate_pool import CandidatePool
from ktui.search.observations import Floats, row_keys
from ktui.search.surrogate.features import Features, feature_spec, field_values
from ktui.search.surrogate.gaussian_process import GaussianProcess
from ktui.search.surrogate.gbdt import ONLINE, Trees
from ktui.search.surrogate.transfer import PriorModel

MIN_SHAPE_TRIALS = 3
"""Results that a shape needs before it trains the others' model: until then its best is a poor reference."""
_GP_ROWS = 256
_TREE_ROWS = 2000
_ROWS_PER_SHAPE = 8
"""The fewest training rows worth taking from a shape. With too many shapes, only the most similar are used."""
_MAX_PENDING = 64
_MAX_CACHED_PREDICTIONS = 200_000
_TREE_SHARE = 0.3
_IRREGULAR_PENALTY = 0.3
"""The merit, in standard deviations, that a size which is no power of two is at first assumed to lose."""
_IRREGULAR_SD = 0.1
_PRIOR_SLOPE = 0.4
_PRIOR_SD = 0.5
_CONTEXT_RELEVANCE = 2.0
_PRIOR_RELEVANCE = 0.5
_KNOB_RELEVANCE = {"position": 0.7, "alignment": 0.2, "label": 0.25}
"""The Gaussian process's initial relevance (1 / length scale squared) for each kind of knob column."""

_RowsByShape = list[tuple[CandidatePool, Rows]]


class Forecast(NamedTuple):
    """Predictions relative to the shape's best so far: `mean` and `deviation` of merit, and `speed` as a ratio."""

    mean: Floats
    deviation: Floats
    speed: Floats


def merit(speeds: Floats) -> Floats:
    """The models' target: standardised speed, plus a rank term that separates the fastest however close they are."""
    ordered = np.sort(speeds)
    ranks = (np.searchsorted(ordered, speeds, "left") + np.searchsorted(ordered, speeds, "right")) / (2 * len(speeds))
    return _standardised(_standardised(speeds) + _standardised(-np.log1p(-ranks)))


def _standardised(values: Floats) -> Floats:
    return (values - float(values.mean())) / float(values.std() + 1e-9)


class Ensemble:
    def __init__(self, spec: SearchSpec, pools: Sequence[CandidatePool], rng: np.random.Generator) -> None:
        self._spec, self._pools, self._rng = spec, pools, rng
        shapes = [pool.shape.fields for pool in pools]
        knobs = pools[0].space.knobs
        for feature in spec.features:
            parse(feature).check_names([*knobs, *(name for shape in shapes for name in shape)], "feature")
        self.features = Features(feature_spec(spec, knobs, field_values(shapes)))
        self.encoding = self.features.encoding
        self._shape_points = np.nan_to_num([self.features.shape_point(shape) for shape in shapes])
        self._all_priors = [PriorModel(prior, spec, shapes) for prior in spec.priors]
        self._prior_cache: list[dict[bytes, Floats]] = [{} for _ in pools]
        self._gp: GaussianProcess | None = None
        self._trees: Trees | None = None
        self._tree_scale = (np.zeros(1), np.zeros(1))
        self._trees_version = self._gp_version = 0

    @property
    def priors(self) -> list[PriorModel]:
        return [prior for prior in self._all_priors if prior.useful]

    def prior_predictions(self, pool: CandidatePool, rows: Rows) -> Floats:
        """The speed that each useful prior predicts for each row. Priors never change, so this is cached."""
        priors, known = self.priors, self._prior_cache[pool.index]
        if not priors or not len(rows):
            return np.empty((len(rows), len(priors)))
        if len(known) * len(self._pools) > _MAX_CACHED_PREDICTIONS:
            known.clear()
        keys = row_keys(rows)
        if new := [at for at, key in enumerate(keys) if key not in known]:
            predicted = np.column_stack([prior.predict(rows[new], pool.shape.fields) for prior in priors])
            known.update(zip((keys[at] for at in new), predicted, strict=True))
        return np.array([known[key] for key in keys])

    def similar_shapes(self, focus: CandidatePool, count: int) -> list[CandidatePool]:
        """Up to `count` shapes that have results to train on, the most like `focus` first. It may be among them."""
        distances = np.abs(self._shape_points - self._shape_points[focus.index]).sum(axis=1)
        distances[focus.index] = -1
        nearest = (self._pools[at] for at in np.argsort(distances, kind="stable"))
        usable = (p for p in nearest if (p is focus or len(p.results) >= MIN_SHAPE_TRIALS) and p.results.passed)
        return list(islice(usable, count))

    def predict(self, pool: CandidatePool, rows: Rows) -> Forecast:
        version = sum(each.results.version for each in self._pools)
        training, speeds = self._training_rows(pool, _GP_ROWS)
        target = merit(speeds)
        pending = pool.pending_rows[-_MAX_PENDING:]
        inputs, trends = self._gp_inputs([*training, (pool, pending), (pool, rows)], len(target))
        if self._gp is None:
            self._gp = GaussianProcess(self._initial_relevances(inputs.shape[1]), *self._slope_prior())
        known = slice(len(target))
        if version - self._gp_version >= max(version // 25, 1):
            self._gp.fit_hyperparameters(inputs[known], trends[known], target, steps=4)
            self._gp_version = version
        own = sum(len(own_rows) for source, own_rows in training if source is pool)
        mean, deviation = self._gp.predict(inputs, trends, target, own, len(pending))
        if self._trees is None or version - self._trees_version >= min(max(version // 25, 3), 100):
            self._trees, self._trees_version = self._fit_trees(pool), version
        # The trees train on more results than the Gaussian process, so their merit is converted by way of speed.
        order = np.argsort(speeds)
        by_trees = self._trees.predict(self._columns(pool, rows))
        by_trees = np.interp(np.interp(by_trees, *self._tree_scale), speeds[order], target[order])
        mean += _TREE_SHARE * (by_trees - mean)
        return Forecast(mean - target.max(), deviation, np.interp(mean, target[order], speeds[order]))

    def _fit_trees(self, pool: CandidatePool) -> Trees:
        training, speeds = self._training_rows(pool, _TREE_ROWS)
        target, order = merit(speeds), np.argsort(speeds)
        self._tree_scale = (target[order], speeds[order])
        matrix = np.concatenate([self._columns(source, rows) for source, rows in training])
        return Trees.fit(matrix, target, ONLINE, int(self._rng.integers(2**31)))

    def _columns(self, pool: CandidatePool, rows: Rows) -> Floats:
        matrix = self.features.matrix(rows, pool.shape.fields, self._spec.units)
        return np.column_stack([matrix, self.prior_predictions(pool, rows)])

    def _training_rows(self, focus: CandidatePool, limit: int) -> tuple[_RowsByShape, Floats]:
        """About `limit` rows to train on, and their speeds. Half are reserved for `focus`, whose rows come last."""
        sources = self.similar_shapes(focus, limit // _ROWS_PER_SHAPE) or [focus]
        sources.sort(key=lambda pool: (pool is not focus, len(pool.results)))
        others = sum(len(pool.results) for pool in sources if pool is not focus)
        rows, speeds = [], []
        for at, source in enumerate(sources):
            share = max(limit // 2, limit - others) if source is focus else limit // (len(sources) - at)
            if share > 0:
                indices = source.results.training_subset(share, self._rng)
                rows.append((source, source.results.rows[indices]))
                speeds.append(source.results.speeds[indices])
                limit -= len(indices)
        return rows[::-1], np.concatenate(speeds[::-1])

    def _gp_inputs(self, parts: _RowsByShape, known: int) -> tuple[Floats, Floats]:
        """The Gaussian process's inputs for the rows, and the columns of its linear trend."""
        rows = np.concatenate([rows for _, rows in parts])
        context = np.concatenate([self.features.context(rows, pool.shape.fields) for pool, rows in parts])
        context = np.nan_to_num(context, posinf=0, neginf=0)
        by_priors = np.concatenate([self.prior_predictions(pool, rows) for pool, rows in parts])
        mean_prior = by_priors.mean(axis=1, keepdims=True) if by_priors.shape[1] else by_priors
        inputs = np.column_stack(
            [self.encoding.matrix(rows), (context - context[0]) / (np.ptp(context, axis=0) + 1e-9), mean_prior]
        )
        trends = np.column_stack([self.encoding.irregularity(rows), by_priors / (by_priors.std(axis=0) + 1e-9)])
        return inputs, trends - trends[:known].mean(axis=0)

    def _initial_relevances(self, width: int) -> list[float]:
        knobs = [_KNOB_RELEVANCE[column.kind] for column in self.encoding.columns]
        priors = [_PRIOR_RELEVANCE] if self.priors else []
        return knobs + [_CONTEXT_RELEVANCE] * (width - len(knobs) - len(priors)) + priors

    def _slope_prior(self) -> tuple[list[float], list[float]]:
        """The prior mean and standard deviation of each trend's slope. The results can overrule a misleading prior."""
        count = len(self.priors)
        slopes = [-_IRREGULAR_PENALTY] + [_PRIOR_SLOPE / max(count, 1)] * count
        return slopes, [_IRREGULAR_SD] + [_PRIOR_SD / max(count, 1)] * count
