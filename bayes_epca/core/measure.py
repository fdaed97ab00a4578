"""The prior on the components, in coordinates that suit the sampler.

Clear of the designs, the measure is  scores · loadings = U M Wᵀ,  with U and W uniform over
orthonormal frames and M flat. It is written here as  long · core · shortᵀ,  where `long` is the
factor on the longer side of the table. With standard normal factors and a flat core, that is the
same measure, and no funnel forms as a component fades to nothing. A factor's part within its design
is normal, with the covariance of the rest: components can correlate with a covariate by chance.

A well-determined component samples faster with its row of the core fixed, and with the factors
pinned near a reference. A `Gauge` makes these choices. None of them changes the law of Θ.
"""

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from bayes_epca._jax import Array, pytree
from bayes_epca.core.centring import Centring
from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Pair
from bayes_epca.priors.levels import orthonormal


@pytree
class Gauge:
    """A choice among the many factorisations of one Θ. Strong components come first."""

    strong: Array  # (k,) 1 where the component's row of the core is fixed
    reference: Array  # (long, k) orthonormal
    stiffness: Array  # (k, k) precision of the pin on the long factor's coefficients
    leak: Array  # (k,) precision of the pin on a strong factor's overlap with weak ones
    unseen: Array  # (k + p, z) precision on the columns' part in the null design
    bases: Pair  # from `design_bases`
    centring: Centring


def rows_are_long(problem: Problem) -> bool:
    return problem.shape[0] >= problem.shape[1]


def design_bases(problem: Problem) -> Pair:
    """The designs of the row factor and of the column factor, orthonormal and clear of the null."""
    null, columns = (
        problem.null_design,
        problem.column_design / problem.priors.levels.loading_units[:, None],
    )
    return orthonormal(problem.row_design), orthonormal(columns - null @ (null.T @ columns))


def assemble(problem: Problem, rows: Array, columns: Array, core: Array) -> Pair:
    """Scores (n, k) and loadings (k, d) from the two factors and the core."""
    loadings = columns.mT * problem.priors.levels.loading_units
    return (rows, core @ loadings) if rows_are_long(problem) else (rows @ core.mT, loadings)


def effective_core(core: Array, strong: Array) -> Array:
    """The core with the identity's rows for the strong components."""
    identity = strong.__array_namespace__().eye(len(strong))
    return strong[:, None] * identity + (1 - strong[:, None]) * core


def log_measure(
    problem: Problem, rows: Array, columns: Array, core: Array, gauge: Gauge | None
) -> Array:
    """The log density of the measure at row factor (n, k), column factor (d, k) and core."""
    bases, null = design_bases(problem) if gauge is None else gauge.bases, problem.null_design
    sides = _Side(rows, bases[0], rows[:0]), _Side(columns, bases[1], null.T @ columns)
    long, short = sides if rows_are_long(problem) else sides[::-1]
    k = core.shape[0]
    strong = jnp.zeros(k) if gauge is None else gauge.strong

    # The determinants make the core flat in M, and a fixed core row moves its factor's direction
    # from a normal law to the uniform one.
    powers = jnp.sum(1 - strong) - strong * (short.size - k)
    density = k * long.log_lengths.sum() + powers @ short.log_lengths
    density += long.radial().sum() + (1 - strong) @ short.radial() + long.chance() + short.chance()
    if gauge is None:
        return density
    unused = jnp.sum(strong[:, None] * core**2)
    return density - (_frame_pin(long, gauge) + unused) / 2


class _Side:
    """A factor, split into its part within the design and the rest."""

    def __init__(self, factor: Array, basis: Array, unseen: Array) -> None:
        self.factor, self.shift = factor, basis.T @ factor
        self.size = len(factor) - len(self.shift) - len(unseen)
        gram = factor.T @ factor - self.shift.T @ self.shift - unseen.T @ unseen
        self.root, self.squares = jnp.linalg.cholesky(gram), jnp.diag(gram)
        self.log_lengths = jnp.log(jnp.diag(self.root))

    def radial(self) -> Array:
        """(k,): a standard normal's log density for each column, drawn towards its usual length.

        With few entries, a normal factor is often nearly singular, and the core must then grow to
        keep Θ: a funnel. The added degrees of freedom act on the triangular part, not the frame.
        """
        added = max(8 * len(self.root) - self.size, 0)
        return added * self.log_lengths - (1 + added / self.size) * self.squares / 2

    def chance(self) -> Array:
        """The log density of the part within the design, given the rest."""
        if not len(self.shift):
            return 0.0
        standard = solve_triangular(self.root, self.shift.T, lower=True)
        return -self.size * jnp.sum(standard**2) / 2 - len(self.shift) * self.log_lengths.sum()


def _frame_pin(long: _Side, gauge: Gauge) -> Array:
    """A penalty on R, where long = frame · R and the frame depends only on the span of `long`.

    The frame is Gram-Schmidt on the reference's projection. Θ fixes the span, so any density on R
    leaves its law alone, with no Jacobian.
    """
    strong = gauge.strong
    overlap = strong[:, None] * (gauge.reference.T @ long.factor)
    projected = solve_triangular(long.root, overlap.T, lower=True)
    triangle = jnp.linalg.cholesky(projected.T @ projected + jnp.diag(1 - strong))
    coefficients = solve_triangular(triangle, overlap, lower=True) / long.size**0.5
    leak = long.squares / long.size - jnp.sum(coefficients**2, axis=0)
    return jnp.sum(gauge.stiffness * (coefficients - jnp.diag(strong)) ** 2) + gauge.leak @ leak


def log_unseen_pin(problem: Problem, columns: Array, coef: Array, gauge: Gauge | None) -> Array:
    """Pin the shifts that a softmax ignores, in the column factor and the coefficients."""
    shifts = jnp.concatenate([columns.T, coef]) @ problem.null_design
    return -jnp.sum((1.0 if gauge is None else gauge.unseen) * shifts**2) / 2
