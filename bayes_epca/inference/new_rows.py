"""The posterior of new rows' scores, under each of several draws of the columns' parameters.

A new row's prior is normal, with the covariance of the fitted scores. Given a
draw, the row's posterior is in k dimensions, and is sampled by importance from its Laplace fit.
"""

import dataclasses
import operator

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from scipy.special import softmax

from bayes_epca._jax import Array, compiled, double
from bayes_epca.core.objective import row_losses
from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.inference import rows
from bayes_epca.inference.baseline import with_open_lines
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.mode import damped_inverse

PROPOSALS = 32
#: Degrees of freedom of the proposal's tails.
TAILS = 10


@compiled
def _losses(problem: Problem, points: Array, right: Array) -> Array:
    """(proposals, n): the rows' losses at (proposals, n, k + q) points."""

    def one(own: Array) -> Array:
        return row_losses(problem, jnp.concatenate([own, problem.row_design], axis=1), right)

    return jax.lax.map(one, points)


@double
def row_posterior(
    problem: Problem, draws: Draws, weight: np.ndarray, seed: int
) -> tuple[Draws, Factors]:
    """One draw of the new rows for each given draw, and the mean of their scores and effects.

    `weight` holds the training rows' weights. All rows share their random numbers, so that a row's
    result does not depend on its place in the batch.
    """
    factors, (n, _), rng = draws.factors, problem.shape, np.random.default_rng(seed)
    k, size = factors.rank, factors.rank + problem.column_design.shape[1]
    chosen, mean = np.zeros((len(draws), n, size)), np.zeros((n, size))
    problem = with_open_lines(problem.replace(row_weight=np.ones(n)))
    roots, count_of_rows = (
        draws.score_roots(weight),
        max(weight.sum() - problem.row_design.shape[1], 1),
    )
    covariances = roots.mT.astype(float) @ roots / count_of_rows
    half = scipy.stats.multivariate_t(np.zeros(max(size, 1)), df=TAILS).rvs(
        (len(draws), PROPOSALS // 2), rng
    )
    noise = np.concatenate([half.reshape(len(draws), -1, max(size, 1))] * 2, axis=1)[..., :size]
    noise[:, PROPOSALS // 2 :] *= -1
    log_proposal = -(TAILS + size) / 2 * np.log1p(np.sum(noise**2, axis=2) / TAILS)
    gumbel = rng.gumbel(size=log_proposal.shape)

    for index, count in rows.batches(problem) if size else []:
        batch = rows.take_batch(problem, index)
        setting = problem.map_rows(operator.itemgetter(index))
        own = np.hstack([np.zeros((len(index), k)), setting.baseline.row_coef])
        for number in range(len(draws)):
            draw = draws[number]
            if problem.bounded:
                # The draw's mean row is inside a bounded domain; the last solution may not be.
                own = np.tile(draw.factors.lines[0].mean(axis=0, dtype=float), (len(index), 1))
            prior = setting.priors.levels.row_normal(setting.setting, draw.hyper)
            prior = prior.before(problem.terms.columns.basis)
            prior = prior.after(damped_inverse(covariances[number], 1e-12))
            at_draw = batch.at_dispersions(draw.free)
            right = draw.factors.right(problem.terms).astype(float)
            own, information = rows.solve_batch(at_draw, right, own, prior, 1e-5)
            root = np.linalg.cholesky(damped_inverse(information, 1e-12) + 1e-300 * np.eye(size))
            points = own + np.einsum("irs,ps->pir", root, noise[number])
            energy = _losses(at_draw, points, right) + prior.penalty(points)
            log_weight = np.nan_to_num(
                -energy - log_proposal[number][:, None], nan=-1e300, neginf=-1e300
            )
            points = np.where(np.isfinite(energy)[..., None], points, own)
            pick = np.argmax(log_weight + gumbel[number][:, None], axis=0)
            chosen[number, index[:count]] = points[pick, np.arange(len(index))][:count]
            mean[index[:count]] += np.einsum("pi,pir->ir", softmax(log_weight, axis=0), points)[
                :count
            ]
    mean /= len(draws)
    new = dataclasses.replace(factors, scores=chosen[..., :k], row_coef=chosen[..., k:])
    average = Factors(
        mean[:, :k], factors.loadings.mean(axis=0), factors.column_coef.mean(axis=0), mean[:, k:]
    )
    return Draws(new, draws.free, draws.hyper), average
