"""Any supported input as a table."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from bayes_epca.data.matrix import Matrix, of_anndata
from bayes_epca.data.on_disk import OnDisk, without_float16
from bayes_epca.data.sparse import SparseTable
from bayes_epca.data.table import Table, check_dense, from_polars, is_polars, show, some
from bayes_epca.errors import InputError

#: A sparse table is faster dense, at a cost that is still bounded, if it has at most this many
#: cells, or at most this many for each stored one.
SMALL_CELLS, CELLS_PER_STORED = 2_000_000, 5


def as_table(X: Any, layer: str | None = None) -> Table:
    """Wrap a pandas or Polars DataFrame, an AnnData, a sparse matrix or anything array-like."""
    if is_anndata(X):
        table = _from_matrix(of_anndata(X, layer))
    elif layer is not None:
        raise InputError("Only an AnnData has layers. Leave out layer=…")
    elif isinstance(X, pd.DataFrame) and _is_sparse_frame(X):
        table = _from_matrix(Matrix(X.sparse.to_coo(), X.index, X.columns))
    elif isinstance(X, pd.DataFrame):
        table = _from_frame(X, True, True)
    elif is_polars(X):
        table = _from_frame(from_polars(X), False, True)
    else:
        table = _from_matrix(X if isinstance(X, Matrix) else Matrix(X))
    for size, unit in zip(table.shape, ("sample", "feature"), strict=True):
        if not size:
            raise InputError(
                f"The table is empty: 0 {unit}(s) (shape={table.shape}) while a minimum of "
                "1 is required. Check how it was read or filtered."
            )
    return table


def is_anndata(X: Any) -> bool:
    return hasattr(X, "obs_names") and hasattr(X, "layers")


def side_input(X: Any, axis: str, side: Any) -> Any:
    """A side input, or for an AnnData the columns of its "obs" or "var" that the input names."""
    names = [side] if isinstance(side, str) else side
    named = isinstance(names, list | tuple) and names and all(isinstance(x, str) for x in names)
    if not is_anndata(X) or not named:
        return side
    frame = getattr(X, axis)
    absent = [name for name in names if name not in frame.columns]
    if absent and len(names) == len(frame):
        return side  # a label for each row or column
    if absent:
        known = some(frame.columns, 12) or "none"
        raise InputError(f"The AnnData's {axis} has no column {some(absent)}. It has: {known}.")
    return frame[side if isinstance(side, str) else list(names)]


def _is_sparse_frame(frame: pd.DataFrame) -> bool:
    kinds = set(frame.dtypes)
    fills = [kind.fill_value for kind in kinds if isinstance(kind, pd.SparseDtype)]
    if pd.isna(fills).any():
        for name, column in frame.items():
            gaps = isinstance(column.dtype, pd.SparseDtype) and column.sparse.density < 1
            if gaps and pd.isna(column.dtype.fill_value):
                raise InputError(
                    f"Column {show(name)} is sparse with the fill value NaN, which pandas also "
                    "gives to the zeros of a SciPy matrix. If the cells that are not stored are "
                    "zeros, pass X.fillna(0). If they are missing, pass "
                    "X.sparse.to_dense()."
                )
        return False
    return bool(kinds) and len(fills) == len(kinds) and not any(fills)


def _from_frame(frame: pd.DataFrame, named_rows: bool, named_columns: bool) -> Table:
    check_dense(frame.shape, "The table", "Pass a sparse matrix, or a backed AnnData")
    return Table(frame, named_rows, named_columns)


def _from_matrix(matrix: Matrix) -> Table:
    X, rows, columns = matrix.values, matrix.rows, matrix.columns
    if isinstance(X, OnDisk):
        table: Table = SparseTable(X, rows, columns)
    elif scipy.sparse.issparse(X) and _stays_sparse(X):
        stored = scipy.sparse.csr_array(X, copy=True)
        stored.sum_duplicates()
        table = SparseTable(stored, rows, columns)
    else:
        values = without_float16(_array(X.toarray() if scipy.sparse.issparse(X) else X))
        frame = pd.DataFrame(values, rows, columns, copy=False)
        table = _from_frame(frame, rows is not None, columns is not None)
    table.layers = matrix.layers
    return table


def _stays_sparse(X: Any) -> bool:
    large = np.prod(X.shape, dtype=float) > max(SMALL_CELLS, CELLS_PER_STORED * X.nnz)
    return bool(large and X.ndim == 2 and X.dtype.kind in "fiub")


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
