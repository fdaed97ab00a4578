"""The mode of a complete table under a squared loss, which is one truncated SVD."""

from typing import Any

import numpy as np
import scipy.sparse

from bayes_epca._jax import Array
from bayes_epca.chunks import row_chunks
from bayes_epca.core import Pair, Parameters, Problem
from bayes_epca.core.sparse_cells import SparseCells
from bayes_epca.inference import axes

#: A squared singular value below this share of the largest terms has lost too many digits.
DIGITS_LOST = 1e-7


def applies(problem: Problem) -> bool:
    return problem.is_pca and not (problem.sparse and problem.blocks[0].offset is not None)


class _Matrix(scipy.sparse.linalg.LinearOperator):
    """scale · cells + left · rightᵀ, kept as its terms so that the table is not copied."""

    def __init__(self, cells: Any, scale: Array, left: np.ndarray, right: np.ndarray) -> None:
        super().__init__(float, cells.shape)
        self.cells, self.scale, self.left, self.right = cells, scale, left, right
        self.dense = isinstance(cells, np.ndarray)

    @classmethod
    def of(cls, cells: Any) -> "_Matrix":
        if isinstance(cells, SparseCells):
            return cls(cells, 1.0, np.ones((len(cells), 1)), cells.base[:, None])
        return cls(cells, 1.0, cells[:, :0], cells.T[:, :0])

    def plus(self, left: np.ndarray, right: np.ndarray) -> "_Matrix":
        sides = np.hstack([self.left, left]), np.hstack([self.right, right])
        return _Matrix(self.cells, self.scale, *sides)

    def scaled(self, scale: Array) -> "_Matrix":
        """Multiply by a number, or each row by its own."""
        cells, own = (scale * self.cells, 1.0) if self.dense else (self.cells, scale * self.scale)
        return _Matrix(cells, own, scale * self.left, self.right)

    def _matmat(self, probe: np.ndarray) -> np.ndarray:
        if self.dense:
            image = probe.T @ self.cells.T
            image += probe.T @ self.right @ self.left.T
            return image.T
        image = np.vstack([part @ probe for _, part in self.cells.sparse_chunks()])
        return self.scale * image + self.left @ (self.right.T @ probe)

    def _rmatmat(self, probe: np.ndarray) -> np.ndarray:
        parts = [(slice(None), self.cells)] if self.dense else self.cells.sparse_chunks()
        scaled = self.scale * probe
        image = sum(scaled[rows].T @ part for rows, part in parts)
        return (image + probe.T @ self.left @ self.right.T).T

    def _rmatvec(self, vector: np.ndarray) -> np.ndarray:
        return self._rmatmat(vector.reshape(-1, 1))

    def gram(self) -> tuple[np.ndarray, float]:
        """The Gram matrix of the shorter side, and the size of the terms that cancel in it."""
        tall = self.shape[0] >= self.shape[1]
        if not self.dense:
            narrow = self if tall else self.T
            return narrow.T @ (narrow @ np.eye(min(self.shape))), 0.0
        x = self.cells if tall else self.cells.T
        left, right = (self.left, self.right) if tall else (self.right, self.left)
        raw, cross = x.T @ x, right @ (left.T @ x + left.T @ left @ right.T / 2)
        return raw + cross + cross.T, float(np.trace(raw))


def _target(problem: Problem) -> _Matrix:
    (block,) = problem.blocks
    return _Matrix.of(block.x if block.offset is None else block.x - block.offset)


def regress(problem: Problem, target: _Matrix | None = None) -> Parameters:
    """The least-squares fit of both designs to the target, which by default is the table."""
    (n, d), inverse = problem.shape, np.linalg.pinv(problem.column_design).T
    target = _target(problem) if target is None else target
    on_rows = axes.regression(problem.row_design, problem.row_weight)
    column_coef = target.rmatmat(on_rows.T).T if on_rows.size else np.zeros((0, d))
    row_coef = target @ inverse if inverse.size else np.zeros((n, 0))
    row_coef = row_coef - problem.row_design @ (column_coef @ inverse)
    return Parameters(np.zeros((n, 0)), np.zeros((0, d)), column_coef, row_coef)


def principal_components(problem: Problem) -> tuple[Parameters, Pair | None]:
    """The mode as principal axes, with the null deviance and its own if they come at no cost."""
    (block,), weight, effects = problem.blocks, problem.row_weight, problem.null_model
    target = _target(problem)
    if epsilon := float(problem.epsilon):
        # A cell's real and imaginary observations pool into their weighted mean.
        left, right = effects.sides(problem.terms)
        if block.mu0 is not None:
            left, right = np.ones((len(weight), 1)), block.mu0[:, None]
            if block.offset is not None:
                target = _Matrix.of(target.cells - epsilon * block.offset)
        target = target.plus(epsilon * left, right).scaled(1 / (1 + epsilon))
        effects = regress(problem, target)
    if not problem.n_components:
        return effects, None
    left, right = effects.sides(problem.terms)
    residual = target.plus(-left, right)
    weighted = residual.scaled(np.sqrt(weight)[:, None]) if np.any(weight != 1) else residual
    directions, deviances = _leading_directions(weighted, problem.n_components)
    # A direction with no variance is arbitrary, and must still be clear of the column design.
    avoid = problem.column_design
    loadings = np.linalg.qr(np.hstack([avoid, directions]))[0][:, avoid.shape[1] :]
    params = effects.replace(scores=residual @ loadings, loadings=loadings.T)
    return params, None if epsilon else deviances


def _leading_directions(matrix: _Matrix, k: int) -> tuple[np.ndarray, Pair | None]:
    """The k leading right singular vectors, and perhaps the deviance without and with them."""
    short, tall = min(matrix.shape), matrix.shape[0] >= matrix.shape[1]
    start, sums = np.random.default_rng(0).standard_normal(short), None
    # Lanczos iteration beats the Gram matrix only if few of many directions are wanted.
    few = k < short / 25 and short > 1000 if matrix.dense else k < short / 3
    if few and np.any((matrix if tall else matrix.T) @ start):
        _, values, vectors = scipy.sparse.linalg.svds(matrix, k, tol=1e-6, v0=start)
        squares, vectors, size = values**2, vectors.T, values.max() ** 2
    else:
        gram, size = matrix.gram()
        squares, vectors = (x[..., -k:] for x in np.linalg.eigh(gram))
        vectors, rest = vectors if tall else matrix.rmatmat(vectors), np.trace(gram) - squares.sum()
        sums = (np.trace(gram), rest) if rest > DIGITS_LOST * max(size, np.trace(gram)) else None
    if not matrix.dense or squares.min() > DIGITS_LOST * size:
        return vectors[:, np.argsort(-squares)], sums
    if matrix.left.size:
        return _leading_directions(_Matrix.of(matrix.cells + matrix.left @ matrix.right.T), k)
    return np.linalg.svd(matrix.cells, full_matrices=False)[2][:k].T, None


def squared_errors(problem: Problem, params: Parameters) -> np.ndarray:
    """The objective's two sums at unit scale, in NumPy, so that PCA compiles nothing."""
    right, sums = params.right(problem.terms), np.zeros(2)
    for rows in row_chunks(*problem.shape, scale=1 / 4):
        part = problem.take_rows(rows)
        ((block, eta),) = part.predictors(params.rows(rows).left(part.terms), right)
        if problem.epsilon:
            away = eta - (part.null_predictor(block) if block.mu0 is None else block.mu0)
            sums[1] += problem.epsilon * np.vecdot(away, away) @ part.row_weight
        eta -= block.x
        sums[0] += np.vecdot(eta, eta) @ part.row_weight
    return sums / 2
