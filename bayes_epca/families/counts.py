"""Counts with no upper limit."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlogy

from bayes_epca._jax import Array, pytree
from bayes_epca.families.base import Family, column_sums


@pytree
class Poisson(Family):
    """Counts with mean exp(θ). The objective is the generalised KL divergence."""

    name = "poisson"
    support = "numbers from 0 up"
    discrete = True

    def log_partition(self, theta: Array) -> Array:
        return jnp.exp(theta)

    def conjugate(self, t: Array) -> Array:
        return xlogy(t, t) - t

    def link(self, t: Array) -> Array:
        return jnp.log(t)

    def log_constant(self, x: Array) -> Array:
        return -gammaln(x + 1.0)

    def sample(self, key: Array, eta: Array) -> Array:
        return jax.random.poisson(key, jnp.exp(eta)).astype(eta.dtype)

    def admits(self, x: np.ndarray) -> np.ndarray:
        return x >= 0

    def limits(self) -> tuple[Array, Array]:
        return 0.0, np.inf

    def column_levels(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        totals, cells = column_sums(x, weight), weight.sum(axis=0)
        pooled = (totals.sum() or 0.5) / (cells.sum() or 1.0)
        # An all-zero column gets up to half a count, so that its level is finite.
        totals = np.where(totals > 0, totals, min(pooled, 1.0) / 2)
        return np.log(np.divide(totals, cells, out=np.full_like(totals, pooled), where=cells > 0))

    def row_levels(self, x: np.ndarray, weight: np.ndarray, levels: np.ndarray) -> np.ndarray:
        expected = np.einsum("ij,j->i", weight, np.exp(levels))
        prior = 1e-3 * np.exp(levels).sum()
        return np.log((column_sums(x.T, weight.T) + prior) / (expected + prior))
