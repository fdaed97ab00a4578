"""The cells of a table, in blocks of columns that share a family."""

import dataclasses
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from bayes_epca._jax import Array, pytree
from bayes_epca.core.stored import Fetched, Stored
from bayes_epca.families.base import Family
from bayes_epca.families.dispersion import Dispersion

#: Cells in a dense piece of a stored block, on the host.
PIECE_CELLS = 1 << 19


@pytree
class Digest:
    """What the start of a fit needs to know of a stored block."""

    x: Array  # a few lines whose weighted columns have the block's moments or level counts
    weight: Array
    offset: Array  # (1, m) means
    parameters: dict[str, Array]  # (1, m) means of those that the family has for each row
    rows: Array  # (2, n) each row's weighted sum and its weight


@pytree
class Block:
    """The m columns that share one family."""

    family: Family
    columns: Array  # (m,) positions among the d columns
    #: (n, m), with a valid value under each missing cell. If it is `Stored` or `Fetched`, only
    #: some of its rows are such an array, and only they have their whole `weight`.
    x: Array
    weight: Array = None  # (n, m), 0 where missing; None if every cell has weight 1
    offset: Array = None  # (n or 1, m or 1)
    mu0: Array = None  # (m,), as shares for a softmax; None to follow the no-component model
    #: (m,) added to the no-component predictor, where a model with no intercept leaves the domain.
    anchor: Array = None
    #: (m,) the log of the scale that x was divided by, which a density in the user's units needs.
    log_unit: Array = None
    dispersion: Dispersion | None = None  # None if nothing is estimated
    digest: Digest | None = None  # for a stored block
    #: On a device: the (l, 1) different values and their (l, m) total weights, if they are few.
    tally: tuple[Array, Array] | None = dataclasses.field(default=None, metadata={"saved": False})

    def weigh(self, cells: Array) -> Array:
        return cells if self.weight is None else self.weight * cells

    def family_at(self, free: Array) -> Family:
        """The family with its estimated dispersion at the unconstrained value `free`."""
        assert self.dispersion is not None and self.family.dispersion is not None
        return self.family.replace(**{self.family.dispersion: self.dispersion.value(free)})

    def at_dispersion(self, free: Array) -> Self:
        """The block with its dispersion, in the likelihood and the prior, moved to `free`."""
        assert self.dispersion is not None
        moved = dataclasses.replace(self.dispersion, free=free)
        return self.replace(family=self.family_at(free), dispersion=moved)

    def cell_weights(self, row_weight: np.ndarray) -> np.ndarray:
        """(n, m) on the host: row weight times cell weight, as a view if possible."""
        return np.broadcast_to(self.weigh(row_weight[:, None]), self.x.shape)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def stored(self) -> bool:
        return isinstance(self.x, Stored | Fetched)

    @property
    def complete(self) -> bool:
        """Whether every cell is observed, with weight 1."""
        return self.weight is None and not (self.stored and self.x.gaps)

    def values(self) -> Iterator[np.ndarray]:
        """On the host: the cells a few rows at a time, less any unstored zeros."""
        if self.stored:
            return (part.data[~np.isnan(part.data)] for _, part in self.x.departures())
        return iter(np.split(self.x, range(8, len(self.x), 1 + 100_000 // self.x.shape[1])))

    @property
    def whole(self) -> bool:
        """Whether every cell is a whole number."""
        return all(np.array_equal(x, np.rint(x)) for x in self.values())

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        """On the host, the rows of a stored block come back dense."""

        def side(array: Array, full: bool = False) -> Array:
            return take(array) if array is not None and (full or len(array) > 1) else array

        block = self.replace(
            family=self.family.map_rows(take),
            x=self.x.map_rows(take) if isinstance(self.x, Fetched) else take(self.x),
            weight=side(self.weight, not self.stored),
            offset=side(self.offset),
            digest=None,
        )
        return block.met() if isinstance(self.x, Stored) and self.x.gaps else block

    def at_columns(self, at: np.ndarray) -> Self:
        """Some of a dense block's columns, at its present dispersion. It must not be a softmax."""

        def side(array: Array) -> Array:
            return array if array is None or array.shape[-1] == 1 else array[..., at]

        cells = {name: side(getattr(self, name)) for name in ("x", "weight", "offset", "log_unit")}
        return self.replace(family=self.family.map_columns(side), columns=self.columns[at], **cells)

    def fetched(self) -> Self:
        if not isinstance(self.x, Fetched):
            return self
        block = self.replace(x=self.x.dense())
        return block.met() if self.x.gaps else block

    def met(self) -> Self:
        """From cells that hold NaN where they are missing, to weights."""
        family, x = self.family.meet(self.x)
        xp, weight = x.__array_namespace__(), self.weight
        missing = xp.isnan(x)
        if xp is not np or missing.any():
            seen = (~missing).astype(x.dtype)
            x = xp.where(missing, family.filler(), x)
            weight = seen if weight is None else seen * weight
        weight = weight if weight is None else xp.broadcast_to(weight, x.shape)
        return self.replace(family=family, x=x, weight=weight)

    def pieces(self) -> Iterator[tuple[slice, Self]]:
        """On the host: the block itself, or a stored one as dense runs of rows."""
        n, m = self.x.shape
        size = max(1, PIECE_CELLS // m) if self.stored else n
        for start in range(0, n, size):
            rows = slice(start, min(start + size, n))
            yield rows, self.map_rows(operator.itemgetter(rows)) if self.stored else self

    def by_column(self, row_weight: np.ndarray) -> tuple["Block", np.ndarray]:
        """A dense block with the same column statistics, and the weights of its cells."""
        if self.digest is None:
            return self, self.cell_weights(row_weight)
        digest = self.digest
        family = self.family.replace(**digest.parameters)
        return Block(family, self.columns, digest.x, None, digest.offset), digest.weight

    def by_row(self) -> np.ndarray:
        """(2, n): each row's sum, and its number of cells, under the cell weights."""
        if self.digest is not None:
            return self.digest.rows
        n, m = self.x.shape
        counts = np.full(n, m) if self.weight is None else self.weight.sum(axis=1)
        return np.stack([self.weigh(self.x).sum(axis=1), counts])
