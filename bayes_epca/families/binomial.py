"""Successes out of a known number of trials."""

from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.scipy.special import gammaln, xlogy

from bayes_epca._jax import Array, pytree, static
from bayes_epca.errors import InputError
from bayes_epca.families.exponential import Family
from bayes_epca.families.likelihood import as_numbers
from bayes_epca.families.moments import inner_means
from bayes_epca.families.sampling import Drawn
from bayes_epca.families.special import softplus
from bayes_epca.families.tails import Successes
from bayes_epca.wording import either


@pytree
class Binomial(Drawn, Family):
    """x successes in `trials` trials, with log odds θ.

    `trials` is one number, one for each column, (n, 1) for each row, or (n, d) for each cell.
    """

    trials: Array = None

    name = "binomial"
    support = "whole numbers from 0 to the number of trials"
    link_name = "logit"
    discrete = True
    placeholder = 0.0

    def log_partition(self, theta: Array) -> Array:
        return self.trials * softplus(theta)

    def conjugate(self, t: Array) -> Array:
        rest = jnp.maximum(self.trials - t, 0)
        return xlogy(t, t) + xlogy(rest, rest) - xlogy(self.trials, self.trials)

    def predictor(self, t: Array) -> Array:
        return jnp.log(t) - jnp.log(self.trials - t)

    def link_variance(self, information: np.ndarray) -> np.ndarray:
        """A single trial is a logistic variable cut at 0, and that has variance π² / 3."""
        return np.pi**2 / 3 + 0 * information if np.all(self.trials == 1) else 1 / information

    @property
    def overdispersion_remedy(self) -> str:
        return bool(np.max(self.trials) > 1) * (
            "the family negative_binomial if the counts lie far below the trials, ordinal if the "
            "trials are few, or else beta on (x + 0.5) / (trials + 1)"
        )

    def log_constant(self, x: Array) -> Array:
        return gammaln(self.trials + 1.0) - gammaln(x + 1.0) - gammaln(self.trials - x + 1.0)

    def draw(self, rng: Any, eta: Array) -> Array:
        trials = eta.__array_namespace__().asarray(self.trials).astype(int)
        return rng.binomial(trials, Bernoulli().mean(eta)).astype(eta.dtype)

    def frozen(self, eta: np.ndarray) -> Any:
        return Successes(eta, self.trials)

    def admits(self, x: np.ndarray) -> np.ndarray:
        return (x >= 0) & (x <= self.trials) & (x == np.round(x))

    def limits(self) -> tuple[Array, Array]:
        return 0.0, self.trials

    def bind(self, x: np.ndarray) -> Self:
        if self.trials is None:
            stated = either("Binomial(trials=…)", "--trials N")
            raise InputError(f"The binomial family needs its number of trials: use {stated}.")
        trials, (n, m) = as_numbers(self.trials), x.shape
        if trials.shape not in ((), (m,), (n, 1), (n, m)):
            raise InputError(
                f"trials has shape {trials.shape}, but the binomial cells have shape {x.shape}. "
                f"Give one number, {m} for the columns, ({n}, 1) for the rows, or one per cell."
            )
        if not np.all((trials >= (trials.ndim < 2)) & (trials < np.inf) & (trials % 1 == 0)):
            raise InputError("trials must be positive whole numbers. A single cell may have 0.")
        return self.replace(trials=trials)

    def mask_missing(self, x: Array) -> tuple[Self, Array]:
        if np.ndim(self.trials) < 2:
            return self, x
        return self, x.__array_namespace__().where(self.trials == 0, np.nan, x)

    def mean_intercepts(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        trials = np.asarray(self.trials)
        rates = x if np.all(trials == 1) else x / np.maximum(trials, 1)
        return scipy.special.logit(inner_means(rates, weight * trials, 0.0, 1.0))

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        return self.replace(trials=take(self.trials)) if np.ndim(self.trials) == 2 else self


@pytree
class Bernoulli(Binomial):
    """x is 0 or 1, with log odds θ."""

    trials: float = static(1.0)

    name = "bernoulli"
    support = "0 or 1"
    may_overdisperse = False

    @classmethod
    def options(cls) -> set[str]:
        return set()

    def log_constant(self, x: Array) -> Array:
        return jnp.zeros_like(x)

    def bind(self, x: np.ndarray) -> Self:
        return self
