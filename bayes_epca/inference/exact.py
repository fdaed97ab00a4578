"""The closed form for a complete table under a squared loss: one truncated SVD."""

import dataclasses

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from bayes_epca.core.problem import Factors, Problem
from bayes_epca.inference.axes import regression


def applies(problem: Problem) -> bool:
    block = problem.blocks[0]
    return (
        len(problem.blocks) == 1
        and block.family.quadratic
        and block.weight is None
        and np.size(block.family.weight) == 1
    )


def regress(problem: Problem, target: np.ndarray) -> tuple[Factors, np.ndarray]:
    """The least-squares fit of both designs to an (n, d) target, and what it leaves."""
    n, d = problem.shape
    column_coef = regression(problem.row_design, problem.row_weight) @ target
    only_intercept = problem.row_design.shape[1] == problem.intercept
    fitted = column_coef.sum(axis=0) if only_intercept else problem.row_design @ column_coef
    residual = target - fitted
    row_coef = residual @ np.linalg.pinv(problem.column_design).T
    if row_coef.size:
        residual -= row_coef @ problem.column_design.T
    return Factors(np.zeros((n, 0)), np.zeros((0, d)), column_coef, row_coef), residual


def target(problem: Problem) -> np.ndarray:
    (block,) = problem.blocks
    return block.x if block.offset is None else block.x - block.offset


def solve(problem: Problem) -> Factors:
    """The mode. Real and imaginary observations pool into one target for each cell."""
    (block,) = problem.blocks
    pooled = target(problem)
    if problem.epsilon > 0:
        mu0 = problem.baseline_predictor(block) if block.mu0 is None else block.mu0
        pooled = pooled + problem.epsilon / (1 + problem.epsilon) * (mu0 - block.x)
    levels, residual = regress(problem, pooled)
    weight = problem.row_weight
    scaled = residual if np.all(weight == 1) else residual * np.sqrt(weight)[:, None]
    loadings = _leading_directions(scaled, problem.n_components, problem.column_design)
    return dataclasses.replace(levels, scores=residual @ loadings.T, loadings=loadings)


def _leading_directions(matrix: np.ndarray, k: int, avoid: np.ndarray) -> np.ndarray:
    """(k, d): an orthonormal basis of the leading right singular subspace."""
    n, d = matrix.shape
    if k == 0:
        return np.zeros((0, d))
    short = min(n, d)
    if short > 1000 and k < short / 25 and matrix.any():
        start = np.random.default_rng(0).standard_normal(short)
        _, values, basis = scipy.sparse.linalg.svds(matrix, k, tol=1e-6, v0=start)
        squares = values**2
    else:
        gram = matrix.T @ matrix if n >= d else matrix @ matrix.T
        squares, vectors = scipy.linalg.eigh(gram, subset_by_index=(short - k, short - 1))
        basis = vectors.T if n >= d else vectors.T @ matrix
    # Squaring loses the small singular values.
    if squares.min() <= 1e-7 * squares.max():
        basis = np.linalg.svd(matrix, full_matrices=False)[2][:k]
    return np.linalg.qr(np.hstack([avoid, basis.T]))[0][:, avoid.shape[1] :].T


def squared_errors(problem: Problem, factors: Factors) -> tuple[float, float]:
    """The objective's two sums at unit scale."""
    (block,) = problem.blocks
    _, eta = next(problem.predictors(*factors.sides(problem)))
    mu0 = problem.baseline_predictor(block) if block.mu0 is None else block.mu0
    prior = problem.epsilon and problem.epsilon * _half_square(problem, eta - mu0)
    return _half_square(problem, np.subtract(eta, block.x, out=eta)), float(prior)


def _half_square(problem: Problem, cells: np.ndarray) -> float:
    return float(np.einsum("ij,ij->i", cells, cells) @ problem.row_weight / 2)
