"""Estimated dispersions: their unconstrained coordinates and their hyperpriors."""

import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, pytree, static

#: Prior standard deviation of the common log dispersion about its no-component estimate.
COMMON_SPREAD = 3.0


@pytree
class Dispersion:
    """A positive parameter, centre · exp(u), with one u for the block or one for each column.

    The u are normal about a common level with standard deviation `spread`, which pools the
    columns. The common level is normal too, and is integrated out.
    """

    centre: Array  # (1,) or (m,)
    free: Array  # u now: (1 or m, 1)
    spread: float = static(1.0)

    @classmethod
    def pooled(cls, guesses: np.ndarray, per_column: bool) -> "Dispersion":
        """For a parameter with no units: all columns are drawn towards one value."""
        logs = np.log(guesses)
        free = (logs - logs.mean())[:, None] / 2 if per_column else np.zeros((1, 1))
        return cls(np.exp(logs.mean(keepdims=True)), free)

    def value(self, free: Array) -> Array:
        """The parameter at (…, 1 or m, 1) coordinates."""
        return self.centre * free.__array_namespace__().exp(free[..., 0])

    def log_prior(self, free: Array) -> Array:
        common = free.mean()
        variance = COMMON_SPREAD**2 + self.spread**2 / free.size
        return -0.5 * (jnp.sum((free - common) ** 2) / self.spread**2 + common**2 / variance)

    def pooling(self) -> float:
        """The curvature of the prior that moving all columns together does not show."""
        return (len(self.free) > 1) / self.spread**2


@pytree
class Thresholds(Dispersion):
    """The log weights of an ordinal column's levels: centre + basis · u, normal about the centre.

    The basis is orthonormal under the column's own frequencies, and orthogonal to a constant and
    a slope, which the normaliser and the intercept already cover.
    """

    basis: Array = None  # (m, levels, levels − 2)

    def value(self, free: Array) -> Array:
        return self.centre + (self.basis * free[..., None, :]).sum(axis=-1)

    def log_prior(self, free: Array) -> Array:
        change = self.value(free) - self.centre
        return -0.5 * jnp.sum((change - change.mean(axis=1, keepdims=True)) ** 2) / self.spread**2

    def pooling(self) -> float:
        return 0.0
