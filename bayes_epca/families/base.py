"""What the rest of the package may ask of a family.

A cell x has density  log p(x | η) = −weight · loss(η, T(x)) + log_base(x) + log_constant(x),
where η is the low-rank predictor, θ = natural(η), and loss = G(θ) − T(x) θ.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, compiled
from bayes_epca.families.dispersion import Dispersion

_ELEMENTWISE = (
    *("statistic", "log_partition", "mean_map", "conjugate", "divergence", "natural", "link"),
    *("expected", "information", "mean", "variance", "log_prob", "deviance"),
)
_IDENTITIES = ("statistic", "natural")


def _numpy_in_numpy_out(method: Callable[..., Array]) -> Callable[..., Array]:
    """Give NumPy arguments a float64 NumPy answer, whatever JAX's own precision is."""
    on_host = compiled(method)

    @functools.wraps(method)
    def wrapped(self: "Family", *args: Array) -> Array:
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((self, args))):
            return method(self, *args)
        with jax.ensure_compile_time_eval():
            return on_host(self, *(np.asarray(arg, dtype=float) for arg in args))

    return wrapped


def derivative(function: Callable[[Array], Array], at: Array) -> Array:
    """The derivative of an elementwise function."""
    at = jnp.asarray(at)
    return jax.jvp(function, (at,), (jnp.ones_like(at),))[1]


class Family:
    """An exponential family. Subclasses are frozen pytrees whose fields are its parameters."""

    name: ClassVar[str]
    #: The values that a cell may hold, in words, for error messages.
    support: ClassVar[str]
    #: Whether cells are counted rather than measured.
    discrete: ClassVar[bool] = False
    #: Whether the loss is a square, so that a complete table has a closed-form fit.
    quadratic: ClassVar[bool] = False
    #: The field that is estimated when it is left as None.
    dispersion: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        for name in _ELEMENTWISE:
            method = getattr(cls, name)
            inherited = name not in vars(cls)
            if not (inherited and (name in _IDENTITIES or hasattr(method, "__wrapped__"))):
                setattr(cls, name, _numpy_in_numpy_out(method))

    # The convex functions, at unit dispersion.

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
        return self.excess(self.link(mu), t)

    def G(self, theta: Array) -> Array:
        return self.log_partition(theta)

    def g(self, theta: Array) -> Array:
        return self.mean_map(theta)

    def F(self, t: Array) -> Array:
        return self.conjugate(t)

    # The same functions of the predictor η.

    def natural(self, eta: Array) -> Array:
        """θ = h(η): the identity under a canonical link."""
        return eta

    def expected(self, eta: Array) -> Array:
        """E[T(x)] = g(h(η))."""
        return self.mean_map(self.natural(eta))

    def link(self, t: Array) -> Array:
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

    def row_information(self, eta: Array, weight: Array, right: Array) -> Array:
        """(n, m, m): each row's information about `left` in η = left · rightᵀ."""
        return weighted_grams(weight * self.information(eta), right)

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
        return derivative(self.mean_map, self.natural(eta)) / self.weight

    def sample(self, key: Array, eta: Array) -> Array:
        """Draw one x for each η."""
        raise NotImplementedError

    # Meeting the data, on the host.

    def admits(self, x: np.ndarray) -> np.ndarray:
        """Which finite values lie in the support."""
        raise NotImplementedError

    def bind(self, x: np.ndarray) -> Self:
        """Check the parameters against an (n, m) table, and fix those that it decides."""
        return self

    def filler(self) -> Array:
        """A value in the support to put under missing cells."""
        return 1.0

    def limits(self) -> tuple[Array, Array]:
        """The ends of the open range of g."""
        return -np.inf, np.inf

    def column_levels(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """(m,): a finite η that fits each column's mean. An empty column takes the pooled one."""
        return self.link(column_means(self.statistic(x), weight))

    def row_levels(self, x: np.ndarray, weight: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """(n,): a first guess at the row effects, given the column levels."""
        return np.zeros(len(x))

    def free_dispersion(self, x: np.ndarray, weight: np.ndarray) -> Dispersion | None:
        """How to estimate the dispersion from (n, m) weighted cells, if it was left out."""
        return None

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        """Apply `take` to the parameters that have a value for each row."""
        return self

    def describe(self) -> str:
        return self.name


def weighted_grams(weight: Array, vectors: Array) -> Array:
    """(n, m, m): Σⱼ weight[i, j] · vⱼ vⱼᵀ, as one matrix product over the upper triangle."""
    m = vectors.shape[1]
    first, second = np.triu_indices(m)
    position: Any = np.zeros((m, m), dtype=int)
    position[first, second] = position[second, first] = np.arange(first.size)
    return (weight @ (vectors[:, first] * vectors[:, second]))[:, position]


def column_sums(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", weight, np.broadcast_to(x, weight.shape))


def column_means(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each column's weighted mean. An empty column takes the pooled one."""
    sums, counts = column_sums(x, weight), weight.sum(axis=0)
    pooled = sums.sum() / counts.sum() if counts.any() else np.mean(x)
    return np.divide(sums, counts, out=np.full_like(sums, pooled), where=counts > 0)


def column_variances(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return column_means((x - column_means(x, weight)) ** 2, weight)
