"""Files that hold a matrix of numbers: NumPy, Matrix Market and BIOM."""

import dataclasses
import io
import json
import re
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

from bayes_epca.data.matrix import Matrix
from bayes_epca.data.on_disk import OnDisk, without_float16
from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.io import cells, limits, lines
from bayes_epca.io.options import Options, optional
from bayes_epca.io.source import Source
from bayes_epca.wording import option


def read_npy(path: Path, options: Options) -> Source:
    # A mapped file shows its shape before any memory is taken, and cannot hold a pickle.
    mapped = np.lib.format.open_memmap(path, mode="r")
    limits.check_shape(mapped.shape, turned=bool(options.transpose))
    return as_source(Matrix(np.array(mapped)), "NumPy array", options)


def read_npz(path: Path, options: Options) -> Source:
    limits.check_archive(path)
    with np.load(path, allow_pickle=False) as archive:
        names = archive.files
        if {"format", "shape", "data"} <= set(names):
            limits.check_shape(archive["shape"], 0, bool(options.transpose))
            values = scipy.sparse.load_npz(path)
            limits.check_filled(values.shape, values.nnz)
            return as_source(Matrix(values), "sparse matrix", options)
        name = names[0] if len(names) == 1 and not options.layer else options.layer
        if name not in names:
            raise InputError(
                f"The archive holds {some(names, 12)}. Choose one with {option('layer', ...)}."
            )
        return as_source(Matrix(archive[name]), "NumPy array", options)


def read_matrix_market(path: Path, options: Options) -> Source:
    values = matrix_market(path, bool(options.transpose))
    limits.check_filled(values.shape, values.size)
    return as_source(Matrix(values), "Matrix Market", options)


class _AsReal(io.RawIOBase):
    """A Matrix Market file, declared real. As an integer, SciPy reads R's 1e+05 as 1."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.head = file, re.sub(rb"(?i)integer", b"real", file.readline())

    def read(self, size: int = -1) -> bytes:
        part, self.head = self.head[:size], self.head[size:]
        return part or self.file.read(size)


def matrix_market(path: Path, turned: bool) -> Any:
    rows, columns, stored, _, field, _ = scipy.io.mminfo(path)
    limits.check_shape((rows, columns), stored, turned)
    with lines.opener(path)(path, "rb") as file:
        values = scipy.io.mmread(_AsReal(file), spmatrix=False)
    numbers = values.data if scipy.sparse.issparse(values) else values
    return values.astype(np.int64) if field == "integer" and not np.any(numbers % 1) else values


def read_biom(path: Path, options: Options) -> Source:
    biom, options = optional("biom", ".biom", "biom-format"), turned_by_default(options)
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            limits.check_shape(file.attrs["shape"], file.attrs["nnz"], bool(options.transpose))
            limits.check_hdf5(file)
            table = biom.Table.from_hdf5(file)
    else:
        # JSON takes about ten bytes for a value.
        limits.check(path.stat().st_size // 10, limits.MOST_TEXT_CELLS, "cells")
        table = biom.Table.from_json(json.loads(path.read_bytes()))
    axes = ("observation", "sample")
    labels = [pd.Index(list(map(str, table.ids(axis)))) for axis in axes]
    source = as_source(Matrix(table.matrix_data, *labels), "BIOM table", options)
    about = [dict(line) for line in table.metadata(axis=axes[source.turned]) or ()]
    annotations = pd.DataFrame(about, source.rows) if about else pd.DataFrame()
    return dataclasses.replace(source, annotations=annotations)


def turned_by_default(options: Options) -> Options:
    return dataclasses.replace(options, transpose=options.transpose is not False)


def as_source(matrix: Matrix, kind: str, options: Options) -> Source:
    """Check a matrix, turn it, mark its missing cells and select from it."""
    codes = cells.numeric_codes(options.missing)
    if options.transpose or codes or not isinstance(matrix.values, OnDisk):
        matrix = _checked(matrix.in_memory(), bool(options.transpose))
    values = matrix.values
    if codes:
        if scipy.sparse.issparse(values) and 0 in codes:
            limits.check_shape(values.shape)
            values = values.toarray()
        values = values.astype(float)
        stored = values.data if scipy.sparse.issparse(values) else values
        stored[np.isin(stored, codes)] = np.nan
    source = Source(dataclasses.replace(matrix, values=values), kind, bool(options.transpose))
    return source.selected(options.columns, options.drop)


def _checked(matrix: Matrix, turned: bool) -> Matrix:
    values, rows, columns = without_float16(matrix.values), matrix.rows, matrix.columns
    sparse = scipy.sparse.issparse(values)
    limits.check_shape(values.shape, values.nnz if sparse else None, turned)
    if values.dtype.kind not in "fiub":
        raise InputError(f"The array holds {values.dtype}. Save real numbers, or save it as CSV.")
    if hasattr(values, "check_format"):
        # SciPy's conversions trust the indices.
        values.check_format(full_check=True)
    if turned:
        values, rows, columns = values.T, columns, rows
    if sparse:
        values = scipy.sparse.csr_array(values)
        values.sum_duplicates()
    return Matrix(values, rows, columns, matrix.layers)
