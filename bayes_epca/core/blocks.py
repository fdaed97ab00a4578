"""The cells of a table, in blocks of columns that share a family."""

import dataclasses
import operator
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from bayes_epca._jax import Array, Frozen, pytree
from bayes_epca.chunks import row_chunks
from bayes_epca.core.sparse_cells import DeviceCells, SparseCells
from bayes_epca.families import Likelihood
from bayes_epca.families.dispersion import Dispersion
from bayes_epca.terms import Pair


@pytree
class SufficientStatistics:
    """A summary of a sparse block, from which a fit can start without reading it again."""

    x: Array  # a few rows whose weighted columns have the block's moments, or its level counts
    weight: Array
    offset: Array  # (1, m) column means of the offset
    parameters: dict[str, Array]  # (1, m) means of the family's parameters that vary by row
    rows: Array  # (2, n) each row's weighted sum, and its total weight


@pytree
class Block(Frozen):
    """The m columns that share one family."""

    family: Likelihood
    columns: Array  # (m,) positions among the d columns
    #: The (n, m) cells, with a placeholder under each missing one. Sparse cells are `SparseCells`,
    #: or `DeviceCells` in compiled code, and their missing cells get weight 0 as rows are read.
    x: Array
    weight: Array = None  # (n, m), 0 where missing; None if every cell has weight 1
    offset: Array = None  # (n or 1, m or 1)
    mu0: Array = None  # (m,), as shares for a softmax; None to follow the null model
    #: (m,) added to the null model's η if there is no intercept and η = 0 is outside the domain.
    anchor: Array = None
    #: (m,) the log of the scale that x was divided by, which a density in the user's units needs.
    log_unit: Array = None
    dispersion: Dispersion | None = None  # None if nothing is estimated
    summary: SufficientStatistics | None = None  # of a sparse block
    #: For sampling: the (l, 1) distinct values and their (l, m) total weights, if they are few.
    value_counts: Pair | None = dataclasses.field(default=None, metadata={"saved": False})

    def weigh(self, cells: Array) -> Array:
        return cells if self.weight is None else self.weight * cells

    def family_at(self, unconstrained: Array) -> Likelihood:
        """The family with its estimated dispersion at this unconstrained value."""
        assert self.dispersion is not None and self.family.dispersion is not None
        return self.family.replace(**{self.family.dispersion: self.dispersion.value(unconstrained)})

    def at_dispersion(self, unconstrained: Array) -> Self:
        """The block with a new dispersion, in both the likelihood and the conjugate prior."""
        assert self.dispersion is not None
        moved = self.dispersion.replace(unconstrained=unconstrained)
        return self.replace(family=self.family_at(unconstrained), dispersion=moved)

    def cell_weights(self, row_weight: np.ndarray) -> np.ndarray:
        """Each cell's row weight times its own weight, as a NumPy view if possible."""
        return np.broadcast_to(self.weigh(row_weight[:, None]), self.x.shape)

    @property
    def sparse(self) -> bool:
        return isinstance(self.x, SparseCells | DeviceCells)

    @property
    def complete(self) -> bool:
        """Whether every cell is observed, with weight 1."""
        return self.weight is None and not (self.sparse and self.x.has_missing)

    def values(self) -> Iterator[np.ndarray]:
        """The cells' values, a few rows at a time. A sparse block leaves out its zeros."""
        if self.sparse:
            return (part.data[~np.isnan(part.data)] for _, part in self.x.sparse_chunks())
        return (self.x[rows] for rows in row_chunks(*self.x.shape, scale=1 / 8))

    @property
    def whole(self) -> bool:
        """Whether every cell is a whole number."""
        return all(np.array_equal(x, np.rint(x)) for x in self.values())

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        """Apply `take` to everything with one entry for each row. `SparseCells` come back dense."""

        def side(array: Array, full: bool = False) -> Array:
            return take(array) if array is not None and (full or len(array) > 1) else array

        block = self.replace(
            family=self.family.map_rows(take),
            x=self.x.map_rows(take) if isinstance(self.x, DeviceCells) else take(self.x),
            weight=side(self.weight, not self.sparse),
            offset=side(self.offset),
            summary=None,
        )
        return block.masked() if isinstance(self.x, SparseCells) and self.x.has_missing else block

    def at_columns(self, at: np.ndarray) -> Self:
        """Some of a dense block's columns, at its present dispersion. It must not be a softmax."""

        def side(array: Array) -> Array:
            return array if array is None or array.shape[-1] == 1 else array[..., at]

        cells = {name: side(getattr(self, name)) for name in ("x", "weight", "offset", "log_unit")}
        return self.replace(family=self.family.map_columns(side), columns=self.columns[at], **cells)

    def fetched(self) -> Self:
        if not isinstance(self.x, DeviceCells):
            return self
        block = self.replace(x=self.x.dense())
        return block.masked() if self.x.has_missing else block

    def masked(self) -> Self:
        """Replace each NaN by a placeholder with weight 0."""
        family, x = self.family.mask_missing(self.x)
        xp, weight = x.__array_namespace__(), self.weight
        missing = xp.isnan(x)
        if xp is not np or missing.any():
            seen = (~missing).astype(x.dtype)
            x = xp.where(missing, family.placeholder, x)
            weight = seen if weight is None else seen * weight
        weight = weight if weight is None else xp.broadcast_to(weight, x.shape)
        return self.replace(family=family, x=x, weight=weight)

    def chunks(self) -> Iterator[tuple[slice, Self]]:
        """Dense runs of rows, on the host. A dense block is a single run."""
        if not self.sparse:
            yield slice(None), self
        for rows in row_chunks(*self.x.shape) if self.sparse else ():
            yield rows, self.map_rows(operator.itemgetter(rows))

    def by_column(self, row_weight: np.ndarray) -> tuple["Block", np.ndarray]:
        """A dense block with the same column statistics, and the weights of its cells."""
        if (summary := self.summary) is None:
            return self, self.cell_weights(row_weight)
        family = self.family.replace(**summary.parameters)
        return Block(family, self.columns, summary.x, None, summary.offset), summary.weight

    def by_row(self) -> np.ndarray:
        """A (2, n) array of each row's sum and its number of cells, under the cell weights."""
        if self.summary is not None:
            return self.summary.rows
        n, m = self.x.shape
        counts = np.full(n, m) if self.weight is None else self.weight.sum(axis=1)
        return np.stack([self.weigh(self.x).sum(axis=1), counts])
