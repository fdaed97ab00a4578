"""Tell the columns that identify rows from the columns that measure them."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.data.table import show, some
from bayes_epca.errors import InputError
from bayes_epca.io.options import Options, tell

#: These names mark an identifier even when its values repeat.
_ID = re.compile(r"(?i:(.*[\W_])?id|id[\W_].*|unnamed: 0(\.\d+)?|\.\.\.1)|.*[a-z]I[dD]")
#: These may also be measurements, so their values must all differ.
_UNIT = re.compile(
    r"(#|no|nr|index|idx|key|code|row|record|obs|observation|case|sample|subject|participant|"
    r"respondent|patient|person|student|user|customer|site|plot|station|gene|otu|cell)"
    r"[\W_]*(id|no|nr|num|number|names?)?\.?",
    re.IGNORECASE,
)


def distinct(names: Iterable[str]) -> pd.Index:
    """Repeats get "-1", "-2" and so on, as in scanpy."""
    names = list(names)
    taken, repeats, result = set(names), Counter[str](), []
    for name in names:
        own = name
        if name in repeats:
            while own in taken:
                repeats[name] += 1
                own = f"{name}-{repeats[name]}"
            taken.add(own)
        repeats[name] += 0
        result.append(own)
    return pd.Index(result)


def require(names: Iterable[Any], columns: pd.Index) -> None:
    if absent := [name for name in names if name not in columns]:
        raise InputError(f"There is no column {some(absent)}. The columns are {some(columns, 12)}.")


def identifiers(frame: pd.DataFrame, first: pd.Series, options: Options) -> list[str]:
    """The columns that identify rows, with the best label first. `first` is column 1 as typed."""
    if isinstance(options.label, str):
        require([options.label], frame.columns)
    elif options.label is False or frame.shape[1] == 1:
        return []
    # Only a column near an edge is judged by its values: a wide table has chance look-alikes.
    edges = {*frame.columns[:2], frame.columns[-1]}
    found = [
        name
        for name, column in frame.items()
        if name not in options.columns and _identifies(column, name in edges)
    ]
    leading = frame.columns[0]
    if isinstance(options.label, str):
        return [
            options.label,
            *(name for name in found if name != options.label and _is_id(frame[name])),
        ]
    if leading not in found and leading not in options.columns:
        if _is_padded(first):
            found.insert(0, leading)
        elif not found and not options.columns and leading not in options.drop:
            _question(frame[leading])
    # A name tells a reader more than a row number does.
    best = next((name for name in found if not _counts_rows(frame[name])), None)
    if best is None:
        if found and found[0] and not (_ID.fullmatch(found[0]) or _UNIT.fullmatch(found[0])):
            tell(
                f"Column {found[0]!r} counts up, so it labels the rows. To fit it, "
                "give label=False."
            )
        return found
    return [best, *(name for name in found if name != best and _is_id(frame[name]))]


def _identifies(column: pd.Series, at_edge: bool) -> bool:
    if _is_text(column):
        return _is_id(column) or column.nunique() > 0.8 * len(column)
    return _is_id(column) if at_edge else bool(_ID.fullmatch(str(column.name))) and _is_id(column)


def _is_id(column: pd.Series) -> bool:
    name = str(column.name)
    if not name:
        return True
    if _ID.fullmatch(name):
        return _is_text(column) or (_is_whole(column) and column.nunique() > 2)
    if _UNIT.fullmatch(name) and column.is_unique:
        return _is_text(column) or _is_whole(column)
    return _counts_rows(column)


def _is_text(column: pd.Series) -> bool:
    if column.dtype.kind in "fiub":
        return False
    return 2 * sum(isinstance(cell, str) for cell in column) > column.count()


def _is_whole(column: pd.Series) -> bool:
    return column.dtype.kind in "fiu" and column.notna().all() and column.eq(column.round()).all()


def _counts_rows(column: pd.Series) -> bool:
    return len(column) >= 4 and _is_whole(column) and bool(np.all(np.diff(column) == 1))


def _is_padded(typed: pd.Series) -> bool:
    """Whether it holds codes such as 007."""
    return typed.is_unique and any(re.fullmatch(r"0\d+", str(cell)) for cell in typed)


def _question(column: pd.Series) -> None:
    if len(column) < 8 or not _is_whole(column) or not column.is_unique:
        return
    choice = f"Give label={show(column.name)} if it names the rows, or label=False if it is data."
    if column.is_monotonic_increasing:
        raise InputError(f"Column {show(column.name)} rises in whole numbers, like an ID. {choice}")
    tell(
        f"Column {show(column.name)} was kept as data, but no value repeats, as in an ID. {choice}"
    )
