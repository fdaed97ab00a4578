"""A likelihood as the rest of the package sees it: a `Density`, and what follows from one.

    log p(x | η) = −weight · loss(η, T(x)) + log_base(x) + log_constant(x)

Everything here has a default. A family overrides it for accuracy, for speed, or for a special
structure such as levels or trials.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, Frozen, compiled
from bayes_epca.errors import InputError
from bayes_epca.families import tails
from bayes_epca.families.dispersion import Dispersion
from bayes_epca.families.interface import Density
from bayes_epca.families.moments import inner_means
from bayes_epca.families.special import derivative
from bayes_epca.linalg import weighted_grams

_ELEMENTWISE = (
    *("statistic", "log_partition", "mean_map", "conjugate", "divergence", "natural", "predictor"),
    *("expected", "information", "mean", "variance", "log_prob", "deviance"),
)
_LOSS = ("loss", "prior_loss", "excess", "log_partition", "statistic", "natural")
_HERMITE = np.polynomial.hermite_e.hermegauss(5)
_sample = compiled(lambda family, seed, eta: family.sample(jax.random.key(seed), eta))


def _numpy_in_numpy_out(method: Callable[..., Array]) -> Callable[..., Array]:
    """Give NumPy arguments a float64 NumPy answer, whatever JAX's own precision is."""
    on_host = compiled(method)

    @functools.wraps(method)
    def wrapped(self: "Likelihood", *args: Array) -> Array:
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((self, args))):
            return method(self, *args)
        return on_host(self, *(np.asarray(arg, dtype=float) for arg in args))

    return wrapped


def one_node(eta: Array) -> tuple[Array, Array]:
    return eta[None], jnp.ones(1, eta.dtype)


def exponential_node(eta: Array, variance: Array) -> tuple[Array, Array]:
    """The point at which exp(η) equals its mean, capped so that a rare column cannot overflow."""
    return one_node(eta + jnp.minimum(variance / 2, 5))


def as_numbers(parameter: Any) -> np.ndarray:
    """A parameter as floats. Anything else is NaN, which fails the family's own check."""
    try:
        return np.asarray(parameter, dtype=float)
    except (TypeError, ValueError):
        return np.array(np.nan)


class Likelihood(Density, Frozen):
    """Subclasses are frozen pytrees whose fields are the family's parameters."""

    #: Whether cells are counted rather than measured.
    discrete: ClassVar[bool] = False
    #: Whether the loss is a square, so that a complete table is fitted by PCA.
    quadratic: ClassVar[bool] = False
    #: Whether the loss is exp(η) − x η, which has a faster kernel.
    exponential: ClassVar[bool] = False
    #: Whether η is the log of a count's mean.
    log_counts: ClassVar[bool] = False
    #: Whether cells should be counts, although other numbers are accepted.
    expects_counts: ClassVar[bool] = False
    #: Whether η has the units of x, so that a column can be standardised.
    location_scale: ClassVar[bool] = False
    #: Whether a cell is one of some `levels` that have an order, or of some that have none.
    ordered: ClassVar[bool] = False
    one_hot: ClassVar[bool] = False
    #: Whether a row's cells share out one total.
    compositional: ClassVar[bool] = False
    #: Whether float32 can hold the terms of the loss.
    single_precision: ClassVar[bool] = True
    #: The name of the field that is estimated when it is left as None.
    dispersion: ClassVar[str | None] = None
    #: A value in the support, to put under missing cells.
    placeholder: Any = 1.0
    #: For the families that have them: a cell's levels, its trials, and what a row is worth.
    levels: Any = None
    trials: Any = None
    total: Any = None

    def __init_subclass__(cls) -> None:
        # The fast paths never call these methods, so overriding one turns the fast paths off.
        if any(name in vars(cls) for name in _LOSS):
            for shortcut in {"exponential", "quadratic"} - vars(cls).keys():
                setattr(cls, shortcut, False)
        for name in _ELEMENTWISE:
            method = getattr(cls, name, None)
            if method not in (None, Likelihood.statistic) and not hasattr(method, "__wrapped__"):
                setattr(cls, name, _numpy_in_numpy_out(getattr(cls, name)))

    def __sklearn_clone__(self) -> Self:
        """Keep the same object, since columns form one composition by sharing it."""
        return self

    @classmethod
    def options(cls: Any) -> set[str]:
        """The names of the parameters that a user may set."""
        return {field.name for field in dataclasses.fields(cls)}

    # The distribution of x.

    @property
    def width(self) -> int:
        """How many adjacent columns make up one observation. It is 1 except in a softmax."""
        return 1

    @property
    def domain(self) -> tuple[float, float]:
        """The open interval in which η must stay."""
        return -np.inf, np.inf

    @property
    def weight(self) -> Array:
        """The factor that the dispersion puts on the loss, such as 1/σ²."""
        return 1.0

    @property
    def parameter(self) -> Array:
        """The value of the dispersion, or 1 if it has yet to be estimated."""
        value = getattr(self, str(self.dispersion))
        return 1.0 if value is None else value

    def statistic(self, x: Array) -> Array:
        """T(x), the sufficient statistic."""
        return x

    def log_base(self, x: Array) -> Array:
        """The rest of the log density that depends on the dispersion."""
        return jnp.zeros_like(x)

    def log_constant(self, x: Array) -> Array:
        """The rest of the log density that depends on x alone."""
        return jnp.zeros_like(x)

    def log_prob(self, x: Array, eta: Array) -> Array:
        """The normalised log density."""
        fit = self.weight * self.loss(eta, self.statistic(x))
        return self.log_base(x) + self.log_constant(x) - fit

    def prior_loss(self, eta: Array, mu0: Array) -> Array:
        """The loss of one imaginary observation. It must grow without bound in both directions."""
        return self.loss(eta, mu0)

    def excess(self, eta: Array, t: Array) -> Array:
        """The loss above that of a perfect fit."""
        low, high = self.limits()
        return self.loss(eta, t) - self.loss(self.predictor(t.clip(low + 1e-7, high - 1e-7)), t)

    def deviance(self, x: Array, eta: Array) -> Array:
        """Twice the log likelihood lost against a perfect fit."""
        return 2 * self.weight * self.excess(eta, self.statistic(x))

    def mean(self, eta: Array) -> Array:
        """E[x]."""
        return self.expected(eta)

    def cell_mean(self, eta: Array) -> Array:
        """The mean in the units of x. For a composition, `mean` gives shares but x holds counts."""
        return self.expected(eta) if self.compositional else self.mean(eta)

    def mean_of(self, values: np.ndarray, eta: np.ndarray) -> Array:
        """The mean of a cell whose ordered levels have these values."""
        raise NotImplementedError

    def among_present(self, eta: Array) -> Array:
        """η with no share left for the parts that a composition lacks."""
        return eta

    def draw(self, rng: Any, eta: Array) -> Array:
        """`sample` on the host, with a NumPy generator."""
        return _sample(self, rng.integers(1 << 31), eta)

    def log_cdf(self, x: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """log P(X ≤ x), finite however far x lies in the tail."""
        return tails.log_tail(self, x, eta, upper=False)

    def log_sf(self, x: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """log P(X > x), finite however far x lies in the tail."""
        return tails.log_tail(self, x, eta, upper=True)

    def cdf(self, x: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return np.exp(self.log_cdf(x, eta))

    # What the optimisers need to know.

    def information_change(self, eta: Array) -> Array:
        """The absolute derivative of `information`, which sets how far Newton's step is damped."""
        return jnp.abs(derivative(self.information, eta))

    def row_information(self, eta: Array, mass: Array, right: Array) -> Array:
        """Each row's (r, r) information about `left` in η = left · rightᵀ, for cells of this
        `mass`.
        """
        return weighted_grams(mass * self.information(eta), right)

    def cell_curvature(self, eta: Array) -> Array:
        """An upper bound on the loss's curvature in η that treats the cells as independent."""
        return self.information(eta)

    def nodes(self, eta: Array, variance: Array) -> tuple[Array, Array]:
        """Quadrature points and weights for averaging over a normal η with this variance."""
        if self.quadratic or np.isfinite(self.domain).any():
            return one_node(eta)
        points, weights = (jnp.asarray(x, eta.dtype) for x in _HERMITE)
        return eta + points[:, None, None] * jnp.sqrt(variance), weights / weights.sum()

    def level_information(self, eta: Array, weight: Array) -> Array:
        """For ordered levels, the (m, levels, levels) information about the thresholds."""
        raise NotImplementedError

    def as_independent_cells(self, eta: Array) -> tuple["Likelihood", Array]:
        """A family of independent cells, and its η, with the same gradient at this point."""
        return self, eta

    # What the priors and the checks need to know.

    @property
    def unitless(self) -> bool:
        """Whether the intercepts of different columns are comparable, and so can be pooled."""
        return self.discrete and not np.isfinite(self.domain).any()

    @property
    def may_overdisperse(self) -> bool:
        """Whether cells can vary more than the family allows, with no parameter to say so."""
        return self.dispersion is None

    @property
    def overdispersion_remedy(self) -> str:
        """What to suggest if the cells vary too much. If it is empty, they are not checked."""
        return ""

    @property
    def moves_with_dispersion(self) -> bool:
        """Whether the mean at a given η depends on the dispersion."""
        return False

    def at_same_mean(self, eta: Array) -> tuple[Self, Array]:
        """The family and η under a link whose mean does not depend on the dispersion."""
        return self, eta

    def link_units(self, x: Array, weight: Array, intercepts: Array, centred: bool) -> Array:
        """The size of a moderate change in η, for each column or for all.

        It is 1 under a log or a logit link, and in a bounded domain the distance to the edge.
        """
        low, high = self.domain
        distance = np.minimum(intercepts - low, high - intercepts)
        return distance if np.isfinite(distance).all() else 1.0

    def link_variance(self, information: np.ndarray) -> np.ndarray:
        """The variance of a cell's own noise on the link scale, given its mean information."""
        return 1 / information

    # Taking in an (n, m) table, in NumPy.

    def bind(self, x: np.ndarray) -> Self:
        """Check the parameters, and fix those that the table decides. NaN is a missing cell."""
        given = getattr(self, self.dispersion) if self.dispersion else None
        if given is None:
            return self
        value = as_numbers(given)
        if value.shape not in ((), (1,), x.shape[1:]) or not np.all((value > 0) & (value < np.inf)):
            raise InputError(
                f"The {self.name} family's {self.dispersion} must be one positive number, or one "
                f"for each of its {x.shape[1]} columns, not {given!r}."
            )
        return self.replace(**{str(self.dispersion): value})

    def standardised(self, units: Array, mixed: bool) -> Self:
        """A location-scale family for columns divided by `units`, perhaps in a `mixed` table."""
        return self

    def mask_missing(self, x: Array) -> tuple[Self, Array]:
        """The family for these rows, and the cells as it models them. NaN is a missing cell."""
        return self, x

    def mean_intercepts(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """For each column, a finite η that fits its mean."""
        return self.predictor(inner_means(self.statistic(x), weight, *self.limits()))

    def free_dispersion(self, x: np.ndarray, weight: np.ndarray) -> Dispersion:
        """The prior of a dispersion that is to be estimated, centred on a first guess."""
        raise NotImplementedError

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        """Apply `take` to the parameters that have a value for each row."""
        return self

    def map_columns(self, take: Callable[[Array], Array]) -> Self:
        """Apply `take` to the parameters whose last axis runs over the columns."""
        return jax.tree.map(lambda leaf: take(leaf) if np.ndim(leaf) else leaf, self)
