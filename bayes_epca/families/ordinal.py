"""Ordered levels, under the adjacent-category model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import log_softmax, logsumexp

from bayes_epca._jax import Array, pytree, static
from bayes_epca.errors import InputError
from bayes_epca.families.dispersion import Dispersion, Thresholds
from bayes_epca.families.exponential import Family
from bayes_epca.families.likelihood import as_numbers
from bayes_epca.families.special import invert

#: Up to this many levels, a loop that is unrolled in the program is faster than an array axis.
UNROLLED = 12


@pytree
class Ordinal(Family):
    """P(x = l) ∝ exp(l θ + thresholds[l]), for the levels' positions l = 0, 1, ….

    `levels` lists the values from lowest to highest. Left out, they are an ordered Categorical's
    own, or every whole number from the least to the greatest in the table's ordinal columns.
    `thresholds` is (columns, levels).
    """

    levels: Sequence[Any] | None = static(None)
    thresholds: Array = None

    name = "ordinal"
    support = "one of its levels"
    link_name = "adjacent-category logit"
    discrete = ordered = True
    unitless = False  # the thresholds hold each column's frequencies, so its intercept is near 0
    dispersion = "thresholds"

    def __post_init__(self) -> None:
        if self.levels is not None:
            object.__setattr__(self, "levels", tuple(self.levels))

    @property
    def top(self) -> int:
        return len(self.levels or ()) - 1

    @property
    def _logits(self) -> Array:
        return np.zeros(self.top + 1) if self.thresholds is None else self.thresholds

    def log_partition(self, theta: Array) -> Array:
        if self.top >= UNROLLED:
            return jax.nn.logsumexp(self._level_logits(theta), axis=-1)
        # A polynomial in exp(−|θ|) needs one exponential for all levels, and cannot overflow.
        weights, rising = jnp.exp(self._logits), theta > 0
        small, total = jnp.exp(jnp.where(rising, -theta, theta)), jnp.zeros_like(theta)
        for level in range(self.top + 1):
            total = total * small + jnp.where(rising, weights[..., level], weights[..., -1 - level])
        return jnp.where(rising, self.top * theta, 0) + jnp.log(total)

    def predictor(self, t: Array) -> Array:
        return invert(self.mean_map, t, self.domain)

    def conjugate(self, t: Array) -> Array:
        theta = jnp.clip(self.predictor(jax.lax.stop_gradient(t)), -40, 40)
        inner = t * theta - self.log_partition(theta)
        return jnp.where((t <= 0) | (t >= self.top), -self.log_base(t), inner)

    def log_base(self, x: Array) -> Array:
        if self.top >= UNROLLED:
            chosen = x[..., None] == jnp.arange(self.top + 1)
            return jnp.where(chosen, self._logits, 0).sum(axis=-1)
        return sum(jnp.where(x == at, self._logits[..., at], 0) for at in range(self.top + 1))

    def sample(self, key: Array, eta: Array) -> Array:
        return jax.random.categorical(key, self._level_logits(eta)).astype(eta.dtype)

    def _level_logits(self, eta: Array) -> Array:
        return eta[..., None] * np.arange(self.top + 1, dtype=eta.dtype) + self._logits

    def level_information(self, eta: Array, weight: Array) -> Array:
        shares = jax.nn.softmax(self._level_logits(eta))
        weighted = weight[..., None] * shares
        products = jnp.einsum("iml,imk->mlk", weighted, shares)
        return weighted.sum(axis=0)[..., None] * jnp.eye(self.top + 1) - products

    def mean_of(self, values: np.ndarray, eta: np.ndarray) -> Array:
        total = self.log_partition(eta)
        logits = np.moveaxis(self._logits, -1, 0)
        return sum(x * np.exp(at * eta + logits[at] - total) for at, x in enumerate(values))

    def frozen(self, eta: np.ndarray) -> Any:
        return _Levels(log_softmax(self._level_logits(eta), axis=-1))

    def admits(self, x: np.ndarray) -> np.ndarray:
        return (x >= 0) & (x <= self.top) & (x == np.round(x))

    def limits(self) -> tuple[Array, Array]:
        return 0.0, float(self.top)

    def bind(self, x: np.ndarray) -> Self:
        if self.thresholds is None:
            return self
        given, shape = as_numbers(self.thresholds), (x.shape[1], self.top + 1)
        if given.shape not in (shape, shape[1:]) or not np.isfinite(given).all():
            raise InputError(
                f"The ordinal thresholds must be {shape[1]} finite numbers, one for each level, or "
                f"an array of shape {shape} with a line for each column."
            )
        return self.replace(thresholds=np.broadcast_to(given, shape))

    def map_columns(self, take: Callable[[Array], Array]) -> Self:
        return self.replace(thresholds=take(self.thresholds.mT).mT)

    def free_dispersion(self, x: np.ndarray, weight: np.ndarray) -> Dispersion:
        positions = np.arange(self.top + 1.0)
        counts = np.stack([(weight * (x == at)).sum(axis=0) for at in positions], axis=1) + 0.5
        shares = counts / counts.sum(axis=1, keepdims=True)
        root = np.sqrt(shares)[:, :, None]
        fixed = root * np.stack([np.ones_like(positions), positions], axis=1)
        basis = np.linalg.qr(fixed, mode="complete")[0][:, :, 2:] / root
        unconstrained = np.zeros((len(shares), self.top - 1))
        return Thresholds(np.log(shares), unconstrained, spread=3.0, basis=basis)


@dataclass(frozen=True)
class _Levels:
    log_probabilities: np.ndarray

    def _mass(self, x: np.ndarray, upper: bool) -> np.ndarray:
        above = np.arange(self.log_probabilities.shape[-1]) > x[..., None]
        return logsumexp(np.where(above == upper, self.log_probabilities, -np.inf), axis=-1)

    def logcdf(self, x: np.ndarray) -> np.ndarray:
        return self._mass(x, upper=False)

    def logsf(self, x: np.ndarray) -> np.ndarray:
        return self._mass(x, upper=True)
