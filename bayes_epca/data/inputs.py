"""Any supported input as a table."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from bayes_epca.data.on_disk import OnDisk
from bayes_epca.data.sparse import SparseTable
from bayes_epca.data.table import Table, check_dense, from_polars, is_polars, some
from bayes_epca.errors import InputError

#: A sparse table is faster dense, at a cost that is still bounded, if it has at most this many
#: cells, or at most this many for each stored one.
SMALL_CELLS, CELLS_PER_STORED = 2_000_000, 5


def as_table(X: Any, layer: str | None = None) -> Table:
    """From a pandas or Polars DataFrame, an AnnData, a sparse matrix or anything array-like."""
    if is_anndata(X):
        table = _from_matrix(anndata_matrix(X, layer), X.obs_names, X.var_names)
    elif layer is not None:
        raise InputError("Only an AnnData has layers. Leave out layer=…")
    elif isinstance(X, pd.DataFrame) and _is_sparse_frame(X):
        table = _from_matrix(X.sparse.to_coo(), X.index, X.columns)
    elif isinstance(X, pd.DataFrame):
        table = _from_frame(X, True)
    elif is_polars(X):
        table = _from_frame(from_polars(X), True)
    else:
        table = _from_matrix(X, None, None)
    for size, unit in zip(table.shape, ("sample", "feature"), strict=True):
        if not size:
            raise InputError(
                f"The table is empty: 0 {unit}(s) (shape={table.shape}) while a minimum of "
                "1 is required. Check how it was read or filtered."
            )
    return table


def is_anndata(X: Any) -> bool:
    return hasattr(X, "obs_names") and hasattr(X, "layers")


def annotation(X: Any, axis: str, side: Any) -> Any:
    """A side input, or for an AnnData the columns of its "obs" or "var" that the input names."""
    names = [side] if isinstance(side, str) else side
    named = isinstance(names, list | tuple) and names and all(isinstance(x, str) for x in names)
    if not is_anndata(X) or not named:
        return side
    frame = getattr(X, axis)
    absent = [name for name in names if name not in frame.columns]
    if absent and len(names) == len(frame):
        return side  # a label for each line
    if absent:
        known = some(frame.columns, 12) or "none"
        raise InputError(f"The AnnData's {axis} has no column {some(absent)}. It has: {known}.")
    return frame[side if isinstance(side, str) else list(names)]


def layer_names(adata: Any) -> list[str]:
    return [name for name in adata.layers if name is not None]


def normalised(adata: Any, layer: str | None, user: str) -> str:
    """Says that a matrix does not hold counts, and where the AnnData does."""

    def holds_counts(matrix: Any) -> bool:
        head = matrix[:200]
        values = head.data if scipy.sparse.issparse(head) else np.asarray(head)
        return bool(np.any(values) and np.all(values >= 0) and not np.any(values % 1))

    remedy = "No layer holds counts; use the raw ones, or the gaussian family."
    if counts := [name for name in layer_names(adata) if holds_counts(adata.layers[name])]:
        remedy = f"These layers hold counts: {some(counts, 12)}. Choose one with layer=NAME."
    elif layer is not None and adata.X is not None and holds_counts(adata.X):
        remedy = "X holds counts, so leave out the layer."
    elif adata.raw is not None and holds_counts(adata.raw.X):
        remedy = "Its .raw holds counts, so pass adata.raw.to_adata()."
    name = "X" if layer is None else f"layer {layer!r}"
    return f"The AnnData's {name} looks normalised, but {user} is for counts. {remedy}"


def anndata_matrix(adata: Any, layer: str | None) -> Any:
    """A layer, or X. The X of a backed file stays on disk, unless it is stored by columns."""
    if layer is not None and layer in adata.layers:
        return adata.layers[layer]
    matrix = None if layer is not None else adata.X
    if matrix is None:
        raise InputError(
            f"The AnnData has no {'X' if layer is None else f'layer {layer!r}'}. The choices for "
            f"layer=NAME are: {some(layer_names(adata), 12) or 'none'}."
        )
    if not adata.isbacked or adata.is_view:
        return matrix
    return (
        matrix.to_memory() if getattr(matrix, "format", "") == "csc" else OnDisk.of(adata.filename)
    )


def _is_sparse_frame(frame: pd.DataFrame) -> bool:
    kinds = set(frame.dtypes)
    return bool(kinds) and all(isinstance(x, pd.SparseDtype) and x.fill_value == 0 for x in kinds)


def _from_frame(frame: pd.DataFrame, named_columns: bool) -> Table:
    check_dense(frame.shape, "The table", "Pass a sparse matrix, or a backed AnnData")
    return Table(frame, not frame.index.equals(pd.RangeIndex(len(frame))), named_columns)


def _from_matrix(X: Any, rows: pd.Index | None, columns: pd.Index | None) -> Table:
    if isinstance(X, OnDisk):
        return SparseTable(X, rows, columns)
    if scipy.sparse.issparse(X):
        large = np.prod(X.shape, dtype=float) > max(SMALL_CELLS, CELLS_PER_STORED * X.nnz)
        if large and X.ndim == 2 and X.dtype.kind in "fiub":
            matrix = scipy.sparse.csr_array(X, copy=True)
            matrix.sum_duplicates()
            return SparseTable(matrix, rows, columns)
        X = X.toarray()
    return _from_frame(pd.DataFrame(_array(X), rows, columns, copy=False), columns is not None)


def _array(X: Any) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    try:
        matrix = np.asarray(X)
    except ValueError as error:
        raise InputError("The rows differ in length. Use NaN for a missing cell.") from error
    if matrix.ndim != 2:
        raise InputError(
            f"Expected a 2-D table of rows and columns, but got shape {matrix.shape}. Reshape your "
            "data: X.reshape(1, -1) is one row, and X.reshape(-1, 1) is one column."
        )
    return matrix
