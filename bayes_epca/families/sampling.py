"""Samplers that are written once, for a NumPy generator or a JAX key.

On a CPU, JAX's rejection samplers take seconds to compile and are many times slower than NumPy's.
"""

from typing import Any

import jax
import numpy as np

from bayes_epca._jax import Array


class Keyed:
    """The methods of NumPy's `Generator` that the families use, on a JAX key."""

    def __init__(self, key: Array) -> None:
        self.key = key

    def _next(self) -> Array:
        self.key, fresh = jax.random.split(self.key)
        return fresh

    def standard_normal(self, size: tuple[int, ...]) -> Array:
        return jax.random.normal(self._next(), size)

    def standard_gamma(self, shape: Array, size: tuple[int, ...]) -> Array:
        return jax.random.gamma(self._next(), shape, size)

    def beta(self, a: Array, b: Array) -> Array:
        return jax.random.beta(self._next(), a, b)

    def poisson(self, mean: Array) -> Array:
        return jax.random.poisson(self._next(), mean)

    def binomial(self, trials: Array, chance: Array) -> Array:
        return jax.random.binomial(self._next(), trials, chance)

    def multinomial(self, trials: Array, shares: Array) -> Array:
        return jax.random.multinomial(self._next(), trials, shares)


class Drawn:
    """A mixin for a family whose `draw` takes a `Keyed` too, and so gives its `sample`."""

    def sample(self: Any, key: Array, eta: Array) -> Array:
        eta = jax.numpy.asarray(eta)
        return self.draw(Keyed(key), eta).astype(eta.dtype)


def poisson_draws(rng: Any, mean: Array) -> Array:
    """JAX's sampler works in float32, which distorts large counts. Those are nearly normal."""
    xp = mean.__array_namespace__()
    counts = rng.poisson(xp.minimum(mean, 1e4)).astype(mean.dtype)
    if xp is np and np.all(mean < 1e4):
        return counts
    z = rng.standard_normal(mean.shape)
    return xp.where(mean < 1e4, counts, xp.round(mean + xp.sqrt(mean) * z + (z**2 - 1) / 6))
