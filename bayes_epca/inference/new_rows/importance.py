"""The posterior of new rows' scores, under each of several draws of the columns' parameters.

Given a draw, a row's posterior has few dimensions, and is sampled by importance resampling from its
Laplace fit.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from scipy.special import softmax

from bayes_epca._jax import Array, compiled
from bayes_epca.core import Pair, Problem
from bayes_epca.core.objective import row_losses
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.new_rows.laws import RowLaw, stratified
from bayes_epca.inference.new_rows.scoring import (
    batches,
    first_rows,
    fisher_scoring,
    in_groups,
    row_objective,
)
from bayes_epca.linalg import cholesky, damped_inverse
from bayes_epca.priors.normal import Normal

#: The number of proposals, and the degrees of freedom of their Student's t distribution.
PROPOSALS, TAILS = 32, 10


@compiled
def _losses(problem: Problem, points: Array, right: Array) -> Array:
    """The loss of each row at each of its proposals, which have the leading axis."""

    def one(own: Array) -> Array:
        return row_losses(problem, jnp.concatenate([own, problem.row_design], axis=1), right)

    return jax.lax.map(one, points)


def importance_sample(
    problem: Problem, draws: Draws, law: RowLaw, rng: np.random.Generator
) -> Pair:
    """One draw of each row's parameters for each given draw, and their posterior mean.

    All rows share their random numbers, so that a row's result does not depend on its place in the
    batch.
    """
    n, size = problem.shape[0], draws.params.rank + problem.column_design.shape[1]
    student = scipy.stats.multivariate_t(np.zeros(max(size, 1)), df=TAILS)
    half = student.rvs((len(draws), PROPOSALS // 2), rng).reshape(len(draws), PROPOSALS // 2, -1)
    noise = np.concatenate([half, -half], axis=1)[..., :size]
    log_proposal = -(TAILS + size) / 2 * np.log1p(np.sum(noise**2, axis=2, keepdims=True) / TAILS)
    gumbel, standard = rng.gumbel(size=log_proposal.shape), stratified(rng, len(draws), size)
    chosen, mean = np.zeros((len(draws), n, size)), np.zeros((n, size))
    for rows, index, batch in batches(problem) if size else ():
        part, count = problem.take_rows(index), rows.stop - rows.start
        own = first_rows(part, np.zeros(draws.params.rank))
        # A row with no cells keeps its prior, if that is proper and cannot leave the domain.
        blank = ~np.any([block.by_row()[1] for block in part.blocks], axis=0)
        blank &= (law.typical or part.priors.learned) and not problem.bounded
        for number in range(len(draws)):
            draw, prior = draws[number], law.normal(part, number)
            pick, average = np.zeros((2, len(index), size))
            if not blank.all():
                if problem.bounded:
                    # The draw's mean row is inside the domain, and the last solution may not be.
                    own = np.tile(draw.params.stacked[0].mean(axis=0, dtype=float), (len(index), 1))
                at_draw = in_groups(batch, part, draw.group_coef).at_dispersions(draw.dispersions)
                right = draw.params.right(problem.terms).astype(float)
                own, points, loss = _proposals(at_draw, right, own, prior, noise[number])
                log_weight = np.nan_to_num(-loss - log_proposal[number], nan=-1e300, neginf=-1e300)
                pick = points[np.argmax(log_weight + gumbel[number], axis=0), np.arange(len(index))]
                average = np.einsum("pi,pir->ir", softmax(log_weight, axis=0), points)
            if blank.any():
                spread = cholesky(damped_inverse(prior.precision, 1e-12)) @ standard[number]
                pick[blank], average[blank] = (prior.mean + spread)[blank], prior.mean[blank]
            chosen[number, rows] = pick[:count]
            mean[rows] += average[:count]
    return chosen, mean / len(draws)


def _proposals(
    batch: Problem, right: np.ndarray, start: np.ndarray, prior: Normal, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows' modes, points about them, and the negative log posterior at those."""
    own, information = fisher_scoring(row_objective(batch, right), start, prior, 1e-5)
    points = own + np.einsum("irs,ps->pir", cholesky(damped_inverse(information, 1e-12)), noise)
    loss = _losses(batch, points, right) + prior.penalty(points)
    return own, np.where(np.isfinite(loss)[..., None], points, own), loss
