"""Cells that are kept as their nonzeros, in memory or on disk, and made dense a few rows at a time.

`SparseCells` stands for a block's `x` in NumPy code, and `DeviceCells` stands for it inside
compiled code. In both, NaN is a missing cell.
"""

import ctypes
import itertools
import platform
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, Frozen, pytree, static


@pytree
class Fold(Frozen):
    """One of `count` folds of the cells, chosen by a hash so that no mask is needed."""

    shifts: Array  # (m,) uint32
    keys: Array  # (m,) uint32, or 0 to treat all rows of a column alike
    count: int = static()

    def hides(self, rows: Array) -> Array:
        """Which of the cells of these rows are in the fold."""
        mixed = (rows.astype(np.uint32)[:, None] + np.uint32(1)) * self.keys
        mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x2C1B3C6D)
        return ((mixed >> 12) + self.shifts) % np.uint32(self.count) == 0

    def columns(self, positions: np.ndarray) -> "Fold":
        return Fold(self.shifts[positions], self.keys[positions], self.count)


class SparseCells:
    """An (n, m) matrix. Indexing it by rows gives an array."""

    dtype = np.dtype(float)
    shape: tuple[int, int]
    #: (m,) the value of a cell that is not stored.
    base: np.ndarray
    #: Whether some rows may have missing cells.
    has_missing: bool
    hidden: Fold | None

    def nonzeros(self, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The stored cells of some rows: their flat positions among those rows, and values."""
        raise NotImplementedError

    def most_nonzeros(self, size: int) -> int:
        """A bound on the stored cells in any `size` consecutive rows."""
        raise NotImplementedError

    def sparse_chunks(self) -> Iterator[tuple[slice, Any]]:
        """Runs of rows, each with its cells less `base` as a SciPy sparse array."""
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        numbers = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        cells = np.tile(self.base, (len(numbers), 1))
        at, values = self.nonzeros(rows)
        cells.ravel()[at] = values
        return cells if self.hidden is None else np.where(self.hidden.hides(numbers), np.nan, cells)


# A compiled program names its cells by a number, so that another table can reuse the program.
_BY_TOKEN: "weakref.WeakValueDictionary[int, SparseCells]" = weakref.WeakValueDictionary()
_TOKENS = itertools.count()

#: Under glibc, Python's small allocations fragment the memory that XLA frees, so a pass over a wide
#: table would grow by megabytes for each chunk. The heap is trimmed after this many chunks.
TRIM_EVERY = 16
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@pytree
class DeviceCells(Frozen):
    """Consecutive rows of a `SparseCells`, which must outlive it."""

    token: Array
    numbers: Array  # (n,) row numbers
    base: Array
    hidden: Fold | None
    has_missing: bool = static()
    capacity: int = static()

    @classmethod
    def of(cls, stored: SparseCells, most_rows: int) -> "DeviceCells":
        token = next(_TOKENS)
        _BY_TOKEN[token] = stored
        # The capacity is rounded up to three binary digits, so similar tables share a program.
        most = max(stored.most_nonzeros(most_rows), 1)
        capacity = most + -most % (1 << max(most.bit_length() - 3, 0))
        numbers = np.arange(len(stored), dtype=np.int32)
        return cls(
            np.array(token), numbers, stored.base, stored.hidden, stored.has_missing, capacity
        )

    @property
    def dtype(self) -> Any:
        return self.base.dtype

    def map_rows(self, take: Callable[[Array], Array]) -> "DeviceCells":
        return self.replace(numbers=take(self.numbers))

    def nonzeros(self) -> tuple[Array, Array]:
        """`capacity` flat positions and values. The unused slots point past the last cell."""
        size, width, capacity, dtype = len(self.numbers), len(self.base), self.capacity, self.dtype

        def read(token: Array, start: Array) -> tuple[np.ndarray, np.ndarray]:
            if _GLIBC and (int(start) // size + 1) % TRIM_EVERY == 0:
                _GLIBC.malloc_trim(0)
            found = _BY_TOKEN[int(token)].nonzeros(slice(int(start), int(start) + size))
            at, values = np.full(capacity, size * width, np.int32), np.zeros(capacity, dtype)
            at[: len(found[0])], values[: len(found[0])] = found
            # Values travel as bytes, since the thread that runs this may have float64 turned off.
            return at, values.view(np.uint8).reshape(capacity, -1)

        shapes = (
            jax.ShapeDtypeStruct((capacity,), np.int32),
            jax.ShapeDtypeStruct((capacity, dtype.itemsize), np.uint8),
        )
        at, raw = jax.pure_callback(read, shapes, self.token.astype(np.int32), self.numbers[0])
        return at, jax.lax.bitcast_convert_type(raw, dtype)

    def dense(self) -> Array:
        at, values = self.nonzeros()
        shape = len(self.numbers), len(self.base)
        cells = jnp.broadcast_to(self.base, shape).ravel().at[at].set(values, mode="drop")
        cells = cells.reshape(shape)
        if self.hidden is None:
            return cells
        return jnp.where(self.hidden.hides(self.numbers), np.nan, cells)
