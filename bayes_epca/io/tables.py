"""Files with named columns: delimited text, workbooks and Parquet."""

import dataclasses
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.io import cells, labels, layout, limits, lines
from bayes_epca.io.options import Options, optional, tell
from bayes_epca.io.source import Source

_FEATURECOUNTS = ["Geneid", "Chr", "Start", "End", "Strand", "Length"]
_QIIME = ("#OTU ID", "#OTUID", "#Feature ID", "#FeatureID")
_QIIME_ANNOTATIONS = ("taxonomy", "taxon", "consensus lineage", "consensuslineage")


def read_text(path: Path, options: Options) -> Source:
    found, delimiter = lines.from_text(path, options)
    return _from_lines(found, "delimited text", options, delimiter)


def read_workbook(path: Path, options: Options) -> Source:
    return _from_lines(lines.from_workbook(path, options), "workbook", options)


def read_parquet(path: Path, options: Options) -> Source:
    parquet = optional("pyarrow.parquet", "Parquet")
    about = parquet.read_metadata(path)
    limits.check_shape((about.num_rows, about.num_columns))
    frame = parquet.read_table(path).to_pandas().rename(columns=str)
    if frame.empty:
        raise InputError("The table is empty. Check the step that wrote it.")
    if not frame.index.equals(pd.RangeIndex(len(frame))):
        names = [str(name or "") for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
        if options.label is None:
            options = dataclasses.replace(options, label=names[0])
    frame.columns = labels.distinct(frame.columns)
    # As numbers, dates would be fitted as nanoseconds.
    frame = frame.astype({name: str for name, dtype in frame.dtypes.items() if dtype.kind in "mM"})
    as_typed = frame.astype(object)
    if options.missing:
        frame = frame.mask(frame.isin([*options.missing, *cells.numeric_codes(options.missing)]))
    return _arranged(frame, as_typed, "Parquet", options)


def select(frame: pd.DataFrame, options: Options) -> pd.DataFrame:
    labels.require([*options.columns, *options.drop], frame.columns)
    if options.columns:
        frame = frame[list(dict.fromkeys(options.columns))]
    return frame.drop(columns=list(options.drop), errors="ignore") if options.drop else frame


def _from_lines(
    found: list[lines.Line], kind: str, options: Options, delimiter: str = ""
) -> Source:
    header, grid = layout.find_table(found, options)
    used = [
        j for j in range(grid.shape[1]) if (header and header[j]) or any(map(str.strip, grid[:, j]))
    ]
    # An unnamed first column holds the labels. Other unnamed ones are known by their number.
    names = [header[j] if header and (header[j] or j == 0) else str(j + 1) for j in used]
    grid, columns = grid[:, used], labels.distinct(names)
    if renamed := columns.difference(names).tolist():
        tell(f"Some column names repeat. The repeats are now {some(renamed)}.")

    annotations = []
    if names[:6] == _FEATURECOUNTS:
        kind, annotations = "featureCounts table", names[:6]
    elif names[0] in _QIIME:
        kind = "QIIME table"
        annotations = [names[0], *(name for name in names if name.lower() in _QIIME_ANNOTATIONS)]
    if annotations:
        options = dataclasses.replace(
            options,
            label=options.label or names[0],
            drop=[*options.drop, *annotations],
            transpose=options.transpose is not False,
        )
    frame = cells.typed(grid, columns, options, delimiter)
    return _arranged(frame, pd.DataFrame(grid, columns=columns, dtype=object), kind, options)


def _arranged(frame: pd.DataFrame, as_typed: pd.DataFrame, kind: str, options: Options) -> Source:
    """Label the rows, set other identifiers aside, select and turn."""
    identifiers = labels.identifiers(frame, as_typed.iloc[:, 0], options)
    index = pd.RangeIndex(len(frame))
    if identifiers:
        label, *others = identifiers
        index = pd.Index([cells.clean(str(cell)) for cell in as_typed[label]], name=label or None)
        if not options.columns and (others := [x for x in others if x not in options.drop]):
            tell(
                f"Left out {some(others)} as ID or row-number column(s). To fit one, list it in "
                "columns=NAMES."
            )
    frame = frame.set_axis(index)
    data = frame.drop(columns=identifiers)
    if not options.transpose:
        data = select(
            data,
            dataclasses.replace(options, drop=[x for x in options.drop if x not in identifiers]),
        )
        _question_cells(data)
        return Source(data, kind, False, frame.drop(columns=[*data.columns, *identifiers[:1]]))

    # A name may be one of the file's columns, such as an annotation, or one of the result's.
    def side(wanted: bool) -> Options:
        columns = [name for name in options.columns if (name in frame.columns) == wanted]
        drop = [x for x in options.drop if (x in frame.columns) == wanted and x not in identifiers]
        return Options(columns=columns, drop=drop)

    data = select(data, side(True))
    _question_cells(data)
    text = [name for name, dtype in data.dtypes.items() if dtype.kind not in "fiub"]
    if text and len(text) < data.shape[1] / 2:
        stray = next(
            cell for cell in data[text[0]].dropna() if not isinstance(cell, float | np.number)
        )
        raise InputError(
            f"The file's column(s) {some(text)} hold text, such as {stray!r}, and would become "
            f"rows. Correct them, or leave them out with drop={text[0]!r}."
        )
    turned = data.T.infer_objects().set_axis(labels.distinct(map(str, index)), axis=1)
    return Source(select(turned, side(False)), kind, True)


def _question_cells(data: pd.DataFrame) -> None:
    """Point out what would be fitted as it stands, but was probably not meant to be."""
    for name, dtype in data.dtypes.items():
        if layout.SUMMARY.fullmatch(name):
            tell(f"Column {name!r} was kept as data. If it sums up the others, give drop={name!r}.")
        if dtype.kind == "O":
            levels = pd.Index(
                [cell for cell in data[name].unique() if isinstance(cell, str)], dtype=object
            )
            keys = levels.map(
                lambda level: unicodedata.normalize("NFKC", level).casefold().rstrip(".")
            )
            if keys.has_duplicates:
                alike = some(levels[keys.duplicated(keep=False)])
                tell(
                    f"Column {name!r} holds {alike}, which count as different. Spell "
                    "them alike if they are not."
                )
