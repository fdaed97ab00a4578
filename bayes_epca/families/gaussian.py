"""Real values with Gaussian noise."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, pytree
from bayes_epca.errors import InputError
from bayes_epca.families.base import Family, column_means, column_variances
from bayes_epca.families.dispersion import Dispersion


@pytree
class Gaussian(Family):
    """x ~ Normal(θ, scale). The objective is half the squared Frobenius norm."""

    scale: Array = None

    name = "gaussian"
    support = "any finite number"
    quadratic = True
    dispersion = "scale"

    def log_partition(self, theta: Array) -> Array:
        return theta**2 / 2

    def conjugate(self, t: Array) -> Array:
        return t**2 / 2

    def link(self, t: Array) -> Array:
        return t

    def loss(self, eta: Array, t: Array) -> Array:
        return (eta - t) ** 2 / 2

    def excess(self, eta: Array, t: Array) -> Array:
        return self.loss(eta, t)

    @property
    def weight(self) -> Array:
        return 1.0 if self.scale is None else self.scale**-2.0

    def log_base(self, x: Array) -> Array:
        return jnp.log(self.weight / (2 * np.pi)) / 2

    def sample(self, key: Array, eta: Array) -> Array:
        return eta + jax.random.normal(key, eta.shape) / jnp.sqrt(self.weight)

    def admits(self, x: np.ndarray) -> np.ndarray:
        return np.isfinite(x)

    def bind(self, x: np.ndarray) -> Self:
        if self.scale is not None and not np.all(np.asarray(self.scale) > 0):
            raise InputError(f"The Gaussian scale must be positive, not {self.scale!r}.")
        return self

    def column_levels(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return column_means(x, weight)

    def free_dispersion(self, x: np.ndarray, weight: np.ndarray) -> Dispersion | None:
        if self.scale is not None:
            return None
        variance = column_variances(x, weight).mean(keepdims=True)
        return Dispersion(np.sqrt(np.where(variance > 0, variance, 1.0)), np.zeros((1, 1)))
