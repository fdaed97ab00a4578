"""Covariates as a design matrix, remembered so that new rows are coded the same way."""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.data import levels
from bayes_epca.data.table import Table, from_polars, is_polars, matched, show, some
from bayes_epca.errors import InputError, ModelWarning
from bayes_epca.terms import Regressors
from bayes_epca.wording import either, routing

#: An integer covariate with at most this many values, each repeated, may be a set of codes.
MOST_CODES = 30
#: A numeric covariate is made orthogonal to the earlier ones if they, or a cubic in one of
#: them, explain this share of it.
COLLINEAR = 0.99
_DATES, _DURATIONS = ("date", "datetime", "datetime64", "period"), ("timedelta", "timedelta64")
_ISO_DATE = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?"
NEW_LEVEL = (
    "The fit knows no effect for it. Recode it as one of those, or fit again with some rows that "
    "have it. A group term in a formula, such as (1 | batch), can take new levels"
)


@dataclass(frozen=True)
class Design:
    """The constant, if any, then each covariate: a slope, or its levels against the first."""

    constant: bool
    terms: tuple[tuple[Any, tuple[Any, ...] | None], ...] = ()  # (name, levels)
    kept: tuple[str, ...] = ()  # the labels of the columns that were not redundant

    def matrix(self, covariates: Any, labels: pd.Index, named: bool, what: str) -> np.ndarray:
        if (covariates is None) != (not self.terms):
            names = some(name for name, _ in self.terms)
            had = f"{what} ({names}), so pass them.{routing()}" if self.terms else f"no {what}."
            raise InputError(f"The fit had {had}")
        ones = np.ones((len(labels), int(self.constant)))
        if covariates is None:
            return ones
        coded = self._code(covariate_table(covariates, labels, named, what), what)
        return np.hstack([ones, coded[list(self.kept)].to_numpy(dtype=float)])

    def spans(self) -> Iterator[tuple[str, tuple[Any, ...] | None, int]]:
        """Each covariate that was kept, with its levels and its number of columns."""
        kept = set(self.kept)
        for name, own in self.terms:
            labels = [str(name)] if own is None else [f"{name}={level}" for level in own]
            if width := len(kept.intersection(labels)):
                yield str(name), own, width

    def regressors(self, matrix: np.ndarray, weight: np.ndarray) -> Regressors:
        """The fit's own matrix, with the map to the standard design on which the priors act.

        There a covariate is centred and has unit variance, and a factor has orthonormal contrasts
        between its levels. So no origin, unit or reference level changes a prior.
        """
        share, start, widths = weight / weight.sum(), int(self.constant), []
        change = np.eye(matrix.shape[1])
        for _, own, width in self.spans():
            at = slice(start, start + width)
            if self.constant:
                change[0, at] = -share @ matrix[:, at]
            if own is None:
                change[:, start] = standard_slope(
                    matrix, change[:, : start + 1], share, self.constant
                )
            elif width < len(own):
                # The root of the inverse of I − 11ᵀ / levels, which takes out the levels' mean.
                stretch = (1 - width / len(own)) ** -0.5 - 1
                change[:, at] = change[:, at] @ (np.eye(width) + stretch / width)
            start += width
            widths.append(width)
        return Regressors(matrix, np.linalg.inv(change), self.constant, tuple(widths))

    def _code(self, table: Table, what: str) -> pd.DataFrame:
        absent = [name for name, _ in self.terms if name not in table.columns]
        if absent:
            raise InputError(f"{what} lacks {some(absent)}, which the fit had.")
        parts = []
        for name, own in self.terms:
            at = table.columns.get_loc(name)
            if own is None:
                parts.append(pd.DataFrame({str(name): quantity(table, at)}))
            else:
                codes = levels.codes(table, at, own, NEW_LEVEL).astype(int)
                coded = pd.Categorical.from_codes(codes, own)
                parts.append(pd.get_dummies(coded, str(name), "=", drop_first=self.constant))
        return pd.concat(parts, axis=1)


def standard_slope(
    matrix: np.ndarray, change: np.ndarray, share: np.ndarray, centred: bool
) -> np.ndarray:
    """The combination of the matrix's columns that is the last of `change`, made standard."""
    standard, root = matrix @ change, np.sqrt(share)
    values, earlier = root * standard[:, -1], standard[:, :-1]

    def regressed(columns: np.ndarray) -> tuple[np.ndarray, float]:
        coef = np.linalg.lstsq(root[:, None] * columns, values)[0]
        return coef, float(np.linalg.norm(values - root * (columns @ coef)))

    # A square is its year again. Shrinking both would credit their curve to neither, and by an
    # amount that depends on the year's origin.
    powers = (np.vander(x, 4) for x in earlier.T if len(np.unique(x)) > 2)
    least = min(regressed(x)[1] for x in itertools.chain([earlier], powers))
    if least**2 < (1 - COLLINEAR) * (values @ values):
        coef, left = regressed(earlier)
        return (change[:, -1] - change[:, :-1] @ coef) / left
    distinct = np.unique(standard[share > 0, -1])
    if centred and len(distinct) == 2:
        return change[:, -1] * np.sqrt(2) / np.ptp(distinct)  # as a factor with two levels
    return change[:, -1] / np.linalg.norm(values)


def infer_design(
    covariates: Any, labels: pd.Index, named: bool, what: str, constant: bool, weight: np.ndarray
) -> Design:
    if covariates is None:
        return Design(constant)
    table = covariate_table(covariates, labels, named, what)
    terms = tuple((name, _levels(table, at, what)) for at, name in enumerate(table.columns))
    kept = independent(Design(constant, terms)._code(table, what), constant, weight, what)
    return Design(constant, terms, kept)


def independent(
    coded: pd.DataFrame, constant: bool, weight: np.ndarray, what: str
) -> tuple[str, ...]:
    """The labels of the columns that the earlier ones do not already span."""
    root = np.sqrt(weight)
    basis, kept = root[:, None][:, : int(constant)] / np.linalg.norm(root), []
    for name, column in coded.items():
        rest = whole = root * column.to_numpy(dtype=float)
        for _ in range(2):
            rest = rest - basis @ (basis.T @ rest)
        if np.linalg.norm(rest) > 1e-9 * np.linalg.norm(whole):
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
            kept.append(str(name))
    if dropped := [name for name in coded.columns if name not in kept]:
        message = f"Dropped from {what}, being redundant: {some(dropped)}."
        warnings.warn(message, ModelWarning, stacklevel=2)
    return tuple(kept)


def covariate_table(
    covariates: Any, labels: pd.Index, named: bool, what: str, used: list[Any] | None = None
) -> Table:
    """The covariates in the table's order. If only some are `used`, the others may be anything."""
    covariates = from_polars(covariates) if is_polars(covariates) else covariates
    frame = pd.DataFrame(matched(covariates, labels, named, what)).infer_objects()
    if frame.columns.equals(pd.RangeIndex(frame.shape[1])):
        frame = frame.add_prefix("x")
    if len(frame) != len(labels) or not frame.shape[1] or not frame.columns.is_unique:
        raise InputError(
            f"{what} has shape {frame.shape}. It needs {len(labels)} rows, to match the table, and "
            "at least one column, each with its own name."
        )
    if used is not None:
        frame = frame.rename(columns=str)
        if absent := [name for name in used if name not in frame.columns]:
            raise InputError(
                f"The model names {some(absent)}, but {what} has no such column. It has: "
                f"{some(frame.columns, 12)}. In a formula, put a name with spaces in `backticks`."
            )
        frame = frame[used]
    table = Table(frame.set_axis(labels), named, True)
    if frame.isna().any(axis=None):
        cell = table.cell(*np.argwhere(frame.isna().to_numpy())[0])
        raise InputError(f"{what} is missing at {cell}. Fill it in, or drop that line from both.")
    return table


def _levels(table: Table, position: int, what: str) -> tuple[Any, ...] | None:
    """A factor's levels, or None for a quantity."""
    column = table.frame.iloc[:, position]
    if looks_like_codes(column):
        remedy = either(
            "Convert it with .astype('category') for codes, such as batches, or with "
            ".astype(float) for a slope",
            "In the file, write codes as text (b1), and quantities with a decimal point (1.0)",
        )
        raise InputError(
            f"{what} column {show(column.name)} holds integers ({some(sorted(column.unique()))}), "
            f"which could be codes or a quantity. {remedy}."
        )
    return factor_levels(table, position)


def _has_few_values(column: pd.Series) -> bool:
    return column.nunique() <= min(MOST_CODES, len(column) / 2)


def looks_like_codes(column: pd.Series) -> bool:
    return column.dtype.kind in "iu" and _has_few_values(column) and column.nunique() > 2


def factor_levels(table: Table, position: int) -> tuple[Any, ...] | None:
    """As `_levels`, with whole numbers taken as a quantity."""
    column = table.frame.iloc[:, position]
    kind, few = pd.api.types.infer_dtype(column), _has_few_values(column)
    # As text, a few dates that repeat name batches.
    dated = kind == "string" and not few and column.str.fullmatch(_ISO_DATE).all()
    if column.dtype.kind in "fiub" or kind in ("decimal", *_DATES, *_DURATIONS) or dated:
        return None
    return used_levels(table, position)


def used_levels(table: Table, position: int) -> tuple[Any, ...]:
    every = levels.categorical_levels(table, position)
    return tuple(every[at] for at in np.unique(levels.codes(table, position, every)).astype(int))


def quantity(table: Table, position: int) -> np.ndarray:
    """A covariate as numbers. Times are in days, and dates count from 1970."""
    column, day = table.frame.iloc[:, position], pd.Timedelta(days=1)
    kind = pd.api.types.infer_dtype(column)
    if kind in _DURATIONS:
        return (pd.to_timedelta(column) / day).to_numpy(float)
    if kind in _DATES or (kind == "string" and column.str.fullmatch(_ISO_DATE).all()):
        column = pd.PeriodIndex(column).to_timestamp() if kind == "period" else column
        dates = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
        if dates.notna().all():
            return np.asarray((dates - pd.Timestamp(0, tz="UTC")) / day, dtype=float)
    return table.numbers(np.array([position]))[:, 0]
