"""The posterior of new rows' scores, under each of several draws of the columns' parameters.

A new row's prior is normal, with the covariance of the fitted scores. Given a draw, the row's
posterior has few dimensions, and is sampled by importance resampling from its Laplace fit.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from scipy.special import softmax

from bayes_epca._jax import Array, compiled, double
from bayes_epca.core import Parameters, Problem
from bayes_epca.core.objective import row_losses
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.new_rows.scoring import batches, fisher_scoring, row_objective
from bayes_epca.inference.start.separation import with_separation
from bayes_epca.linalg import cholesky, damped_inverse

#: The number of proposals, and the degrees of freedom of their Student's t distribution.
PROPOSALS, TAILS = 32, 10


@compiled
def _losses(problem: Problem, points: Array, right: Array) -> Array:
    """The loss of each row at each of its proposals, which have the leading axis."""

    def one(own: Array) -> Array:
        return row_losses(problem, jnp.concatenate([own, problem.row_design], axis=1), right)

    return jax.lax.map(one, points)


@double
def row_posterior(
    problem: Problem, draws: Draws, weight: np.ndarray, seed: int
) -> tuple[Draws, Parameters]:
    """One draw of the new rows for each given draw, and their posterior mean.

    `weight` holds the training rows' weights. All rows share their random numbers, so that a row's
    result does not depend on its place in the batch.
    """
    (n, _), k, rng = problem.shape, draws.params.rank, np.random.default_rng(seed)
    size, roots = k + problem.column_design.shape[1], draws.score_roots(weight)
    freedom = max(weight.sum() - problem.row_design.shape[1], 1)
    covariances = roots.mT.astype(float) @ roots / freedom
    problem = with_separation(problem.replace(row_weight=np.ones(n)))
    student = scipy.stats.multivariate_t(np.zeros(max(size, 1)), df=TAILS)
    half = student.rvs((len(draws), PROPOSALS // 2), rng).reshape(len(draws), PROPOSALS // 2, -1)
    noise = np.concatenate([half, -half], axis=1)[..., :size]
    log_proposal = -(TAILS + size) / 2 * np.log1p(np.sum(noise**2, axis=2, keepdims=True) / TAILS)
    gumbel = rng.gumbel(size=log_proposal.shape)

    chosen, mean = np.zeros((len(draws), n, size)), np.zeros((n, size))
    for rows, index, batch in batches(problem) if size else ():
        part, count = problem.take_rows(index), rows.stop - rows.start
        own = np.hstack([np.zeros((len(index), k)), part.null_model.row_coef])
        for number in range(len(draws)):
            draw = draws[number]
            if problem.bounded:
                # The draw's mean row is inside the domain, and the last solution may not be.
                own = np.tile(draw.params.stacked[0].mean(axis=0, dtype=float), (len(index), 1))
            prior = part.priors.fixed_effects.row_normal(part.context, draw.hyper)
            prior = prior.in_basis(problem.terms.columns.basis)
            prior = prior.with_components(damped_inverse(covariances[number], 1e-12))
            at_draw = batch.at_dispersions(draw.dispersions)
            right = draw.params.right(problem.terms).astype(float)
            own, information = fisher_scoring(row_objective(at_draw, right), own, prior, 1e-5)

            root = cholesky(damped_inverse(information, 1e-12))
            points = own + np.einsum("irs,ps->pir", root, noise[number])
            loss = _losses(at_draw, points, right) + prior.penalty(points)
            log_weight = np.nan_to_num(-loss - log_proposal[number], nan=-1e300, neginf=-1e300)
            points = np.where(np.isfinite(loss)[..., None], points, own)
            pick = np.argmax(log_weight + gumbel[number], axis=0)
            chosen[number, rows] = points[pick, np.arange(len(index))][:count]
            mean[rows] += np.einsum("pi,pir->ir", softmax(log_weight, axis=0), points)[:count]
    average = draws.mean().params.with_rows(mean / len(draws))
    return Draws(draws.params.with_rows(chosen), draws.dispersions, draws.hyper), average
