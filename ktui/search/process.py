"""A Gaussian process, for what trees lack: a measure of how little is known about a schedule."""

from collections.abc import Sequence

import numpy as np

from ktui.search.ledger import Floats

_TYPICAL_NOISE = 0.01
_LOG_SPREAD = 0.6
"""How far the logarithm of a weight is expected to stray. A few dozen trials overfit anything looser."""
_STEP = 0.25


class Process:
    """The covariance is exp(-weighted Manhattan distance): rough, like run times, which jump between neighbours.

    Places span about 1 on each axis. Beneath the process lie straight lines along `trends`, whose slopes start at
    `slopes` and follow the results as far as `spreads` lets them. Trends and target have a mean of 0.
    """

    def __init__(self, weights: Sequence[float], slopes: Sequence[float], spreads: Sequence[float]) -> None:
        self._slopes, self._spreads = np.array(slopes), np.array(spreads)
        self._typical = np.log([*weights, _TYPICAL_NOISE])
        self._logs = self._typical.copy()
        self._momentum = np.zeros(len(self._logs))
        self._energy = np.zeros(len(self._logs))
        self._steps = 0

    def adapt(self, places: Floats, trends: Floats, target: Floats, steps: int) -> None:
        """Move the weights and the noise toward their most probable values, by Adam from where they last were."""
        count = len(target)
        residual, lines = target - trends @ self._slopes, trends * self._spreads
        columns = np.ascontiguousarray(places.T, np.float32)
        gaps = np.abs(columns[:, :, None] - columns[:, None, :]).reshape(len(columns), count * count)
        for _ in range(steps):
            weights, noise = np.exp(self._logs[:-1]), np.exp(self._logs[-1])
            nearness = np.exp(-(weights.astype(np.float32) @ gaps).reshape(count, count), dtype=float)
            whitener = _whitener(nearness + lines @ lines.T, noise)
            precision = whitener.T @ whitener
            pull = precision @ residual
            misfit = (np.outer(pull, pull) / max(residual @ pull / count, 1e-6) - precision) / 2
            by_weight = -(gaps @ (misfit * nearness).astype(np.float32).ravel()) * weights
            slope = np.append(by_weight, np.trace(misfit) * noise) - (self._logs - self._typical) / _LOG_SPREAD**2
            self._steps += 1
            self._momentum += 0.3 * (slope - self._momentum)
            self._energy += 0.05 * (slope**2 - self._energy)
            self._logs += _STEP * self._momentum / (np.sqrt(self._energy / (1 - 0.95**self._steps)) + 0.3)

    def predict(self, places: Floats, trends: Floats, target: Floats, pending: int) -> tuple[Floats, Floats]:
        """The mean and standard deviation of the rows that follow those with a target and `pending` more.

        Trials in flight leave the mean as it is and shrink the deviation around them, which spreads a batch out.
        """
        from scipy.spatial.distance import cdist

        count, known = len(target), len(target) + pending
        places, lines, expected = places * np.exp(self._logs[:-1]), trends * self._spreads, trends @ self._slopes
        covariance = np.exp(-cdist(places, places[:known], "cityblock"), dtype=np.float32)
        covariance += (lines @ lines[:known].T).astype(np.float32)
        whitener = _whitener(covariance[:known].astype(float), np.exp(self._logs[-1]))
        white = whitener[:count, :count] @ (target - expected[:count])
        explained = covariance[known:] @ whitener.T.astype(np.float32)
        unexplained = 1 + (lines[known:] ** 2).sum(axis=1) - np.einsum("ij,ij->i", explained, explained)
        variance = max(white @ white / count, 1e-6) * np.maximum(unexplained, 1e-6)
        return expected[known:] + explained[:, :count] @ white, np.sqrt(variance)


def _whitener(covariance: Floats, noise: float) -> Floats:
    """The inverse of the Cholesky factor."""
    from scipy.linalg import cholesky, lapack

    factor = cholesky(covariance + (noise + 1e-4) * np.eye(len(covariance)), lower=True)
    inverse: Floats = lapack.dtrtri(factor, lower=True)[0]
    return inverse
