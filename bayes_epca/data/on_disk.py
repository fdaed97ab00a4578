"""A matrix of an .h5ad file, read a few rows at a time."""

import functools
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse

from bayes_epca.errors import InputError

#: Stored values are read, and briefly kept, in pieces of this many.
PIECE = 1 << 20


@dataclass(eq=False)
class OnDisk:
    """A dense or CSR matrix. Indexing it by rows gives a CSR array. The file is never held open.

    The file may be written again, as after `annotate`, so long as the matrix stays the same.
    """

    path: str
    key: str
    shape: tuple[int, int]
    nnz: int
    pointers: np.ndarray = field(repr=False)
    #: The file's time and size when it was last known to hold this matrix.
    stamp: tuple[int, int]
    #: For each piece that has been read, by its first position.
    checksums: dict[int, int] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, path: str | Path, key: str = "X") -> "OnDisk":
        path = str(Path(path).resolve())
        with h5py.File(path, "r") as file:
            (n, d), nnz = extent(file[key])
            pointers = _pointers(file[key])
        ends = len(pointers) == n + 1 and pointers[0] == 0 and pointers[-1] <= nnz
        if not ends or np.any(np.diff(pointers) < 0):
            raise InputError(f"The row pointers in {path} are damaged. Write the file again.")
        return cls(path, key, (n, d), nnz, pointers, _stamp(path))

    @property
    def indptr(self) -> np.ndarray:
        """Every read starts here, so this is where a changed file is noticed."""
        if (stamp := _stamp(self.path)) != self.stamp:
            if not self._unchanged():
                raise InputError(
                    f"{self.path} no longer holds the table that was fitted. Put that back, or "
                    "fit again. New rows can be transformed without it."
                )
            self.stamp = stamp
        return self.pointers

    def __getitem__(self, rows: slice | np.ndarray) -> scipy.sparse.csr_array:
        if not isinstance(rows, slice):
            runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
            return scipy.sparse.vstack([self[run[0] : run[-1] + 1] for run in runs], "csr")
        start, stop, _ = rows.indices(self.shape[0])
        pointers = self.indptr[start : stop + 1]
        first, last = int(pointers[0]), int(pointers[-1])
        parts = [
            [x[max(first - at, 0) : last - at] for x in _piece(self, at)]
            for at in range(first - first % PIECE, last + 1, PIECE)
        ]
        values, columns = map(np.concatenate, zip(*parts, strict=True))
        shape = stop - start, self.shape[1]
        matrix = scipy.sparse.csr_array((values, columns, pointers - first), shape)
        matrix.sum_duplicates()
        return matrix

    def _unchanged(self) -> bool:
        with h5py.File(self.path, "r") as file:
            stored = file.get(self.key)
            if stored is None or extent(stored) != (self.shape, self.nnz):
                return False
            return np.array_equal(_pointers(stored), self.pointers) and all(
                _checksum(*_read(stored, at)) == known for at, known in self.checksums.items()
            )


def extent(stored: Any) -> tuple[tuple[int, ...], int]:
    """The shape of an HDF5 dataset or of a sparse matrix's group, and its number of values."""
    if isinstance(stored, h5py.Dataset):
        return stored.shape, int(stored.size)
    return tuple(map(int, stored.attrs["shape"])), int(stored["data"].size)


def is_by_rows(stored: Any) -> bool:
    """Whether an HDF5 element is a matrix that `OnDisk` can read."""
    if isinstance(stored, h5py.Dataset):
        return stored.ndim == 2 and stored.dtype.kind in "fiub"
    return stored.attrs.get("encoding-type") == "csr_matrix"


def _stamp(path: str) -> tuple[int, int]:
    try:
        status = Path(path).stat()
    except OSError as error:
        raise InputError(
            f"The training table is read from {path}, which is gone. Put it back. New rows can be "
            "transformed without it, and a saved model holds its own copy."
        ) from error
    return status.st_mtime_ns, status.st_size


def _pointers(stored: Any) -> np.ndarray:
    if isinstance(stored, h5py.Dataset):
        return np.arange(len(stored) + 1) * stored.shape[1]
    return stored["indptr"][:].astype(np.int64)


def _read(stored: Any, at: int) -> tuple[np.ndarray, np.ndarray]:
    """The values, and their columns, from position `at`."""
    if isinstance(stored, h5py.Dataset):
        d = stored.shape[1]
        values = stored[at // d : (at + PIECE) // d + 1].ravel()[at % d :][:PIECE]
        columns = (at + np.arange(len(values))) % d
    else:
        values, columns = (stored[name][at : at + PIECE] for name in ("data", "indices"))
    return without_float16(values), columns


def without_float16(values: Any) -> Any:
    """Neither SciPy's sparse matrices nor pandas' indices take it."""
    return values.astype(np.float32) if values.dtype == np.float16 else values


def _checksum(values: np.ndarray, columns: np.ndarray) -> int:
    return zlib.crc32(values.data, zlib.crc32(columns.astype(np.int32, copy=False).data))


@functools.lru_cache(8)
def _piece(matrix: OnDisk, at: int) -> tuple[np.ndarray, np.ndarray]:
    with h5py.File(matrix.path, "r") as file:
        values, columns = _read(file[matrix.key], at)
    if columns.size and not 0 <= columns.min() <= columns.max() < matrix.shape[1]:
        raise InputError(f"The column numbers in {matrix.path} are damaged. Write the file again.")
    if at not in matrix.checksums:
        matrix.checksums[at] = _checksum(values, columns)
    return values, columns
