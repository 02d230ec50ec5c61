"""A Gaussian process, for what trees lack: a measure of how little is known about a schedule."""

import numpy as np

from ktui.search.ledger import Floats

_TYPICAL_WEIGHT = 0.5
_TYPICAL_NOISE = 0.01
_LOG_SPREAD = 0.6
"""How far the logarithm of a weight is expected to stray. A few dozen trials overfit anything looser."""
_STEP = 0.25


class Process:
    """The covariance is exp(-weighted Manhattan distance): rough, like run times, which jump between neighbours.

    Columns lie between 0 and 1, and the target has a mean of 0.
    """

    def __init__(self, width: int) -> None:
        self._typical = np.log([*[_TYPICAL_WEIGHT] * width, _TYPICAL_NOISE])
        self._logs = self._typical.copy()
        self._momentum = np.zeros(width + 1)
        self._energy = np.zeros(width + 1)
        self._steps = 0

    def adapt(self, points: Floats, target: Floats, steps: int) -> None:
        """Move the weights and the noise toward their most probable values, by Adam from where they last were."""
        count = len(points)
        columns = np.ascontiguousarray(points.T, np.float32)
        gaps = np.abs(columns[:, :, None] - columns[:, None, :]).reshape(len(columns), count * count)
        for _ in range(steps):
            weights, noise = np.exp(self._logs[:-1]), np.exp(self._logs[-1])
            covariance = np.exp(-(weights.astype(np.float32) @ gaps).reshape(count, count), dtype=float)
            whitener = _whitener(covariance, noise)
            precision = whitener.T @ whitener
            pull = precision @ target
            misfit = (np.outer(pull, pull) / max(target @ pull / count, 1e-6) - precision) / 2
            by_weight = -(gaps @ (misfit * covariance).astype(np.float32).ravel()) * weights
            slope = np.append(by_weight, np.trace(misfit) * noise) - (self._logs - self._typical) / _LOG_SPREAD**2
            self._steps += 1
            self._momentum += 0.3 * (slope - self._momentum)
            self._energy += 0.05 * (slope**2 - self._energy)
            self._logs += _STEP * self._momentum / (np.sqrt(self._energy / (1 - 0.95**self._steps)) + 0.3)

    def predict(self, points: Floats, target: Floats, pending: Floats, queries: Floats) -> tuple[Floats, Floats]:
        """The mean and standard deviation at `queries`. Trials in flight leave the mean and shrink the deviation."""
        from scipy.spatial.distance import cdist

        weights, count = np.exp(self._logs[:-1]), len(points)
        known = np.concatenate([points, pending]) * weights
        whitener = _whitener(np.exp(-cdist(known, known, "cityblock")), np.exp(self._logs[-1]))
        white = whitener[:count, :count] @ target
        nearness = np.exp(-cdist(queries * weights, known, "cityblock"), dtype=np.float32)
        explained = nearness @ whitener.T.astype(np.float32)
        unexplained = np.maximum(1 - np.einsum("ij,ij->i", explained, explained), 1e-6)
        return explained[:, :count] @ white, np.sqrt(max(white @ white / count, 1e-6) * unexplained.astype(float))


def expected_improvement(mean: Floats, deviation: Floats, best: float) -> Floats:
    from scipy.special import ndtr

    z = (mean - best) / deviation
    gain: Floats = deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
    return gain


def _whitener(covariance: Floats, noise: float) -> Floats:
    """The inverse of the Cholesky factor."""
    from scipy.linalg import cholesky, lapack

    factor = cholesky(covariance + (noise + 1e-5) * np.eye(len(covariance)), lower=True)
    inverse: Floats = lapack.dtrtri(factor, lower=True)[0]
    return inverse
