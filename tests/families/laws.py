"""Distributions that SciPy lacks, with the methods of its frozen ones, by brute force."""

import numpy as np
import scipy.stats
from scipy.special import exprel, log_softmax, logsumexp


class ContinuousBernoulli(scipy.stats.rv_continuous):
    def _argcheck(self, theta):
        return np.isfinite(theta)

    def _logpdf(self, x, theta):
        return theta * x - np.log(exprel(theta))

    def _cdf(self, x, theta):
        return x * exprel(theta * x) / exprel(theta)

    def _sf(self, x, theta):
        return self._cdf(1 - x, -theta)

    def _ppf(self, q, theta):
        return np.log1p(q * np.expm1(theta)) / theta

    def _munp(self, order, theta):
        nodes, weights = np.polynomial.legendre.leggauss(60)
        x = (nodes + 1) / 2
        return np.exp(self._logpdf(x, np.asarray(theta)[..., None])) @ (weights * x**order) / 2


continuous_bernoulli = ContinuousBernoulli(a=0, b=1)


class AdjacentCategory:
    def __init__(self, eta, thresholds):
        self.levels = np.arange(np.shape(thresholds)[-1])
        self.logs = log_softmax(eta[..., None] * self.levels + thresholds, axis=-1)

    def _log_mass(self, chosen):
        return logsumexp(np.where(chosen, self.logs, -np.inf), axis=-1)

    def logpmf(self, x):
        return self._log_mass(self.levels == x[..., None])

    def logcdf(self, x):
        return self._log_mass(self.levels <= x[..., None])

    def logsf(self, x):
        return self._log_mass(self.levels > x[..., None])

    def ppf(self, q):
        below = np.exp(self.logs).cumsum(axis=-1)[..., :-1] < np.asarray(q)[..., None]
        return below.sum(axis=-1)

    def mean(self):
        return np.exp(self.logs) @ self.levels

    def var(self):
        return np.exp(self.logs) @ self.levels**2 - self.mean() ** 2
