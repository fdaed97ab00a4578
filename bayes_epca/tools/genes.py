"""Choosing genes by their deviance."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from bayes_epca import arguments
from bayes_epca.data.inputs import as_table
from bayes_epca.data.table import Table
from bayes_epca.errors import InputError
from bayes_epca.wording import either


def select_genes(X: Any, n_genes: int = 2000, *, layer: str | None = None) -> pd.DataFrame:
    """Each column's Poisson `deviance` from a constant share of the row totals, and `selected`.

    X holds counts, with cells in rows, in any form that `fit` takes. The `n_genes` columns of the
    highest deviance are selected: `adata[:, genes["selected"]]` keeps them.
    """
    table, count = as_table(X, layer), arguments.whole(either("n_genes", "--genes"), n_genes, 1)
    every = np.arange(len(table.columns))
    depth, (totals, deviance) = table.row_sums(every), np.zeros((2, len(every)))
    for rows, columns, values in table.nonzeros(every):
        _check_counts(table, rows, columns, values)
        if table.layers is not None and np.any(values % 1):
            raise InputError(table.layers.not_counts("selection by deviance"))
        totals += np.bincount(columns, values, len(every))
        shares = values / np.maximum(depth[rows], 1e-300)
        deviance += 2 * np.bincount(columns, xlogy(values, shares), len(every))
    deviance -= 2 * xlogy(totals, totals / max(totals.sum(), 1e-300))
    selected = np.isin(every, np.argsort(-deviance, kind="stable")[:count])
    return pd.DataFrame({"deviance": deviance, "selected": selected}, table.columns)


def _check_counts(table: Table, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    if (bad := np.flatnonzero(~((values >= 0) & (values < np.inf)))).size:
        raise InputError(
            f"The value at {table.cell(rows[bad[0]], columns[bad[0]])} is {values[bad[0]]:g}, but "
            "selection by deviance needs a count in every cell. Use the raw counts."
        )
