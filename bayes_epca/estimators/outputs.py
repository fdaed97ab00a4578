"""From the model's cells back to the user's table."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.core.problem import Problem
from bayes_epca.data.encoding import Encoding, densified
from bayes_epca.data.schema import Group, Schema
from bayes_epca.data.table import Table, check_dense
from bayes_epca.errors import InputError
from bayes_epca.families import Categorical, Multinomial
from bayes_epca.inference import cells
from bayes_epca.inference.draws import Draws
from bayes_epca.priors.levels import Learned


def positions(size: int, chosen: Any, what: str) -> np.ndarray:
    """From None, a slice, a mask or positions."""
    try:
        return np.atleast_1d(np.arange(size)[slice(None) if chosen is None else chosen])
    except IndexError as error:
        raise InputError(
            f"{what} must be positions below {size:,}, a slice or a mask. Labels become positions "
            f"with {what[:-1]}_labels_.get_indexer(labels)."
        ) from error


def select_rows(problem: Problem, draws: Draws, rows: Any) -> tuple[Problem, Draws]:
    index = positions(problem.shape[0], rows, "rows")
    check_dense((len(index), problem.shape[1]), "The request", "Choose fewer with rows=…")
    if rows is None:
        return problem, draws
    part = problem.map_rows(lambda array: array[index])
    return part, draws.with_factors(draws.factors.rows(index))


def reduce_cells(
    schema: Schema,
    problem: Problem,
    draws: Draws,
    kind: str,
    reduce: Callable[[np.ndarray], np.ndarray],
    seed: int = 0,
    rows: Any = None,
    columns: Any = None,
) -> np.ndarray:
    """(…, rows, columns): `reduce` of each cell's "natural", "mean" or "predictive" draws."""
    (n, d), rng = problem.shape, np.random.default_rng(seed)
    chosen, wanted = positions(n, rows, "rows"), positions(d, columns, "columns")
    check_dense((len(chosen), len(wanted)), "The result", "Choose a part with rows=… or columns=…")
    distinct, back = np.unique(wanted, return_inverse=True)
    leading = reduce(np.zeros((len(draws), 1, 1))).shape[:-2]
    result = np.empty((*leading, len(chosen), len(distinct)))
    for place, index, block, eta in cells.slabs(
        problem, draws, None if rows is None else chosen, distinct
    ):
        if kind == "predictive":
            eta = schema.means(schema.groups[index], block.family.draw(rng, eta), block.columns)
        elif kind == "mean":
            eta = schema.expected(schema.groups[index], block.family, eta, block.columns)
        if np.array_equal(block.columns, distinct):
            result[..., place, :] = reduce(eta)
        else:
            kept = np.isin(block.columns, distinct)
            result[..., place, np.searchsorted(distinct, block.columns[kept])] = reduce(
                eta[..., kept]
            )
    return result if np.array_equal(distinct, wanted) else result[..., back]


def mean_cells(
    schema: Schema, problem: Problem, draws: Draws, kind: str, **part: Any
) -> np.ndarray:
    if kind not in ("mean", "natural"):
        raise InputError(f"Unknown kind {kind!r}. Choose 'mean' or 'natural'.")
    return reduce_cells(schema, problem, draws, kind, lambda values: values.mean(axis=0), **part)


def _as_columns(group: Group, values: np.ndarray) -> list[Any]:
    """A group's (n, m) values in the table's units as its columns. Text takes the nearest level."""
    if isinstance(group.family, Categorical):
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
    """(n, d) values of the model's columns as a table with the user's columns."""
    if not any(group.levels for group in schema.groups):
        return pd.DataFrame(values, rows, schema.columns, copy=False)
    columns = {
        source: column
        for group in schema.groups
        for source, column in zip(
            group.sources, _as_columns(group, values[:, schema.positions(group)]), strict=True
        )
    }
    return (
        pd.DataFrame(dict(sorted(columns.items()))).set_axis(rows).set_axis(schema.columns, axis=1)
    )


def observed(schema: Schema, problem: Problem) -> np.ndarray:
    """(n, d) cells in the table's units, with NaN where they are missing or have weight 0."""
    problem = densified(problem, "The training table", "Pass some of its rows as X")
    parts = [
        schema.means(group, np.where(block.weigh(1.0) > 0, block.x, np.nan))
        for group, block in zip(schema.groups, problem.blocks, strict=True)
    ]
    return problem.whole(parts, axis=1)


def fill(schema: Schema, problem: Problem, table: Table, guesses: np.ndarray) -> Any:
    """The table with its missing cells taken from (n, d) guesses."""
    for group, block in zip(schema.groups, problem.blocks, strict=True):
        if isinstance(block.family, Multinomial):
            # Guesses are shares, so put them on the scale of the cells that the row has.
            given, shares = table.numbers(group.sources), guesses[:, block.columns]
            seen = np.sum(shares * ~np.isnan(given), axis=1, keepdims=True)
            total = np.nansum(given, axis=1, keepdims=True)
            guesses[:, block.columns] *= np.divide(
                total, seen, out=np.ones_like(seen), where=seen > 0
            )
    frame = to_frame(schema, guesses, table.rows)
    if any(group.levels for group in schema.groups):
        known = table.frame.astype(object).to_numpy()
        values = np.where(pd.isna(known), frame.astype(object).to_numpy(), known)
    else:
        known = table.numbers(np.arange(len(table.columns)))
        values = np.where(np.isnan(known), guesses, known)
    result = pd.DataFrame(values, table.rows, table.columns).infer_objects()
    return result if table.named_columns else result.to_numpy()


def dispersions(
    schema: Schema, problem: Problem, free: tuple[Any, ...] | None = None
) -> dict[str, tuple[pd.Index | None, np.ndarray]]:
    """Name → (column labels or None if shared, values) in the table's units.

    They are the problem's own, or with draws of `free` those that were sampled, draws first.
    """
    found: dict[str, tuple[pd.Index | None, np.ndarray]] = {}
    for index, block in enumerate(problem.blocks):
        name = block.family.dispersion
        if name is None or (free is not None and block.dispersion is None):
            continue
        family = block.family if free is None else block.family_at(free[index])
        values = np.atleast_1d(getattr(family, name))
        name = name if len(problem.blocks) == 1 else f"{family.name}_{name}"
        name = name if name not in found else f"{name}_{index}"
        if values.shape[free is not None] == 1 and block.x.shape[1] > 1:
            found[name] = None, values[..., 0]
        else:
            units = schema.scale[block.columns] if family.quadratic else 1.0
            found[name] = schema.labels[block.columns], values * units
    return found


def prior_scales(encoding: Encoding, problem: Problem, hyper: np.ndarray) -> dict[str, np.ndarray]:
    """Each term's learned scale at (…, size) hyperparameters. The plain model has none."""
    levels, found = problem.priors.levels, dict[str, np.ndarray]()
    for term, own in levels.each(hyper) if isinstance(levels, Learned) else ():
        if not term.prior.scale_spread:
            continue
        design = (encoding.column_design, encoding.row_design)[term.side]
        names = [("trait ", "")[term.side] + name for name, _, _ in design.spans()]
        if term.first < design.constant:
            names = [("row effect", "intercept")[term.side]]
            if term.side and len(problem.blocks) > 1:
                names = [f"intercept like {encoding.schema.labels[term.lines.argmax()]}"]
        scales = np.moveaxis(term.prior.variances(own)[..., 0] ** 0.5, -1, 0)
        found |= dict(zip(names, scales, strict=True))
    return found
