"""Separation: fixed effects that the data bound on one side only."""

import numpy as np

from bayes_epca.core import Problem
from bayes_epca.linalg import orthonormal, weighted_grams
from bayes_epca.priors.fixed_effects import FlatEffects, LearnedEffects


def _separated(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """1 for each separated row, and for each separated column.

    An example is a column of zeros, or one that is zero throughout some batch. In general, the
    cells that are not at one end of the range fail to span the design.
    """
    row_basis, column_basis = orthonormal(problem.row_design), orthonormal(problem.column_design)
    (n, p), q = row_basis.shape, column_basis.shape[1]
    by_row, by_column = np.zeros((n, 2, q, q)), []
    for block in problem.blocks:
        by_column.append(np.zeros((len(block.columns), 2, p, p)))
        for at, piece in block.chunks():
            family, seen = piece.family, piece.cell_weights(problem.row_weight[at]) > 0
            t, (low, high) = family.statistic(piece.x), family.limits()
            # A squared loss has no long tail, and a bounded η has no natural unit for the prior.
            exempt = family.quadratic or np.isfinite(family.domain).any()
            for end, inside in enumerate((t > low, t < high)):
                inside = (seen & inside) | exempt
                by_row[at, end] += weighted_grams(inside, problem.block_part(block, column_basis))
                by_column[-1][:, end] += weighted_grams(inside.T, row_basis[at])
    rows, columns = (
        np.linalg.eigvalsh(grams).min(axis=(1, 2), initial=1.0) < 1e-12
        for grams in (by_row, problem.join_blocks(by_column))
    )
    return rows.astype(float), columns.astype(float)


def with_separation(problem: Problem) -> Problem:
    """Mark the separated rows and columns. Learned priors keep them finite without this."""
    if isinstance(problem.priors.fixed_effects, LearnedEffects):
        return problem
    return problem.with_priors(fixed_effects=FlatEffects(*_separated(problem)))
