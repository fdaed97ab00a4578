"""Cell Ranger's counts, as a folder of three files or as one .h5 file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import scipy.sparse

from bayes_epca.data.matrix import Matrix
from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.io import labels, limits, lines, matrix_files
from bayes_epca.io.options import Options, tell
from bayes_epca.io.source import Source
from bayes_epca.wording import option


def read_folder(folder: Path, options: Options) -> Source:
    options = matrix_files.turned_by_default(options)
    counts = matrix_files.matrix_market(_member(folder, "matrix.mtx"), bool(options.transpose))
    features, barcodes = (
        [line.fields for line in lines.from_text(path, Options(delimiter="\t"))[0]]
        for path in (_member(folder, "features.tsv", "genes.tsv"), _member(folder, "barcodes.tsv"))
    )
    symbols = [fields[:2][-1] for fields in features]
    kinds = [fields[2] if len(fields) > 2 else "" for fields in features]
    return _genes(counts, symbols, kinds, [x[0] for x in barcodes], "10x folder", options)


def _member(folder: Path, *names: str) -> Path:
    """Public archives put a sample's name before the usual ones, and macOS adds hidden twins."""
    patterns = (f"*{name}{end}" for name in names for end in ("", ".gz"))
    found = [path for x in patterns for path in folder.glob(x) if not path.name.startswith(".")]
    if len({path.name.removesuffix(".gz") for path in found}) != 1:
        raise InputError(
            f"A 10x folder needs one {' or '.join(names)} (or .gz), and this has {len(found)}. "
            "Give the folder that holds one run's matrix, or give a file."
        )
    return found[0]


def read_h5(path: Path, options: Options) -> Source:
    """Version 3 has the one group `matrix`, and version 2 a group for each genome."""
    options = matrix_files.turned_by_default(options)
    with h5py.File(path, "r") as file:
        names = [x for x in file if isinstance(file[x], h5py.Group) and "barcodes" in file[x]]
        if not names:
            raise InputError(
                "This .h5 file holds no 10x matrix. If it is an AnnData, end its name in .h5ad."
            )
        name = options.layer or (names[0] if len(names) == 1 else None)
        if name not in names:
            raise InputError(
                f"The file holds {some(names, 12)}. Choose one with {option('layer', ...)}."
            )
        group = file[name]
        shape = tuple(group["shape"][:3])
        limits.check_shape(shape, group["data"].size, bool(options.transpose))
        limits.check_hdf5(group)
        parts = tuple(group[part][:] for part in ("data", "indices", "indptr"))
        counts = scipy.sparse.csc_array(parts, shape)
        counts.check_format(full_check=True)

        def text(key: str) -> list[str]:
            return list(group[key].asstr("utf-8")[:]) if key in group else []

        symbols, kinds = text("features/name") or text("gene_names"), text("features/feature_type")
        return _genes(counts, symbols, kinds, text("barcodes"), "10x file", options)


def _genes(
    counts: Any,
    symbols: Sequence[str],
    kinds: Sequence[str],
    barcodes: Sequence[str],
    kind: str,
    options: Options,
) -> Source:
    if counts.shape != (len(symbols), len(barcodes)):
        raise InputError(
            f"The matrix is {counts.shape[0]} × {counts.shape[1]}, but there are {len(symbols)} "
            f"features and {len(barcodes)} barcodes. Use the files of one run."
        )
    names, genes = labels.distinct(symbols), np.array(kinds, dtype=str) == "Gene Expression"
    if genes.any() and not genes.all() and not options.columns:
        others = some(np.unique(np.array(kinds)[~genes]))
        tell(f"Kept the gene expression features, and left out {others}.")
        counts, names = scipy.sparse.csr_array(counts)[genes], names[genes]
    return matrix_files.as_source(Matrix(counts, names, pd.Index(barcodes)), kind, options)
