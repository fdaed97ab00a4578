"""Predicting cells that a fit was not shown."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_epca.data import encoding
from bayes_epca.data.encoding import Sides
from bayes_epca.data.table import Table, as_table
from bayes_epca.errors import InputError
from bayes_epca.inference import cells, rows

if TYPE_CHECKING:
    from bayes_epca.estimators.base import BaseEPCA

SCORE_FOLDS = 5


def hide(table: Table, hidden: np.ndarray) -> Table:
    """The table with some cells missing. `hidden` broadcasts to its shape."""
    frame = table.frame
    mask = np.broadcast_to(hidden, frame.shape)
    numeric = all(dtype.kind in "fiub" for dtype in set(frame.dtypes))
    frame = frame.astype(float if numeric else object)
    return dataclasses.replace(table, frame=frame.mask(mask))


def cell_folds(shape: tuple[int, int], folds: int, rng: np.random.Generator) -> np.ndarray:
    """A random fold for each cell. Every row has its even share of each."""
    dealt = (np.arange(shape[0])[:, None] + np.arange(shape[1])) % folds
    return rng.permuted(dealt.astype(np.int8), axis=1)


def score_rows(estimator: "BaseEPCA", X: Any, sides: Sides) -> float:
    """The mean log density of new rows' cells, each given its row's cells in the other folds."""
    fit = estimator._fitted
    fit.refuse_metric("A score on held-out cells")
    table = fit.encoding.schema.conform(as_table(X), type(estimator).__name__)
    full = encoding.new_rows(fit.encoding, fit.problem, table, sides)
    d = len(table.columns)
    fold = np.random.default_rng(0).permutation(d) % SCORE_FOLDS
    totals = np.zeros(2)
    for number in range(min(d, SCORE_FOLDS)):
        seen = encoding.new_rows(fit.encoding, fit.problem, hide(table, fold == number), sides)
        seen = rows.with_row_baseline(seen, fit.smoothing)
        by_row = cells.held_out_scores(full, seen, estimator._row_draws(seen))
        totals += np.stack(by_row) @ full.row_weight
    if not totals[1]:
        raise InputError("Every cell is missing or has weight 0, so there is nothing to score.")
    return float(totals[0] / totals[1])
