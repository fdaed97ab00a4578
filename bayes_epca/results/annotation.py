"""Writing a result into an AnnData, where scanpy looks for it."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.data.inputs import is_anndata
from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.results import estimates
from bayes_epca.results.result import Result


def annotate(result: Result, adata: Any, key: str, overwrite: bool) -> None:
    if not is_anndata(adata):
        raise InputError(f"annotate needs an AnnData, not {type(adata).__name__}.")
    rows = _places(result.encoding.rows, adata.obs_names, "obs_names")
    columns = _places(result.schema.labels, adata.var_names, "var_names")
    if len(rows) < adata.n_obs:
        raise InputError(
            f"The fit has {len(rows):,} of the AnnData's {adata.n_obs:,} cells. For all of them, "
            f"set adata.obsm['X_{key}'] to transform(adata), on the genes that were fitted."
        )
    entries = {
        ("obsm", f"X_{key}"): result.point.scores[np.argsort(rows)],
        ("varm", f"{key}_loadings"): np.zeros((adata.n_vars, result.rank)),
    }
    entries["varm", f"{key}_loadings"][columns] = estimates.components(result).T
    if result.posterior is not None:
        spread = result.draws.params.scores.std(axis=0)
        entries["obsm", f"X_{key}_sd"] = spread[np.argsort(rows)]
    names = [*entries, ("obsm", f"X_{key}_sd"), ("uns", key)]
    taken = [(slot, name) for slot, name in dict.fromkeys(names) if name in getattr(adata, slot)]
    if taken and not overwrite:
        listed = ", ".join(f"{slot}[{name!r}]" for slot, name in taken)
        raise InputError(f"The AnnData has {listed}. Choose another key, or pass overwrite=True.")
    entries["uns", key] = {
        "family": ", ".join(family.name for family in result.problem.families),
        "epsilon": float(result.problem.epsilon),
        "singular_values": estimates.singular_values(result),
        "deviance": float(result.deviances[1]),
        "null_deviance": float(result.deviances[0]),
        "converged": result.converged,
    }
    for slot, name in taken:
        del getattr(adata, slot)[name]
    for (slot, name), value in entries.items():
        getattr(adata, slot)[name] = value


def _places(labels: pd.Index, names: pd.Index, what: str) -> np.ndarray:
    """Positions in the AnnData, found by label, or taken in order if the fit had no labels."""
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
