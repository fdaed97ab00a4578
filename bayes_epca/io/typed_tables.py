"""Files whose columns carry their own types: Parquet, SPSS and Stata."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.errors import InputError
from bayes_epca.io import cells, labels, limits
from bayes_epca.io.arranging import arranged
from bayes_epca.io.options import Options, optional
from bayes_epca.io.source import Source


def read_parquet(path: Path, options: Options) -> Source:
    """A file, or a folder of parts."""
    parts = optional("pyarrow.dataset", "Parquet").dataset(path, partitioning="hive")
    limits.check_shape((parts.count_rows(), len(parts.schema)), turned=bool(options.transpose))
    frame = parts.to_table().to_pandas().rename(columns=str)
    index = []
    if any(frame.index.names) or not frame.index.equals(pd.RangeIndex(len(frame))):
        names = [str(name or "") for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
        index = list(labels.distinct(frame.columns)[: len(names)])
    frame.columns = labels.distinct(frame.columns)
    return _from_frame(frame, "Parquet", options, index)


def read_spss(path: Path, options: Options) -> Source:
    return _from_package(optional("pyreadstat", "SPSS").read_sav, path, "SPSS file", options)


def read_stata(path: Path, options: Options) -> Source:
    return _from_package(optional("pyreadstat", "Stata").read_dta, path, "Stata file", options)


def _from_package(read: Any, path: Path, kind: str, options: Options) -> Source:
    """The library turns the file's own missing codes into NaN. Labelled values keep their codes."""
    about = read(str(path), metadataonly=True)[1]
    limits.check_shape((about.number_rows or 0, about.number_columns))
    # Some writers leave the number of rows out.
    most = min(limits.MOST_ROWS, limits.MOST_VALUES // max(about.number_columns, 1))
    frame = read(str(path), row_limit=0 if about.number_rows else most + 1)[0]
    limits.check_shape(frame.shape)
    frame = pd.DataFrame({name: _plain(column) for name, column in frame.items()})
    source = _from_frame(frame, kind, options, [])
    if source.turned or options.long:
        return source
    named = {
        name: frame[name].map(names).set_axis(source.rows)
        for name, names in about.variable_value_labels.items()
        if frame[name].dropna().isin(list(names)).all()
    }
    return dataclasses.replace(source, annotations=source.annotations.assign(**named))


def _plain(column: pd.Series) -> pd.Series:
    """These formats write a missing text as empty, and SPSS holds every number as a float."""
    column = column.mask(column.isin([""])).infer_objects()
    whole = column.dtype.kind == "f" and column.abs().lt(2**53).all() and not np.any(column % 1)
    return column.astype(np.int64) if whole else column


def _from_frame(frame: pd.DataFrame, kind: str, options: Options, index: list[str]) -> Source:
    if frame.empty:
        raise InputError("The table is empty. Check the step that wrote it.")
    values = frame
    if options.missing:
        values = frame.mask(frame.isin([*options.missing, *cells.numeric_codes(options.missing)]))
    return arranged(values, frame, kind, options, index)
