"""Folds of a table's cells or rows, for cross-validation."""

from collections.abc import Iterator

import numpy as np

from bayes_epca.core.sparse_cells import Fold
from bayes_epca.data.sparse import SparseTable
from bayes_epca.data.table import Table
from bayes_epca.errors import InputError


def hide(table: Table, hidden: np.ndarray) -> Table:
    """A dense table with some cells missing. `hidden` broadcasts to its shape."""
    frame = table.frame
    mask = np.broadcast_to(hidden, frame.shape)
    numeric = all(dtype.kind in "fiub" for dtype in set(frame.dtypes))
    frame = frame.astype(float if numeric else object)
    return Table(frame.mask(mask), table.named_rows, table.named_columns)


def cell_folds(table: Table, folds: int, rng: np.random.Generator) -> Iterator[Table]:
    """The table less each random fold of its cells. A dense one's rows share each fold evenly."""
    n, d = table.shape
    if isinstance(table, SparseTable):
        keys = rng.integers(1 << 32, size=d, dtype=np.uint32) | 1
        return _less_each(table, Fold(np.zeros_like(keys), keys, folds), folds)
    dealt = (np.arange(n)[:, None] + np.arange(d)) % folds
    fold_of = rng.permuted(dealt.astype(np.int8), axis=1)
    return (hide(table, fold_of == fold) for fold in range(folds))


def row_folds(groups: np.ndarray, folds: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of each random fold of the groups, which are numbered from 0."""
    if (count := groups.max() + 1) < 2:
        raise InputError("All the rows are in one group, so none can be held out.")
    fold_of = rng.permutation(count)[groups] % folds
    return [np.flatnonzero(fold_of == fold) for fold in range(min(folds, count))]


def column_folds(table: Table, folds: int) -> Iterator[Table]:
    """The table less each of some fixed folds of its columns."""
    order = np.random.default_rng(0).permutation(len(table.columns)).astype(np.uint32)
    return _less_each(table, Fold(order, 0 * order, folds), min(len(order), folds))


def _less_each(table: Table, first: Fold, count: int) -> Iterator[Table]:
    for number in range(count):
        fold = first.replace(shifts=first.shifts + np.uint32(-number % first.count))
        if isinstance(table, SparseTable):
            yield table.changed(hidden=fold)
        else:
            yield hide(table, fold.hides(np.zeros(1)))
