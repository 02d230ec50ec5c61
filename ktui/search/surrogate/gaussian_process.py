"""Gaussian process regression, which gives the search what trees cannot: the uncertainty of a prediction."""

from collections.abc import Sequence

import numpy as np

from ktui.search.observations import Floats

_INITIAL_NOISE = 0.01
_LOG_PRIOR_SD = 0.6
"""Of the normal prior on each log hyperparameter. A few dozen trials overfit a wider one."""
_LEARNING_RATE = 0.25


class GaussianProcess:
    """A squared-exponential kernel with a length scale for each input, plus a linear kernel and noise.

    An input spans about 1, and its relevance is 1 / length scale squared. The linear part is over `trends`, with a
    normal prior on each slope: mean `slopes`, standard deviation `slope_sds`. Trends and target have a mean of 0.
    """

    def __init__(self, relevances: Sequence[float], slopes: Sequence[float], slope_sds: Sequence[float]) -> None:
        self._slopes, self._slope_sds = np.array(slopes), np.array(slope_sds)
        self._log_prior_mean = np.log([*relevances, _INITIAL_NOISE])
        self._log_params = self._log_prior_mean.copy()
        self._moment1, self._moment2 = np.zeros((2, len(self._log_params)))
        self._steps = 0

    def fit_hyperparameters(self, x: Floats, trends: Floats, y: Floats, steps: int) -> None:
        """Take Adam steps on the length scales and noise, up the gradient of the log marginal likelihood and prior."""
        residual, linear = y - trends @ self._slopes, trends * self._slope_sds
        for _ in range(steps):
            relevances, noise = np.exp(self._log_params[:-1]), np.exp(self._log_params[-1])
            kernel = _rbf_kernel(x, x, relevances)
            inv_cholesky = _inverse_cholesky(kernel + linear @ linear.T, noise)
            precision = inv_cholesky.T @ inv_cholesky
            alpha = precision @ residual
            # d_x is the log marginal likelihood's gradient by x, with the signal variance at its most likely value.
            d_kernel = (np.outer(alpha, alpha) / max(residual @ alpha / len(y), 1e-6) - precision) / 2
            d_log_kernel = d_kernel * kernel
            d_relevances = 2 * relevances * ((x * (d_log_kernel @ x)).sum(axis=0) - d_log_kernel.sum(axis=1) @ x**2)
            gradient = np.append(d_relevances, np.trace(d_kernel) * noise)
            gradient -= (self._log_params - self._log_prior_mean) / _LOG_PRIOR_SD**2
            self._steps += 1
            self._moment1 += 0.3 * (gradient - self._moment1)
            self._moment2 += 0.05 * (gradient**2 - self._moment2)
            rms = np.sqrt(self._moment2 / (1 - 0.95**self._steps))
            self._log_params += _LEARNING_RATE * self._moment1 / (rms + 0.3)

    def predict(self, x: Floats, trends: Floats, y: Floats, own: int, pending: int) -> tuple[Floats, Floats]:
        """The posterior mean and standard deviation of the test rows. `x` holds training, `pending`, then test rows.

        Pending trials leave the mean as it is and shrink the deviation around them, which spreads a batch out.
        The signal variance is estimated mostly from the last `own` targets, which are of the test rows' shape.
        """
        count, known = len(y), len(y) + pending
        relevances, noise = np.exp(self._log_params[:-1]), np.exp(self._log_params[-1])
        linear, prior_mean = trends * self._slope_sds, trends @ self._slopes
        covariance = _rbf_kernel(x, x[:known], relevances) + linear @ linear[:known].T
        inv_cholesky = _inverse_cholesky(covariance[:known], noise)
        whitened = inv_cholesky[:count, :count] @ (y - prior_mean[:count])
        v = covariance[known:] @ inv_cholesky.T
        unit_variance = 1 + noise + (linear[known:] ** 2).sum(axis=1) - np.einsum("ij,ij->i", v, v)
        signal_variance = (2 * np.mean(whitened**2) + np.sum(whitened[count - own :] ** 2)) / (2 + own)
        variance = max(signal_variance, 1e-6) * np.maximum(unit_variance, 1e-6)
        return prior_mean[known:] + v[:, :count] @ whitened, np.sqrt(variance)


def _rbf_kernel(a: Floats, b: Floats, relevances: Floats) -> Floats:
    exponent: Floats = a @ (2 * relevances * b).T
    exponent -= (a**2 @ relevances)[:, None]
    exponent -= b**2 @ relevances
    return np.exp(exponent, out=exponent)


def _inverse_cholesky(covariance: Floats, noise: float) -> Floats:
    from scipy.linalg import cholesky, lapack

    factor = cholesky(covariance + (noise + 1e-4) * np.eye(len(covariance)), lower=True)
    return np.asarray(lapack.dtrtri(factor, lower=True)[0])
