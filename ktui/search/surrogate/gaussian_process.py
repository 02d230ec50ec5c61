"""A Gaussian process, for what trees lack: a measure of how little is known about a schedule."""

from collections.abc import Sequence

import numpy as np

from ktui.search.observations import Floats

_TYPICAL_NOISE = 0.01
_LOG_SPREAD = 0.6
"""How far the logarithm of a weight is expected to stray. A few dozen trials overfit anything looser."""
_STEP = 0.25


class GaussianProcess:
    """The covariance is exp(-weighted squared distance), with a weight for each axis, plus noise.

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
        for _ in range(steps):
            weights, noise = np.exp(self._logs[:-1]), np.exp(self._logs[-1])
            nearness = _nearness(places, places, weights)
            whitener = _whitener(nearness + lines @ lines.T, noise)
            precision = whitener.T @ whitener
            pull = precision @ residual
            misfit = (np.outer(pull, pull) / max(residual @ pull / count, 1e-6) - precision) / 2
            strain = misfit * nearness
            by_weight = 2 * weights * ((places * (strain @ places)).sum(axis=0) - strain.sum(axis=1) @ places**2)
            slope = np.append(by_weight, np.trace(misfit) * noise) - (self._logs - self._typical) / _LOG_SPREAD**2
            self._steps += 1
            self._momentum += 0.3 * (slope - self._momentum)
            self._energy += 0.05 * (slope**2 - self._energy)
            self._logs += _STEP * self._momentum / (np.sqrt(self._energy / (1 - 0.95**self._steps)) + 0.3)

    def predict(self, places: Floats, trends: Floats, target: Floats, own: int, pending: int) -> tuple[Floats, Floats]:
        """The mean and standard deviation of the rows that follow those with a target and `pending` more.

        Trials in flight leave the mean as it is and shrink the deviation around them, which spreads a batch out.
        The last `own` targets are akin to those sought: the more they surprise, the wider the deviation.
        """
        count, known = len(target), len(target) + pending
        weights, noise = np.exp(self._logs[:-1]), np.exp(self._logs[-1])
        lines, expected = trends * self._spreads, trends @ self._slopes
        covariance = _nearness(places, places[:known], weights) + lines @ lines[:known].T
        whitener = _whitener(covariance[:known], noise)
        white = whitener[:count, :count] @ (target - expected[:count])
        explained = covariance[known:] @ whitener.T
        unexplained = 1 + noise + (lines[known:] ** 2).sum(axis=1) - np.einsum("ij,ij->i", explained, explained)
        surprise = (2 * np.mean(white**2) + np.sum(white[count - own :] ** 2)) / (2 + own)
        variance = max(surprise, 1e-6) * np.maximum(unexplained, 1e-6)
        return expected[known:] + explained[:, :count] @ white, np.sqrt(variance)


def _nearness(these: Floats, those: Floats, weights: Floats) -> Floats:
    exponent: Floats = these @ (2 * weights * those).T
    exponent -= (these**2 @ weights)[:, None]
    exponent -= those**2 @ weights
    return np.exp(exponent, out=exponent)


def _whitener(covariance: Floats, noise: float) -> Floats:
    """The inverse of the Cholesky factor."""
    from scipy.linalg import cholesky, lapack

    factor = cholesky(covariance + (noise + 1e-4) * np.eye(len(covariance)), lower=True)
    inverse: Floats = lapack.dtrtri(factor, lower=True)[0]
    return inverse
