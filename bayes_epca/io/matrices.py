"""Files that hold a matrix of numbers: NumPy, Matrix Market, 10x and AnnData."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.io import cells, labels, limits, lines
from bayes_epca.io.options import Options, optional, tell
from bayes_epca.io.source import Source
from bayes_epca.io.tables import select


def read_npy(path: Path, options: Options) -> Source:
    # A mapped file shows its shape before any memory is taken, and cannot hold a pickle.
    mapped = np.lib.format.open_memmap(path, mode="r")
    limits.check_shape(mapped.shape)
    return _labelled(np.array(mapped), "NumPy array", options)


def read_npz(path: Path, options: Options) -> Source:
    limits.check_archive(path)
    with np.load(path, allow_pickle=False) as archive:
        names = archive.files
        if {"format", "shape", "data"} <= set(names):
            limits.check_shape(archive["shape"], 0)
            return _labelled(scipy.sparse.load_npz(path), "sparse matrix", options)
        name = names[0] if len(names) == 1 and not options.layer else options.layer
        if name not in names:
            raise InputError(f"The archive holds {some(names, 12)}. Choose one with layer=NAME.")
        return _labelled(archive[name], "NumPy array", options)


def read_matrix_market(path: Path, options: Options) -> Source:
    return _labelled(_matrix_market(path), "Matrix Market", options)


def read_10x(folder: Path, options: Options) -> Source:
    counts = _matrix_market(_member(folder, "matrix.mtx"))
    features, barcodes = (
        [line.fields for line in lines.from_text(path, Options(delimiter="\t"))[0]]
        for path in (_member(folder, "features.tsv", "genes.tsv"), _member(folder, "barcodes.tsv"))
    )
    if counts.shape != (len(features), len(barcodes)):
        raise InputError(
            f"The matrix is {counts.shape[0]} × {counts.shape[1]}, but there are {len(features)} "
            f"features and {len(barcodes)} barcodes. Use the three files of one run."
        )
    kinds = np.array([fields[2] if len(fields) > 2 else "" for fields in features])
    genes = kinds == "Gene Expression"
    if genes.any() and not genes.all() and not options.columns:
        tell(f"Kept the gene expression features, and left out {some(np.unique(kinds[~genes]))}.")
        counts = scipy.sparse.csr_array(counts)[genes]
        features = [fields for fields, gene in zip(features, genes, strict=True) if gene]
    symbols = labels.distinct(fields[:2][-1] for fields in features)
    options = dataclasses.replace(options, transpose=options.transpose is not False)
    return _labelled(counts, "10x folder", options, symbols, pd.Index([x[0] for x in barcodes]))


def read_h5ad(path: Path, options: Options) -> Source:
    read_element = optional("anndata.io", ".h5ad").read_elem
    with optional("h5py", ".h5ad").File(path, "r") as file:
        key = f"layers/{options.layer}" if options.layer else "X"
        if key not in file:
            layers = some(file.get("layers", ()), 12) or "none"
            raise InputError(f"There is no {key!r}. The choices for layer=NAME are: {layers}.")
        stored = file[key]
        if "shape" in stored.attrs:
            limits.check_shape(stored.attrs["shape"], stored["data"].size)
        else:
            limits.check_shape(stored.shape)
        values, obs, var = (read_element(file[name]) for name in (key, "obs", "var"))
    source = _labelled(values, f"AnnData {key}", options, obs.index, labels.distinct(var.index))
    return dataclasses.replace(source, annotations=var if source.turned else obs)


def _member(folder: Path, *names: str) -> Path:
    """Public archives put a sample's name before each of the usual ones."""
    found = [path for name in names for end in ("", ".gz") for path in folder.glob(f"*{name}{end}")]
    if len({path.name.removesuffix(".gz") for path in found}) != 1:
        raise InputError(
            f"A 10x folder needs one {' or '.join(names)} (or .gz), and this has {len(found)}. "
            "Give the folder that holds one run's matrix, or give a file."
        )
    return found[0]


def _matrix_market(path: Path) -> Any:
    rows, columns, stored, *_ = scipy.io.mminfo(path)
    limits.check_shape((rows, columns), stored)
    return scipy.io.mmread(path, spmatrix=False)


def _labelled(
    values: Any, kind: str, options: Options, rows: Any = None, columns: Any = None
) -> Source:
    sparse = scipy.sparse.issparse(values)
    limits.check_shape(values.shape, values.nnz if sparse else None)
    if values.dtype.kind not in "fiub":
        raise InputError(f"The array holds {values.dtype}. Save real numbers, or save it as CSV.")
    if hasattr(values, "check_format"):
        # SciPy's conversions trust the indices.
        values.check_format(full_check=True)
    if options.transpose:
        values, rows, columns = values.T, columns, rows
        limits.check_shape(values.shape, 0)
    if sparse:
        values = scipy.sparse.csc_array(values)
    if codes := cells.numeric_codes(options.missing):
        values = values.toarray() if sparse and 0 in codes else values
        values, sparse = values.astype(float), scipy.sparse.issparse(values)
        stored = values.data if sparse else values
        stored[np.isin(stored, codes)] = np.nan
    frame = _sparse_frame(values) if sparse else pd.DataFrame(values, copy=False)
    frame.index = frame.index if rows is None else rows
    frame.columns = frame.columns if columns is None else columns
    if columns is None:
        options = dataclasses.replace(
            options, columns=_positions(options.columns), drop=_positions(options.drop)
        )
    return Source(select(frame, options), kind, bool(options.transpose))


def _positions(names: Any) -> list[Any]:
    return [int(name) if str(name).isdecimal() else name for name in names]


def _sparse_frame(values: Any) -> pd.DataFrame:
    frame = pd.DataFrame.sparse.from_spmatrix(values)
    if all(dtype.fill_value == 0 for dtype in frame.dtypes.iloc[:1]):
        return frame
    # pandas 3 fills a sparse matrix of floats with NaN, which would turn zeros into missing cells.
    dtype = pd.SparseDtype(values.dtype, 0)
    return pd.DataFrame({
        j: pd.arrays.SparseArray(old.array.sp_values, sparse_index=old.array.sp_index, dtype=dtype)
        for j, old in frame.items()
    })  # fmt: skip
