"""Choosing genes by their deviance."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from bayes_epca import arguments
from bayes_epca.data.grouping import group_codes
from bayes_epca.data.inputs import as_table, side_input
from bayes_epca.data.table import Table, check_dense
from bayes_epca.errors import InputError
from bayes_epca.wording import either, option


def select_genes(
    X: Any, n_genes: int = 2000, *, batch: Any = None, layer: str | None = None
) -> pd.DataFrame:
    """Each column's Poisson `deviance` from a constant share of the row totals, and `selected`.

    X holds counts, with cells in rows, in any form that `fit` takes. The `n_genes` columns of the
    highest deviance are selected: `adata[:, genes["selected"]]` keeps them. Given each row's
    `batch`, the share is constant only within a batch, so differences between batches do not count.
    """
    table, count = as_table(X, layer), arguments.whole(either("n_genes", "--genes"), n_genes, 1)
    every, codes = np.arange(len(table.columns)), np.zeros(len(table.rows), int)
    if batch is not None:
        codes = group_codes(side_input(X, "obs", batch), table, option("batch"))
    shape = codes.max() + 1, len(every)
    check_dense(shape, "The table of batches by genes", "Check that these are batches")
    depth, totals, deviance = table.row_sums(every), np.zeros(shape), np.zeros(len(every))
    for rows, columns, values in table.nonzeros(every):
        _check_counts(table, rows, columns, values)
        if table.layers is not None and np.any(values % 1):
            raise InputError(table.layers.not_counts("selection by deviance"))
        np.add.at(totals.ravel(), codes[rows] * len(every) + columns, values)
        shares = values / np.maximum(depth[rows], 1e-300)
        deviance += 2 * np.bincount(columns, xlogy(values, shares), len(every))
    shares = totals / np.maximum(totals.sum(axis=1, keepdims=True), 1e-300)
    deviance -= 2 * xlogy(totals, shares).sum(axis=0)
    selected = np.isin(every, np.argsort(-deviance, kind="stable")[:count])
    return pd.DataFrame({"deviance": deviance, "selected": selected}, table.columns)


def _check_counts(table: Table, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    if (bad := np.flatnonzero(~((values >= 0) & (values < np.inf)))).size:
        raise InputError(
            f"The value at {table.cell(rows[bad[0]], columns[bad[0]])} is {values[bad[0]]:g}, but "
            "selection by deviance needs a count in every cell. Use the raw counts."
        )
