"""Choose a file's reader by its name, and put the file's name to whatever goes wrong."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.data.matrix import Matrix
from bayes_epca.data.on_disk import OnDisk
from bayes_epca.errors import InputError
from bayes_epca.io import h5ad, limits, matrix_files, tenx, text_tables, typed_tables
from bayes_epca.io.lines import OPENERS
from bayes_epca.io.options import Options
from bayes_epca.io.source import Source
from bayes_epca.wording import option

Reader = Callable[[Path, Options], Source]

_TABLES: dict[str, Reader] = {
    ".xlsx": text_tables.read_workbook,
    ".xlsm": text_tables.read_workbook,
    ".parquet": typed_tables.read_parquet,
    ".pq": typed_tables.read_parquet,
    ".sav": typed_tables.read_spss,
    ".zsav": typed_tables.read_spss,
    ".dta": typed_tables.read_stata,
}
_READERS: dict[str, Reader] = _TABLES | {
    ".npy": matrix_files.read_npy,
    ".npz": matrix_files.read_npz,
    ".mtx": matrix_files.read_matrix_market,
    ".biom": matrix_files.read_biom,
    ".h5": tenx.read_h5,
    ".h5ad": h5ad.read_h5ad,
}
_OTHER_FORMATS = {
    ".xls", ".ods", ".rds", ".rda", ".rdata", ".mat", ".loom", ".qza", ".json", ".zip", ".pkl",
    ".pickle", ".feather",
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
    row_field: str | Sequence[str] = (),
    column_field: str | Sequence[str] = (),
    value_field: str | None = None,
    codes: Mapping[Any, Any] | None = None,
    absent: str | None = None,
) -> pd.DataFrame:
    """A table of observations × variables, with the row labels as its index.

    Reads delimited text (also .gz, .bz2 and .xz), .xlsx, .parquet, .sav, .dta, .npy, .npz, .mtx,
    .biom, .h5ad, and 10x folders and .h5 files. Sparse files give sparse columns. Text columns stay
    text.

    Parameters
    ----------
    transpose : whether the file's columns become the rows. By default they do for 10x, BIOM, QIIME
        and featureCounts files.
    label : the column of row labels, or False for none. By default it is found by name and values.
    columns, drop : the columns to keep, or to leave out.
    missing : codes for a missing cell, besides an empty one, NA and their kin.
    encoding, delimiter, decimal, header : how text is written. The last three are detected.
    skip_lines : lines to leave out, counted from 1.
    sheet : the sheet of a workbook. The default is the first.
    layer : which of a file's matrices to read: an .h5ad layer or "raw", an .npz array, a 10x
        genome or a mothur label.
    row_field, column_field, value_field : for a file in long form, with one line for each cell, the
        fields that name its row and column, and that hold its value. The first two may be lists.
    codes : in long form, a mapping from each code in the value field to its value, or to None.
    absent : in long form, whether a cell with no line is "zero" or "missing".
    """
    options = Options(
        transpose, label, _listed(columns), _listed(drop), _listed(missing), encoding, delimiter,
        decimal, header, _listed(skip_lines), sheet, layer, _listed(row_field),
        _listed(column_field), value_field, codes, absent,
    )  # fmt: skip
    source = read_source(path, options)
    values = source.cells.values if isinstance(source.cells, Matrix) else None
    if isinstance(values, OnDisk) and values.nnz > limits.MOST_VALUES:
        raise InputError(
            f"{path}: The limit is {limits.MOST_VALUES:,} stored values in memory. To stream this "
            "file, fit anndata.read_h5ad(path, backed='r')."
        )
    return source.to_frame()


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
    if 0 in source.cells.shape:
        raise InputError(
            f"{path} has no data besides its labels. Check {option('delimiter', ...)}, and which "
            f"columns are kept, or give {option('label', False)}."
        )
    return source


def _reader(path: Path, options: Options) -> Reader:
    if not path.exists():
        raise InputError("There is no such file or folder.")
    name = path.with_suffix("") if path.suffix.lower() in OPENERS else path
    suffix = name.suffix.lower()
    reader: Reader
    if path.is_dir():
        parquet = any(path.glob("*.parquet")) or any(path.glob("*=*/")) or suffix == ".parquet"
        reader = typed_tables.read_parquet if parquet else tenx.read_folder
    elif suffix in _OTHER_FORMATS:
        raise InputError(
            f"{suffix} files are not read. Save it as CSV, or as {', '.join(_READERS)}."
        )
    else:
        reader = _READERS.get(suffix, text_tables.read_text)
    layered = h5ad.read_h5ad, matrix_files.read_npz, tenx.read_h5, text_tables.read_text
    if options.layer and reader not in layered:
        raise InputError(f"This format has no layers. Leave out {option('layer', ...)}.")
    if options.sheet and reader is not text_tables.read_workbook:
        raise InputError(f"Only workbooks have sheets. Leave out {option('sheet', ...)}.")
    if options.long and reader not in (text_tables.read_text, *_TABLES.values()):
        raise InputError(
            f"A matrix is not in long form. Leave out {option('row_field', ...)} and the options "
            "that go with it."
        )
    return reader


def _listed(values: Any) -> list[Any]:
    return [] if values is None else [values] if np.isscalar(values) else list(values)
