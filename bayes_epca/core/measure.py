"""The prior on the components, in coordinates that suit the sampler.

Apart from what the designs can express, scores · loadings = U M Wᵀ, where U and W are uniform
orthonormal frames and M is flat. Here that is written as long · core · shortᵀ, where `long` is the
factor on the longer side of the table. Standard normal factors and a flat k × k core give the same
measure, and no funnel forms as a component fades. The part of a factor that lies within its design
is normal with the covariance of the rest, so components can correlate with a covariate by chance.

A strong component, one that the data determine well, mixes faster if its row of the core is fixed
and a soft constraint keeps its factor near a reference. A `Parameterisation` records these choices.
None of them changes the posterior of Θ.
"""

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from bayes_epca._jax import Array, pytree
from bayes_epca.core.centring import Centring
from bayes_epca.core.problem import Problem
from bayes_epca.linalg import orthonormal
from bayes_epca.terms import Pair


@pytree
class Parameterisation:
    """A choice among the many factorisations of one Θ. Strong components come first."""

    strong: Array  # (k,) 1 where the component's row of the core is fixed
    reference: Array  # (long, k) orthonormal
    stiffness: Array  # (k, k) precision of the constraint on the long factor, within its span
    overlap_stiffness: Array  # (k,) the same for a strong factor's overlap with weak ones
    softmax_shift: Array  # (k + p, z) the same for the shifts that a softmax ignores
    bases: Pair  # from `design_bases`
    centring: Centring


def rows_are_long(problem: Problem) -> bool:
    return problem.shape[0] >= problem.shape[1]


def design_bases(problem: Problem) -> Pair:
    """Orthonormal bases of the row design and of the column design, less any softmax shifts."""
    columns = problem.column_design / problem.priors.fixed_effects.loading_units[:, None]
    null = problem.null_space
    return orthonormal(problem.row_design), orthonormal(columns - null @ (null.T @ columns))


def assemble(problem: Problem, rows: Array, columns: Array, core: Array) -> Pair:
    """Scores (n, k) and loadings (k, d) from the two factors and the core."""
    loadings = columns.mT * problem.priors.fixed_effects.loading_units
    return (rows, core @ loadings) if rows_are_long(problem) else (rows @ core.mT, loadings)


def effective_core(core: Array, strong: Array) -> Array:
    """The core with the identity's rows for the strong components."""
    identity = strong.__array_namespace__().eye(len(strong))
    return strong[:, None] * identity + (1 - strong[:, None]) * core


def log_measure(
    problem: Problem,
    rows: Array,
    columns: Array,
    core: Array,
    form: Parameterisation | None,
    hyper: Array = None,
) -> Array:
    """The log density of the measure at row factor (n, k), column factor (d, k) and core."""
    bases, null = design_bases(problem) if form is None else form.bases, problem.null_space
    sides = _Side(rows, bases[0], rows[:0]), _Side(columns, bases[1], null.T @ columns)
    long, short = sides if rows_are_long(problem) else sides[::-1]
    k = core.shape[0]
    strong = jnp.zeros(k) if form is None else form.strong

    # The determinants make the core flat in M, and a fixed core row moves its factor's direction
    # from a normal law to the uniform one.
    powers = jnp.sum(1 - strong) - strong * (short.size - k)
    density = k * long.log_lengths.sum() + powers @ short.log_lengths
    density += long.radial().sum() + (1 - strong) @ short.radial() + long.chance() + short.chance()
    if (prior := problem.priors.scores) and (design := problem.terms.scores):
        # The prior of explained scores takes the place of the one that the rows' factor has above.
        density += prior.log_density(
            design, problem.row_weight, rows, hyper[problem.priors.spans[2]]
        )
        density += (sides[0].size - k) * sides[0].log_lengths.sum() - sides[0].chance()
    if form is None:
        return density
    unused = jnp.sum(strong[:, None] * core**2)
    return density - (_frame_constraint(long, form) + unused) / 2


class _Side:
    """A factor, split into its part within the design and the rest."""

    def __init__(self, factor: Array, basis: Array, softmax_shift: Array) -> None:
        self.factor, self.shift = factor, basis.T @ factor
        self.size = len(factor) - len(self.shift) - len(softmax_shift)
        gram = factor.T @ factor - self.shift.T @ self.shift - softmax_shift.T @ softmax_shift
        self.root, self.squares = jnp.linalg.cholesky(gram), jnp.diag(gram)
        self.log_lengths = jnp.log(jnp.diag(self.root))

    def radial(self) -> Array:
        """The log density of each column of the factor, which is normal but for its length.

        A normal factor with few entries is often nearly singular, and the core must then grow to
        keep Θ, which makes a funnel. Added degrees of freedom keep the lengths away from zero. They
        do not change the distribution of the frame.
        """
        added = max(8 * len(self.root) - self.size, 0)
        return added * self.log_lengths - (1 + added / self.size) * self.squares / 2

    def chance(self) -> Array:
        """The log density of the part within the design, given the rest."""
        if not len(self.shift):
            return 0.0
        standard = solve_triangular(self.root, self.shift.T, lower=True)
        return -self.size * jnp.sum(standard**2) / 2 - len(self.shift) * self.log_lengths.sum()


def _frame_constraint(long: _Side, form: Parameterisation) -> Array:
    """A soft constraint on R, where long = frame · R and the frame depends only on long's span.

    The frame comes from Gram-Schmidt on the reference, projected onto that span. Θ fixes the span,
    so any density on R leaves the posterior of Θ as it is, and needs no Jacobian.
    """
    strong = form.strong
    overlap = strong[:, None] * (form.reference.T @ long.factor)
    projected = solve_triangular(long.root, overlap.T, lower=True)
    triangle = jnp.linalg.cholesky(projected.T @ projected + jnp.diag(1 - strong))
    coefficients = solve_triangular(triangle, overlap, lower=True) / long.size**0.5
    outside = long.squares / long.size - jnp.sum(coefficients**2, axis=0)
    within = jnp.sum(form.stiffness * (coefficients - jnp.diag(strong)) ** 2)
    return within + form.overlap_stiffness @ outside


def log_softmax_constraint(
    problem: Problem, columns: Array, coef: Array, form: Parameterisation | None
) -> Array:
    """A soft constraint on the shifts of loadings and coefficients that a softmax ignores."""
    shifts = jnp.concatenate([columns.T, coef]) @ problem.null_space
    return -jnp.sum((1.0 if form is None else form.softmax_shift) * shifts**2) / 2
