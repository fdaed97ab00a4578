"""Tell the columns that identify rows from the columns that measure them."""

import numbers
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bayes_epca.data.table import show
from bayes_epca.errors import InputError
from bayes_epca.io.options import Options, tell
from bayes_epca.wording import option

#: These names mark an identifier even when its values repeat.
_ID = re.compile(r"(?i:(.*[\W_])?id|id[\W_].*|unnamed: 0(\.\d+)?|\.\.\.1)|.*[a-z]I[dD]")
#: These may also be measurements, so their values must all differ.
_UNIT = re.compile(
    r"(#|no|nr|index|idx|key|code|row|record|obs|observation|case|sample|subject|participant|"
    r"respondent|patient|person|student|user|customer|site|plot|station|gene|otu|cell|year)"
    r"[\W_]*(id|no|nr|num|number|names?)?\.?",
    re.IGNORECASE,
)
#: A number with a sign or a unit: <5, $12, 12%, 12 kg, 1.5kg. Not 12A, which is a name.
_AMOUNT = re.compile(
    r"[<>≤≥~$€£¥] ?-?\d.*|-?\d[\d.,]*( ?[%‰°$€£¥].?| [^\W\d][\w/]{0,4})?|-?\d*[.,]\d+\D*"
)
#: Fewer whole numbers than this can all differ by chance.
FEWEST_NUMBERS = 8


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


def identifiers(
    frame: pd.DataFrame, as_typed: pd.DataFrame, index: Sequence[str], options: Options
) -> list[str]:
    """The columns, besides those of a known `index`, that identify rows. The best label is first.

    A column of numbers is judged by its values only before the first column of data.
    """
    found, leading = list[str](), True
    if frame.shape[1] == 1:
        return found
    for name, column in frame.items():
        if name in index:
            continue
        if name in options.columns:
            leading = False
        elif (
            _is_id(column, leading)
            or (leading and _is_padded(as_typed[name]))
            or (not index and all(_counts_rows(frame[x]) for x in found) and _is_names(column))
        ):
            found.append(name)
        else:
            if leading and not (found or index or options.columns or name in options.drop):
                _question(column)
            leading = leading and name in options.drop
    last = frame.iloc[:, -1]
    if last.name not in (*found, *index, *options.columns, *options.drop) and _counts_rows(last):
        tell(
            f"Column {show(last.name)} was kept as data, but it counts the rows. To leave it out, "
            f"give {option('drop', last.name)}."
        )
    # A name tells a reader more than a row number does.
    found.sort(key=lambda name: _counts_rows(frame[name]))
    if found[:1] and not index and _counts_rows(frame[found[0]]) and not _is_named(found[0]):
        tell(
            f"Column {found[0]!r} counts up, so it labels the rows. To fit it, give "
            f"{option('label', False)}."
        )
    return found


def _is_named(name: str) -> bool:
    return not name or bool(_ID.fullmatch(name) or _UNIT.fullmatch(name))


def _is_id(column: pd.Series, leading: bool) -> bool:
    name = str(column.name)
    if not name:
        return True
    if _ID.fullmatch(name):
        return _is_text(column) or (_is_whole(column) and column.nunique() > 2)
    if _UNIT.fullmatch(name) and column.is_unique:
        return _is_text(column) or (leading and _is_whole(column))
    return leading and _counts_rows(column)


def _is_text(column: pd.Series) -> bool:
    if column.dtype.kind in "fiub":
        return False
    words = sum(not isinstance(cell, numbers.Number) for cell in column.dropna())
    return 2 * words > column.count()


def _is_names(column: pd.Series) -> bool:
    """Text that hardly repeats, which no family could fit, and that is not amounts."""
    if not _is_text(column) or column.nunique() <= 0.8 * len(column):
        return False
    head = column.dropna().head(200)
    return 2 * sum(bool(_AMOUNT.fullmatch(str(cell))) for cell in head) <= len(head)


def _is_whole(column: pd.Series) -> bool:
    return column.dtype.kind in "fiu" and column.notna().all() and column.eq(column.round()).all()


def _counts_rows(column: pd.Series) -> bool:
    if len(column) < 4 or column.dtype.kind not in "iu" or column.iloc[0] not in (0, 1):
        return False
    return bool(np.all(np.diff(column) == 1))


def _is_padded(typed: pd.Series) -> bool:
    """Whether it holds codes such as 007."""
    return typed.is_unique and any(re.fullmatch(r"0\d+", str(cell)) for cell in typed)


def _question(column: pd.Series) -> None:
    if len(column) < FEWEST_NUMBERS or not _is_whole(column) or not column.is_unique:
        return
    name = show(column.name)
    choice = (
        f"Give {option('label', column.name)} if it names the rows, or {option('label', False)} if "
        "it is data."
    )
    if column.is_monotonic_increasing:
        raise InputError(f"Column {name} rises in whole numbers, like an ID. {choice}")
    tell(f"Column {name} was kept as data, but no value repeats, as in an ID. {choice}")
