"""One observation over several columns: a category, or a composition.

Arrays keep one column for each level, and a group of `width` adjacent columns shares a softmax.
The loss, the deviance and the log density are spread over the group, and add up to its own.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlogy
from scipy.special import logsumexp

from bayes_epca._jax import Array, pytree, static
from bayes_epca.errors import InputError
from bayes_epca.families.binomial import Binomial
from bayes_epca.families.counts import Poisson
from bayes_epca.families.exponential import Family
from bayes_epca.families.likelihood import as_numbers, exponential_node
from bayes_epca.families.moments import inner_means
from bayes_epca.families.sampling import Drawn, poisson_draws
from bayes_epca.linalg import weighted_grams
from bayes_epca.wording import option


class _Softmax(Family):
    link_name = "softmax"
    discrete = True
    placeholder = 0.0
    trials = 1.0  # the draws in each group

    def _groups(self, cells: Array) -> Array:
        return cells.reshape(*cells.shape[:-1], -1, self.width or cells.shape[-1])

    def _log_shares(self, eta: Array) -> Array:
        return jax.nn.log_softmax(self._groups(eta)).reshape(eta.shape)

    def log_partition(self, theta: Array) -> Array:
        return self.trials * (theta - self._log_shares(theta)) / (self.width or theta.shape[-1])

    def mean_map(self, theta: Array) -> Array:
        return self.trials * self.mean(theta)

    def conjugate(self, t: Array) -> Array:
        return xlogy(t, t / self.trials)

    def predictor(self, t: Array) -> Array:
        logs = self._groups(jnp.log(t))
        return (logs - logs.mean(axis=-1, keepdims=True)).reshape(t.shape)

    def loss(self, eta: Array, t: Array) -> Array:
        return self.prior_loss(self.among_present(eta), t)

    def prior_loss(self, eta: Array, mu0: Array) -> Array:
        return -mu0 * self._log_shares(eta)

    def information(self, eta: Array) -> Array:
        """The diagonal of the group's information."""
        share = self.mean(eta)
        return self.trials * share * (1 - share)

    def information_change(self, eta: Array) -> Array:
        return self.information(eta)

    def cell_curvature(self, eta: Array) -> Array:
        return self.expected(eta)

    def nodes(self, eta: Array, variance: Array) -> tuple[Array, Array]:
        """Jensen's bound on the mean of the log-partition."""
        return exponential_node(eta, variance)

    def row_information(self, eta: Array, mass: Array, right: Array) -> Array:
        weight = mass * self.expected(eta)
        groups = self._groups(weight)
        sums = jnp.einsum("igl,glr->igr", groups, right.reshape(*groups.shape[1:], right.shape[1]))
        means = sums / (groups.sum(axis=-1, keepdims=True) + 1e-30)
        return weighted_grams(weight, right) - jnp.einsum("igr,igs->irs", sums, means)

    def mean(self, eta: Array) -> Array:
        """The probabilities."""
        return jnp.exp(self._log_shares(eta))

    def variance(self, eta: Array) -> Array:
        return self.information(eta)

    def _log_odds(self, eta: np.ndarray) -> np.ndarray:
        """The log odds of each column against the rest of its group. Its margin is binomial."""
        groups = self._groups(self.among_present(np.asarray(eta, dtype=float)))
        shifted = groups - groups.max(axis=-1, keepdims=True)
        top = np.arange(groups.shape[-1]) == groups.argmax(axis=-1, keepdims=True)
        others = logsumexp(np.where(top, -np.inf, shifted), axis=-1, keepdims=True)
        rest = np.log1p(np.exp(others) - np.where(top, 0, np.exp(shifted)))
        return (shifted - np.where(top, others, rest)).reshape(np.shape(eta))

    def log_cdf(self, x: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return Binomial(np.ceil(self.trials)).log_cdf(x, self._log_odds(eta))

    def log_sf(self, x: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return Binomial(np.ceil(self.trials)).log_sf(x, self._log_odds(eta))

    def limits(self) -> tuple[Array, Array]:
        return 0.0, self.trials

    def mean_intercepts(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return self.predictor(inner_means(x / self.trials, weight * self.trials, 0.0, 1.0))


@pytree
class Categorical(_Softmax):
    """One of several unordered `levels`. Left out, they are the values that each column holds."""

    levels: Sequence[Any] | None = static(None)

    name = "categorical"
    support = "one of its levels"
    one_hot = True
    may_overdisperse = False

    def __post_init__(self) -> None:
        if self.levels is not None:
            object.__setattr__(self, "levels", tuple(self.levels))

    @property
    def width(self) -> int:
        return len(self.levels or ())

    def link_variance(self, information: np.ndarray) -> np.ndarray:
        """The level that is chosen has the highest η plus Gumbel noise."""
        return np.pi**2 / 6 + 0 * information

    def sample(self, key: Array, eta: Array) -> Array:
        groups = self._groups(eta)
        chosen = jax.random.categorical(key, groups)
        return jax.nn.one_hot(chosen, groups.shape[-1], dtype=eta.dtype).reshape(eta.shape)

    def admits(self, x: np.ndarray) -> np.ndarray:
        return (x == 0) | (x == 1)


@pytree
class Multinomial(Drawn, _Softmax):
    """Each row is a composition of counts, or a probability vector that is worth `total` of them.

    A row with missing cells is a composition of the cells that it has.
    """

    total: float | None = static(None)
    size: int = static(0)  # the number of columns
    row_totals: Array = None  # (n, 1)
    present: Array = None  # (n, size) 0 where a cell is missing

    name = "multinomial"
    support = "numbers from 0 up"
    compositional = True

    @property
    def width(self) -> int:
        return self.size

    @property
    def trials(self) -> Array:  # type: ignore[override]
        return (self.total or 1.0) if self.row_totals is None else self.row_totals

    @property
    def expects_counts(self) -> bool:  # type: ignore[override]
        return self.total is None

    @property
    def overdispersion_remedy(self) -> str:
        return f"the family negative_binomial with {option('row_effect', True)}"

    def as_independent_cells(self, eta: Array) -> tuple[Family, Array]:
        """Poisson cells with the same means, which are multinomial given their total."""
        return Poisson(), np.log(self.expected(self.among_present(eta)) + 1e-300)

    def link_variance(self, information: np.ndarray) -> np.ndarray:
        return Poisson().link_variance(information)

    def among_present(self, eta: Array) -> Array:
        return eta if self.present is None else eta - 1e30 * (1 - self.present)

    def log_constant(self, x: Array) -> Array:
        # The row's constant is shared out in proportion to x, so a missing cell takes none.
        total = x.sum(axis=-1, keepdims=True)
        return gammaln(total + 1) * x / jnp.maximum(total, 1e-30) - gammaln(x + 1)

    def draw(self, rng: Any, eta: Array) -> Array:
        """The cells that a row has keep their total. Missing ones are drawn at the same depth."""
        xp, among = eta.__array_namespace__(), self.among_present(eta)
        trials = xp.broadcast_to(xp.ceil(self.trials), eta.shape)[..., :1]
        counts = rng.multinomial(trials[..., 0].astype(int), self.mean(among)).astype(eta.dtype)
        if self.present is None:
            return counts
        top = among.max(axis=-1, keepdims=True)
        rates = xp.exp(eta - top) / xp.exp(among - top).sum(axis=-1, keepdims=True)
        alongside = poisson_draws(rng, rng.standard_gamma(trials, trials.shape) * rates)
        return xp.where(self.present > 0, counts, alongside)

    def admits(self, x: np.ndarray) -> np.ndarray:
        return x >= 0

    def bind(self, x: np.ndarray) -> Self:
        if self.total is not None and not 0 < as_numbers(self.total) < np.inf:
            raise InputError(f"The multinomial total must be positive, not {self.total!r}.")
        if x.shape[1] < 2:
            raise InputError("A multinomial needs at least two columns.")
        return self.replace(size=x.shape[1])

    def mask_missing(self, x: Array) -> tuple[Self, Array]:
        xp = x.__array_namespace__()
        sums = xp.nansum(x, axis=1, keepdims=True)
        if self.total is not None:
            x = x * (self.total / xp.where(sums > 0, sums, 1))
        x = xp.where(sums > 0, x, np.nan)
        totals = xp.where(sums > 0, self.total or sums, self.total or 1.0).astype(x.dtype)
        missing = xp.isnan(x) & (sums > 0)
        present = (~missing).astype(x.dtype) if xp is not np or missing.any() else None
        return self.replace(row_totals=totals, present=present), x

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        totals, present = jax.tree.map(take, (self.row_totals, self.present))
        return self.replace(row_totals=totals, present=present)
