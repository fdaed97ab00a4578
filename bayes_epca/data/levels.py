"""The levels of ordinal and categorical columns, and their codes."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.data.table import Table, show, some
from bayes_epca.errors import InputError
from bayes_epca.wording import either, make_missing

MOST_LEVELS = {"ordinal": 101, "categorical": 500}
#: A run of this many unused whole numbers sets a code apart from an ordinal scale.
GAP = 3


def plain(values: Any) -> tuple[Any, ...]:
    """Python scalars, with whole floats as integers, so that levels print and save cleanly."""
    scalars = (value.item() if isinstance(value, np.generic) else value for value in values)
    return tuple(int(v) if isinstance(v, float) and v.is_integer() else v for v in scalars)


def _cells(table: Table, position: int) -> pd.Series:
    """A column as objects. Empty text is missing, as it is in a column of numbers."""
    cells = table.frame.iloc[:, position].astype(object)
    return cells.mask(cells.isin([""]))


def _ordinal_levels() -> str:
    return either("Ordinal(levels=[…])", "--levels A,B,C")


def checked(levels: Any, kind: str, column: Any) -> tuple[Any, ...]:
    levels = plain(levels)
    if len(set(levels)) < len(levels) or not 2 <= len(levels) <= MOST_LEVELS[kind]:
        raise InputError(
            f"Column {show(column)} has {len(levels)} level(s) ({some(levels)}), but the {kind} "
            f"family takes 2 to {MOST_LEVELS[kind]} different ones. State its levels, give it "
            "another family, or drop it."
        )
    return levels


def categorical_levels(table: Table, position: int) -> tuple[Any, ...]:
    column = table.frame.iloc[:, position]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return plain(column.cat.categories)
    seen = plain(_cells(table, position).dropna().unique())
    return tuple(sorted(seen, key=lambda value: (isinstance(value, str), value)))


def stated_order(table: Table, position: int) -> tuple[Any, ...] | None:
    """An ordered Categorical's levels. Other text has no order, and is refused."""
    column = table.frame.iloc[:, position]
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return plain(column.cat.categories)
    cells = _cells(table, position).dropna()
    if pd.to_numeric(cells, errors="coerce").isna().any():
        raise InputError(
            f"Column {show(column.name)} is ordinal text ({some(cells.unique())}), whose "
            f"order is unknown. Use {_ordinal_levels()} from lowest to highest"
            f"{either(', or an ordered pandas Categorical', '')}."
        )
    return None


def shared_scale(table: Table, positions: np.ndarray) -> tuple[int, ...]:
    """Every whole number from the least to the greatest in some numeric columns."""
    values = table.numbers(positions)
    used, counts = np.unique(values[~np.isnan(values)], return_counts=True)

    def refuse(value: float, problem: str, remedy: str) -> InputError:
        row, column = np.argwhere(values == value)[0]
        return InputError(
            f"The ordinal value {show(value)} at {table.cell(row, positions[column])} {problem}. "
            f"{remedy}, or state the scale with {_ordinal_levels()}."
        )

    if np.any(used % 1):
        raise refuse(used[used % 1 != 0][0], "is not a whole number", "Use the gaussian family")
    for index in np.flatnonzero(np.diff(used) > GAP):
        # The scale is the side with more values or, failing that, with more cells.
        below, above = ((len(side), side.sum()) for side in np.split(counts, [index + 1]))
        odd = used[index if below < above else index + 1]
        remedy = f"If it is a missing-value code, make it {make_missing()}"
        raise refuse(odd, "lies far from the others", remedy)
    low, high = (int(used[0]), int(used[-1])) if used.size else (0, 1)
    return tuple(range(low, max(high, low + 1) + 1))


def codes(table: Table, position: int, levels: tuple[Any, ...], remedy: str = "") -> np.ndarray:
    """Each cell's position among the levels, or NaN. `remedy` is for any other value."""
    cells = _cells(table, position)
    # Levels typed on a command line are text, and so are numbers in a column that holds text.
    lookup = {str(level): at for at, level in enumerate(levels)}
    lookup |= {level: at for at, level in enumerate(levels)}
    seen = cells.dropna().unique()
    found = {
        v: lookup.get(v, lookup.get(str(scalar)))
        for v, scalar in zip(seen, plain(seen), strict=True)
    }
    for value, at in found.items():
        if at is None:
            row = int((cells == value).to_numpy().argmax())
            stated = either("levels=[…]", "--levels")
            remedy = remedy or f"Make it {make_missing()}, or fit with {stated} that include it"
            raise InputError(
                f"The value {show(value)} at {table.cell(row, position)} is not one of its "
                f"column's levels ({some(levels, 12)}). {remedy}."
            )
    return cells.map(found).to_numpy(dtype=float, na_value=np.nan)
