"""What a format's reader hands back."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from bayes_epca.data.matrix import Matrix
from bayes_epca.data.on_disk import OnDisk
from bayes_epca.data.table import some
from bayes_epca.errors import InputError


def require(names: Iterable[Any], columns: pd.Index) -> None:
    if absent := [name for name in names if name not in columns]:
        raise InputError(f"There is no column {some(absent)}. The columns are {some(columns, 12)}.")


@dataclass(frozen=True)
class Source:
    """A labelled table, turned the way it will be fitted."""

    #: As an estimator takes it. A matrix may still be on disk.
    cells: pd.DataFrame | Matrix
    kind: str
    #: Whether the rows were the file's columns.
    turned: bool = False
    #: What else the file says about each row: the columns that were left out, AnnData's `obs`, or
    #: the names of coded values.
    annotations: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def rows(self) -> pd.Index:
        return self.cells.axes[0]

    @property
    def columns(self) -> pd.Index:
        return self.cells.axes[1]

    def to_frame(self) -> pd.DataFrame:
        return self.cells.to_frame() if isinstance(self.cells, Matrix) else self.cells

    def selected(self, keep: Sequence[Any] = (), drop: Sequence[Any] = ()) -> "Source":
        """With only the columns to `keep`, if any are named, and without those to `drop`."""
        columns = self.columns
        if columns.dtype.kind == "i":
            keep, drop = ([int(x) if str(x).isdecimal() else x for x in y] for y in (keep, drop))
        require([*keep, *drop], columns)
        at = columns.get_indexer(list(dict.fromkeys(keep))) if keep else np.arange(len(columns))
        at = at[~columns[at].isin(drop)]
        if np.array_equal(at, np.arange(len(columns))):
            return self
        cells = self.cells
        cells = cells.with_columns(at) if isinstance(cells, Matrix) else cells.iloc[:, at]
        return dataclasses.replace(self, cells=cells)

    def describe(self) -> str:
        (n, d), rows = self.cells.shape, self.rows
        way = "The file's columns are the rows" if self.turned else "Rows are as in the file"
        if rows.name and not self.turned:
            way += f", labelled by {rows.name!r}"
        return (
            f"{self.kind}, {n:,} rows × {d:,} columns, {self._state()}. {way} "
            f"({rows[0]} … {rows[-1]})."
        )

    def _state(self) -> str:
        values = self.cells.values if isinstance(self.cells, Matrix) else self.cells
        if isinstance(values, OnDisk):
            return "streamed from disk"
        missing = pd.isna(values.data if scipy.sparse.issparse(values) else values)
        return f"{np.count_nonzero(missing) / np.prod(values.shape, dtype=float):.1%} missing"
