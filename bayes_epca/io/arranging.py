"""From a file's named columns to a table: label the rows, select, and turn."""

import dataclasses
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.io import cells, labels, layout, long_form
from bayes_epca.io.options import Options, tell
from bayes_epca.io.source import Source, require
from bayes_epca.wording import option


def arranged(
    frame: pd.DataFrame, as_typed: pd.DataFrame, kind: str, options: Options, index: Sequence[str]
) -> Source:
    """`as_typed` gives labels their spelling. `index` names the format's own label columns."""
    if options.long:
        return long_form.widened(frame, as_typed, kind, options)
    if isinstance(options.label, str):
        require([options.label], frame.columns)
        index = [options.label]
    elif options.label is False:
        index = []
    elif not (index or options.columns or options.side):
        long_form.question(frame)
    others = [] if options.label is False else labels.identifiers(frame, as_typed, index, options)
    if not index:
        index, others = others[:1], others[1:]
    if not options.columns and (unasked := [x for x in others if x not in options.drop]):
        tell(
            f"Left out {some(unasked)} as ID or row-number column(s). To fit one, list it in "
            f"{option('columns', ...)}."
        )
    if index:
        typed = [pd.Index(cells.spelled(as_typed[name]), name=name or None) for name in index]
        frame = frame.set_axis(typed[0] if len(typed) == 1 else pd.MultiIndex.from_arrays(typed))
    source = Source(frame.drop(columns=[*index, *others]), kind)
    drop = [name for name in options.drop if name not in (*index, *others)]
    if options.transpose:
        return _turned(source, options.columns, drop)
    source = source.selected(options.columns, drop)
    _question(source.to_frame())
    return dataclasses.replace(source, annotations=frame.drop(columns=[*source.columns, *index]))


def _turned(source: Source, keep: Sequence[str], drop: Sequence[str]) -> Source:
    """A name may be one of the file's columns, such as an annotation, or one of the result's."""

    def names(in_file: bool) -> list[list[str]]:
        return [[x for x in given if (x in source.columns) == in_file] for given in (keep, drop)]

    data = source.selected(*names(True)).to_frame()
    _question(data)
    text = [name for name, dtype in data.dtypes.items() if dtype.kind not in "fiub"]
    if text and len(text) < data.shape[1] / 2:
        stray = next(
            cell for cell in data[text[0]].dropna() if not isinstance(cell, float | np.number)
        )
        raise InputError(
            f"The file's column(s) {some(text)} hold text, such as {stray!r}, and would become "
            f"rows. Correct them, or leave them out with {option('drop', text[0])}."
        )
    turned = data.T.infer_objects().set_axis(labels.distinct(map(str, data.index)), axis=1)
    return Source(turned, source.kind, True).selected(*names(False))


def _question(data: pd.DataFrame) -> None:
    """Point out what would be fitted as it stands, but was probably not meant to be."""
    for label in data.index[-3:]:
        if layout.SUMMARY.fullmatch(str(label)):
            tell(
                f"Row {label!r} was kept as data. If it sums up the others, leave its line out "
                f"with {option('skip_lines', ...)}."
            )
    for name, dtype in data.dtypes.items():
        if layout.SUMMARY.fullmatch(name):
            tell(
                f"Column {name!r} was kept as data. If it sums up the others, give "
                f"{option('drop', name)}."
            )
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
