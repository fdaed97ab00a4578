"""The closed form for a complete table under a squared loss: one truncated SVD."""

import dataclasses
import operator
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from bayes_epca.core.data import PIECE_CELLS
from bayes_epca.core.problem import Problem
from bayes_epca.core.stored import Stored
from bayes_epca.core.terms import Factors
from bayes_epca.inference.axes import regression


def is_pca(problem: Problem) -> bool:
    """Whether the table is complete, under one squared loss."""
    block = problem.blocks[0]
    return (
        len(problem.blocks) == 1
        and block.family.quadratic
        and block.complete
        and np.size(block.family.weight) == 1
    )


def applies(problem: Problem) -> bool:
    return is_pca(problem) and not (problem.stored and problem.blocks[0].offset is not None)


class _Implicit(scipy.sparse.linalg.LinearOperator):
    """scale · (stored cells) + left · rightᵀ, which is never formed."""

    def __init__(self, cells: Stored, scale: float, left: np.ndarray, right: np.ndarray) -> None:
        super().__init__(float, cells.shape)
        self.cells, self.scale, self.left, self.right = cells, scale, left, right

    def _matmat(self, probe: np.ndarray) -> np.ndarray:
        image = np.vstack([part @ probe for _, part in self.cells.departures()])
        return self.scale * (image + self.cells.base @ probe) + self.left @ (self.right.T @ probe)

    def _rmatmat(self, probe: np.ndarray) -> np.ndarray:
        image = sum(part.T @ probe[rows] for rows, part in self.cells.departures())
        image += np.outer(self.cells.base, probe.sum(axis=0))
        return self.scale * image + self.right @ (self.left.T @ probe)

    def _rmatvec(self, vector: np.ndarray) -> np.ndarray:
        return self._rmatmat(vector.reshape(-1, 1))


def _plus(matrix: Any, left: np.ndarray, right: np.ndarray, scale: float = 1.0) -> Any:
    """scale · matrix + left · rightᵀ."""
    if isinstance(matrix, _Implicit):
        sides = np.hstack([scale * matrix.left, left]), np.hstack([matrix.right, right])
        return _Implicit(matrix.cells, scale * matrix.scale, *sides)
    matrix = matrix if scale == 1 else scale * matrix
    constant = left.shape[1] == 1 and np.all(left == left[0])
    return matrix + (left[0] * right.T if constant else left @ right.T)


def regress(problem: Problem, target: Any) -> Factors:
    """The least-squares fit of both designs to an (n, d) target."""
    (n, d), inverse = problem.shape, np.linalg.pinv(problem.column_design).T
    on_rows = regression(problem.row_design, problem.row_weight)
    column_coef = (target.T @ on_rows.T).T if on_rows.size else np.zeros((0, d))
    row_coef = target @ inverse if inverse.size else np.zeros((n, 0))
    row_coef = row_coef - problem.row_design @ (column_coef @ inverse)
    return Factors(np.zeros((n, 0)), np.zeros((0, d)), column_coef, row_coef)


def target(problem: Problem) -> Any:
    """The cells less the offset: an array, or for stored cells a linear operator."""
    (block,), (n, d) = problem.blocks, problem.shape
    if block.stored:
        return _Implicit(block.x, 1.0, np.zeros((n, 0)), np.zeros((d, 0)))
    return block.x if block.offset is None else block.x - block.offset


def by_covariance(problem: Problem) -> tuple[Factors, float, float] | None:
    """Plain PCA of a tall table with no copy of it: the mode, its deviance and the null deviance.

    It is None for any other problem, and where the subtractions would lose too many digits.
    """
    (block,), (n, d), k = problem.blocks, problem.shape, problem.n_components
    plain = problem.rows_alike and block.offset is None and np.all(problem.row_weight == 1)
    if not plain or block.stored or problem.epsilon or not 0 < k < d <= min(n, 1000):
        return None
    means, raw = problem.baseline.column_coef.sum(axis=0), block.x.T @ block.x
    gram = raw - n * np.outer(means, means)
    squares, vectors = np.linalg.eigh(gram)
    if min(squares[-k], squares[:-k].sum()) <= 1e-7 * np.trace(raw):
        return None
    loadings = vectors[:, : -k - 1 : -1].T.copy()
    scores = (loadings @ block.x.T).T - loadings @ means
    factors = dataclasses.replace(problem.baseline, scores=scores, loadings=loadings)
    return factors, float(squares[:-k].sum()), float(squares.sum())


def solve(problem: Problem) -> Factors:
    """The mode. Real and imaginary observations pool into one target for each cell."""
    (block,), weight = problem.blocks, problem.row_weight
    pooled, share = target(problem), float(problem.epsilon / (1 + problem.epsilon))
    if share:
        left, right = problem.baseline.sides(problem.terms)
        if block.mu0 is not None:
            left, right = np.ones((len(weight), 1)), block.mu0[:, None]
        pooled = _plus(pooled, share * left, right, 1 - share)
        if block.mu0 is not None and block.offset is not None:
            pooled -= share * block.offset
    levels = regress(problem, pooled) if share else problem.baseline
    left, right = levels.sides(problem.terms)
    residual = scaled = _plus(pooled, -left, right)
    if np.any(weight != 1):
        root = scipy.sparse.diags_array(np.sqrt(weight))
        scaled = (scipy.sparse.linalg.aslinearoperator(root) if block.stored else root) @ residual
    loadings = _leading_directions(scaled, problem.n_components, problem.column_design)
    scores = residual @ loadings.T if len(loadings) else levels.scores
    return dataclasses.replace(levels, scores=scores, loadings=loadings)


def _leading_directions(matrix: Any, k: int, avoid: np.ndarray) -> np.ndarray:
    """(k, d): an orthonormal basis of the leading right singular subspace."""
    n, d = matrix.shape
    if k == 0:
        return np.zeros((0, d))
    short, dense = min(n, d), isinstance(matrix, np.ndarray)
    start = np.random.default_rng(0).standard_normal(short)
    narrow = matrix if n >= d else matrix.T
    if k < short / (25 if dense else 3) and (short > 1000 or not dense) and np.any(narrow @ start):
        _, values, basis = scipy.sparse.linalg.svds(matrix, k, tol=1e-6, v0=start)
        squares = values**2
    else:
        gram = narrow.T @ (narrow if dense else narrow @ np.eye(short))
        squares, vectors = scipy.linalg.eigh(gram, subset_by_index=(short - k, short - 1))
        basis = vectors.T if n >= d else (narrow @ vectors).T
    # Squaring loses the small singular values.
    if dense and squares.min() <= 1e-7 * squares.max():
        basis = np.linalg.svd(matrix, full_matrices=False)[2][:k]
    return np.linalg.qr(np.hstack([avoid, basis.T]))[0][:, avoid.shape[1] :].T


def squared_errors(problem: Problem, factors: Factors) -> tuple[float, float]:
    """The objective's two sums at unit scale."""
    (n, d), right, sums = problem.shape, factors.right(problem.terms), np.zeros(2)
    size = max(1, PIECE_CELLS // 4 // d)
    for start in range(0, n, size):
        rows = slice(start, start + size)
        part = problem.map_rows(operator.itemgetter(rows))
        ((block, eta),) = part.predictors(factors.rows(rows).left(part.terms), right)
        if problem.epsilon:
            mu0 = part.baseline_predictor(block) if block.mu0 is None else block.mu0
            sums[1] += problem.epsilon * _half_square(part, eta - mu0)
        sums[0] += _half_square(part, np.subtract(eta, block.x, out=eta))
    return float(sums[0]), float(sums[1])


def _half_square(problem: Problem, cells: np.ndarray) -> float:
    return float(np.einsum("ij,ij->i", cells, cells) @ problem.row_weight / 2)
