"""Generalised PCA: the squared error is tr(Eᵀ M_rows E M_columns) for positive-definite metrics.

With M = L Lᵀ, that is plain PCA of L_rowsᵀ X L_columns. A fit is made there and mapped back.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.core import Parameters, Problem
from bayes_epca.data.encoding import densified, with_first_guess
from bayes_epca.data.table import Table, matched
from bayes_epca.errors import InputError


@dataclass(frozen=True)
class Metric:
    """Lower Cholesky factors. None is the identity."""

    rows: np.ndarray | None
    columns: np.ndarray | None

    def whiten(self, problem: Problem, refit_scale: bool = False) -> Problem:
        """The problem in the coordinates where both metrics are the identity."""
        (block, *_), n = problem.blocks, problem.shape[0]
        weighted = self.rows is not None and np.any(problem.row_weight != 1)
        if problem.terms.structured:
            raise InputError(
                "A metric mixes the rows or columns, so it cannot go with groups, a score_formula, "
                "a score_prior or a column_tree. Leave one of them out."
            )
        if problem.sparse:
            return self.whiten(densified(problem, "A table under a metric"), refit_scale)
        if not problem.is_pca or block.mu0 is not None or weighted:
            raise InputError(
                "A metric mixes the cells, so it needs family='gaussian', mu0='auto', no missing "
                "cells and no cell weights. Impute first, and put row weights into row_metric."
            )
        x = block.x if block.offset is None else block.x - block.offset
        x = _right(_left(self.rows, x), self.columns)
        block = block.replace(x=x, offset=None)
        block = with_first_guess(block, np.ones(n)) if refit_scale else block
        rows, columns = (
            x if root is None else dataclasses.replace(x, matrix=root.T @ x.matrix, mixed=True)
            for x, root in ((problem.terms.rows, self.rows), (problem.terms.columns, self.columns))
        )
        terms = dataclasses.replace(problem.terms, rows=rows, columns=columns)
        whitened = problem.replace(blocks=(block,), terms=terms)
        return whitened.with_priors(null_model=self.forward(problem.null_model))

    def forward(self, params: Parameters) -> Parameters:
        return Parameters(
            _left(self.rows, params.scores),
            _right(params.loadings, self.columns),
            _right(params.column_coef, self.columns),
            _left(self.rows, params.row_coef),
        )

    def backward(self, params: Parameters) -> Parameters:
        rows, columns = (x if x is None else np.linalg.inv(x) for x in (self.rows, self.columns))
        return Metric(rows, columns).forward(params)


def _left(root: np.ndarray | None, matrix: np.ndarray) -> np.ndarray:
    return matrix if root is None else root.T @ matrix


def _right(matrix: np.ndarray, root: np.ndarray | None) -> np.ndarray:
    return matrix if root is None else matrix @ root


def checked_metric(table: Table, rows: Any, columns: Any) -> Metric | None:
    if rows is None and columns is None:
        return None
    return Metric(
        _root(rows, table.rows, table.named_rows, "row_metric"),
        _root(columns, table.columns, table.named_columns, "column_metric"),
    )


def _root(metric: Any, labels: pd.Index, named: bool, what: str) -> np.ndarray | None:
    if metric is None:
        return None
    for axis in range(min(np.ndim(metric), 2)):
        metric = matched(metric, labels, named, what, axis)
    matrix, size = np.asarray(metric, dtype=float), len(labels)
    if matrix.shape not in ((size,), (size, size)) or not np.isfinite(matrix).all():
        raise InputError(
            f"{what} must be a finite ({size}, {size}) matrix or its diagonal, not {matrix.shape}."
        )
    matrix = np.diag(matrix) if matrix.ndim == 1 else matrix
    if np.abs(matrix - matrix.T).max() > 1e-8 * np.abs(matrix).max():
        raise InputError(f"{what} is not symmetric. If that is rounding, pass (M + M.T) / 2.")
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise InputError(
            f"{what} is not positive definite: its least eigenvalue is "
            f"{np.linalg.eigvalsh(matrix)[0]:.3g}. Add a little more than that to its diagonal."
        ) from None
