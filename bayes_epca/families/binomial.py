"""Successes out of a known number of trials."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlogy

from bayes_epca._jax import Array, pytree, static
from bayes_epca.errors import InputError
from bayes_epca.families.base import Family, column_sums
from bayes_epca.families.special import sigmoid, softplus


@pytree
class Binomial(Family):
    """x successes in `trials` trials, with log odds θ."""

    trials: Array = None

    name = "binomial"
    support = "whole numbers from 0 to the number of trials"
    discrete = True

    def log_partition(self, theta: Array) -> Array:
        return self.trials * softplus(theta)

    def conjugate(self, t: Array) -> Array:
        rest = self.trials - t
        return xlogy(t, t) + xlogy(rest, rest) - xlogy(self.trials, self.trials)

    def link(self, t: Array) -> Array:
        return jnp.log(t) - jnp.log(self.trials - t)

    def log_constant(self, x: Array) -> Array:
        return gammaln(self.trials + 1.0) - gammaln(x + 1.0) - gammaln(self.trials - x + 1.0)

    def sample(self, key: Array, eta: Array) -> Array:
        return jax.random.binomial(key, self.trials, sigmoid(eta))

    def admits(self, x: np.ndarray) -> np.ndarray:
        return (x >= 0) & (x <= self.trials) & (x == np.round(x))

    def bind(self, x: np.ndarray) -> Self:
        if self.trials is None:
            raise InputError(
                "The binomial family needs its number of trials: use Binomial(trials=…) in "
                "Python, or --trials on the command line."
            )
        trials = np.asarray(self.trials, dtype=float)
        if not np.all((trials >= 1) & (trials == np.round(trials))):
            raise InputError(f"trials must be whole numbers from 1 up, not {self.trials!r}.")
        return dataclasses.replace(self, trials=trials)

    def filler(self) -> Array:
        return 0.0

    def limits(self) -> tuple[Array, Array]:
        return 0.0, self.trials

    def column_levels(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        successes, trials = column_sums(x, weight), column_sums(self.trials, weight)
        pooled = (successes.sum() + 0.5) / (trials.sum() + 1)
        # Half a trial at the pooled rate keeps a unanimous column's level finite.
        return np.log(successes + pooled / 2) - np.log(trials - successes + (1 - pooled) / 2)

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        per_row = np.ndim(self.trials) == 2
        return dataclasses.replace(self, trials=take(self.trials)) if per_row else self


@pytree
class Bernoulli(Binomial):
    """x is 0 or 1, with log odds θ."""

    trials: float = static(1.0)

    name = "bernoulli"
    support = "0 or 1"

    def log_constant(self, x: Array) -> Array:
        return jnp.zeros_like(x)

    def bind(self, x: np.ndarray) -> Self:
        return self

    def __repr__(self) -> str:
        return "Bernoulli()"
