"""Row weights in a posterior.

A weight multiplies a row's log likelihood with its scores integrated out. A row of weight w is
therefore sampled as ⌈w⌉ copies, each with its own scores. That is exact for a whole weight.

A copy that is worth r < 1 has the density p(x, a)ʳ · q(a)¹⁻ʳ for its scores a, where q is close to
their posterior. The scores then keep that posterior, and the density integrates to nearly p(x)ʳ.
Under q, the gradient at a is normal, and its covariance is the information near the row's mode. For
a Gaussian row, q is exactly the posterior.
"""

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array
from bayes_epca.core.objective import row_newton
from bayes_epca.core.problem import Copies, Dispersions, Problem
from bayes_epca.terms import Parameters


def copy_counts(weight: Array) -> np.ndarray:
    return np.maximum(np.ceil(weight), 1).astype(int)


def with_copies(problem: Problem) -> Problem:
    weight = problem.row_weight
    if np.all(weight == 1):
        return problem
    # Weights that are whole but for rounding need no correction.
    weight = np.where(np.abs(weight - np.rint(weight)) < 1e-9 * weight, np.rint(weight), weight)
    counts, rows = copy_counts(weight), np.arange(len(weight))
    copies = Copies(np.append(rows, np.repeat(rows, counts - 1)), bool(np.any(counts != weight)))
    return problem.replace(row_weight=weight, copies=copies)


def log_fractions(
    problem: Problem, params: Parameters, dispersions: Dispersions, hyper: Array
) -> Array:
    """The log density that fractional copies add to the weighted objective and the measure."""
    share, k = problem.row_weight, params.rank
    own = params.stacked[0]
    if not own.size:
        return 0.0

    def spread(weight: Array) -> tuple[Array, Array]:
        mean = problem.intercept * (weight @ params.scores) / weight.sum()
        away = params.scores - mean
        return mean, (away.T * weight) @ away / weight.sum()

    (mean, covariance), every = spread(share), spread(jnp.ones_like(share))[1]
    unweighted, weighted = (jnp.linalg.slogdet(x)[1] for x in (every, covariance))
    reweighted = (len(share) * unweighted - share.sum() * weighted) / 2
    if (explained := problem.priors.scores) and (design := problem.terms.scores):
        # That prior already counts each copy by its share.
        own_hyper, reweighted = hyper[problem.priors.spans[2]], 0.0
        coef, gram = explained.regression(design, share, params.scores - mean, own_hyper)
        mean, covariance = mean + design.expand(coef), gram / share.sum()
    effects = problem.priors.fixed_effects.row_normal(problem.context, hyper)
    prior = effects.in_basis(problem.terms.columns.basis)
    prior = prior.with_components(jnp.linalg.inv(covariance))

    at_draw = problem.at_dispersions(dispersions)
    at_draw = jax.tree.map(
        lambda new, old: jnp.asarray(new, jnp.result_type(old)), at_draw, problem
    )
    right = params.right(problem.terms)
    _, slope, information = row_newton(at_draw, own, right)
    slope += prior.slope(own.at[:, :k].add(-mean))
    step, here = _solve(information + prior.precision, slope)
    at_mode, there = _solve(row_newton(at_draw, own - step, right)[2] + prior.precision, slope)
    log_q = here - (there + jnp.sum(slope * at_mode, axis=1)) / 2
    return (1 - share) @ log_q + reweighted


def _solve(matrices: Array, vectors: Array) -> tuple[Array, Array]:
    """Solve a positive-definite system for each row, and give its log determinant.

    The elimination runs over all rows at once. LAPACK would be called once for each row.
    """
    table = jnp.moveaxis(jnp.concatenate([matrices, vectors[..., None]], axis=2), 0, -1)
    log_determinant: Array = 0.0
    for pivot, unit in enumerate(np.eye(len(table))):
        log_determinant += jnp.log(table[pivot, pivot])
        table -= (table[:, pivot] - unit[:, None])[:, None] * (table[pivot] / table[pivot, pivot])
    return table[:, -1].T, log_determinant
