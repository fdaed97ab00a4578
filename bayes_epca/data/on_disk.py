"""The matrix of an .h5ad file, read a few rows at a time."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse

from bayes_epca.errors import InputError

#: Stored values are read, and briefly kept, in pieces of this many.
PIECE = 1 << 20


@dataclass(frozen=True)
class OnDisk:
    """A dense or CSR `X`. Indexing it by rows gives a CSR array. The file is never held open."""

    path: str
    shape: tuple[int, int]
    nnz: int

    @classmethod
    def of(cls, path: str | Path) -> "OnDisk":
        with h5py.File(path, "r") as file:
            return cls(str(Path(path).resolve()), *_extent(file["X"]))

    @property
    def indptr(self) -> np.ndarray:
        return _pointers(self, self._version())

    def __getitem__(self, rows: slice | np.ndarray) -> scipy.sparse.csr_array:
        if not isinstance(rows, slice):
            runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
            return scipy.sparse.vstack([self[run[0] : run[-1] + 1] for run in runs], "csr")
        (start, stop, _), version = rows.indices(self.shape[0]), self._version()
        pointers = _pointers(self, version)[start : stop + 1]
        first, last = int(pointers[0]), int(pointers[-1])
        parts = [
            [x[max(first - at, 0) : last - at] for x in _piece(self, version, at)]
            for at in range(first - first % PIECE, last + 1, PIECE)
        ]
        values, columns = map(np.concatenate, zip(*parts, strict=True))
        shape = stop - start, self.shape[1]
        matrix = scipy.sparse.csr_array((values, columns, pointers - first), shape)
        matrix.sum_duplicates()
        return matrix

    def _version(self) -> int:
        try:
            return Path(self.path).stat().st_mtime_ns
        except OSError as error:
            raise InputError(
                f"The training table is read from {self.path}, which is gone. Put it back. New "
                "rows can be transformed without it, and a saved model holds its own copy."
            ) from error


def _extent(stored: Any) -> tuple[tuple[int, int], int]:
    dense = isinstance(stored, h5py.Dataset)
    n, d = map(int, stored.shape if dense else stored.attrs["shape"])
    return (n, d), n * d if dense else int(stored["data"].size)


@functools.lru_cache(2)
def _pointers(matrix: OnDisk, version: int) -> np.ndarray:
    n, d = matrix.shape
    with h5py.File(matrix.path, "r") as file:
        stored = file["X"]
        if _extent(stored) != (matrix.shape, matrix.nnz):
            raise InputError(f"{matrix.path} no longer holds the table that was fitted. Fit again.")
        dense = isinstance(stored, h5py.Dataset)
        pointers = np.arange(n + 1) * d if dense else stored["indptr"][:].astype(np.int64)
    ends = len(pointers) == n + 1 and pointers[0] == 0 and pointers[-1] <= matrix.nnz
    if not ends or np.any(np.diff(pointers) < 0):
        raise InputError(f"The row pointers in {matrix.path} are damaged. Write the file again.")
    return pointers


@functools.lru_cache(8)
def _piece(matrix: OnDisk, version: int, at: int) -> tuple[np.ndarray, np.ndarray]:
    """The values, and their columns, from position `at`."""
    d = matrix.shape[1]
    with h5py.File(matrix.path, "r") as file:
        stored = file["X"]
        if isinstance(stored, h5py.Dataset):
            values = stored[at // d : (at + PIECE) // d + 1].ravel()[at % d :][:PIECE]
            return values, (at + np.arange(len(values))) % d
        values, columns = (stored[name][at : at + PIECE] for name in ("data", "indices"))
    if columns.size and not 0 <= columns.min() <= columns.max() < d:
        raise InputError(f"The column numbers in {matrix.path} are damaged. Write the file again.")
    return values, columns
