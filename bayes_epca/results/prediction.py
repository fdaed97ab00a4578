"""New rows under a fit: their scores, their missing cells, and how well they are predicted."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.core import Parameters, Problem
from bayes_epca.data.encoding import RowMetadata, densified, encode_new_rows
from bayes_epca.data.folds import column_folds
from bayes_epca.data.inputs import as_table
from bayes_epca.data.metric import Metric
from bayes_epca.data.schema import Schema
from bayes_epca.data.sparse_blocks import with_statistics
from bayes_epca.data.table import Table, check_bytes, check_dense, show
from bayes_epca.errors import InputError
from bayes_epca.inference import axes
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.new_rows.laws import mode_as_draws
from bayes_epca.inference.new_rows.new_levels import has_new_levels
from bayes_epca.inference.new_rows.placing import mode_of_rows, posterior_of_rows
from bayes_epca.inference.new_rows.scoring import with_null_row_effects
from bayes_epca.results.cellwise import held_out_scores, mean_cells, reduce_cells
from bayes_epca.results.effects import tails
from bayes_epca.results.result import Result
from bayes_epca.results.user_table import fill, observed, training_table

#: New rows are placed under this many of a posterior's draws.
ROW_DRAWS = 100
#: Predictions average over this many.
PREDICTION_DRAWS = 500
SCORE_FOLDS = 5


def new_problem(result: Result, table: Table, metadata: RowMetadata) -> Problem:
    """The fitted problem with its rows replaced by new ones."""
    problem = encode_new_rows(result.encoding, result.problem, table, metadata)
    return with_null_row_effects(problem, result.smoothing)


def place(result: Result, problem: Problem, count: int = ROW_DRAWS) -> tuple[Draws, Parameters]:
    """Draws of the parameters with those of the new rows, and their mean. A mode is one draw."""
    if result.metric is not None and result.metric.columns is not None:
        metric = Metric(None, result.metric.columns)
        whitened = result.mapped(metric.forward, result.problem).replace(metric=None)
        draws, mean = place(whitened, metric.whiten(problem), count)
        return draws.replace(params=metric.backward(draws.params)), metric.backward(mean)
    if result.posterior is not None:
        return simulate(result, problem, count, typical=False)
    problem, mode = mode_of_rows(result.problem, problem, result.raw or result.point)
    mode = mode if result.raw is None else axes.expressed(problem, mode, result.point)
    return Draws.single(problem, mode), mode


def simulate(
    result: Result, problem: Problem, count: int, typical: bool = True
) -> tuple[Draws, Parameters]:
    """As `place`, but a mode too averages over the rows' uncertainty. `RowLaw` takes `typical`."""
    (n, d), levels = problem.shape, sum(problem.terms.groups.sizes) if problem.terms.groups else 0
    size = 24 * count * (n * (result.rank + problem.column_design.shape[1]) + levels * d)
    check_bytes(size, f"The draws for {n:,} new rows", "Pass fewer rows at a time")
    if result.posterior is None:
        draws, seed = mode_as_draws(result.problem, result.raw or result.point, count), 0
    else:
        draws, seed = result.draws.evenly(count), result.posterior.settings.seed
    return posterior_of_rows(result.problem, problem, draws, seed, typical)


def blank_rows(result: Result, metadata: RowMetadata) -> Table:
    """A table with no observed cell, and as many rows as the side inputs have."""
    given = (pd.DataFrame(x) if isinstance(x, Mapping) else x for x in vars(metadata).values())
    sides = [x for x in given if np.ndim(x)]
    n, d = max(map(len, sides), default=1), len(result.schema.columns)
    check_dense((n, d), "The result", "Pass fewer rows at a time")
    labelled = [x.index for x in sides if isinstance(x, pd.Series | pd.DataFrame) and len(x) == n]
    frame = pd.DataFrame(np.nan, labelled[0] if labelled else range(n), result.schema.columns)
    return Table(frame, bool(labelled), result.schema.named)


def _predicted(
    result: Result, table: Table, metadata: RowMetadata
) -> tuple[Schema, Problem, Draws]:
    result.refuse_metric("A prediction")
    check_dense(table.shape, "The result", "Pass fewer rows at a time")
    problem = new_problem(result, table, metadata)
    return result.schema, problem, simulate(result, problem, PREDICTION_DRAWS)[0]


def predicted_means(result: Result, table: Table, metadata: RowMetadata) -> np.ndarray:
    # A draw that leaves a bounded domain is NaN, and has no weight in the posterior.
    mean = np.nanmean if result.problem.bounded else np.mean
    return reduce_cells(*_predicted(result, table, metadata), "mean", lambda x: mean(x, axis=0))


def predicted_interval(
    result: Result, table: Table, metadata: RowMetadata, kind: str, prob: float
) -> np.ndarray:
    if kind not in ("mean", "predictive"):
        raise InputError(f"Unknown kind {kind!r}. Choose 'mean' or 'predictive'.")
    quantile = np.nanquantile if result.problem.bounded else np.quantile
    method: Any = "inverted_cdf" if kind == "predictive" else "linear"
    bounds: Any = functools.partial(quantile, q=tails(prob), axis=0, method=method)
    schema, problem, draws = _predicted(result, table, metadata)
    for block in problem.blocks if kind == "predictive" else ():
        if (
            block.family.compositional
            and not (totals := with_statistics(block, problem.row_weight).by_row()[0]).all()
        ):
            raise InputError(
                f"Row {show(table.rows[totals.argmin()])} has no counts, so its multinomial total "
                "is unknown. Ask for the 'mean' kind of interval, which bounds its shares."
            )
    return reduce_cells(schema, problem, draws, kind, bounds)


def means_of_scores(result: Result, X: Any, row_effects: Any, metadata: RowMetadata) -> np.ndarray:
    scores, k, q = np.asarray(X, dtype=float), result.rank, result.point.row_coef.shape[1]
    if scores.ndim != 2 or scores.shape[1] != k or not np.isfinite(scores).all():
        raise InputError(f"Expected finite scores of shape (rows, {k}), not {scores.shape}.")
    if np.size(() if row_effects is None else row_effects) != (n := len(scores)) * q:
        raise InputError(
            f"The fit has {q} effect(s) for each row, so row_effects must hold {n * q} numbers."
            " Get them from transform(X, return_row_effects=True), or from row_effects_."
        )
    check_dense((n, result.problem.shape[1]), "The result", "Pass fewer rows at a time")
    index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(n)
    blank = as_table(pd.DataFrame(np.nan, index, result.schema.columns))
    problem = encode_new_rows(result.encoding, result.problem, blank, metadata)
    effects = np.reshape(row_effects if q else [], (n, q)).astype(float)
    draws = Draws.single(problem, result.point.replace(scores=scores, row_coef=effects))
    return mean_cells(result.schema, problem, draws, "mean")


def impute(result: Result, new: tuple[Table, RowMetadata] | None, count: int | None = None) -> Any:
    """The training table or `new` rows, filled with means, or `count` copies filled with draws."""
    table = training_table(result) if new is None else new[0]
    problem, schema = result.problem if new is None else new_problem(result, *new), result.schema
    if count is None:
        check_dense(problem.shape, "The result", "Pass fewer rows at a time")
        draws = result.thinned() if new is None else place(result, problem)[0]
        return fill(schema, problem, table, mean_cells(schema, problem, draws, "mean"))
    check_bytes(16 * count * problem.cells, f"{count} tables", "Ask for fewer")
    draws = result.draws.evenly(count) if new is None else place(result, problem, count)[0]
    seed = result.posterior_for().settings.seed
    guesses = reduce_cells(schema, problem, draws, "predictive", np.asarray, seed)
    return [fill(schema, problem, table, guess) for guess in guesses]


def score(result: Result, table: Table, metadata: RowMetadata, hold_out: str = "cells") -> float:
    """The mean log density of new rows' cells."""
    result.refuse_metric("A score on held-out cells")
    if hold_out not in ("cells", "rows"):
        raise InputError(f"hold_out must be 'cells' or 'rows', not {hold_out!r}.")
    scores, counts, weight = row_scores(result, table, metadata, hold_out == "rows")
    if not counts @ weight:
        raise InputError("Every cell is missing or has weight 0, so there is nothing to score.")
    return float(scores @ weight / (counts @ weight))


def row_scores(
    result: Result, table: Table, metadata: RowMetadata, whole: bool, rows: Any = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: the log density of its cells, their number, and its weight.

    A cell is predicted from the other folds of columns or, if the `whole` row is hidden, from none.
    Given some `rows`, the table is the fit's own.
    """

    def encoded(cells: Table) -> Problem:
        return encode_new_rows(result.encoding, result.problem, cells, metadata, rows=rows)

    full, totals = encoded(table), 0.0
    for rest in column_folds(table, 1 if whole else SCORE_FOLDS):
        seen = with_null_row_effects(encoded(rest), result.smoothing)
        if whole or (result.posterior is None and has_new_levels(seen)):
            draws = simulate(result, seen, PREDICTION_DRAWS if whole else ROW_DRAWS, whole)[0]
        else:
            draws = place(result, seen)[0]
        totals = totals + np.stack(held_out_scores(full, seen, draws))
    return *np.asarray(totals), full.row_weight


@dataclass(frozen=True)
class Compression:
    #: The table's numbers over the code's, with the loadings and intercepts counted once.
    ratio: float
    #: The same for each further row.
    row_ratio: float
    #: The root mean square error of the observed cells, in the table's units.
    rmse: float
    #: `rmse` over that of the column means.
    relative_error: float


def compression(result: Result, new: tuple[Table, RowMetadata] | None) -> Compression:
    problem, schema = result.problem if new is None else new_problem(result, *new), result.schema
    params = result.point if new is None else place(result, problem)[1]
    problem = densified(problem, "The table", "Pass some of its rows as X")
    values = observed(schema, problem)
    decoded = mean_cells(schema, problem, Draws.single(problem, params), "mean")
    for block in problem.blocks:
        if block.family.width > 1:
            values[:, block.columns] /= block.family.limits()[1]
    n, d = len(values), len(schema.columns)
    per_row = params.rank + params.row_coef.shape[1]
    cells = np.ma.masked_invalid(values)
    rmse, spread = (float(np.mean((cells - x) ** 2) ** 0.5) for x in (decoded, cells.mean(axis=0)))
    size = n * per_row + params.loadings.size + params.column_coef.size
    row_ratio, relative = d / per_row if per_row else np.inf, rmse / spread if spread else np.nan
    return Compression(n * d / max(size, 1), row_ratio, rmse, relative)
