"""Choose a file's reader by its name, and put the file's name to whatever goes wrong."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.errors import InputError
from bayes_epca.io import matrices, tables
from bayes_epca.io.lines import OPENERS
from bayes_epca.io.options import Options
from bayes_epca.io.source import Source

_READERS: dict[str, Callable[[Path, Options], Source]] = {
    ".xlsx": tables.read_workbook,
    ".xlsm": tables.read_workbook,
    ".parquet": tables.read_parquet,
    ".pq": tables.read_parquet,
    ".npy": matrices.read_npy,
    ".npz": matrices.read_npz,
    ".mtx": matrices.read_matrix_market,
    ".h5ad": matrices.read_h5ad,
}
_OTHER_FORMATS = {
    ".xls", ".ods", ".rds", ".rda", ".rdata", ".sav", ".dta", ".mat", ".h5", ".loom", ".biom",
    ".qza", ".json", ".zip", ".pkl", ".pickle", ".feather",
}  # fmt: skip


def read(
    path: str | os.PathLike[str],
    *,
    transpose: bool | None = None,
    label: str | bool | None = None,
    columns: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    missing: str | float | Sequence[str | float] = (),
    encoding: str = "utf-8",
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_lines: int | Sequence[int] = (),
    sheet: str | None = None,
    layer: str | None = None,
) -> pd.DataFrame:
    """A table of observations × variables, with the row labels as its index.

    Reads delimited text (also .gz, .bz2 and .xz), .xlsx, .parquet, .npy, .npz, .mtx, .h5ad and 10x
    folders. Sparse files give sparse columns. Text columns stay text.

    Parameters
    ----------
    transpose : whether the file's columns become the rows. By default they do for 10x, QIIME and
        featureCounts files.
    label : the column of row labels, or False for none. By default it is found by name and values.
    columns, drop : the columns to keep, or to leave out.
    missing : codes for a missing cell, besides an empty one, NA and their kin.
    encoding, delimiter, decimal, header : how text is written. The last three are detected.
    skip_lines : lines to leave out, counted from 1.
    sheet : the sheet of a workbook. The default is the first.
    layer : the layer of an .h5ad file, or the array of an .npz file.
    """
    options = Options(
        transpose, label, _listed(columns), _listed(drop), _listed(missing), encoding, delimiter,
        decimal, header, _listed(skip_lines), sheet, layer,
    )  # fmt: skip
    return read_source(path, options).frame


def read_source(path: str | os.PathLike[str], options: Options) -> Source:
    """The table with what is known about it."""
    path = Path(path).expanduser()
    try:
        source = _reader(path, options)(path, options)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    # Each library has its own exceptions for a damaged file.
    except Exception as error:
        raise InputError(
            f"{path} could not be read ({str(error) or type(error).__name__}). Check that it is "
            "complete, and that its name ends as its format's should."
        ) from error
    if source.frame.empty:
        raise InputError(
            f"{path} has no data besides its labels. Check delimiter=CHARACTER, and which columns "
            "are kept, or give label=False."
        )
    return source


def _reader(path: Path, options: Options) -> Callable[[Path, Options], Source]:
    if not path.exists():
        raise InputError("There is no such file or folder.")
    name = path.with_suffix("") if path.suffix.lower() in OPENERS else path
    suffix = name.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise InputError(
            f"{suffix} files are not read. Save it as CSV, or as {', '.join(_READERS)}."
        )
    reader = matrices.read_10x if path.is_dir() else _READERS.get(suffix, tables.read_text)
    if options.layer and reader not in (matrices.read_h5ad, matrices.read_npz):
        raise InputError("Only .h5ad and .npz files have layers. Leave out layer=NAME.")
    if options.sheet and reader is not tables.read_workbook:
        raise InputError("Only workbooks have sheets. Leave out sheet=NAME.")
    return reader


def _listed(values: Any) -> list[Any]:
    return [] if values is None else [values] if np.isscalar(values) else list(values)
