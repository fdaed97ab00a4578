"""Cutting a table into runs of rows, so that no temporary array is as large as the table."""

from collections.abc import Iterator
from typing import Any

import numpy as np

#: The usual number of cells in a chunk, which is small enough for a processor's cache.
CHUNK_CELLS = 1 << 19
#: The same for the stored cells of a sparse matrix.
SPARSE_CHUNK_CELLS = 1 << 20


def runs(n: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, n)) for start in range(0, n, size))


def row_chunks(n: int, width: int, *, scale: float = 1) -> Iterator[slice]:
    """Slices of n rows that each have `width` numbers. A chunk is `scale` times the usual size."""
    return runs(n, max(1, int(scale * CHUNK_CELLS) // max(width, 1)))


def sparse_row_chunks(matrix: Any) -> Iterator[slice]:
    """Slices of a CSR matrix's rows that hold about equally many stored cells."""
    starts = np.arange(SPARSE_CHUNK_CELLS, matrix.nnz, SPARSE_CHUNK_CELLS)
    edges = np.minimum(np.searchsorted(matrix.indptr, starts), matrix.shape[0])
    edges = np.unique([0, *edges, matrix.shape[0]]).tolist()
    return map(slice, edges[:-1], edges[1:])


def spread_rows(n: int, count: int) -> np.ndarray:
    """About `count` rows from all over a table, in 64 runs: a file is slow to read row by row."""
    return np.flatnonzero(np.arange(n) // -(-count // 64) % max(1, n // count) == 0)
