"""Meeting scanpy: choosing genes by deviance, and writing a fit into an AnnData."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from bayes_epca.data.inputs import as_table, is_anndata
from bayes_epca.data.table import Table, some
from bayes_epca.errors import InputError
from bayes_epca.estimators import arguments
from bayes_epca.wording import either


def select_genes(X: Any, n_genes: int = 2000, *, layer: str | None = None) -> pd.DataFrame:
    """Each column's Poisson `deviance` from a constant share of the row totals, and `selected`.

    X holds counts, with cells in rows, in any form that `fit` takes. The `n_genes` columns of the
    highest deviance are selected: `adata[:, genes["selected"]]` keeps them.
    """
    table, count = as_table(X, layer), arguments.whole(either("n_genes", "--genes"), n_genes, 1)
    every = np.arange(len(table.columns))
    depth, (totals, deviance) = table.row_sums(every), np.zeros((2, len(every)))
    for rows, columns, values in table.stored(every):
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


def annotate(estimator: Any, adata: Any, key: str, overwrite: bool) -> None:
    if not is_anndata(adata):
        raise InputError(f"annotate needs an AnnData, not {type(adata).__name__}.")
    rows = _places(estimator.row_labels_, adata.obs_names, "obs_names")
    columns = _places(estimator.column_labels_, adata.var_names, "var_names")
    if len(rows) < adata.n_obs:
        raise InputError(
            f"The fit has {len(rows):,} of the AnnData's {adata.n_obs:,} cells. For all of them, "
            f"set adata.obsm['X_{key}'] to transform(adata), on the genes that were fitted."
        )
    fit = estimator._fitted
    results = {
        ("obsm", f"X_{key}"): estimator.scores_[np.argsort(rows)],
        ("varm", f"{key}_loadings"): np.zeros((adata.n_vars, estimator.n_components_)),
    }
    results["varm", f"{key}_loadings"][columns] = estimator.components_.T
    if fit.posterior is not None:
        spread = fit.posterior.draws.factors.scores.std(axis=0)
        results["obsm", f"X_{key}_sd"] = spread[np.argsort(rows)]
    names = [*results, ("obsm", f"X_{key}_sd"), ("uns", key)]
    taken = [(slot, name) for slot, name in dict.fromkeys(names) if name in getattr(adata, slot)]
    if taken and not overwrite:
        listed = ", ".join(f"{slot}[{name!r}]" for slot, name in taken)
        raise InputError(f"The AnnData has {listed}. Choose another key, or pass overwrite=True.")
    results["uns", key] = {
        "family": ", ".join(family.name for family in fit.problem.families),
        "epsilon": estimator.epsilon_,
        "singular_values": estimator.singular_values_,
        "deviance": estimator.deviance_,
        "null_deviance": estimator.null_deviance_,
        "converged": estimator.converged_,
    }
    for slot, name in taken:
        del getattr(adata, slot)[name]
    for (slot, name), value in results.items():
        getattr(adata, slot)[name] = value


def _places(labels: pd.Index, names: pd.Index, what: str) -> np.ndarray:
    """Where the fit's lines are in the AnnData: by label, or in order if the fit had none."""
    if len(labels) == len(names) and (labels.equals(names) or isinstance(labels, pd.RangeIndex)):
        return np.arange(len(labels))
    if not names.is_unique or not labels.is_unique:
        raise InputError(f"The {what} repeat, so call {what}_make_unique() before fitting.")
    places = names.get_indexer(labels)
    if np.any(places < 0):
        raise InputError(
            f"The AnnData's {what} lack {some(labels[places < 0])}, which the fit has."
        )
    return places
