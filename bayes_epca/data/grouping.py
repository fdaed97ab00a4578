"""The group terms of a formula, such as `(1 + time | site)`, as level numbers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.data import levels
from bayes_epca.data.design import covariate_table
from bayes_epca.data.formula.parsing import GroupTerm
from bayes_epca.data.formula.terms import FormulaDesign
from bayes_epca.data.table import Table
from bayes_epca.errors import InputError
from bayes_epca.groups import Groups


@dataclass(frozen=True)
class Grouping:
    """One intercept or one slope for each level."""

    by: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    #: For a slope: its design and its label there, and the covariate's mean and spread.
    design: FormulaDesign | None = None
    slope: str = "1"
    centre: float = 0.0
    scale: float = 1.0

    @property
    def name(self) -> str:
        return f"{self.slope} | {':'.join(self.by)}"

    @property
    def columns(self) -> list[str]:
        return [*self.by, *(self.design.columns if self.design else ())]

    def values(self, table: Table) -> np.ndarray:
        if self.design is None:
            return np.ones(len(table.rows))
        column = self.design.of_table(table)[:, 1 + self.design.kept.index(self.slope)]
        return (column - self.centre) / self.scale


def _keys(table: Table, by: tuple[str, ...]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Each row's code, and the levels as text, so that 1, 1.0 and "1" are one level."""
    columns = [pd.factorize(table.frame[name], sort=True) for name in by]
    used, codes = np.unique([own for own, _ in columns], axis=1, return_inverse=True)
    names = [np.array(list(map(str, levels.plain(found))), dtype=object) for _, found in columns]
    keys = list(zip(*(own[at] for own, at in zip(names, used, strict=True)), strict=True))
    numbers = {key: at for at, key in enumerate(dict.fromkeys(keys))}
    return np.array([numbers[key] for key in keys])[codes.ravel()], list(numbers)


def group_codes(labels: Any, table: Table, what: str) -> np.ndarray:
    """A number for each row's group, from a label for each row, or from several columns of them."""
    read = covariate_table(labels, table.rows, table.named_rows, what)
    return _keys(read, tuple(read.columns))[0]


def infer_groupings(
    terms: Iterable[GroupTerm], table: Table, what: str, weight: np.ndarray
) -> tuple[Grouping, ...]:
    """The terms' groupings, from the fewest levels to the most."""
    found = []
    for term in terms:
        plain = Grouping(term.by, tuple(_keys(table, term.by)[1]))
        if len(plain.levels) < 2:
            raise InputError(
                f"{what} groups the rows by {':'.join(term.by)}, which is {plain.levels[0][0]!r} "
                "in every row. Leave that term out."
            )
        found += [plain] * term.intercept
        design = FormulaDesign.of(term.slopes, table, what, True, weight)
        for label, column in zip(design.kept, design.of_table(table).T[1:], strict=True):
            centre = np.average(column, weights=weight)
            scale = np.sqrt(np.average((column - centre) ** 2, weights=weight))
            found.append(Grouping(plain.by, plain.levels, design, label, centre, scale))
    return tuple(sorted({x.name: x for x in found}.values(), key=lambda x: len(x.levels)))


def as_groups(groupings: tuple[Grouping, ...], table: Table, new: bool = False) -> Groups | None:
    """The rows' design. For `new` rows it has only their own levels, each with its origin."""
    if not groupings:
        return None
    keys = [_keys(table, grouping.by) for grouping in groupings]
    groups = Groups.of([codes for codes, _ in keys], [x.values(table) for x in groupings])
    if not new:
        return groups
    every = [(x.name, level) for x in groupings for level in x.levels]
    numbers = {key: at for at, key in enumerate(every)}
    own = [
        (x.name, level) for x, (_, found) in zip(groupings, keys, strict=True) for level in found
    ]
    return groups.replace(origin=np.array([numbers.get(key, -1) for key in own]))
