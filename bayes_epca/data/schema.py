"""Which family each column has, and how its cells become the model's columns.

A categorical column becomes one model column for each level. Every other stays one column.
"""

import dataclasses
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca import families
from bayes_epca.data import levels
from bayes_epca.data.table import Table, matched, show, some
from bayes_epca.errors import InputError
from bayes_epca.families import Likelihood
from bayes_epca.families.moments import column_means, column_variances
from bayes_epca.wording import either, make_missing, option


@dataclass(frozen=True)
class Group:
    """The table's columns that form one block of the model."""

    family: Likelihood
    sources: np.ndarray  # positions in the table
    levels: tuple[tuple[Any, ...], ...] = ()  # for each source, if the family has levels


@dataclass(frozen=True)
class Schema:
    columns: pd.Index
    named: bool
    groups: tuple[Group, ...]
    #: For each model column, x = shift + scale · (the value that is modelled).
    shift: np.ndarray
    scale: np.ndarray

    @property
    def source(self) -> np.ndarray:
        """For each model column, the table column that it comes from."""
        widths = np.ones(len(self.columns), dtype=int)
        for group in self.groups:
            if group.family.one_hot:
                widths[group.sources] = group.family.width
        return np.repeat(np.arange(len(widths)), widths)

    def positions(self, group: Group) -> np.ndarray:
        """A group's model columns."""
        return np.flatnonzero(np.isin(self.source, group.sources))

    @property
    def labels(self) -> pd.Index:
        """The model columns' labels: `column=level` for a categorical column."""
        expanded = {
            source: [f"{self.columns[source]}={level}" for level in own]
            for group in self.groups
            if group.family.one_hot
            for source, own in zip(group.sources, group.levels, strict=True)
        }
        if not expanded:
            return self.columns
        return pd.Index(
            [x for j, name in enumerate(self.columns) for x in expanded.get(j, [str(name)])]
        )

    def conform(self, table: Table, estimator: str) -> Table:
        """New rows with their columns in the fitted order."""
        if self.named and table.named_columns and not table.columns.equals(self.columns):
            absent = self.columns.difference(table.columns)
            extra = table.columns.difference(self.columns)
            if (
                len(absent)
                or len(extra)
                or not (table.columns.is_unique and self.columns.is_unique)
            ):
                raise InputError(
                    "The feature names should match those that were passed during fit. "
                    f"Missing: {some(absent) or 'none'}. Unseen: {some(extra) or 'none'}. "
                    f"Add a missing column {either('as NaN', 'empty')}, and drop an unseen one."
                )
            return table.reordered(self.columns)
        if len(table.columns) != len(self.columns):
            raise InputError(
                f"X has {len(table.columns)} features, but {estimator} is expecting "
                f"{len(self.columns)} features as input."
            )
        return table

    def encode(self, table: Table, group: Group) -> np.ndarray:
        """A group's cells as the model's columns, with NaN for a missing cell."""
        if group.levels:
            pairs = zip(group.sources, group.levels, strict=True)
            x = np.column_stack([levels.codes(table, *pair) for pair in pairs])
            if group.family.one_hot:
                chosen = x[:, :, None] == np.arange(group.family.width)
                return np.where(np.isnan(x)[:, :, None], np.nan, chosen).reshape(len(x), -1)
            return x
        x = table.numbers(group.sources)
        at = self.positions(group)
        changed = self.shift[at].any() or np.any(self.scale[at] != 1)
        return (x - self.shift[at]) / self.scale[at] if changed else x

    def expected(
        self, group: Group, family: Likelihood, eta: np.ndarray, at: Any = None
    ) -> np.ndarray:
        """The cells' means at (…, m) predictors, in the table's own units."""
        if family.ordered and not any(isinstance(x, str) for x in group.levels[0]):
            values = np.array(group.levels[0], dtype=float)
            if np.any(np.diff(values, 2)):
                return family.mean_of(values, eta)
        return self.means(group, eta if family.quadratic else family.mean(eta), at)

    def means(self, group: Group, modelled: np.ndarray, at: Any = None) -> np.ndarray:
        """Convert modelled values to the table's own units. `at` may give their columns."""
        if group.family.ordered:
            own = group.levels[0]
            if any(isinstance(level, str) for level in own):
                return modelled
            return np.interp(modelled, np.arange(len(own)), np.array(own, dtype=float))
        at = self.positions(group) if at is None else at
        changed = self.shift[at].any() or np.any(self.scale[at] != 1)
        return self.shift[at] + self.scale[at] * modelled if changed else modelled


def check_support(table: Table, group: Group, family: Likelihood, x: np.ndarray) -> None:
    if family.quadratic and family.location_scale:
        return  # the table has already refused infinities
    outside = ~family.admits(x)
    if not outside.any() or not (outside := outside & ~np.isnan(x)).any():
        return
    row, column = np.argwhere(outside)[0]
    count = int(outside.sum())
    others = f" (and {count - 1} more)" if count > 1 else ""
    remedy = f"use a family that fits the column: {suggest(x[:, column])}"
    sums = x.sum(axis=1)[~np.isnan(x).any(axis=1)]
    shares = len(sums) > 1 and any(np.allclose(sums, whole, rtol=0.02) for whole in (1, 100))
    if shares and x.shape[1] > 1 and np.nanmin(x) >= 0:
        worth = either("Multinomial(total=…)", "--family multinomial --total N")
        remedy = (
            f"since each row is a composition that adds up to {sums[0]:.0f}, use the multinomial "
            f"family and say how many counts a row is worth: {worth}"
        )
    raise InputError(
        f"The value {show(x[row, column])} at {table.cell(row, group.sources[column])}{others} is "
        f"outside the {family.name} family, which takes {family.support}. Correct it, make it "
        f"{make_missing()} if it marks a missing cell, or {remedy}."
    )


def suggest(values: np.ndarray) -> str:
    """The families whose support holds all the values."""
    values = values[~np.isnan(values)]
    low, high, whole = values.min(), values.max(), not np.any(values % 1)
    if whole and low >= 0:
        return "bernoulli" if high <= 1 else "poisson or negative_binomial (ordinal for ratings)"
    if low >= 0 and high <= 1:
        return "beta" if low > 0 and high < 1 else "continuous_bernoulli"
    return "gamma or gaussian" if low > 0 else "gaussian"


def infer_schema(
    table: Table, family: Any, standardize: bool, centre: bool, weight: np.ndarray
) -> Schema:
    """`weight` is (n, d) for the table's cells. `centre` lets standardising move the origin."""
    mixed = isinstance(family, Mapping)
    groups = tuple(
        group
        for member, sources in _assign(table, family)
        for group in _split_by_levels(table, _by_label(table, member, sources), sources)
    )
    schema = Schema(table.columns, table.named_columns, groups, np.zeros(0), np.ones(0))
    shift, scale = np.zeros(len(schema.source)), np.ones(len(schema.source))
    if standardize and not any(group.family.location_scale for group in groups):
        raise InputError(
            f"{option('standardize')} applies to Gaussian columns, and there are none. Leave it "
            "out."
        )
    bound = []
    for group in groups:
        x = np.zeros((1, len(group.sources))) if group.levels else table.outline(group.sources)
        member = group.family.bind(x)
        at = schema.positions(group)
        if member.location_scale and (standardize or mixed):
            mean, scale[at] = _moments(*table.moments(group.sources, weight))
            shift[at] = mean * centre
        # A scale that is given is in the table's units, unless standardising was asked for.
        member = member.standardised(scale[at] if mixed and not standardize else 1.0, mixed)
        bound.append(dataclasses.replace(group, family=member))
    return dataclasses.replace(schema, groups=tuple(bound), shift=shift, scale=scale)


def _moments(x: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and sample standard deviations. A constant column keeps its units."""
    mean, count = column_means(x, weight), weight.sum(axis=0)
    spread = np.sqrt(column_variances(x, weight) * count / np.where(count > 1, count - 1, 1))
    return mean, np.where(spread > 1e-14 * np.abs(mean), spread, 1.0)


def _assign(table: Table, family: Any) -> list[tuple[Likelihood, np.ndarray]]:
    if not isinstance(family, Mapping):
        return [(families.resolve(family), np.arange(len(table.columns)))]
    unknown = [name for name in family if name not in table.columns]
    absent = [name for name in table.columns if name not in family]
    if unknown or absent:
        raise InputError(
            f"The family mapping must name each column. It lacks: {some(absent) or 'none'}. "
            f"Not in the table: {some(unknown) or 'none'}."
        )
    found: dict[Any, tuple[Likelihood, list[int]]] = {}
    for position, name in enumerate(table.columns):
        member = families.resolve(family[name])
        if np.shape(member.trials) == (len(table.rows),):
            member = member.replace(trials=pd.DataFrame(member.trials))
        plain = all(isinstance(value, Hashable) for value in vars(member).values())
        # Columns share a composition only if they share its object or its name.
        own = (member.compositional and member is family[name]) or not plain
        found.setdefault(id(family[name]) if own else member, (member, []))[1].append(position)
    return [(member, np.array(positions)) for member, positions in found.values()]


def _by_label(table: Table, family: Likelihood, sources: np.ndarray) -> Likelihood:
    """The family with its pandas parameters in the order of the table's rows and columns."""
    columns = table.columns[sources], table.named_columns
    for name, value in vars(family).items():
        if isinstance(value, pd.DataFrame) and name == "trials":
            value = matched(value, table.rows, table.named_rows, name)
            value = matched(value, *columns, name, axis=1) if value.shape[1] > 1 else value
        elif isinstance(value, pd.Series | pd.DataFrame):
            value = matched(value, *columns, name)
        else:
            continue
        family = family.replace(**{name: value})
    return family


def _split_by_levels(table: Table, family: Likelihood, sources: np.ndarray) -> list[Group]:
    """Ordinal columns share a block if they share a scale, and categorical ones a width."""
    if not family.ordered and not family.one_hot:
        return [Group(family, sources)]
    find = levels.stated_order if family.ordered else levels.categorical_levels
    values = table.distinct(sources) if family.levels is None else table
    own = [find(values, j) if family.levels is None else family.levels for j in sources]
    unstated = sources[[found is None for found in own]]
    scale = (
        levels.shared_scale(table.rows_with_each_value(unstated), unstated) if unstated.size else ()
    )
    blocks: dict[Any, dict[int, tuple[Any, ...]]] = {}
    for source, found in zip(sources, own, strict=True):
        found = levels.checked(
            scale if found is None else found, family.name, table.columns[source]
        )
        blocks.setdefault(found if family.ordered else len(found), {})[source] = found
    return [
        Group(family.replace(levels=lists[0]), np.array(list(block)), lists)
        for block in blocks.values()
        if (lists := tuple(block.values()))
    ]
