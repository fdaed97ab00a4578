"""Any supported input as one labelled table, and side inputs matched to its labels."""

from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np
import pandas as pd
import scipy.sparse

from bayes_epca.errors import InputError

#: Tables are held dense. This is the most cells that one may have.
MOST_CELLS = 250_000_000


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    named_rows: bool
    named_columns: bool

    @property
    def rows(self) -> pd.Index:
        return self.frame.index

    @property
    def columns(self) -> pd.Index:
        return self.frame.columns

    def cell(self, row: SupportsIndex, column: SupportsIndex) -> str:
        return f"row {show(self.rows[row])}, column {show(self.columns[column])}"

    def numbers(self, positions: np.ndarray) -> np.ndarray:
        """(n, m) float64 values of some columns, with NaN for a missing cell."""
        everything = np.array_equal(positions, np.arange(len(self.columns)))
        part = self.frame if everything else self.frame.iloc[:, positions]
        if not all(dtype.kind in "fiub" for dtype in set(part.dtypes)):
            part = pd.DataFrame({j: self._column_numbers(j) for j in positions})
        values = part.to_numpy(dtype=float, na_value=np.nan)
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            raise InputError(
                f"The value at {self.cell(row, positions[column])} is infinite (inf). Replace it "
                "with a finite number, or with NaN to mark it missing."
            )
        return values

    def _column_numbers(self, position: int) -> np.ndarray:
        column = self.frame.iloc[:, position]
        if column.dtype.kind == "c":
            raise InputError("Complex data not supported. Pass the real part or the modulus.")
        cells = column.astype(object).replace("", np.nan)
        odd = cells.map(lambda cell: isinstance(cell, dict | list | set | tuple)).to_numpy(bool)
        if odd.any():
            raise TypeError(
                f"At {self.cell(int(odd.argmax()), position)}: each argument must be a string or "
                "a number."
            )
        values = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        text = np.isnan(values) & cells.notna().to_numpy()
        if text.any():
            row = int(text.argmax())
            raise InputError(
                f"The value {show(cells.iloc[row])} at {self.cell(row, position)} is not a number. "
                "Correct it, leave it empty if it is missing, drop the column, or give the column "
                "the categorical or ordinal family."
            )
        return values


def show(value: Any) -> str:
    """A label or a value as a message should quote it."""
    if isinstance(value, float | np.floating):
        return f"{value:.10g}"
    return repr(value.item() if isinstance(value, np.generic) else value)


def some(labels: Any, most: int = 5) -> str:
    labels = list(labels)
    more = f" and {len(labels) - most} more" if len(labels) > most else ""
    return ", ".join(map(show, labels[:most])) + more


def as_table(X: Any) -> Table:
    """From a pandas or Polars DataFrame, an AnnData, a sparse matrix or anything array-like."""
    if is_anndata(X):
        values = as_table(X.X).frame.to_numpy()
        X = pd.DataFrame(values, X.obs_names, X.var_names, copy=False)
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2 and shape[0] * shape[1] > MOST_CELLS:
        raise InputError(
            f"The table has {shape[0]:,} × {shape[1]:,} cells, which would take "
            f"{shape[0] * shape[1] * 8 / 2**30:.1f} GiB held dense. The limit is {MOST_CELLS:,} "
            "cells. Keep fewer columns, or fit a subset of the rows and transform the rest."
        )
    if isinstance(X, pd.DataFrame):
        if X.shape[1] and all(isinstance(dtype, pd.SparseDtype) for dtype in X.dtypes):
            X = pd.DataFrame(X.to_numpy(), X.index, X.columns, copy=False)
        table = Table(X, not X.index.equals(pd.RangeIndex(len(X))), True)
    elif is_polars(X):
        table = Table(from_polars(X), False, True)
    else:
        table = Table(pd.DataFrame(_matrix(X), copy=False), False, False)
    for size, unit in zip(table.frame.shape, ("sample", "feature"), strict=True):
        if not size:
            raise InputError(
                f"The table is empty: 0 {unit}(s) (shape={table.frame.shape}) while a minimum of "
                "1 is required. Check how it was read or filtered."
            )
    return table


def is_anndata(X: Any) -> bool:
    return hasattr(X, "obs_names") and hasattr(X, "layers")


def is_polars(X: Any) -> bool:
    return type(X).__module__.startswith("polars") and hasattr(X, "get_columns")


def from_polars(X: Any) -> pd.DataFrame:
    def values(column: Any) -> Any:
        if type(column.dtype).__name__ == "Enum":
            return pd.Categorical(column.to_list(), column.dtype.categories.to_list(), ordered=True)
        return column.to_numpy()

    return pd.DataFrame({column.name: values(column) for column in X.get_columns()})


def _matrix(X: Any) -> np.ndarray:
    if scipy.sparse.issparse(X):
        X = X.toarray()
    if np.ma.isMaskedArray(X):
        X = X.astype(float).filled(np.nan)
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


def matched(side: Any, labels: pd.Index, named: bool, what: str, axis: int = 0) -> Any:
    """A pandas side input in the order of the table's labels. Others are matched by position."""
    if not isinstance(side, pd.Series | pd.DataFrame):
        return side
    own = side.axes[axis]
    if own.equals(labels):
        return side
    # Row numbers that were only shuffled are still labels.
    shuffled = own.dtype.kind == "i" and len(own) == len(labels) and own.isin(labels).all()
    if not shuffled and (not named or own.equals(pd.RangeIndex(len(own)))):
        return side
    absent = labels.difference(own, sort=False)
    if len(absent):
        raise InputError(
            f"{what} has no entry for {some(absent)}. Its labels must cover the table's."
        )
    if not own.is_unique:
        raise InputError(
            f"{what} repeats the labels {some(own[own.duplicated()])}, so it cannot be matched to "
            "the table. Put it in the table's order."
        )
    return side.take(own.get_indexer(labels), axis=axis)


def cell_array(side: Any, table: Table, what: str) -> np.ndarray:
    """A finite side input as (n or 1, d or 1). A 1-D one has a value for each row."""
    n, d = table.frame.shape
    if isinstance(side, pd.Series | pd.DataFrame) and len(side) > 1:
        side = matched(side, table.rows, table.named_rows, what)
    if isinstance(side, pd.DataFrame) and side.shape[1] > 1:
        side = matched(side, table.columns, table.named_columns, what, axis=1)
    try:
        values = np.asarray(side, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold only numbers: {error}.") from error
    shape = values.shape
    values = values.reshape(-1, 1) if values.ndim < 2 else values
    fits = values.ndim == 2 and values.shape[0] in (1, n) and values.shape[1] in (1, d)
    if not fits or (len(shape) == 1 and shape != (n,)):
        raise InputError(
            f"{what} has shape {shape}, but the table is {n} × {d}. Give ({n},) for a value in "
            f"each row, (1, {d}) for each column, or ({n}, {d}) for each cell."
        )
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"{what} is {values[row, column]} at {table.cell(row, column)}. It must be finite; "
            "the log of a zero total is a common cause."
        )
    return values
