"""What the rest of the package may ask of a family.

A cell x has density  log p(x | η) = −weight · loss(η, T(x)) + log_base(x) + log_constant(x),
where η is the low-rank predictor, θ = natural(η), and loss = G(θ) − T(x) θ.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, compiled
from bayes_epca.errors import InputError
from bayes_epca.families import tails
from bayes_epca.families.dispersion import Dispersion
from bayes_epca.families.moments import inner_means, weighted_grams
from bayes_epca.families.special import derivative

_ELEMENTWISE = (
    *("statistic", "log_partition", "mean_map", "conjugate", "divergence", "natural", "predictor"),
    *("expected", "information", "mean", "variance", "log_prob", "deviance"),
)
_IDENTITIES = ("statistic", "natural")
_LOSS = ("loss", "prior_loss", "excess", "log_partition", *_IDENTITIES)

_HERMITE = np.polynomial.hermite_e.hermegauss(5)

_sample = compiled(lambda family, seed, eta: family.sample(jax.random.key(seed), eta))


def _numpy_in_numpy_out(method: Callable[..., Array]) -> Callable[..., Array]:
    """Give NumPy arguments a float64 NumPy answer, whatever JAX's own precision is."""
    on_host = compiled(method)

    @functools.wraps(method)
    def wrapped(self: "Family", *args: Array) -> Array:
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((self, args))):
            return method(self, *args)
        return on_host(self, *(np.asarray(arg, dtype=float) for arg in args))

    return wrapped


def one_node(eta: Array) -> tuple[Array, Array]:
    return eta[None], jnp.ones(1, eta.dtype)


def exponential_node(eta: Array, variance: Array) -> tuple[Array, Array]:
    """Where exp has its mean. A rare column in an extreme row would overflow without the cap."""
    return one_node(eta + jnp.minimum(variance / 2, 5))


def as_numbers(parameter: Any) -> np.ndarray:
    """A parameter as floats. Anything else is NaN, which fails the family's own check."""
    try:
        return np.asarray(parameter, dtype=float)
    except (TypeError, ValueError):
        return np.array(np.nan)


class Family:
    """An exponential family. Subclasses are frozen pytrees whose fields are its parameters.

    A subclass needs `log_partition`, `conjugate`, `predictor`, `admits` and `limits`. Automatic
    differentiation gives the rest, and an override is only ever for accuracy or speed.
    """

    name: ClassVar[str]
    #: The values that a cell may hold, in words, for error messages.
    support: ClassVar[str]
    #: The link's name, for reports.
    link_name: ClassVar[str]
    #: Whether cells are counted rather than measured.
    discrete: ClassVar[bool] = False
    #: Whether the loss is a square, so that a complete table has a closed-form fit.
    quadratic: ClassVar[bool] = False
    #: Whether G = exp and nothing else shapes the loss, which has a faster kernel.
    exponential: ClassVar[bool] = False
    #: Whether η is the log of a count's mean.
    log_counts: ClassVar[bool] = False
    #: Whether float32 can hold the terms of the loss.
    single_precision: ClassVar[bool] = True
    #: The field that is estimated when it is left as None.
    dispersion: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        # The fast paths do not call these methods, so they are not inherited past an override.
        if any(name in vars(cls) for name in _LOSS):
            for shortcut in {"exponential", "quadratic"} - vars(cls).keys():
                setattr(cls, shortcut, False)
        for name in _ELEMENTWISE:
            method = getattr(cls, name)
            inherited = name not in vars(cls)
            if not (inherited and (name in _IDENTITIES or hasattr(method, "__wrapped__"))):
                setattr(cls, name, _numpy_in_numpy_out(method))

    def replace(self, **changes: Any) -> Self:
        this: Any = self
        return dataclasses.replace(this, **changes)

    def __sklearn_clone__(self) -> Self:
        """A family is frozen, and columns that share one object share one composition."""
        return self

    # The convex functions.

    def statistic(self, x: Array) -> Array:
        """T(x), the sufficient statistic."""
        return x

    def log_partition(self, theta: Array) -> Array:
        """G(θ)."""
        raise NotImplementedError

    def mean_map(self, theta: Array) -> Array:
        """g(θ) = G′(θ) = E[T(x)]."""
        return derivative(self.log_partition, theta)

    def conjugate(self, t: Array) -> Array:
        """F(t), the convex conjugate of G."""
        raise NotImplementedError

    def divergence(self, t: Array, mu: Array) -> Array:
        """B_F(t ‖ μ), the Bregman divergence between two values of T."""
        return self.excess(self.predictor(mu), t)

    def G(self, theta: Array) -> Array:
        return self.log_partition(theta)

    def g(self, theta: Array) -> Array:
        return self.mean_map(theta)

    def F(self, t: Array) -> Array:
        return self.conjugate(t)

    # The same functions of the predictor η.

    @property
    def width(self) -> int:
        """How many adjacent predictors share one observation."""
        return 1

    @property
    def domain(self) -> tuple[float, float]:
        """The open interval in which η must stay."""
        return -np.inf, np.inf

    def natural(self, eta: Array) -> Array:
        """θ = h(η): the identity under a canonical link."""
        return eta

    def expected(self, eta: Array) -> Array:
        """E[T(x)] = g(h(η))."""
        return self.mean_map(self.natural(eta))

    def predictor(self, t: Array) -> Array:
        """The η at which E[T(x)] = t."""
        raise NotImplementedError

    def loss(self, eta: Array, t: Array) -> Array:
        """G(θ) − t θ, up to a function of t."""
        theta = self.natural(eta)
        return self.log_partition(theta) - t * theta

    def prior_loss(self, eta: Array, mu0: Array) -> Array:
        """The loss of one imaginary observation. It must grow without bound both ways."""
        return self.loss(eta, mu0)

    def excess(self, eta: Array, t: Array) -> Array:
        """B_F(t ‖ g(θ)): the loss above its least value."""
        return self.loss(eta, t) + self.conjugate(t)

    def information(self, eta: Array) -> Array:
        """The Fisher information about η, at unit weight."""
        return derivative(self.expected, eta) * derivative(self.natural, eta)

    def information_change(self, eta: Array) -> Array:
        """The size of the information's slope."""
        return jnp.abs(derivative(self.information, eta))

    def row_information(self, eta: Array, mass: Array, right: Array) -> Array:
        """(n, r, r): each row's information about `left` in η = left · rightᵀ."""
        return weighted_grams(mass * self.information(eta), right)

    def cell_curvature(self, eta: Array) -> Array:
        """A bound on the curvature in η that treats the cells as separate."""
        return self.information(eta)

    def nodes(self, eta: Array, variance: Array) -> tuple[Array, Array]:
        """Points (nodes, …) and weights (nodes,) that average the loss's slopes over a normal η."""
        if self.quadratic or np.isfinite(self.domain).any():
            return one_node(eta)
        points, weights = (jnp.asarray(x, eta.dtype) for x in _HERMITE)
        return eta + points[:, None, None] * jnp.sqrt(variance), weights / weights.sum()

    # What the priors need to know.

    @property
    def unitless(self) -> bool:
        """Whether the intercepts of different columns are comparable."""
        return self.discrete and not np.isfinite(self.domain).any()

    @property
    def may_overdisperse(self) -> bool:
        """Whether cells can vary more than the family allows, with no parameter to say so."""
        return self.dispersion is None

    @property
    def moves_with_dispersion(self) -> bool:
        """Whether the mean at a given η depends on the dispersion."""
        return False

    def at_same_mean(self, eta: Array) -> tuple[Self, Array]:
        """The family and η under a link whose mean does not depend on the dispersion."""
        return self, eta

    def link_units(
        self, x: np.ndarray, weight: np.ndarray, levels: np.ndarray, centred: bool
    ) -> Array:
        """(m,) or one number: the size of a change in η that is neither slight nor extreme.

        It is 1 under a log or a logit, and in a bounded domain the distance to its edge.
        """
        low, high = self.domain
        distance = np.minimum(levels - low, high - levels)
        return distance if np.isfinite(distance).all() else 1.0

    def link_variance(self, information: np.ndarray) -> np.ndarray:
        """The variance of a cell's own noise on the link scale, given its mean information."""
        return 1 / information

    # The distribution of x.

    @property
    def weight(self) -> Array:
        """The factor that the dispersion puts on the loss, such as 1/σ²."""
        return 1.0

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

    def deviance(self, x: Array, eta: Array) -> Array:
        """Twice the log likelihood lost against a perfect fit."""
        return 2 * self.weight * self.excess(eta, self.statistic(x))

    def mean(self, eta: Array) -> Array:
        """E[x]."""
        return self.expected(eta)

    def variance(self, eta: Array) -> Array:
        """Var[x]."""
        return derivative(self.expected, eta) / derivative(self.natural, eta) / self.weight

    def sample(self, key: Array, eta: Array) -> Array:
        """Draw one x for each η, with a JAX random key."""
        raise NotImplementedError

    def draw(self, rng: Any, eta: Array) -> Array:
        """`sample` on the host, with a NumPy generator."""
        return _sample(self, rng.integers(1 << 31), eta)

    def frozen(self, eta: np.ndarray) -> Any:
        """An object with SciPy's `logcdf` and `logsf` for these η."""
        raise NotImplementedError

    def log_cdf(self, x: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """log P(X ≤ x), finite however far x lies in the tail."""
        return tails.log_tail(self, x, eta, upper=False)

    def log_sf(self, x: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """log P(X > x), finite however far x lies in the tail."""
        return tails.log_tail(self, x, eta, upper=True)

    def cdf(self, x: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return np.exp(self.log_cdf(x, eta))

    # Meeting an (n, m) table, on the host.

    def admits(self, x: np.ndarray) -> np.ndarray:
        """Which finite values lie in the support."""
        raise NotImplementedError

    def limits(self) -> tuple[Array, Array]:
        """The ends of the open range of g."""
        return -np.inf, np.inf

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

    def meet(self, x: Array) -> tuple[Self, Array]:
        """The family for these rows, and the cells as it models them. NaN is a missing cell."""
        return self, x

    def filler(self) -> Array:
        """A value in the support to put under missing cells."""
        return 1.0

    def column_levels(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """(m,): a finite η that fits each column's mean."""
        return self.predictor(inner_means(self.statistic(x), weight, *self.limits()))

    def row_levels(self, sums: np.ndarray, seen: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """(n,): a first guess at the effects of rows with these sums and shares of cells seen."""
        return np.zeros(len(sums))

    def free_dispersion(self, x: np.ndarray, weight: np.ndarray) -> Dispersion:
        """How to estimate the dispersion from weighted cells, with a first guess."""
        raise NotImplementedError

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        """Apply `take` to the parameters that have a value for each row."""
        return self

    def map_columns(self, take: Callable[[Array], Array]) -> Self:
        """Apply `take` to the parameters whose last axis runs over the columns."""
        return jax.tree.map(lambda leaf: take(leaf) if np.ndim(leaf) else leaf, self)
