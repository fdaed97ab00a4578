"""Estimated dispersions: their unconstrained coordinates and their hyperpriors."""

import jax.numpy as jnp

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

    def value(self, free: Array) -> Array:
        return self.centre * jnp.exp(free[:, 0])

    def log_prior(self, free: Array) -> Array:
        common = free.mean()
        variance = COMMON_SPREAD**2 + self.spread**2 / free.size
        return -0.5 * (jnp.sum((free - common) ** 2) / self.spread**2 + common**2 / variance)
