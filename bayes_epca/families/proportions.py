"""Measurements between 0 and 1."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
import scipy.stats

from bayes_epca._jax import Array, pytree, static
from bayes_epca.families.dispersion import Dispersion
from bayes_epca.families.exponential import Family
from bayes_epca.families.moments import column_means, column_variances
from bayes_epca.families.sampling import Drawn
from bayes_epca.families.special import digamma, log_gamma, newton, sigmoid

#: The continuous Bernoulli density at 0 or 1 has no upper bound, so a perfect fit to such a cell
#: is taken to be a mean this close to it.
MARGIN = 1e-6


@pytree
class ContinuousBernoulli(Family):
    """Density proportional to exp(θ x) on [0, 1]."""

    name = "continuous_bernoulli"
    support = "numbers from 0 to 1"
    link_name = "canonical"
    unitless = True
    placeholder = 0.5

    def log_partition(self, theta: Array) -> Array:
        near = jnp.abs(theta) < 0.5
        size, square = jnp.where(near, 1.0, jnp.abs(theta)), jnp.where(near, theta, 0.0) ** 2
        # log(sinh(θ/2) / (θ/2)), whose coefficients are B₂ₙ / (2n (2n)!)
        series: Array = 0.0
        for denominator in (-15692092416000 / 691, 479001600, -9676800, 181440, -2880, 24):
            series = square * (series + 1 / denominator)
        far = jnp.maximum(theta, 0) + jnp.log((1 - jnp.exp(-size)) / size)
        return jnp.where(near, theta / 2 + series, far)

    def predictor(self, t: Array) -> Array:
        y = 2 * t - 1  # g(θ) = (1 + L(θ/2)) / 2, and this is a Padé inverse of Langevin's L
        return newton(self.mean_map, t, y * (3 - y**2) / (2 * t * (1 - t)), steps=4)

    def conjugate(self, t: Array) -> Array:
        # F is symmetric about ½, and the lower half keeps more digits.
        low = jnp.maximum(jnp.where(t < 0.5, t, 1 - t), MARGIN)
        theta = self.predictor(jax.lax.stop_gradient(low))
        return low * theta - self.log_partition(theta)

    def sample(self, key: Array, eta: Array) -> Array:
        uniform, rate = jax.random.uniform(key, eta.shape), jnp.maximum(jnp.abs(eta), 1e-20)
        low = -jnp.log1p(uniform * jnp.expm1(-rate)) / rate
        return jnp.where(eta > 0, 1 - low, low)

    def frozen(self, eta: np.ndarray) -> Any:
        return _TruncatedExponential(eta)

    def admits(self, x: np.ndarray) -> np.ndarray:
        return (x >= 0) & (x <= 1)

    def limits(self) -> tuple[Array, Array]:
        return 0.0, 1.0

    def link_units(self, x: Array, weight: Array, intercepts: Array, centred: bool) -> Array:
        return 3.0  # the change that moves the mean as far as a unit on the logit scale does


@dataclass(frozen=True)
class _TruncatedExponential:
    theta: np.ndarray

    def logcdf(self, x: np.ndarray) -> np.ndarray:
        x, rate = np.clip(x, 0, 1), np.maximum(np.abs(self.theta), 1e-20)
        return np.maximum(self.theta, 0) * (x - 1) + np.log(np.expm1(-rate * x) / np.expm1(-rate))

    def logsf(self, x: np.ndarray) -> np.ndarray:
        return _TruncatedExponential(-self.theta).logcdf(1 - x)


@pytree
class Beta(Drawn, Family):
    """Beta(θ, precision − θ), with T(x) = logit x. η is the logit of the mean."""

    precision: Array = None
    per_column: bool = static(True)

    name = "beta"
    support = "numbers strictly between 0 and 1"
    link_name = "logit"
    dispersion = "precision"
    unitless = True
    placeholder = 0.5

    def _shapes(self, eta: Array) -> tuple[Array, Array]:
        return self.parameter * sigmoid(eta), self.parameter * sigmoid(-eta)

    def statistic(self, x: Array) -> Array:
        return jnp.log(x / (1 - x))

    def log_partition(self, theta: Array) -> Array:
        return log_gamma(theta) + log_gamma(self.parameter - theta)

    def natural(self, eta: Array) -> Array:
        return self._shapes(eta)[0]

    def expected(self, eta: Array) -> Array:
        a, b = self._shapes(eta)
        return digamma(a) - digamma(b)

    def loss(self, eta: Array, t: Array) -> Array:
        a, b = self._shapes(eta)
        return log_gamma(a) + log_gamma(b) - t * a

    def predictor(self, t: Array) -> Array:
        # Newton's method converges from either bound, since each lies beyond the root.
        bound = jnp.minimum(jnp.abs(t), jnp.arcsinh(self.parameter * jnp.abs(t) / 2))
        return newton(self.expected, t, jnp.sign(t) * bound, steps=7)

    def conjugate(self, t: Array) -> Array:
        return -self.loss(self.predictor(jax.lax.stop_gradient(t)), t)

    def log_base(self, x: Array) -> Array:
        return log_gamma(jnp.asarray(self.parameter, x.dtype)) + self.parameter * jnp.log1p(-x)

    def log_constant(self, x: Array) -> Array:
        return -jnp.log(x) - jnp.log1p(-x)

    def mean(self, eta: Array) -> Array:
        return sigmoid(eta)

    def variance(self, eta: Array) -> Array:
        return sigmoid(eta) * sigmoid(-eta) / (1 + self.parameter)

    def draw(self, rng: Any, eta: Array) -> Array:
        limits = np.finfo(eta.dtype)
        shapes = (self.parameter * self.mean(side) + limits.tiny for side in (eta, -eta))
        return rng.beta(*shapes).clip(limits.tiny, 1 - limits.eps)

    def frozen(self, eta: np.ndarray) -> Any:
        return scipy.stats.beta(*(self.parameter * scipy.special.expit(e) for e in (eta, -eta)))

    def log_sf(self, x: np.ndarray, eta: np.ndarray) -> np.ndarray:
        # The far tail is accurate only near 0, so the upper tail is taken from the mirror image.
        return np.where(x > 0.5, self.log_cdf(1 - x, -eta), super().log_sf(x, eta))

    def admits(self, x: np.ndarray) -> np.ndarray:
        return (x > 0) & (x < 1)

    def free_dispersion(self, x: np.ndarray, weight: np.ndarray) -> Dispersion:
        mean, variance = column_means(x, weight), column_variances(x, weight)
        precision = mean * (1 - mean) / np.maximum(variance, 1e-300) - 1
        guesses = np.where(variance > 1e-20, precision + 0.1, 10)
        return Dispersion.pooled(guesses, self.per_column).unless_constant(variance)
