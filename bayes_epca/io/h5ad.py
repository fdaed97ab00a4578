"""AnnData files. Only the matrix that is asked for is read, and a large one stays on disk."""

import dataclasses
import functools
import warnings
from pathlib import Path
from typing import Any

import h5py

from bayes_epca.data.matrix import Layers, Matrix, of_anndata
from bayes_epca.data.on_disk import OnDisk, extent, is_by_rows
from bayes_epca.io import labels, limits, matrix_files
from bayes_epca.io.options import Options, optional
from bayes_epca.io.source import Source

#: A matrix with more stored values than this is streamed. A smaller one is faster in memory.
STREAMED_VALUES = 8_000_000


def read_h5ad(path: Path, options: Options) -> Source:
    anndata = optional("anndata", ".h5ad")
    with h5py.File(path, "r") as file:
        if "encoding-type" in file.attrs:
            matrix, obs, var = _by_element(file, path, options)
        else:
            # Before anndata 0.8 the elements did not say what they were.
            limits.check_hdf5(file)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                adata = anndata.read_h5ad(path)
            matrix, obs, var = of_anndata(adata, options.layer), adata.obs, adata.var
    matrix = dataclasses.replace(matrix, columns=labels.distinct(map(str, matrix.axes[1])))
    source = matrix_files.as_source(matrix, f"AnnData {options.layer or 'X'}", options)
    return dataclasses.replace(source, annotations=var if source.turned else obs)


def _by_element(file: h5py.File, path: Path, options: Options) -> tuple[Matrix, Any, Any]:
    keys = {None: "X", "raw": "raw/X"} | {name: f"layers/{name}" for name in file.get("layers", ())}
    keys = {name: key for name, key in keys.items() if key in file}
    readers = {name: functools.partial(_matrix, path, key) for name, key in keys.items()}
    layers = Layers(readers, options.layer)
    key = keys[options.layer]
    shape, stored = extent(file[key])
    streamed = is_by_rows(file[key]) and not (options.transpose or options.missing)
    limits.check_shape(shape, 0 if streamed else stored, bool(options.transpose))
    obs, var = (_element(file[name]) for name in ("obs", "raw/var" if key == "raw/X" else "var"))
    return Matrix(_matrix(path, key), obs.index, var.index, layers), obs, var


def _matrix(path: Path, key: str) -> Any:
    with h5py.File(path, "r") as file:
        if is_by_rows(file[key]) and extent(file[key])[1] > STREAMED_VALUES:
            return OnDisk.of(path, key)
        return _element(file[key])


def _element(stored: Any) -> Any:
    limits.check_hdf5(stored)
    return optional("anndata.io", ".h5ad").read_elem(stored)
