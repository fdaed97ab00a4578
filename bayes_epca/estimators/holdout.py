"""Predicting cells that a fit was not shown."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from bayes_epca.core.stored import Fold
from bayes_epca.data import encoding
from bayes_epca.data.encoding import Sides
from bayes_epca.data.sparse import SparseTable
from bayes_epca.data.table import Table
from bayes_epca.errors import InputError
from bayes_epca.inference import cells, rows

if TYPE_CHECKING:
    from bayes_epca.estimators.base import BaseEPCA

SCORE_FOLDS = 5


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


def _less_each(table: Table, first: Fold, count: int) -> Iterator[Table]:
    for number in range(count):
        fold = dataclasses.replace(first, shifts=first.shifts + np.uint32(-number % first.count))
        if isinstance(table, SparseTable):
            yield table.changed(hidden=fold)
        else:
            yield hide(table, fold.hides(np.zeros(1)))


def score_rows(estimator: "BaseEPCA", table: Table, sides: Sides) -> float:
    """The mean log density of new rows' cells, each given its row's cells in the other folds."""
    fit = estimator._fitted
    fit.refuse_metric("A score on held-out cells")
    full = encoding.new_rows(fit.encoding, fit.problem, table, sides)
    d = len(table.columns)
    order = np.random.default_rng(0).permutation(d).astype(np.uint32)
    totals = np.zeros(2)
    for rest in _less_each(table, Fold(order, 0 * order, SCORE_FOLDS), min(d, SCORE_FOLDS)):
        seen = encoding.new_rows(fit.encoding, fit.problem, rest, sides)
        seen = rows.with_row_baseline(seen, fit.smoothing)
        by_row = cells.held_out_scores(full, seen, estimator._row_draws(seen))
        totals += np.stack(by_row) @ full.row_weight
    if not totals[1]:
        raise InputError("Every cell is missing or has weight 0, so there is nothing to score.")
    return float(totals[0] / totals[1])
