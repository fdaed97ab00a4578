"""A labelled table, and side inputs matched to its labels."""

from collections.abc import Iterator
from typing import Any, SupportsIndex

import numpy as np
import pandas as pd

from bayes_epca.chunks import row_chunks
from bayes_epca.errors import InputError
from bayes_epca.wording import either, make_missing

#: The most cells in anything that is held dense.
MOST_CELLS = 250_000_000
#: The most bytes in draws, or in anything that has a value for each draw.
MOST_BYTES = 4 * 2**30


def check_dense(shape: tuple[int, ...], what: str, remedy: str) -> None:
    cells = np.prod(shape, dtype=float)
    if cells > MOST_CELLS:
        raise InputError(
            f"{what} has {' × '.join(f'{size:,}' for size in shape)} cells, which would take "
            f"{cells * 8 / 2**30:.1f} GiB held dense. The limit is {MOST_CELLS:,} cells. {remedy}."
        )


def check_bytes(size: int, what: str, remedy: str) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{what} would take {size / 2**30:.1f} GiB; the limit is {MOST_BYTES >> 30}. {remedy}."
        )


class Table:
    """Rows or columns are `named` if the input had an index for them, as an array has not."""

    #: For an AnnData, its `Layers`.
    layers: Any = None

    def __init__(self, frame: pd.DataFrame, named_rows: bool, named_columns: bool) -> None:
        self.frame, self.named_rows, self.named_columns = frame, named_rows, named_columns
        self.rows, self.columns = frame.index, frame.columns

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def reordered(self, columns: pd.Index) -> "Table":
        return Table(self.frame[columns], self.named_rows, self.named_columns)

    # Summaries that a sparse table gives without becoming dense.

    def nonzeros(
        self, positions: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Part by part, the nonzero cells of some columns: row, place among those, and value."""
        values = self.numbers(positions)
        for chunk in row_chunks(*values.shape):
            rows, columns = np.nonzero(values[chunk])
            yield rows + chunk.start, columns, values[chunk][rows, columns]

    def rows_with_each_value(self, positions: np.ndarray) -> "Table":
        """Rows that between them hold every value that some columns have."""
        return self

    def distinct(self, positions: np.ndarray) -> "Table":
        """A table in which each of some columns holds each of its values."""
        return self

    def moments(self, positions: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and weights with some columns' means and variances under (n, d) weights."""
        x = self.numbers(positions)
        return np.nan_to_num(x), weight[:, positions] * ~np.isnan(x)

    def row_sums(self, positions: np.ndarray) -> np.ndarray:
        return np.nansum(self.numbers(positions), axis=1)

    def outline(self, positions: np.ndarray) -> np.ndarray:
        """The values of some columns, from which a family may take its parameters."""
        return self.numbers(positions)

    def cell(self, row: SupportsIndex, column: SupportsIndex) -> str:
        return f"row {show(self.rows[row])}, column {show(self.columns[column])}"

    def numbers(self, positions: np.ndarray) -> np.ndarray:
        """The values of some columns as float64, with NaN for a missing cell."""
        everything = np.array_equal(positions, np.arange(len(self.columns)))
        part = self.frame if everything else self.frame.iloc[:, positions]
        if not all(dtype.kind in "fiub" for dtype in set(part.dtypes)):
            part = pd.DataFrame({j: self._column_numbers(j) for j in positions})
        values = part.to_numpy(dtype=float, na_value=np.nan)
        with np.errstate(all="ignore"):
            clean = np.isfinite(values @ np.ones(len(positions))).all()  # the quickest pass
        if not clean and np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            raise InputError(
                f"The value at {self.cell(row, positions[column])} is infinite (inf). Replace it "
                f"with a finite number, or make it {make_missing()}."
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
        # pandas would turn a date into nanoseconds.
        plain = cells if column.dtype.kind not in "mM" else cells.astype(str)
        values = pd.to_numeric(plain, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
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


def is_polars(X: Any) -> bool:
    return type(X).__module__.startswith("polars") and hasattr(X, "get_columns")


def from_polars(X: Any) -> pd.DataFrame:
    def values(column: Any) -> Any:
        if type(column.dtype).__name__ == "Enum":
            return pd.Categorical(column.to_list(), column.dtype.categories.to_list(), ordered=True)
        return column.to_numpy()

    return pd.DataFrame({column.name: values(column) for column in X.get_columns()})


def matched(side: Any, labels: pd.Index, named: bool, what: str, axis: int = 0) -> Any:
    """A side input in the table's order: by label if both have labels, and otherwise as it is."""
    if not named or not isinstance(side, pd.Series | pd.DataFrame):
        return side
    own = side.axes[axis]
    if own.equals(labels):
        return side
    # pandas' default of 0, 1, … counts as labels only against the same numbers in another order.
    default = any(index.equals(pd.RangeIndex(len(index))) for index in (own, labels))
    numbers = own.dtype.kind == labels.dtype.kind == "i" and len(own) == len(labels)
    if default and not (numbers and own.isin(labels).all()):
        return side
    if own.dtype != labels.dtype and not labels.isin(own).all():
        # Labels that were read from a file are text.
        own, labels = (index.map(str) for index in (own, labels))
    absent = labels.difference(own, sort=False)
    if len(absent):
        raise InputError(
            f"{what} has no entry for {some(absent)}. Its labels ({some(own, 3)}) must cover the "
            f"table's. To match it by position, {either('pass an array', 'leave its labels out')}."
        )
    if not own.is_unique:
        raise InputError(
            f"{what} repeats the labels {some(own[own.duplicated()])}, so it cannot be matched to "
            "the table. Put it in the table's order."
        )
    return side.take(own.get_indexer(labels), axis=axis)


def cell_array(side: Any, table: Table, what: str, log: bool = False) -> np.ndarray:
    """A finite side input as (n or 1, d or 1). A 1-D one has a value for each row.

    With `log`, it may hold the log of zero.
    """
    n, d = table.shape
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
    if (bad := ~np.isfinite(values) & ~(log & np.isneginf(values))).any():
        row, column = np.argwhere(bad)[0]
        raise InputError(
            f"{what} is {values[row, column]} at {table.cell(row, column)}. It must be finite."
        )
    return values
