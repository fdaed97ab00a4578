"""From the model's cells back to the user's table."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.core import Problem
from bayes_epca.data.encoding import densified
from bayes_epca.data.schema import Group, Schema
from bayes_epca.data.table import Table
from bayes_epca.results.result import Result


def _as_columns(group: Group, values: np.ndarray) -> list[Any]:
    """A group's (n, m) values in the table's units as its columns. Text takes the nearest level."""
    if group.family.one_hot:
        values = values.reshape(len(values), len(group.sources), -1)
        values = np.where(np.isnan(values[:, :, 0]), np.nan, values.argmax(axis=2))
    elif not any(isinstance(level, str) for own in group.levels for level in own):
        return list(values.T)
    codes = np.nan_to_num(np.round(values), nan=-1).astype(int)
    return [
        pd.Series([*own, np.nan], dtype=object).take(column).infer_objects().to_numpy()
        for column, own in zip(codes.T, group.levels, strict=True)
    ]


def to_frame(schema: Schema, values: np.ndarray, rows: pd.Index) -> pd.DataFrame:
    """Turn values for the model's columns into a table with the user's columns."""
    if not any(group.levels for group in schema.groups):
        return pd.DataFrame(values, rows, schema.columns, copy=False)
    columns = {
        source: column
        for group in schema.groups
        for source, column in zip(
            group.sources, _as_columns(group, values[:, schema.positions(group)]), strict=True
        )
    }
    frame = pd.DataFrame(dict(sorted(columns.items())))
    return frame.set_axis(rows).set_axis(schema.columns, axis=1)


def observed(schema: Schema, problem: Problem) -> np.ndarray:
    """The cells in the table's units, with NaN where they are missing or have weight 0."""
    problem = densified(problem, "The training table", "Pass some of its rows as X")
    parts = [
        schema.means(group, np.where(block.weigh(1.0) > 0, block.x, np.nan))
        for group, block in zip(schema.groups, problem.blocks, strict=True)
    ]
    return problem.join_blocks(parts, axis=1)


def training_table(result: Result) -> Table:
    """The table that was fitted, rebuilt from the problem."""
    values = observed(result.schema, result.problem)
    for block, sums in zip(result.problem.blocks, result.encoding.row_sums, strict=True):
        if sums is not None:
            values[:, block.columns] *= sums / block.family.limits()[1]
    return Table(to_frame(result.schema, values, result.encoding.rows), True, result.schema.named)


def fill(schema: Schema, problem: Problem, table: Table, guesses: np.ndarray) -> Any:
    """The table with its missing cells taken from (n, d) guesses."""
    for group, block in zip(schema.groups, problem.blocks, strict=True):
        if block.family.compositional:
            # Guesses are shares, so put them on the scale of the cells that the row has.
            given, shares = table.numbers(group.sources), guesses[:, block.columns]
            seen = np.sum(shares * ~np.isnan(given), axis=1, keepdims=True)
            total = np.nansum(given, axis=1, keepdims=True)
            scale = np.divide(total, seen, out=np.ones_like(seen), where=seen > 0)
            guesses[:, block.columns] *= scale
    frame = to_frame(schema, guesses, table.rows)
    if any(group.levels for group in schema.groups):
        known = table.frame.astype(object).to_numpy()
        values = np.where(pd.isna(known), frame.astype(object).to_numpy(), known)
    else:
        known = table.numbers(np.arange(len(table.columns)))
        values = np.where(np.isnan(known), guesses, known)
    result = pd.DataFrame(values, table.rows, table.columns).infer_objects()
    return result if table.named_columns else result.to_numpy()
