"""Positive measurements."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from jax.scipy.special import gammaln

from bayes_epca._jax import Array, pytree, static
from bayes_epca.errors import InputError
from bayes_epca.families.dispersion import Dispersion
from bayes_epca.families.half_line import HalfLine, or_one
from bayes_epca.families.likelihood import as_numbers
from bayes_epca.families.moments import column_means, column_variances
from bayes_epca.families.sampling import Drawn


class _Exponential(HalfLine):
    """T(x) is a scale family about its mean, so the divergence is the Itakura-Saito distance."""

    def log_partition(self, theta: Array) -> Array:
        return -jnp.log(-theta)

    def conjugate(self, t: Array) -> Array:
        return -1 - jnp.log(t)

    def from_log(self, eta: Array) -> Array:
        return -jnp.exp(-eta)

    def log_link_loss(self, eta: Array, t: Array) -> Array:
        return eta + t * jnp.exp(-eta)

    def information(self, eta: Array) -> Array:
        return (eta - self.edge) ** -2 if self.canonical else jnp.ones_like(eta)

    def information_change(self, eta: Array) -> Array:
        # Under the log link the expected curvature is constant, but the observed one is not.
        return super().information_change(eta) if self.canonical else jnp.ones_like(eta)


def _log_variances(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each column's variance of log x. A constant column takes the mean of the others."""
    variance = column_variances(np.log(x), weight)
    varies = variance > 1e-20
    return np.where(varies, variance, variance[varies].mean() if varies.any() else 1.0)


@pytree
class Gamma(Drawn, _Exponential):
    """Mean μ and variance μ² / shape."""

    shape: Array = None
    link: str = static("log")
    per_column: bool = static(True)

    name = "gamma"
    dispersion = "shape"

    @property
    def weight(self) -> Array:
        return self.parameter

    def log_base(self, x: Array) -> Array:
        return self.weight * (jnp.log(self.weight) + jnp.log(x)) - gammaln(self.weight)

    def log_constant(self, x: Array) -> Array:
        return -jnp.log(x)

    def draw(self, rng: Any, eta: Array) -> Array:
        return self.mean(eta) * rng.standard_gamma(self.weight, eta.shape) / self.weight

    def frozen(self, eta: np.ndarray) -> Any:
        return scipy.stats.gamma(self.weight, scale=self.mean(eta) / self.weight)

    def free_dispersion(self, x: np.ndarray, weight: np.ndarray) -> Dispersion:
        variance = _log_variances(x, weight)  # trigamma(shape) ≈ 1/shape + 1/(2 shape²)
        shapes = (1 + np.sqrt(1 + 2 * variance)) / (2 * variance)
        pooled = Dispersion.pooled(shapes, self.per_column)
        return pooled.unless_constant(column_variances(x, weight))


@pytree
class Weibull(_Exponential):
    """T(x) = (x / unit) ** shape is exponential. Under the log link, η is the log of x's mean.

    `unit` is 1, but for an estimated shape under the log link it is each column's geometric mean,
    so that the power cannot overflow. The law of x does not depend on it there.
    """

    shape: Array = None
    link: str = static("log")
    per_column: bool = static(True)
    unit: Array = None

    name = "weibull"
    dispersion = "shape"
    single_precision = False

    @property
    def _log_unit(self) -> Array:
        return 0.0 if self.unit is None else jnp.log(self.unit)

    @property
    def moves_with_dispersion(self) -> bool:
        return self.canonical

    def _log_expected(self, eta: Array) -> Array:
        """log E[T(x)] for the log link's η."""
        return self.parameter * (eta - self._log_unit - gammaln(1 + 1 / self.parameter))

    def statistic(self, x: Array) -> Array:
        return jnp.exp(self.parameter * (jnp.log(x) - self._log_unit))

    def from_log(self, eta: Array) -> Array:
        return super().from_log(self._log_expected(eta))

    def to_log(self, t: Array) -> Array:
        return jnp.log(t) / self.parameter + self._log_unit + gammaln(1 + 1 / self.parameter)

    def log_link_loss(self, eta: Array, t: Array) -> Array:
        return super().log_link_loss(self._log_expected(eta), t)

    def expected(self, eta: Array) -> Array:
        return super().expected(eta if self.canonical else self._log_expected(eta))

    def information(self, eta: Array) -> Array:
        return super().information(eta) * (1 if self.canonical else self.parameter**2)

    def information_change(self, eta: Array) -> Array:
        return super().information_change(eta) * (1 if self.canonical else self.parameter**3)

    def log_base(self, x: Array) -> Array:
        return jnp.log(self.parameter / x) + self.parameter * (jnp.log(x) - self._log_unit)

    def mean(self, eta: Array) -> Array:
        return jnp.exp(self.log_predictor(eta))

    def variance(self, eta: Array) -> Array:
        ratio = gammaln(1 + 2 / self.parameter) - 2 * gammaln(1 + 1 / self.parameter)
        return self.mean(eta) ** 2 * jnp.expm1(ratio)

    def sample(self, key: Array, eta: Array) -> Array:
        return self._quantity(self.expected(eta) * jax.random.exponential(key, eta.shape))

    def _quantity(self, t: Array) -> Array:
        """The x at which T(x) = t."""
        return or_one(self.unit) * t ** (1 / self.parameter)

    def frozen(self, eta: np.ndarray) -> Any:
        return scipy.stats.weibull_min(self.parameter, scale=self._quantity(self.expected(eta)))

    def bind(self, x: np.ndarray) -> Self:
        if self.shape is not None or self.canonical:
            return super().bind(x)
        seen = x > 0
        logs = column_means(np.log(np.where(seen, x, 1.0)), seen * 1.0)
        return super().bind(x).replace(unit=np.exp(logs))

    @property
    def placeholder(self) -> Array:
        return or_one(self.unit)

    def free_dispersion(self, x: np.ndarray, weight: np.ndarray) -> Dispersion:
        shapes = np.pi / np.sqrt(6 * _log_variances(x, weight))
        # A column's own shape would raise it to its own power, and θ would have no common unit.
        per_column = self.per_column and not self.canonical
        pooled = Dispersion.pooled(shapes, per_column, spread=0.5)
        return pooled.unless_constant(column_variances(x, weight))


@pytree
class Pareto(_Exponential):
    """T(x) = log x, with tail index α = −1 − θ. Under the log link, η = −log α.

    A `minimum` that is left out is put just below each column's least value.
    """

    minimum: Array = None
    link: str = static("log")

    name = "pareto"
    support = "numbers above its minimum (set with Pareto(minimum=…))"
    edge = -1.0
    single_precision = False  # log x − log minimum cancels

    @property
    def _floor(self) -> Array:
        return jnp.log(or_one(self.minimum))

    def _index(self, eta: Array) -> Array:
        return -1 - eta if self.canonical else jnp.exp(-eta)

    def statistic(self, x: Array) -> Array:
        return jnp.log(x)

    def log_partition(self, theta: Array) -> Array:
        return -jnp.log(-1 - theta) + (1 + theta) * self._floor

    def conjugate(self, t: Array) -> Array:
        return super().conjugate(t - self._floor) - t

    def from_log(self, eta: Array) -> Array:
        return super().from_log(eta) - 1

    def to_log(self, t: Array) -> Array:
        return jnp.log(t - self._floor)

    def log_link_loss(self, eta: Array, t: Array) -> Array:
        return super().log_link_loss(eta, t - self._floor) + t

    def expected(self, eta: Array) -> Array:
        return self._floor + 1 / self._index(eta)

    def mean(self, eta: Array) -> Array:
        """Infinite where α ≤ 1."""
        index = self._index(eta)
        return jnp.where(index > 1, or_one(self.minimum) * index / (index - 1), jnp.inf)

    def variance(self, eta: Array) -> Array:
        index = self._index(eta)
        return jnp.where(index > 2, self.mean(eta) ** 2 / (index * (index - 2)), jnp.inf)

    def sample(self, key: Array, eta: Array) -> Array:
        return jnp.exp(self._floor + jax.random.exponential(key, eta.shape) / self._index(eta))

    def frozen(self, eta: np.ndarray) -> Any:
        return scipy.stats.pareto(-1 - self.natural(eta), scale=or_one(self.minimum))

    def admits(self, x: np.ndarray) -> np.ndarray:
        return x > (0 if self.minimum is None else self.minimum)

    def limits(self) -> tuple[Array, Array]:
        return np.log(or_one(self.minimum)), np.inf

    @property
    def placeholder(self) -> Array:
        return 2 * or_one(self.minimum)

    def bind(self, x: np.ndarray) -> Self:
        if self.minimum is not None:
            minimum = as_numbers(self.minimum)
            positive = np.all((minimum > 0) & (minimum < np.inf))
            if minimum.shape not in ((), x.shape[1:]) or not positive:
                raise InputError(
                    "The Pareto minimum must be positive: one, or one for each column."
                )
            return super().bind(x).replace(minimum=minimum)
        seen = x > 0
        logs = np.log(np.where(seen, x, 1.0))
        least = np.where(seen.any(axis=0), np.min(logs, axis=0, where=seen, initial=np.inf), 0)
        # The least of n exponential values lies 1/n of their mean above the true minimum.
        gap = column_means(logs - least, seen * 1.0) / np.maximum(seen.sum(axis=0), 1)
        return super().bind(x).replace(minimum=np.exp(least - np.maximum(gap, 1e-6)))


@pytree
class InverseGaussian(HalfLine):
    """Mean μ and variance μ³ / shape."""

    shape: Array = None
    link: str = static("log")
    per_column: bool = static(True)

    name = "inverse_gaussian"
    dispersion = "shape"
    single_precision = False

    @property
    def weight(self) -> Array:
        return self.parameter

    def log_partition(self, theta: Array) -> Array:
        return -jnp.sqrt(-2 * theta)

    def conjugate(self, t: Array) -> Array:
        return 1 / (2 * t)

    def from_log(self, eta: Array) -> Array:
        return -jnp.exp(-2 * eta) / 2

    def log_link_loss(self, eta: Array, t: Array) -> Array:
        rate = jnp.exp(-eta)
        return rate * (t * rate / 2 - 1)

    def prior_loss(self, eta: Array, mu0: Array) -> Array:
        """The divergence levels off as μ grows, so a quadratic penalty starts at about 150 μ0."""
        barrier = 0 if self.canonical else jnp.maximum(eta - jnp.log(mu0) - 5, 0) ** 2 / mu0
        return self.loss(eta, mu0) + barrier

    def log_base(self, x: Array) -> Array:
        return (jnp.log(self.weight) - self.weight / x) / 2

    def log_constant(self, x: Array) -> Array:
        return -(np.log(2 * np.pi) + 3 * jnp.log(x)) / 2

    def sample(self, key: Array, eta: Array) -> Array:
        mean = self.mean(eta)
        return self.weight * jax.random.wald(key, mean / self.weight)

    def frozen(self, eta: np.ndarray) -> Any:
        return scipy.stats.invgauss(self.mean(eta) / self.weight, scale=self.weight)

    def free_dispersion(self, x: np.ndarray, weight: np.ndarray) -> Dispersion:
        # The shape has the units of x, so the columns pool their ratios to these guesses.
        guesses = column_means(x, weight) / _log_variances(x, weight)
        own = Dispersion(guesses, np.zeros((len(guesses), 1)))
        found = own if self.per_column else Dispersion.pooled(guesses, per_column=False)
        return found.unless_constant(column_variances(x, weight))
