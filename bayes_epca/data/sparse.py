"""A table that stays sparse, in memory or on disk."""

import copy
import functools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_epca.chunks import sparse_row_chunks
from bayes_epca.core.sparse_cells import Fold
from bayes_epca.data.table import Table, check_dense

#: More different values than any family has levels.
MOST_DISTINCT = 600


def read_rows(matrix: Any, rows: slice | np.ndarray, columns: np.ndarray | None) -> Any:
    """Some rows of a CSR array or an `OnDisk`, and some of its columns or all, as COO."""
    part = matrix[rows]
    return (part if columns is None else part[:, columns]).tocoo(copy=False)


class SparseTable(Table):
    """A cell that is not stored is an observed zero. Reading `frame` makes the table dense."""

    def __init__(self, matrix: Any, rows: pd.Index | None, columns: pd.Index | None) -> None:
        self.matrix = matrix
        self.rows = pd.RangeIndex(matrix.shape[0]) if rows is None else rows
        self.columns = pd.RangeIndex(matrix.shape[1]) if columns is None else columns
        self.named_rows = rows is not None
        self.named_columns = columns is not None
        #: Where each of the table's columns is in the matrix.
        self.order = np.arange(matrix.shape[1])
        self.hidden: Fold | None = None

    @functools.cached_property
    def frame(self) -> pd.DataFrame:  # type: ignore[override]
        check_dense(self.shape, "The table", "Pass fewer rows at a time")
        return self.dense(slice(None)).frame

    def dense(self, rows: slice | np.ndarray) -> Table:
        values = self.matrix[rows].toarray()[:, self.order]
        return Table(pd.DataFrame(values, self.rows[rows], self.columns), True, True)

    def changed(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).pop("frame", None)
        vars(other).update(changes)
        return other

    def reordered(self, columns: pd.Index) -> Self:
        return self.changed(columns=columns, order=self.order[self.columns.get_indexer(columns)])

    def located(self, positions: np.ndarray) -> np.ndarray | None:
        """Where some columns are in the matrix, or None if they are all of it, in order."""
        at = self.order[positions]
        return None if np.array_equal(at, np.arange(self.matrix.shape[1])) else at

    def nonzeros(
        self, positions: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for rows in sparse_row_chunks(self.matrix):
            part = read_rows(self.matrix, rows, self.located(positions))
            yield part.row + rows.start, part.col, part.data.astype(float)

    def rows_with_each_value(self, positions: np.ndarray) -> Table:
        first: dict[float, int] = {}
        lengths = np.zeros(len(self.rows))
        for rows, _, values in self.nonzeros(positions):
            np.add.at(lengths, rows, 1)
            seen = np.flatnonzero(~np.isnan(values))
            found, at = np.unique(values[seen], return_index=True)
            if len(first) < MOST_DISTINCT:
                first |= dict(zip(found[:MOST_DISTINCT], rows[seen[at]], strict=False))
        # The row with the fewest stored cells has a zero, if any row does.
        return self.dense(np.unique([lengths.argmin(), *first.values()]))

    def distinct(self, positions: np.ndarray) -> Table:
        """A table in which each of some columns holds its different values, and NaN below them."""
        pairs, counts = np.zeros(0, complex), np.zeros(len(positions))
        for _, columns, values in self.nonzeros(positions):
            np.add.at(counts, columns, 1)
            pairs = np.union1d(pairs, (columns + 1j * values)[~np.isnan(values)])
        pairs = np.union1d(pairs, np.flatnonzero(counts < len(self.rows)))
        columns = pairs.real.astype(int)
        place = np.minimum(np.arange(len(pairs)) - np.searchsorted(columns, columns), MOST_DISTINCT)
        values = np.full((place.max(initial=0) + 1, len(self.columns)), np.nan)
        values[place, positions[columns]] = pairs.imag
        return Table(pd.DataFrame(values, columns=self.columns), False, True)

    def row_sums(self, positions: np.ndarray) -> np.ndarray:
        sums = np.zeros(len(self.rows))
        for rows, _, values in self.nonzeros(positions):
            np.add.at(sums, rows, np.nan_to_num(values))
        return sums

    def outline(self, positions: np.ndarray) -> np.ndarray:
        """No family that has a zero needs more than the shape."""
        return np.broadcast_to(0.0, (len(self.rows), len(positions)))

    def moments(self, positions: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count, sums = weight.sum(axis=0)[positions], np.zeros((2, len(positions)))
        for rows, columns, values in self.nonzeros(positions):
            own, missing = weight[rows, positions[columns]], np.isnan(values)
            count = count - np.bincount(columns, own * missing, len(positions))
            for power in (1, 2):
                terms = own * np.where(missing, 0, values) ** power
                sums[power - 1] += np.bincount(columns, terms, len(positions))
        return two_points(count, *sums)


def two_points(count: Any, sums: Any, squares: Any) -> tuple[np.ndarray, np.ndarray]:
    """Two weighted values for each column, which have the given sums of 1, x and x²."""
    mean, square = (x / np.where(count > 0, count, 1) for x in (sums, squares))
    spread = np.sqrt(np.where(square - mean**2 > 1e-13 * square, square - mean**2, 0))
    return np.stack([mean - spread, mean + spread]), np.stack([count / 2] * 2)
