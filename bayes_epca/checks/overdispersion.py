"""Advice for counts that vary more than a family with no dispersion allows."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, compiled
from bayes_epca.checks.subsamples import LEAST_VARIANCE, sample_rows
from bayes_epca.core import Block, Pair
from bayes_epca.families import Likelihood
from bayes_epca.inference.new_rows.scoring import fisher_scoring
from bayes_epca.linalg import damped_inverse, outer_products, quadratic_forms, weighted_grams
from bayes_epca.priors.normal import Normal
from bayes_epca.results import result_of

MOST_CELLS = 200_000
#: Less over-dispersion than this changes an interval's width by under a fifth.
NOTABLE = 1.4
#: The refit stops when a sweep lowers χ² by less than this for each cell.
SETTLED, MOST_SWEEPS = 0.01, 30
#: The ridge on each cell's change in η. It keeps a row of zeros, which has no optimum, finite.
RIDGE = 1e-3


def advice(estimator: Any) -> list[str]:
    """Sentences on where the family fails the data, and what to try. Empty if nothing is found."""
    result = result_of(estimator)
    if not any(family.overdispersion_remedy for family in result.problem.families):
        return []
    rows, sentences = sample_rows(result, MOST_CELLS), []
    problem, params = result.problem.take_rows(rows), result.point.rows(rows)
    by_row, by_column = params.designs(problem.terms.standardised())
    by_row = np.hstack([by_row, problem.null_space])
    for block, eta in problem.predictors(*params.sides(problem.terms)):
        remedy = block.family.overdispersion_remedy
        # Values that are not counts have units, and so no natural variance.
        if not remedy or np.count_nonzero(block.x % 1) > np.count_nonzero(block.x) / 2:
            continue
        designs = problem.block_part(block, by_row).copy(), by_column.copy()
        ratio, error = _pearson_dispersion(block, eta, designs, result.rank)
        if ratio > max(NOTABLE, 1 + 4 * error):
            sentences.append(
                f"The counts are over-dispersed: they vary {ratio:.1f} times as much as the "
                f"{block.family.name} family allows, so any components may be fitting noise, and "
                f"intervals are too narrow. Try {remedy}; or more components."
            )
    return sentences


@compiled
def _cell_terms(family: Likelihood, x: Array, eta: Array, seen: Array) -> Array:
    terms = family.deviance(x, eta) / 2, family.mean(eta) - x, family.variance(eta)
    return jnp.where(seen, jnp.stack(terms), 0)


def _pearson_dispersion(block: Block, eta: np.ndarray, designs: Pair, rank: int) -> Pair:
    """Pearson's χ² over its degrees of freedom, and its standard error if the family is right.

    The priors pull η off the data, which would pass for over-dispersion where counts are large. So
    the rows and the columns are first refitted in turn, to the likelihood alone.
    """
    seen, leverage = block.weigh(np.ones_like(block.x)) > 0, np.zeros((2, *eta.shape))
    for _ in range(MOST_SWEEPS):
        before = eta
        for side, design in enumerate(designs):
            coef, covariance = _refit(block, eta, seen, design, side)
            designs[1 - side][:, :rank] += coef[:, :rank]
            change, spread = coef @ design.T, quadratic_forms(covariance, outer_products(design))
            eta, leverage[side] = (eta + change.T, spread.T) if side else (eta + change, spread)
        family, at = block.family.as_independent_cells(eta)
        _, residual, variance = _cell_terms(family, block.x, at, seen)
        if np.sum(variance * (eta - before) ** 2) < SETTLED * seen.sum():
            break
    used = variance > LEAST_VARIANCE
    freedom = np.sum(np.prod(1 - variance * leverage, axis=0)[used])
    if freedom < 10:
        return 1.0, np.inf
    # A Poisson count's squared Pearson residual has variance 2 + 1/μ.
    error = np.sqrt(np.mean(2 + 1 / variance[used]) / freedom)
    return np.sum(residual[used] ** 2 / variance[used]) / freedom, error


def _refit(block: Block, eta: np.ndarray, seen: np.ndarray, design: np.ndarray, side: int) -> Pair:
    """A few steps of each row's, or each column's, regression. It gives changes and covariances."""
    family, eta = block.family.as_independent_cells(eta)

    def objective(coef: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        moved = eta + (design @ coef.T if side else coef @ design.T)
        cells = np.nan_to_num(_cell_terms(family, block.x, moved, seen), nan=1e100, posinf=1e100)
        loss, residual, variance = cells.mT if side else cells
        return loss.sum(axis=1), residual @ design, weighted_grams(variance, design)

    start = np.zeros((eta.shape[side], design.shape[1]))
    ridge = Normal(start[:1], RIDGE * (design.T @ design)[None])
    coef, information = fisher_scoring(objective, start, ridge, tolerance=1e-3, steps=4)
    return coef, damped_inverse(information)
