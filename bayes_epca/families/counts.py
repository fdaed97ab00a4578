"""Counts with no upper limit."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.stats
from jax.scipy.special import gammaln, xlogy

from bayes_epca._jax import Array, pytree, static
from bayes_epca.families.dispersion import Dispersion
from bayes_epca.families.exponential import Family
from bayes_epca.families.half_line import HalfLine
from bayes_epca.families.likelihood import exponential_node
from bayes_epca.families.moments import column_means, column_variances, inner_means
from bayes_epca.families.sampling import Drawn, poisson_draws
from bayes_epca.families.special import log_rising, sigmoid, softplus
from bayes_epca.families.tails import Successes


@pytree
class Poisson(Drawn, Family):
    """Counts with mean exp(θ). The objective is the generalised KL divergence."""

    name = "poisson"
    support = "numbers from 0 up"
    link_name = "log"
    discrete = exponential = log_counts = expects_counts = True
    placeholder = 0.0
    overdispersion_remedy = "the family negative_binomial"

    def log_partition(self, theta: Array) -> Array:
        return jnp.exp(theta)

    def conjugate(self, t: Array) -> Array:
        return xlogy(t, t) - t

    def predictor(self, t: Array) -> Array:
        return jnp.log(t)

    def nodes(self, eta: Array, variance: Array) -> tuple[Array, Array]:
        return exponential_node(eta, variance)

    def link_variance(self, information: np.ndarray) -> np.ndarray:
        """The variance of the log of log-normal noise with the same coefficient of variation."""
        return np.log1p(1 / information)

    def log_constant(self, x: Array) -> Array:
        return -gammaln(x + 1.0)

    def draw(self, rng: Any, eta: Array) -> Array:
        return poisson_draws(rng, self.mean(eta))

    def frozen(self, eta: np.ndarray) -> Any:
        return scipy.stats.poisson(np.exp(eta))

    def admits(self, x: np.ndarray) -> np.ndarray:
        return x >= 0

    def limits(self) -> tuple[Array, Array]:
        return 0.0, np.inf

    def mean_intercepts(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return np.log(inner_means(x, weight, *self.limits()))


@pytree
class NegativeBinomial(Drawn, HalfLine):
    """Counts with mean μ and variance μ + μ² / size."""

    size: Array = None
    link: str = static("log")
    per_column: bool = static(True)

    name = "negative_binomial"
    support = Poisson.support
    discrete = expects_counts = True
    placeholder = 0.0
    dispersion = "size"

    def log_partition(self, theta: Array) -> Array:
        return -self.parameter * jnp.log(-jnp.expm1(theta))

    def mean_map(self, theta: Array) -> Array:
        return self.parameter / jnp.expm1(-theta)

    def conjugate(self, t: Array) -> Array:
        return xlogy(t, t / (t + self.parameter)) - self.parameter * jnp.log1p(t / self.parameter)

    def from_log(self, eta: Array) -> Array:
        return -softplus(jnp.log(self.parameter) - eta)

    def log_link_loss(self, eta: Array, t: Array) -> Array:
        odds = eta - jnp.log(self.parameter)
        return self.parameter * softplus(odds) + t * softplus(-odds)

    def information(self, eta: Array) -> Array:
        if self.canonical:
            return self.variance(eta)
        return self.parameter * sigmoid(eta - jnp.log(self.parameter))

    def variance(self, eta: Array) -> Array:
        mean = self.mean(eta)
        return mean + mean**2 / self.parameter

    @property
    def log_counts(self) -> bool:  # type: ignore[override]
        return not self.canonical

    @property
    def moves_with_dispersion(self) -> bool:
        return self.canonical

    def link_variance(self, information: np.ndarray) -> np.ndarray:
        return 1 / information if self.canonical else Poisson().link_variance(information)

    def log_base(self, x: Array) -> Array:
        return log_rising(jnp.asarray(self.parameter, x.dtype), x)

    def log_constant(self, x: Array) -> Array:
        return Poisson().log_constant(x)

    def draw(self, rng: Any, eta: Array) -> Array:
        noise = rng.standard_gamma(self.parameter, eta.shape) / self.parameter
        return poisson_draws(rng, self.mean(eta) * noise)

    def frozen(self, eta: np.ndarray) -> Any:
        return Successes(np.log(self.mean(eta) / self.parameter), self.parameter, until=True)

    def admits(self, x: np.ndarray) -> np.ndarray:
        return x >= 0

    def free_dispersion(self, x: np.ndarray, weight: np.ndarray) -> Dispersion:
        mean, variance = column_means(x, weight), column_variances(x, weight)
        # This is the moment estimate. The added 0.1 draws a rare column's size towards 1.
        size = (mean**2 + 0.1) / (np.maximum(variance - mean, 0) + 0.1)
        return Dispersion.pooled(np.clip(size, 0.05, 100), self.per_column)
