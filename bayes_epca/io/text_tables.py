"""Tables that people type and save: delimited text and workbooks."""

import dataclasses
from pathlib import Path

import pandas as pd

from bayes_epca.data.table import some
from bayes_epca.io import cells, dialects, labels, layout, lines
from bayes_epca.io.arranging import arranged
from bayes_epca.io.options import Options, tell
from bayes_epca.io.source import Source


def read_text(path: Path, options: Options) -> Source:
    found, delimiter = lines.from_text(path, options)
    return _from_lines(found, "delimited text", options, delimiter)


def read_workbook(path: Path, options: Options) -> Source:
    return _from_lines(lines.from_workbook(path, options), "workbook", options)


def _from_lines(
    found: list[lines.Line], kind: str, options: Options, delimiter: str = ""
) -> Source:
    dialect = dialects.recognise(found, options)
    if dialect.kind and options.header is None:
        options = dataclasses.replace(options, header=True)
    header, grid = layout.find_table(dialect.lines, options)
    used = [
        j for j in range(grid.shape[1]) if (header and header[j]) or any(map(str.strip, grid[:, j]))
    ]
    # An unnamed first column holds the labels. Other unnamed ones are known by their number.
    names = [header[j] if header and (header[j] or j == 0) else str(j + 1) for j in used]
    grid, columns = grid[:, used], labels.distinct(names)
    if renamed := columns.difference(names).tolist():
        tell(f"Some column names repeat. The repeats are now {some(renamed)}.")
    frame = cells.typed(grid, columns, options, delimiter, dialect.text)
    aside = [name for name in dialect.aside if name in columns and name not in options.columns]
    options = dataclasses.replace(
        options,
        drop=[*options.drop, *aside],
        transpose=dialect.turned if options.transpose is None else options.transpose,
    )
    as_typed, index = pd.DataFrame(grid, columns=columns, dtype=object), dialect.label
    return arranged(frame, as_typed, dialect.kind or kind, options, [index] if index else [])
