"""A matrix with its labels, as an AnnData or a file holds it. Nothing here imports JAX."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from bayes_epca.chunks import sparse_row_chunks
from bayes_epca.data.on_disk import OnDisk, is_by_rows
from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.wording import option


@dataclass(frozen=True)
class Layers:
    """An AnnData's matrices, fetched when needed, by the name that `layer` gives. X is None."""

    matrices: Mapping[str | None, Callable[[], Any]]
    chosen: str | None

    def __post_init__(self) -> None:
        if self.chosen not in self.matrices:
            names = some((name for name in self.matrices if name is not None), 12) or "none"
            raise InputError(
                f"The AnnData has no {self.name}. The choices for {option('layer', ...)} are: "
                f"{names}."
            )

    @property
    def name(self) -> str:
        return "X" if self.chosen is None else f"layer {self.chosen!r}"

    def not_counts(self, user: str) -> str:
        """Says that the chosen matrix does not hold counts, and which others do."""
        others = [name for name in self.matrices if name != self.chosen]
        counts = [name for name in others if _holds_counts(self.matrices[name]())]
        remedy = "No layer holds counts; use the raw ones, or the gaussian family."
        if named := [name for name in counts if name is not None]:
            choice = option("layer", named[0])
            remedy = f"These layers hold counts: {some(named, 12)}. Choose one, as with {choice}."
        elif counts:
            remedy = "X holds counts, so leave out the layer."
        return f"The AnnData's {self.name} looks normalised, but {user} is for counts. {remedy}"


def _holds_counts(matrix: Any) -> bool:
    by_columns = getattr(matrix, "format", "") == "csc"
    head = matrix[:, :200] if by_columns else matrix[:200]
    values = head.data if scipy.sparse.issparse(head) else np.asarray(head)
    return bool(np.any(values) and np.all(values >= 0) and not np.any(values % 1))


@dataclass(frozen=True)
class Matrix:
    values: Any  # an array, a SciPy sparse matrix, or `OnDisk`
    rows: pd.Index | None = None
    columns: pd.Index | None = None
    layers: Layers | None = field(default=None, repr=False)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def axes(self) -> list[pd.Index]:
        """The labels of the rows and of the columns, or their numbers."""
        pairs = zip((self.rows, self.columns), self.shape, strict=True)
        return [pd.RangeIndex(size) if labels is None else labels for labels, size in pairs]

    def in_memory(self) -> "Matrix":
        return self.with_columns(slice(None)) if isinstance(self.values, OnDisk) else self

    def with_columns(self, positions: np.ndarray | slice) -> "Matrix":
        """Some columns, in memory."""
        values = self.values
        if isinstance(values, OnDisk):
            parts = [values[rows][:, positions] for rows in sparse_row_chunks(values)]
            values = scipy.sparse.vstack(parts, "csr")
        else:
            values = values[:, positions]
        return dataclasses.replace(self, values=values, columns=self.axes[1][positions])

    def to_frame(self) -> pd.DataFrame:
        """The matrix as a DataFrame, whose columns are sparse if the matrix is."""
        values = self.in_memory().values
        if not scipy.sparse.issparse(values):
            return pd.DataFrame(values, self.rows, self.columns, copy=False)
        frame = pd.DataFrame.sparse.from_spmatrix(values)
        if frame.dtypes.iloc[0].fill_value != 0:
            # pandas 3.0 fills a matrix of floats with NaN, which would make its zeros missing.
            dtype, arrays = pd.SparseDtype(values.dtype, 0), (x.array for _, x in frame.items())
            frame = pd.DataFrame({
                j: pd.arrays.SparseArray(old.sp_values, sparse_index=old.sp_index, dtype=dtype)
                for j, old in enumerate(arrays)
            })  # fmt: skip
        frame.index, frame.columns = self.axes
        return frame


def of_anndata(adata: Any, layer: str | None) -> Matrix:
    """X, a layer or `raw`. A backed X or `raw` stays on disk if it is stored by rows."""
    names = [name for name in adata.layers if name is not None]
    matrices: dict[str | None, Callable[[], Any]] = {}
    if adata.isbacked or adata.X is not None:
        matrices[None] = functools.partial(_x, adata, "X")
    if adata.raw is not None:
        matrices["raw"] = functools.partial(_x, adata, "raw/X")
    matrices |= {name: functools.partial(adata.layers.__getitem__, name) for name in names}
    layers, owner = Layers(matrices, layer), adata
    if layer == "raw" and layer not in names:
        owner = adata.raw
    return Matrix(matrices[layer](), adata.obs_names, owner.var_names, layers)


def _x(adata: Any, key: str) -> Any:
    values = adata.X if key == "X" else adata.raw.X
    if not adata.isbacked or adata.is_view or key not in adata.file:
        return values
    return OnDisk.of(adata.filename, key) if is_by_rows(adata.file[key]) else values.to_memory()
