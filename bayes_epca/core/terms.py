"""The terms of the predictor, and their parameters.

n is the number of rows, d of predictor columns, k of components, p of row-design columns (the
intercept first) and q of column-design columns (the row effect first). The predictor is

    η = scores · loadings + row_design · column_coef + row_coef · column_designᵀ + offset.

A *line* is a row or a column of the table. Pairs are always (the rows', the columns').
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, pytree, static

Pair = tuple[Array, Array]


def _join(first: Array, *rest: Array) -> Array:
    """Concatenate along the last axis, on the host if every part is there."""
    on_host = all(isinstance(part, np.ndarray) for part in (first, *rest))
    xp: Any = np if on_host else jnp
    parts = [xp.broadcast_to(part, first.shape[:-1] + part.shape[-1:]) for part in rest]
    return xp.concatenate([first, *parts], axis=-1)


@pytree
class Factors:
    """The parameters of every term. Draws carry leading axes."""

    scores: Array  # (n, k)
    loadings: Array  # (k, d)
    column_coef: Array  # (p, d)
    row_coef: Array  # (n, q)

    @classmethod
    def of_lines(cls, rows: Array, columns: Array, rank: int) -> Self:
        """The inverse of `lines`."""
        k = rank
        return cls(rows[..., :k], columns[..., :k].mT, columns[..., k:].mT, rows[..., k:])

    @property
    def rank(self) -> int:
        return self.scores.shape[-1]

    @property
    def lines(self) -> Pair:
        """Each row's parameters (n, k + q) and each column's (d, k + p), the components first."""
        return _join(self.scores, self.row_coef), _join(self.loadings.mT, self.column_coef.mT)

    @property
    def coefs(self) -> Pair:
        """Each row's coefficients (n, q) and each column's (d, p)."""
        return self.row_coef, self.column_coef.mT

    def partners(self, terms: "Terms") -> Pair:
        """What a row's parameters multiply, (d, k + q), and what a column's do, (n, k + p)."""
        return _join(self.loadings.mT, terms.columns.matrix), _join(self.scores, terms.rows.matrix)

    def sides(self, terms: "Terms") -> Pair:
        """left (n, k + q + p) and right (d, k + q + p), with η = left · rightᵀ + offset."""
        return self.left(terms), self.right(terms)

    def left(self, terms: "Terms") -> Array:
        return _join(self.scores, self.row_coef, terms.rows.matrix)

    def right(self, terms: "Terms") -> Array:
        return _join(self.loadings.mT, terms.columns.matrix, self.column_coef.mT)

    def leading(self, rank: int) -> "Factors":
        scores, loadings = self.scores[..., :rank], self.loadings[..., :rank, :]
        return dataclasses.replace(self, scores=scores, loadings=loadings)

    def rows(self, index: Any) -> "Factors":
        scores, row_coef = self.scores[..., index, :], self.row_coef[..., index, :]
        return dataclasses.replace(self, scores=scores, row_coef=row_coef)

    def __getitem__(self, index: Any) -> "Factors":
        """Select draws."""
        return jax.tree.map(lambda leaf: leaf[index], self)


@pytree
class Regressors:
    """The covariates of the rows, or of the columns. The other side has their coefficients."""

    matrix: Array  # (lines, m), with any constant first
    #: (m, m): takes coefficients to those of the standard design, on which the priors act.
    basis: Array
    constant: bool = static(False)
    #: How many of the columns after the constant each covariate has: several for a factor.
    widths: tuple[int, ...] = static(())
    #: Whether a metric has mixed the lines, so that the constant's column is no longer ones.
    mixed: bool = static(False)

    @classmethod
    def of(cls, matrix: Array, constant: bool = False) -> Self:
        """Numeric covariates that are standard as they stand."""
        m = matrix.shape[1]
        return cls(matrix, np.eye(m), constant, (1,) * (m - constant))

    @property
    def ones(self) -> bool:
        return self.constant and not self.mixed

    def standardised(self) -> Self:
        if not self.widths:
            return self
        matrix = self.matrix @ self.basis.__array_namespace__().linalg.inv(self.basis)
        return dataclasses.replace(self, matrix=matrix, basis=np.eye(len(self.basis)))


@pytree
class Terms:
    rows: Regressors  # the row design
    columns: Regressors  # the column design
    null_design: Array  # (d, z) orthonormal directions of η that no softmax can see
    n_components: int = static(0)

    @classmethod
    def bare(cls, n: int, d: int, rank: int) -> Self:
        """The components alone."""
        rows, columns = Regressors.of(np.zeros((n, 0))), Regressors.of(np.zeros((d, 0)))
        return cls(rows, columns, np.zeros((d, 0)), rank)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.matrix), len(self.columns.matrix)

    @property
    def mixed(self) -> bool:
        return self.rows.mixed or self.columns.mixed

    def zeros(self) -> Factors:
        """The parameters of the model with no components, all 0."""
        (n, p), (d, q) = self.rows.matrix.shape, self.columns.matrix.shape
        return Factors(np.zeros((n, 0)), np.zeros((0, d)), np.zeros((p, d)), np.zeros((n, q)))

    def with_rows(self, matrix: Array) -> Self:
        return dataclasses.replace(self, rows=dataclasses.replace(self.rows, matrix=matrix))

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        return self.with_rows(take(self.rows.matrix))

    def standardised(self) -> Self:
        rows, columns = self.rows.standardised(), self.columns.standardised()
        return dataclasses.replace(self, rows=rows, columns=columns)

    def to_standard(self, factors: Factors) -> Factors:
        """The same predictor, as coefficients of the standard designs."""
        return self._rebased(factors, lambda basis: basis)

    def from_standard(self, factors: Factors) -> Factors:
        return self._rebased(factors, np.linalg.inv)

    def _rebased(self, factors: Factors, change: Callable[[Array], Array]) -> Factors:
        column_coef, row_coef = factors.column_coef, factors.row_coef
        if self.rows.widths:
            column_coef = change(self.rows.basis) @ column_coef
        if self.columns.widths:
            row_coef = row_coef @ change(self.columns.basis).T
        return dataclasses.replace(factors, column_coef=column_coef, row_coef=row_coef)
