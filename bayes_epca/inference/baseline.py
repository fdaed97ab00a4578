"""The model with no components. It gives μ0, the null deviance, and the point to start from."""

import dataclasses

import numpy as np

from bayes_epca.core.problem import Factors, Problem
from bayes_epca.families.base import column_means
from bayes_epca.inference.mode import find_mode

#: Imaginary observations of the column's level in each cell. They keep empty lines finite.
SMOOTHING = 1e-3


def column_levels(problem: Problem) -> np.ndarray:
    """(d,): intercepts that roughly fit each column's mean, after the offset."""
    levels = []
    for block in problem.blocks:
        weight = block.cell_weights(problem.row_weight)
        level = block.family.column_levels(block.x, weight)
        levels.append(level if block.offset is None else level - column_means(block.offset, weight))
    return problem.whole(levels)


def open_lines(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns with no observed cell inside one end of the range, as 0 or 1."""
    rows, columns = np.zeros((2, problem.shape[0]), dtype=bool), []
    for block in problem.blocks:
        seen = block.cell_weights(problem.row_weight) > 0
        if block.family.discrete:
            low, high = block.family.limits()
            inside = np.stack([seen & (block.x > low), seen & (block.x < high)])
        else:
            inside = np.broadcast_to(seen | block.family.quadratic, (2, *seen.shape))
        rows |= inside.any(axis=2)
        columns.append(~inside.any(axis=1).all(axis=0))
    return (~rows.all(axis=0)).astype(float), problem.whole(columns).astype(float)


def fit_baseline(problem: Problem, device: Problem, levels: np.ndarray) -> Factors:
    """Fit intercepts, row effects and coefficients alone. `device` is the problem's device form."""
    column_coef = np.zeros_like(problem.baseline.column_coef)
    column_coef[: int(problem.intercept)] = levels
    pooled = dataclasses.replace(problem.baseline, column_coef=column_coef)
    has_offset = problem.blocks[0].offset is not None
    if len(column_coef) == problem.intercept and not pooled.row_coef.size and not has_offset:
        return pooled

    start = pooled
    if problem.row_effect and len(problem.blocks) == 1 and problem.intercept and not has_offset:
        (block,) = problem.blocks
        row_coef = np.zeros_like(pooled.row_coef)
        cells = block.cell_weights(np.ones(problem.shape[0]))
        row_coef[:, 0] = block.family.row_levels(block.x, cells, levels)
        start = dataclasses.replace(pooled, row_coef=row_coef)
    smoothed = device.replace(
        baseline=pooled,
        epsilon=np.array(SMOOTHING),
        blocks=tuple(block.replace(mu0=None) for block in device.blocks),
    )
    # Zero scores and loadings are a stationary point, so the main fit's program serves here too.
    single = device.blocks[0].x.dtype == np.float32
    found = find_mode(smoothed, problem.padded(start), 1e-6 if single else 1e-13, 500).factors
    return dataclasses.replace(found, scores=pooled.scores, loadings=pooled.loadings)
