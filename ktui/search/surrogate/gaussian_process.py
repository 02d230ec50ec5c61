"""Gaussian process regression, which gives what trees cannot: the uncertainty of a prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ktui.search.observations import Floats

_INITIAL_NOISE = 0.007
_NOISE_SPREAD = 0.6
_RELEVANCE_SPREAD = 0.8
"""A *spread* is the deviation of the normal prior on a hyperparameter's logarithm.

A few dozen trials overfit wider ones.
"""
_DISTANCE_FACTOR = 6
"""An input's squared distance is multiplied by its relevance and by this."""
_OFFSET_VARIANCE = 0.2
"""The variance of a constant that is added to all predictions."""
_VARIANCE_PRIOR_ROWS = 2
"""An estimate of the signal variance counts its prior value as this many results."""
_JITTER = 1e-3
_LEAST_VARIANCE = 1e-6
_OUTLIER_NOISE = 0.1
_OUTLIER_DEVIATIONS = 0.5
_FAILURE_NOISE = 0.15
_FAILURE_SHARE = 0.4
"""A failure moves the mean by only this share: the fastest schedule often lies next to a limit."""


class Trend(NamedTuple):
    """Some columns with a linear effect, whose slopes share a normal prior."""

    columns: int
    slope: float
    """The prior's mean."""
    sd: float
    """The prior's standard deviation at first. It is learnt from the results."""
    spread: float = 0.8
    """How far the results may move the logarithm of its variance."""


class Points(NamedTuple):
    """Schedules as the process sees them, with a row for each."""

    inputs: Floats
    """A column for each input of the kernel. Each spans about 1."""
    trends: Floats
    """The columns of each Trend."""

    def take(self, rows: slice) -> "Points":
        return Points(self.inputs[rows], self.trends[rows])


class Posterior:
    """The process's prediction for some candidates, which can take in new trials in flight."""

    def __init__(
        self,
        candidates: Points,
        mean: Floats,
        projections: Floats,
        noise: float,
        signal_variance: float,
    ) -> None:
        """`candidates` are scaled. `projections` are their whitened covariances with the trials."""
        self.mean = mean
        self._candidates = candidates
        self._projections = projections
        self._noise = noise
        self._signal_variance = signal_variance
        self._prior_variance = 1 + _OFFSET_VARIANCE + noise + _squared_lengths(candidates.trends)

    @property
    def deviation(self) -> Floats:
        """Each candidate's standard deviation."""
        unexplained = self._prior_variance - _squared_lengths(self._projections)
        return np.sqrt(self._signal_variance * np.maximum(unexplained, _LEAST_VARIANCE))

    def add_pending(self, index: int) -> None:
        """Shrink the deviation around the candidate at `index`, which is now in flight.

        This adds one row to the Cholesky factor, and so gives what solving afresh would.
        """
        chosen = self._candidates.take(slice(index, index + 1))
        prior_covariances = _covariance(self._candidates, chosen)[:, 0]
        covariances = prior_covariances - self._projections @ self._projections[index]
        own_variance = max(covariances[index], 0) + self._noise + _JITTER
        new_column = (covariances / np.sqrt(own_variance)).astype(np.float32)
        self._projections = np.column_stack([self._projections, new_column])


class _Adam:
    """The Adam optimiser, which scales each parameter's step by its recent gradients."""

    LEARNING_RATE = 0.25
    MEAN_RATE = 0.3
    SQUARE_RATE = 0.05
    DAMPING = 0.3

    def __init__(self, parameter_count: int) -> None:
        self._mean = np.zeros(parameter_count)
        self._mean_square = np.zeros(parameter_count)
        self._steps = 0

    def step(self, gradient: Floats) -> Floats:
        """The change of the parameters that leads up `gradient`."""
        self._steps += 1
        self._mean += self.MEAN_RATE * (gradient - self._mean)
        self._mean_square += self.SQUARE_RATE * (gradient**2 - self._mean_square)
        bias_correction = 1 - (1 - self.SQUARE_RATE) ** self._steps
        root_mean_square = np.sqrt(self._mean_square / bias_correction)
        return np.asarray(self.LEARNING_RATE * self._mean / (root_mean_square + self.DAMPING))


class GaussianProcess:
    """A Matérn 3/2 kernel with a length scale for each input, plus linear trends and noise.

    The hyperparameters are each input's relevance, each trend's variance, and the noise variance.
    """

    def __init__(self, relevances: Sequence[float], trends: Sequence[Trend]) -> None:
        """`relevances` has each input's initial relevance: 1 / its length scale squared."""
        self._input_count = len(relevances)
        self._trend_count = len(trends)
        column_counts = [trend.columns for trend in trends]
        self._trend_of_column = np.repeat(np.arange(len(trends)), column_counts)
        self._slopes = np.repeat([trend.slope for trend in trends], column_counts)

        trend_variances = [trend.sd**2 for trend in trends]
        initial = np.array([*relevances, *trend_variances, _INITIAL_NOISE])
        self._log_prior_mean = np.log(initial + 1e-12)
        input_spreads = [_RELEVANCE_SPREAD] * len(relevances)
        trend_spreads = [trend.spread for trend in trends]
        self._log_prior_sd = np.array([*input_spreads, *trend_spreads, _NOISE_SPREAD])
        self._log_hyperparameters = self._log_prior_mean.copy()
        self._optimiser = _Adam(len(initial))

    def fit_hyperparameters(self, points: Points, values: Floats, steps: int) -> None:
        """Move the hyperparameters some `steps` towards the most probable, given `values`."""
        residuals = values - points.trends @ self._slopes
        for _ in range(steps):
            gradient = self._likelihood_gradient(points, residuals)
            gradient -= (self._log_hyperparameters - self._log_prior_mean) / self._log_prior_sd**2
            self._log_hyperparameters += self._optimiser.step(gradient)

    def _likelihood_gradient(self, points: Points, residuals: Floats) -> Floats:
        """The gradient of the log marginal likelihood, by the hyperparameters' logarithms.

        The signal variance is taken at its most likely value. `by_x` is the gradient by x.
        """
        inputs, trends = self._scaled(points)
        distances = _distances(inputs, inputs)
        decay = np.exp(-distances)
        covariance = (1 + distances) * decay + trends @ trends.T + _OFFSET_VARIANCE
        whitener = _inverse_cholesky(covariance, self._noise)
        precision = whitener.T @ whitener
        weights = precision @ residuals
        signal_variance = _signal_variance(float(residuals @ weights), len(residuals))
        by_covariance = (np.outer(weights, weights) / signal_variance - precision) / 2

        # A relevance scales the squared differences (a - b)^2, here expanded to save memory.
        pair_weights = by_covariance * decay
        cross_terms = (inputs * (pair_weights @ inputs)).sum(axis=0)
        square_terms = pair_weights.sum(axis=1) @ inputs**2
        by_relevances = cross_terms - square_terms
        by_trend_columns = (trends * (by_covariance @ trends)).sum(axis=0)
        by_trends = np.bincount(self._trend_of_column, by_trend_columns, self._trend_count)
        by_noise = np.trace(by_covariance) * self._noise
        return np.concatenate([by_relevances, by_trends, [by_noise]])

    def predict(
        self, points: Points, values: Floats, passed: int, own_passed: int, pending: int
    ) -> Posterior:
        """The posterior at the candidates.

        `points` holds, in this order:
        - `passed` results that passed, of which the last `own_passed` are of the candidates' shape;
        - the failures, which with those results have `values`;
        - `pending` trials, which leave the mean as it is but shrink the deviation around them, and
          so spread a batch out;
        - the candidates.
        """
        results = len(values)
        known = results + pending
        scaled = self._scaled(points)
        prior_mean = points.trends @ self._slopes
        residuals = values - prior_mean[:results]

        trials = scaled.take(slice(known))
        covariance = _covariance(trials, trials)
        noise = np.full(known, self._noise)
        noise[passed:results] += _FAILURE_NOISE
        shortfalls = _shortfalls(covariance[:results, :results], noise[:results], residuals)
        noise[:results] += _OUTLIER_NOISE * shortfalls**2
        whitener = _inverse_cholesky(covariance, noise)
        whitened = whitener[:results, :results] @ residuals
        signal_variance = _own_signal_variance(whitened[:passed], own_passed)
        whitened[passed:] *= _FAILURE_SHARE

        # Single precision halves the time of the one large product, and suffices for a ranking.
        single = Points(scaled.inputs.astype(np.float32), scaled.trends.astype(np.float32))
        cross_covariance = _covariance(single, single.take(slice(known)))[known:]
        projections = cross_covariance @ whitener.T.astype(np.float32)
        mean = prior_mean[known:] + projections[:, :results] @ whitened.astype(np.float32)
        candidates = scaled.take(slice(known, None))
        return Posterior(candidates, mean, projections, self._noise, signal_variance)

    @property
    def _noise(self) -> float:
        """The noise variance, as a share of the signal variance."""
        return float(np.exp(self._log_hyperparameters)[-1])

    def _scaled(self, points: Points) -> Points:
        """`points`, scaled so that the kernel needs only their distances and dot products."""
        hyperparameters = np.exp(self._log_hyperparameters)
        relevances = hyperparameters[: self._input_count]
        trend_variances = hyperparameters[self._input_count : -1]
        input_scales = np.sqrt(_DISTANCE_FACTOR * relevances)
        trend_scales = np.sqrt(trend_variances)[self._trend_of_column]
        return Points(points.inputs * input_scales, points.trends * trend_scales)


def _signal_variance(sum_of_squares: float, count: int, prior_value: float = 1.0) -> float:
    """Estimate the signal variance from `count` whitened residuals, leaning to `prior_value`."""
    prior_squares = _VARIANCE_PRIOR_ROWS * prior_value
    return (sum_of_squares + prior_squares) / (count + _VARIANCE_PRIOR_ROWS)


def _own_signal_variance(whitened: Floats, own_count: int) -> float:
    """The signal variance of the shape that the last `own_count` whitened residuals belong to.

    It leans to that of all shapes, which decides while the shape has few results.
    """
    pooled = _signal_variance(np.sum(whitened**2), len(whitened))
    own = whitened[len(whitened) - own_count :]
    return _signal_variance(float(own @ own), own_count, pooled)


def _shortfalls(covariance: Floats, noise: Floats, residuals: Floats) -> Floats:
    """By how many deviations, beyond a half, each result is worse than the others predict.

    Such a result is usually a cliff, as where registers spill, and should not keep the search from
    its neighbours.
    """
    whitener = _inverse_cholesky(covariance, noise)
    whitened = whitener @ residuals
    # The closed form of leave-one-out errors, each in units of its predicted deviation.
    weights = whitener.T @ whitened
    precisions = (whitener**2).sum(axis=0)
    errors = weights / np.sqrt(precisions * np.mean(whitened**2) + 1e-12)
    return np.asarray(np.maximum(-errors - _OUTLIER_DEVIATIONS, 0))


def _covariance(points: Points, others: Points) -> Floats:
    """The covariance of each of the scaled `points` with each of the scaled `others`.

    The matrix is large, so it is computed in place.
    """
    distances = _distances(points.inputs, others.inputs)
    covariance: Floats = np.exp(-distances)
    distances += 1
    covariance *= distances
    covariance += points.trends @ others.trends.T
    covariance += _OFFSET_VARIANCE
    return covariance


def _distances(points: Floats, others: Floats) -> Floats:
    """The Euclidean distance of each of `points` to each of `others`, by one matrix product."""
    squares: Floats = points @ (-2 * others.T)
    squares += _squared_lengths(points)[:, None]
    squares += _squared_lengths(others)
    np.maximum(squares, 0, out=squares)
    return np.sqrt(squares, out=squares)


def _squared_lengths(rows: Floats) -> Floats:
    lengths: Floats = np.einsum("ij,ij->i", rows, rows)
    return lengths


def _inverse_cholesky(covariance: Floats, noise: Floats | float) -> Floats:
    """The inverse of the Cholesky factor of `covariance` with `noise` added to its diagonal.

    Multiplying residuals by it *whitens* them: it makes them independent, with equal variances.
    """
    from scipy.linalg import lapack  # Slow to import, and the first proposals do not need it.

    noisy = covariance.copy()
    noisy[np.diag_indices_from(noisy)] += noise + _JITTER
    factor, error_code = lapack.dpotrf(noisy, lower=True, clean=True)
    if error_code:
        raise np.linalg.LinAlgError("the covariance is not positive definite")
    inverse, _ = lapack.dtrtri(factor, lower=True)
    return np.asarray(inverse)
