"""Limits on a file's size. They are checked before memory is spent on its cells."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import h5py

from bayes_epca.errors import InputError

MOST_ROWS = 10_000_000
MOST_COLUMNS = 1_000_000
#: Every cell of a dense matrix counts, and the nonzero ones of a sparse matrix.
MOST_VALUES = 250_000_000
#: A cell of text or of a workbook costs several times the memory of a number.
MOST_TEXT_CELLS = 100_000_000
MOST_LINE = 20_000_000
#: For text and archives, once unpacked.
MOST_BYTES = 4_000_000_000


def check(count: int, most: int, what: str) -> None:
    if count > most:
        raise InputError(
            f"The limit is {most:,} {what}, and this file has more. If it is not damaged, save a "
            "part of it, or save it as a sparse matrix."
        )


def check_shape(shape: Sequence[int], stored: int | None = None, turned: bool = False) -> None:
    """`stored` is the number of values that a sparse matrix holds in memory."""
    if len(shape) != 2:
        raise InputError(f"The array has shape {tuple(shape)}. Save a 2-D table.")
    rows, columns = map(int, shape[::-1] if turned else shape)
    check(rows, MOST_ROWS, "rows")
    check(columns, MOST_COLUMNS, "columns")
    check(rows * columns if stored is None else stored, MOST_VALUES, "stored values")


def check_filled(shape: Sequence[int], stored: int) -> None:
    """A fit visits every cell, so a few bytes must not be able to declare a vast table."""
    rows, columns = map(int, shape)
    if rows * columns > MOST_VALUES and stored < max(rows, columns):
        raise InputError(
            f"The matrix is declared as {rows:,} × {columns:,}, but holds only {stored:,} "
            f"value(s). The limit is {MOST_VALUES:,} cells for one with fewer values than rows or "
            "columns. If it is not damaged, save it without its empty rows and columns."
        )


def check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check(sum(item.file_size for item in archive.infolist()), MOST_BYTES, "bytes unpacked")


def check_hdf5(element: h5py.Group | h5py.Dataset) -> None:
    """For what is about to be read whole. A compressed dataset can be far larger than its file."""
    found = [element]
    if isinstance(element, h5py.Group):
        element.visititems(lambda _, item: found.append(item))
    datasets = [item for item in found if isinstance(item, h5py.Dataset)]
    check(max((item.size or 0 for item in datasets), default=0), MOST_VALUES, "stored values")
    check(sum(item.nbytes for item in datasets if item.size), MOST_BYTES, "bytes unpacked")
