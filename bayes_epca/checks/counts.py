"""Advice for counts that vary more than a family with no dispersion allows."""

from typing import Any

import numpy as np

from bayes_epca.checks import access
from bayes_epca.core.data import Block
from bayes_epca.estimators import outputs
from bayes_epca.families import Binomial, Family, Multinomial, Poisson
from bayes_epca.wording import option

MOST_CELLS = 200_000
#: Less over-dispersion than this changes an interval's width by under a fifth.
NOTABLE = 1.4
#: The steps stop when they would lower χ² by less than this for each cell.
SETTLED, MOST_SWEEPS = 0.01, 30


def advice(estimator: Any) -> list[str]:
    """Sentences on where the family fails the data, and what to try. Empty if nothing is found."""
    fit = access.fit_of(estimator)
    if not any(_remedy(family) for family in fit.problem.families):
        return []
    rows = access.sample_rows(fit, MOST_CELLS)
    problem = outputs.select_rows(fit.problem, fit.thinned(1), rows)[0]
    left, right = fit.point.rows(rows).sides(problem.terms)
    sentences = []
    for block, eta in problem.predictors(left, right):
        remedy = _remedy(block.family)
        # Values that are not counts have units, and so no natural variance.
        if not remedy or np.count_nonzero(block.x % 1) > np.count_nonzero(block.x) / 2:
            continue
        k, q = fit.point.rank, fit.point.row_coef.shape[1]
        by_row = problem.part(block, right)[:, : k + q].copy()
        by_column = np.delete(left, np.s_[k : k + q], axis=1)
        ratio, error = _dispersion(block, eta, by_row, by_column, k)
        if ratio > max(NOTABLE, 1 + 4 * error):
            sentences.append(
                f"The counts are over-dispersed: they vary {ratio:.1f} times as much as the "
                f"{block.family.name} family allows, so any components may be fitting noise, and "
                f"intervals are too narrow. Try {remedy}; or more components."
            )
    return sentences


def _remedy(family: Family) -> str:
    if isinstance(family, Poisson):
        return "the family negative_binomial"
    if isinstance(family, Multinomial):
        return f"the family negative_binomial with {option('row_effect', True)}"
    if isinstance(family, Binomial) and np.max(family.trials) > 1:
        return (
            "the family negative_binomial if the counts lie far below the trials, ordinal if the "
            "trials are few, or else beta on (x + 0.5) / (trials + 1)"
        )
    return ""


def _dispersion(
    block: Block, eta: np.ndarray, by_row: np.ndarray, by_column: np.ndarray, rank: int
) -> tuple[float, float]:
    """Pearson's χ² over its degrees of freedom, and its standard error if the family is right.

    ε pulls η off the data, which would pass for over-dispersion where counts are large. So η first
    takes scoring steps on the likelihood alone, along each row's and each column's own parameters.
    The first `rank` columns of the two designs are the loadings and the scores, and move with η.
    """
    seen = block.weigh(np.ones_like(block.x)) > 0
    leverage = np.zeros((2, *eta.shape))

    def moments() -> tuple[np.ndarray, np.ndarray]:
        at = access.among_seen(block, eta)
        return seen * (block.x - access.expected(block, at)), seen * block.family.variance(at)

    for _ in range(MOST_SWEEPS):
        residual, variance = moments()
        across, leverage[0] = _scoring_step(residual, variance, by_row)
        eta = eta + across
        by_column[:, :rank] += across @ np.linalg.pinv(by_row)[:rank].T
        residual, variance = moments()
        down, share = _scoring_step(residual.T, variance.T, by_column)
        eta, leverage[1] = eta + down.T, share.T
        by_row[:, :rank] += down @ np.linalg.pinv(by_column)[:rank].T
        if np.sum(variance * (across**2 + down.T**2)) < SETTLED * seen.sum():
            break
    residual, variance = moments()
    used = variance > access.LEAST_VARIANCE
    freedom = np.sum(np.prod(1 - leverage, axis=0)[used])
    if freedom < 10:
        return 1.0, np.inf
    # A Poisson count's squared Pearson residual has variance 2 + 1/μ.
    error = np.sqrt(np.mean(2 + 1 / variance[used]) / freedom)
    return np.sum(residual[used] ** 2 / variance[used]) / freedom, error


def _scoring_step(
    residual: np.ndarray, variance: np.ndarray, design: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's change in η, by regression on an (m, r) design, and each cell's leverage."""
    basis = np.linalg.qr(design)[0]
    pairs = np.einsum("jr,js->jrs", basis, basis)
    # The ridge keeps a row of zeros, which has no optimum, from running away.
    inverse = np.linalg.inv(np.tensordot(variance, pairs, 1) + 1e-3 * np.eye(basis.shape[1]))
    step = np.einsum("irs,is->ir", inverse, residual @ basis) @ basis.T
    # The quadratic model holds for a step of about 1, or more where a cell counts for little.
    reach = 1 - np.log(np.clip(variance, 1e-4, 1))
    step /= np.maximum(1, np.max(np.abs(step) / reach, axis=1, keepdims=True))
    return step, variance * np.tensordot(inverse, pairs, ((1, 2), (1, 2)))
