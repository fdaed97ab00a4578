"""Row weights in a posterior.

A weight multiplies a row's log likelihood with its scores integrated out. A row of weight w is
therefore sampled as ⌈w⌉ copies, each with its own scores, which is exact for a whole weight.

A copy that is worth r < 1 has the density  p(x, a)ʳ · q(a)¹⁻ʳ  for its scores a, where q is close
to their posterior. Then a keeps that posterior, and the density integrates to nearly p(x)ʳ. Here q
says that the gradient at a is normal, with the information near the row's mode as its covariance.
The information at a is the Jacobian. For a Gaussian row, q is the posterior itself.
"""

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array
from bayes_epca.core.objective import Free, row_newton
from bayes_epca.core.problem import Copies, Problem
from bayes_epca.core.terms import Factors


def with_copies(problem: Problem) -> Problem:
    weight = problem.row_weight
    if np.all(weight == 1):
        return problem
    # Weights that are whole but for rounding need no correction.
    weight = np.where(np.abs(weight - np.rint(weight)) < 1e-9 * weight, np.rint(weight), weight)
    counts, rows = np.maximum(np.ceil(weight), 1).astype(int), np.arange(len(weight))
    copies = Copies(np.append(rows, np.repeat(rows, counts - 1)), bool(np.any(counts != weight)))
    return problem.replace(row_weight=weight, copies=copies)


def log_fractions(problem: Problem, factors: Factors, free: Free, hyper: Array) -> Array:
    """What fractional copies add to the weighted objective and the unweighted measure."""
    share, k = problem.row_weight, factors.rank
    own = factors.lines[0]
    if not own.size:
        return 0.0

    def spread(weight: Array) -> tuple[Array, Array]:
        mean = problem.intercept * (weight @ factors.scores) / weight.sum()
        away = factors.scores - mean
        return mean, (away.T * weight) @ away / weight.sum()

    (mean, covariance), every = spread(share), spread(jnp.ones_like(share))[1]
    levels = problem.priors.levels.row_normal(problem.setting, hyper)
    prior = levels.before(problem.terms.columns.basis).after(jnp.linalg.inv(covariance))

    at_draw = jax.tree.map(
        lambda new, old: jnp.asarray(new, jnp.result_type(old)),
        problem.at_dispersions(free),
        problem,
    )
    right = factors.right(problem.terms)
    _, slope, information = row_newton(at_draw, own, right)
    slope += prior.slope(own.at[:, :k].add(-mean))
    step, here = _solve(information + prior.precision, slope)
    at_mode, there = _solve(row_newton(at_draw, own - step, right)[2] + prior.precision, slope)
    log_q = here - (there + jnp.sum(slope * at_mode, axis=1)) / 2
    sizes = (
        len(share) * jnp.linalg.slogdet(every)[1] - share.sum() * jnp.linalg.slogdet(covariance)[1]
    )
    return (1 - share) @ log_q + sizes / 2


def _solve(matrices: Array, vectors: Array) -> tuple[Array, Array]:
    """Solutions (n, m) and log determinants (n,) for positive-definite matrices.

    Elimination runs over all rows at once, where a library would make a call for each.
    """
    table = jnp.moveaxis(jnp.concatenate([matrices, vectors[..., None]], axis=2), 0, -1)
    log_determinant: Array = 0.0
    for pivot, unit in enumerate(np.eye(len(table))):
        log_determinant += jnp.log(table[pivot, pivot])
        table -= (table[:, pivot] - unit[:, None])[:, None] * (table[pivot] / table[pivot, pivot])
    return table[:, -1].T, log_determinant
