"""Tables in long form: one line for each cell, which names its row and its column."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from bayes_epca.data.matrix import Matrix
from bayes_epca.data.table import show, some
from bayes_epca.errors import InputError
from bayes_epca.io import cells, labels, limits
from bayes_epca.io.options import Options, tell
from bayes_epca.io.source import Source, require
from bayes_epca.wording import either, option

#: Long form is looked for among at most this many fields, in this many of the first lines.
MOST_FIELDS, SAMPLE = 12, 20_000
#: Two fields are a grid if no pair of their values repeats, where chance would give this many.
CHANCE_REPEATS = 12


def widened(frame: pd.DataFrame, as_typed: pd.DataFrame, kind: str, options: Options) -> Source:
    """Rows and columns come in the order in which the file first names them."""
    fields = [*options.row_field, *options.column_field, options.value_field]
    if not (options.row_field and options.column_field and options.value_field):
        raise InputError(
            f"Long form needs all of {option('row_field')}, {option('column_field')} and "
            f"{option('value_field')}. The fields are {some(frame.columns, 12)}."
        )
    require(fields, frame.columns)
    if len(set(fields)) < len(fields):
        raise InputError(f"The fields {some(fields)} must differ from each other.")
    sides = [_keys(as_typed, names) for names in (options.row_field, options.column_field)]
    (i, rows), (j, columns) = sides[::-1] if options.transpose else sides
    if options.absent:
        # New rows may have no line for one of a fit's columns.
        columns = columns.append(pd.Index(options.columns).difference(columns, sort=False))
    shape, values = (len(rows), len(columns)), _decoded(frame[options.value_field], options.codes)
    if (again := pd.Index(i * len(columns) + j).duplicated()).any():
        at = again.argmax()
        raise InputError(
            f"Row {rows[i[at]]!r} and column {columns[j[at]]!r} have more than one line. If "
            f"another field tells them apart, add it to {option('row_field')} or "
            f"{option('column_field')}. Otherwise merge the lines first."
        )
    gaps = len(rows) * len(columns) - len(frame)
    if options.absent not in ("zero", "missing") and (gaps or options.absent):
        raise InputError(
            f"{gaps:,} of the {shape[0]:,} × {shape[1]:,} cells have no line. Say what they are: "
            f"{option('absent', 'zero')}, as for species that were not found, or "
            f"{option('absent', 'missing')}, as for votes that were not cast."
        )
    table = _placed(values, (i, j), rows, columns, options.absent == "zero")
    about = frame.drop(columns=fields).groupby(i)
    # A field that never changes within a row describes the row, as a party does a legislator.
    annotations = about.first().loc[:, about.nunique().max() <= 1].set_axis(rows)
    source = Source(table, f"{kind} in long form", annotations=annotations)
    return source.selected(options.columns, options.drop)


def _keys(as_typed: pd.DataFrame, names: Sequence[str]) -> tuple[np.ndarray, pd.Index]:
    """Each line's position, and the labels. Several fields are joined with underscores."""
    parts = pd.DataFrame({name: cells.spelled(as_typed[name]) for name in names})
    if (blank := parts.eq("").to_numpy() | as_typed[list(names)].isna().to_numpy()).any():
        line, field = np.argwhere(blank)[0]
        raise InputError(f"Record {line + 1} has no {names[field]!r}. Fill it in, or delete it.")
    positions, keys = pd.MultiIndex.from_frame(parts).factorize()
    return positions, labels.distinct(map("_".join, keys)).rename("_".join(names))


def _decoded(column: pd.Series, codes: Mapping[Any, Any] | None) -> pd.Series:
    if not codes:
        return column

    def key(code: Any) -> Any:
        value = cells.rough_value(str(code))
        return str(code) if np.isnan(value) else value

    known, found = {key(code): value for code, value in codes.items()}, column.dropna().unique()
    if unknown := [code for code in found if key(code) not in known]:
        raise InputError(
            f"{option('codes')} has no value for {some(unknown, 12)} in {show(column.name)}. Give "
            f"each code one, or {either('None', 'NA')} if it marks a missing cell."
        )
    decoded = {code: np.nan if known[key(code)] is None else known[key(code)] for code in found}
    return column.astype(object).map(decoded).infer_objects()


def _placed(
    values: pd.Series, at: tuple[Any, Any], rows: pd.Index, columns: pd.Index, zero: bool
) -> pd.DataFrame | Matrix:
    shape, numeric = (len(rows), len(columns)), values.dtype.kind in "fiub"
    limits.check_shape(shape, len(values) if numeric and zero else None)
    given = values.to_numpy(float if numeric else object, na_value=np.nan)
    if numeric and zero:
        return Matrix(scipy.sparse.csr_array((given, at), shape), rows, columns)
    table = np.full(shape, 0.0 if zero else np.nan, given.dtype)
    table[at] = given
    return pd.DataFrame(table, rows, columns, copy=False).infer_objects()


def question(frame: pd.DataFrame) -> None:
    """Refuse, or point out, a file that would be fitted as wide although it looks long."""
    if not 3 <= frame.shape[1] <= MOST_FIELDS:
        return
    head = frame.head(SAMPLE)
    shares = {name: column.value_counts(normalize=True) for name, column in head.items()}
    # The chance that two lines share a field's value. Names of rows and columns are not fractions.
    alike = {name: (x**2).sum() for name, x in shares.items() if len(x) > 1}
    keys = [name for name in alike if head[name].dtype.kind != "f" and len(shares[name]) > 2]
    for pair in itertools.combinations(keys, 2):
        chance = len(head) ** 2 / 2 * alike[pair[0]] * alike[pair[1]]
        if chance < CHANCE_REPEATS or head.duplicated(list(pair)).any():
            continue
        rest = [x for x in alike if x not in pair and not _follows(head, x, pair)]
        if not 1 <= len(rest) <= 2:
            continue
        message = (
            f"This looks like long form, with one line for each {pair[0]!r} and {pair[1]!r}. To "
            f"read it so, give {option('row_field', pair[0])}, {option('column_field', pair[1])} "
            f"(or the other way round) and {option('value_field', rest[0])}, with "
            f"{option('absent', ...)} and {option('codes', ...)} if need be. To fit its lines as "
            f"rows, give {option('label', False)}."
        )
        if len(rest) == 1:
            raise InputError(message)
        tell(message)
        return


def _follows(frame: pd.DataFrame, name: str, keys: Sequence[str]) -> bool:
    return any(frame.groupby(key, observed=True)[name].nunique().max() <= 1 for key in keys)
