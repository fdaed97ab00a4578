"""The terms of the predictor η, and their parameters.

The table has n rows and d columns, and the model k components. The row design has p columns, with
the intercept first. The column design has q, with the row effect first.

    η = scores · loadings + row_design · column_coef + row_coef · column_designᵀ + offset
        + groups · group_coef

The groups' effects are not among the `Parameters`, since a mode holds them where its priors do.
A `Pair` holds one value for the rows and one for the columns, in that order.
"""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, Frozen, optional, pytree, static
from bayes_epca.groups import Groups, ScoreDesign

Pair = tuple[Array, Array]
ROWS, COLUMNS = 0, 1


def _join(first: Array, *rest: Array) -> Array:
    """Concatenate along the last axis, on the host if every part is there."""
    on_host = all(isinstance(part, np.ndarray) for part in (first, *rest))
    xp: Any = np if on_host else jnp
    parts = [xp.broadcast_to(part, first.shape[:-1] + part.shape[-1:]) for part in rest]
    return xp.concatenate([first, *parts], axis=-1)


@pytree
class Parameters(Frozen):
    """The parameters of every term. Draws from a posterior have an extra leading axis."""

    scores: Array  # (n, k)
    loadings: Array  # (k, d)
    column_coef: Array  # (p, d)
    row_coef: Array  # (n, q)

    @classmethod
    def from_stacked(cls, rows: Array, columns: Array, k: int) -> Self:
        return cls(rows[..., :k], columns[..., :k].mT, columns[..., k:].mT, rows[..., k:])

    @property
    def rank(self) -> int:
        return self.scores.shape[-1]

    @property
    def stacked(self) -> Pair:
        """Each row's k + q parameters and each column's k + p, with the components first."""
        return _join(self.scores, self.row_coef), _join(self.loadings.mT, self.column_coef.mT)

    @property
    def coefs(self) -> Pair:
        """Each row's q coefficients and each column's p."""
        return self.row_coef, self.column_coef.mT

    def designs(self, terms: "Terms") -> Pair:
        """The design matrix of one row's regression, (d, k + q), and one column's, (n, k + p)."""
        return _join(self.loadings.mT, terms.columns.matrix), _join(self.scores, terms.rows.matrix)

    def sides(self, terms: "Terms") -> Pair:
        """The matrices for which η = left · rightᵀ + offset. Each has k + q + p columns."""
        return self.left(terms), self.right(terms)

    def left(self, terms: "Terms") -> Array:
        return _join(self.scores, self.row_coef, terms.rows.matrix)

    def right(self, terms: "Terms") -> Array:
        return _join(self.loadings.mT, terms.columns.matrix, self.column_coef.mT)

    def leading(self, rank: int) -> Self:
        return self.replace(scores=self.scores[..., :rank], loadings=self.loadings[..., :rank, :])

    def zeroed_from(self, rank: int) -> Self:
        """Set all but the first `rank` components to zero."""
        kept = np.arange(self.rank) < rank
        return self.replace(scores=self.scores * kept, loadings=self.loadings * kept[:, None])

    def with_rows(self, stacked: Array) -> Self:
        """The same columns, with these (…, n, k + q) parameters for the rows."""
        return self.replace(scores=stacked[..., : self.rank], row_coef=stacked[..., self.rank :])

    def rows(self, index: Any) -> Self:
        return self.replace(
            scores=self.scores[..., index, :], row_coef=self.row_coef[..., index, :]
        )

    def __getitem__(self, index: Any) -> "Parameters":
        """Select draws."""
        return jax.tree.map(lambda leaf: leaf[index], self)


@pytree
class Regressors(Frozen):
    """A design matrix. Covariates of rows have a coefficient for each column, and vice versa."""

    matrix: Array  # (n or d, m), with any constant first
    #: The (m, m) map to the coefficients of the centred and scaled design, on which priors act.
    basis: Array
    constant: bool = static(False)
    #: How many of the columns after the constant each covariate has: several for a factor.
    widths: tuple[int, ...] = static(())
    #: Whether a metric has mixed the matrix's rows, so that the constant is no longer all ones.
    mixed: bool = static(False)

    @classmethod
    def of(cls, matrix: Array, constant: bool = False) -> Self:
        """Numeric covariates that need no centring or scaling."""
        m = matrix.shape[1]
        return cls(matrix, np.eye(m), constant, (1,) * (m - constant))

    @property
    def ones(self) -> bool:
        return self.constant and not self.mixed

    def standardised(self) -> Self:
        if not self.widths:
            return self
        matrix = self.matrix @ self.basis.__array_namespace__().linalg.inv(self.basis)
        return self.replace(matrix=matrix, basis=np.eye(len(self.basis)))


@pytree
class Terms(Frozen):
    rows: Regressors  # the row design
    columns: Regressors  # the column design
    null_space: Array  # (d, z) orthonormal shifts of η that leave every softmax unchanged
    n_components: int = static(0)
    #: Groups of rows, in which each column has its own effects. Coarser terms come first.
    groups: Groups | None = optional()
    scores: ScoreDesign | None = optional()
    tree: Array = optional()  # a (d, e) root of the correlation between related columns

    @classmethod
    def bare(cls, n: int, d: int, rank: int) -> Self:
        """A model with components, and no intercepts or covariates."""
        rows, columns = Regressors.of(np.zeros((n, 0))), Regressors.of(np.zeros((d, 0)))
        return cls(rows, columns, np.zeros((d, 0)), rank)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.matrix), len(self.columns.matrix)

    @property
    def mixed(self) -> bool:
        return self.rows.mixed or self.columns.mixed

    @property
    def structured(self) -> bool:
        """Whether the study has terms whose scales must be learned, even in the plain model."""
        return any(x is not None for x in (self.groups, self.scores, self.tree))

    def zeros(self) -> Parameters:
        """The parameters of the model with no components, all 0."""
        (n, p), (d, q) = self.rows.matrix.shape, self.columns.matrix.shape
        return Parameters(np.zeros((n, 0)), np.zeros((0, d)), np.zeros((p, d)), np.zeros((n, q)))

    def with_rows(self, matrix: Array) -> Self:
        return self.replace(rows=self.rows.replace(matrix=matrix))

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        groups, scores = (x and x.map_rows(take) for x in (self.groups, self.scores))
        return self.with_rows(take(self.rows.matrix)).replace(groups=groups, scores=scores)

    def standardised(self) -> Self:
        return self.replace(rows=self.rows.standardised(), columns=self.columns.standardised())

    def to_standard(self, params: Parameters) -> Parameters:
        """The same predictor, with coefficients for the centred and scaled covariates."""
        return self._rebased(params, lambda basis: basis)

    def from_standard(self, params: Parameters) -> Parameters:
        return self._rebased(params, np.linalg.inv)

    def _rebased(self, params: Parameters, change: Callable[[Array], Array]) -> Parameters:
        column_coef, row_coef = params.column_coef, params.row_coef
        if self.rows.widths:
            column_coef = change(self.rows.basis) @ column_coef
        if self.columns.widths:
            row_coef = row_coef @ change(self.columns.basis).T
        return params.replace(column_coef=column_coef, row_coef=row_coef)
