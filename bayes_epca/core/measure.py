"""The prior measure on the low-rank part, in coordinates that suit the sampler.

The measure is  scores · loadings = U M Wᵀ,  with U and W uniform over orthonormal frames that are
orthogonal to the designs, and M flat. It is written here as  long · core · shortᵀ,  where `long`
is the factor on the longer side of the table. With standard normal factors and a flat core, that
is the same measure, and no funnel forms as a component fades to nothing.

A well-determined component samples faster with its row of the core fixed, and with the factors
pinned near a reference. A `Gauge` makes these choices. None of them changes the law of Θ.
"""

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from bayes_epca._jax import Array, pytree
from bayes_epca.core.problem import Factors, Problem

#: Prior standard deviation, on the link scale, of a level that the data leave open.
OPEN_LEVEL_SPREAD = 3.0


@pytree
class Gauge:
    """A choice among the many factorisations of one Θ. Strong components come first."""

    strong: Array  # (k,) 1 where the component's row of the core is fixed
    reference: Array  # (long, k) orthonormal
    stiffness: Array  # (k, k) precision of the pin on the long factor's coefficients
    leak: Array  # (k,) precision of the pin on a strong factor's overlap with weak ones
    long_shift: Array  # (k,) extra precision on the long factor's part in the design
    short_shift: Array  # (k,) the same for the short factor
    unseen: Array  # (k + p, z) precision on the columns' part in the null design


def rows_are_long(problem: Problem) -> bool:
    return problem.shape[0] >= problem.shape[1]


def design_bases(problem: Problem) -> tuple[Array, Array]:
    """The row and column directions that the components must avoid, orthonormal."""
    xp = problem.column_design.__array_namespace__()
    columns = xp.concatenate([problem.column_design, problem.null_design], axis=1)
    only_null = problem.column_design.shape[1] == 0
    return _orthonormal(problem.row_design), columns if only_null else _orthonormal(columns)


def _orthonormal(design: Array) -> Array:
    if design.shape[1] <= 1:
        return design / (design**2).sum(axis=0) ** 0.5
    return design.__array_namespace__().linalg.qr(design)[0]


def assemble(problem: Problem, rows: Array, columns: Array, core: Array) -> tuple[Array, Array]:
    """Scores (n, k) and loadings (k, d) from the two factors and the core."""
    if rows_are_long(problem):
        return rows, core @ columns.mT
    return rows @ core.mT, columns.mT


def effective_core(core: Array, strong: Array) -> Array:
    """The core with the identity's rows for the strong components."""
    identity = strong.__array_namespace__().eye(len(strong))
    return strong[:, None] * identity + (1 - strong[:, None]) * core


def log_measure(
    problem: Problem, rows: Array, columns: Array, core: Array, gauge: Gauge | None
) -> Array:
    """The log density of the measure at row factor (n, k), column factor (d, k) and core."""
    sides = list(zip((rows, columns), design_bases(problem), strict=True))
    (long, long_basis), (short, short_basis) = sides if rows_are_long(problem) else sides[::-1]
    k = core.shape[0]
    strong = jnp.zeros(k) if gauge is None else gauge.strong
    long_shift, short_shift = long_basis.T @ long, short_basis.T @ short
    long_root = jnp.linalg.cholesky(long.T @ long - long_shift.T @ long_shift)
    short_root = jnp.linalg.cholesky(short.T @ short - short_shift.T @ short_shift)
    long_size, short_size = len(long) - long_basis.shape[1], len(short) - short_basis.shape[1]

    # The determinants make the core flat in M, and a fixed core row moves its factor's direction
    # from a normal law to the uniform one.
    powers = jnp.sum(1 - strong) - strong * (short_size - k)
    density = k * jnp.log(jnp.diag(long_root)).sum() + powers @ jnp.log(jnp.diag(short_root))
    density += _radial(long, long_root, long_size).sum()
    density += (1 - strong) @ _radial(short, short_root, short_size)
    if gauge is None:
        return density
    pins = (
        _frame_pin(long, long_root, long_size, gauge)
        + jnp.sum(gauge.long_shift * long_shift**2)
        + jnp.sum(gauge.short_shift * short_shift**2)
        + jnp.sum(strong[:, None] * core**2)  # entries that nothing else uses
    )
    return density - pins / 2


def _radial(factor: Array, root: Array, size: int) -> Array:
    """(k,): a standard normal's log density for each column, drawn towards its usual length.

    With few entries, a normal factor is often nearly singular, and the core must then grow to
    keep Θ: a funnel. The added degrees of freedom act on the triangular part alone, not the frame.
    """
    added = max(8 * len(root) - size, 0)
    return added * jnp.log(jnp.diag(root)) - (1 + added / size) * jnp.sum(factor**2, axis=0) / 2


def _frame_pin(long: Array, root: Array, size: int, gauge: Gauge) -> Array:
    """A penalty on R, where long = frame · R and the frame depends only on the span of `long`.

    The frame is Gram-Schmidt on the reference's projection. Θ fixes the span, so any density on R
    leaves its law alone, with no Jacobian.
    """
    strong = gauge.strong
    overlap = strong[:, None] * (gauge.reference.T @ long)
    projected = solve_triangular(root, overlap.T, lower=True)
    triangle = jnp.linalg.cholesky(projected.T @ projected + jnp.diag(1 - strong))
    coefficients = solve_triangular(triangle, overlap, lower=True) / size**0.5
    leak = jnp.sum(root**2, axis=1) / size - jnp.sum(coefficients**2, axis=0)
    return jnp.sum(gauge.stiffness * (coefficients - jnp.diag(strong)) ** 2) + gauge.leak @ leak


def log_level_prior(problem: Problem, factors: Factors) -> Array:
    """The measure on intercepts, row effects and coefficients: flat, with two exceptions.

    A line of zeros bounds its level from above only, and the ε term's far tail is then too long
    to sample. Such a level is normal about the no-component model's. And a constant can move
    between row effects and intercepts without changing Θ, so the row effects' mean is pinned.
    """
    row_basis, column_basis = _orthonormal(problem.row_design), _orthonormal(problem.column_design)
    left, right = factors.sides(problem)
    base_left, base_right = problem.baseline.sides(problem)
    by_column = (row_basis.T @ left) @ right.T - (row_basis.T @ base_left) @ base_right.T
    by_row = (column_basis.T @ right) @ left.T - (column_basis.T @ base_right) @ base_left.T
    n, d = problem.shape
    drift = jnp.sum(problem.open_columns * by_column**2) / n
    drift += jnp.sum(problem.open_rows * by_row**2) / d
    return -(drift / OPEN_LEVEL_SPREAD**2 + jnp.sum((row_basis.T @ factors.row_coef) ** 2)) / 2


def level_precisions(problem: Problem) -> tuple[Array, Array]:
    """The curvature of `log_level_prior` in each row's (n, q, q) and column's (d, p, p) levels."""
    sides = (problem.open_rows, problem.column_design), (problem.open_columns, problem.row_design)
    rows, columns = (
        is_open[:, None, None] * (design.T @ design / len(design) / OPEN_LEVEL_SPREAD**2)
        for is_open, design in sides
    )
    return rows, columns


def log_unseen_pin(problem: Problem, columns: Array, coef: Array, gauge: Gauge | None) -> Array:
    """Pin the shifts that a softmax ignores, in the column factor and the coefficients."""
    shifts = jnp.concatenate([columns.T, coef]) @ problem.null_design
    return -jnp.sum((1.0 if gauge is None else gauge.unseen) * shifts**2) / 2
