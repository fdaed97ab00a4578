"""Real values with Gaussian noise."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats

from bayes_epca._jax import Array, pytree, static
from bayes_epca.families.dispersion import Dispersion
from bayes_epca.families.exponential import Family
from bayes_epca.families.moments import column_means, column_variances, spreads


@pytree
class Gaussian(Family):
    """x ~ Normal(θ, scale). The objective is half the squared Frobenius norm.

    An estimated scale is shared, as in PCA, unless the table has a mapping of families or
    `per_column` is set.
    """

    scale: Array = None
    per_column: bool | None = static(None)

    name = "gaussian"
    support = "any finite number"
    link_name = "identity"
    quadratic = location_scale = True
    dispersion = "scale"

    def log_partition(self, theta: Array) -> Array:
        return theta**2 / 2

    def conjugate(self, t: Array) -> Array:
        return t**2 / 2

    def predictor(self, t: Array) -> Array:
        return t

    def loss(self, eta: Array, t: Array) -> Array:
        return (eta - t) ** 2 / 2

    def excess(self, eta: Array, t: Array) -> Array:
        return self.loss(eta, t)

    @property
    def weight(self) -> Array:
        return self.parameter**-2.0

    def log_base(self, x: Array) -> Array:
        return jnp.log(self.weight / (2 * np.pi)) / 2

    def sample(self, key: Array, eta: Array) -> Array:
        return eta + jax.random.normal(key, eta.shape) / jnp.sqrt(self.weight)

    def frozen(self, eta: np.ndarray) -> Any:
        return scipy.stats.norm(eta, self.weight**-0.5)

    def admits(self, x: np.ndarray) -> np.ndarray:
        return np.isfinite(x)

    def standardised(self, units: Array, mixed: bool) -> Self:
        scale = None if self.scale is None else self.scale / units
        per_column = mixed if self.per_column is None else self.per_column
        return self.replace(scale=scale, per_column=per_column)

    def mean_intercepts(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return column_means(x, weight)

    def link_units(self, x: Array, weight: Array, intercepts: Array, centred: bool) -> Array:
        """The columns' standard deviations, or the pooled one if they share a scale."""
        return spreads(x, weight, centred, bool(self.per_column) or np.size(self.scale) > 1)

    def free_dispersion(self, x: np.ndarray, weight: np.ndarray) -> Dispersion:
        variance = column_variances(x, weight)
        pooled = variance.mean(keepdims=True) if variance.any() else np.ones(1)
        centre = np.sqrt(np.where(variance > 0, variance, pooled) if self.per_column else pooled)
        guess = Dispersion(centre, np.zeros((len(centre), 1)), spread=0.5, sign=-1)
        return guess.unless_constant(variance)
