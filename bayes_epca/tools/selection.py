"""Choosing the rank, and ε, by cross-validation on held-out cells, rows or groups."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_epca import arguments
from bayes_epca._jax import Array
from bayes_epca.core import Problem
from bayes_epca.data.encoding import Encoding, RowMetadata, encode_new_rows, with_first_guess
from bayes_epca.data.folds import cell_folds, row_folds
from bayes_epca.data.grouping import group_codes
from bayes_epca.data.inputs import side_input
from bayes_epca.data.sparse_blocks import with_statistics
from bayes_epca.data.table import Table
from bayes_epca.errors import InputError
from bayes_epca.estimators.base import BaseEPCA
from bayes_epca.estimators.fitting.point_estimate import MAX_ITER, estimate_mode
from bayes_epca.estimators.fitting.prepare import ModelOptions, initial_state
from bayes_epca.estimators.validation.settings import checked_epsilon, checked_rank, greatest_rank
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.map.mode import fit_mode
from bayes_epca.progress import Tick, progress_bars
from bayes_epca.results.cellwise import held_out_scores
from bayes_epca.results.prediction import row_scores
from bayes_epca.wording import option

#: Held-out scores settle long before the optimum does.
TOLERANCE = 1e-5
#: Scores this close are equal. A rank whose last component faded repeats the one before it.
TIE = 1e-3


@dataclass(frozen=True)
class Selection:
    """`table` has a line for each rank and ε.

    `score` is the mean log density of a held-out cell, and `se` the standard error of its
    difference from the highest score. The best rank is the least within one standard error of
    that; fits that did not converge are left out of the choice.
    """

    best_rank: int
    best_epsilon: float | str
    table: pd.DataFrame


def select_rank(
    estimator: BaseEPCA,
    X: Any,
    ranks: Iterable[int] | None = None,
    *,
    epsilons: Iterable[float | str] | None = None,
    folds: int = 5,
    hold_out: str = "cells",
    groups: Any = None,
    column_covariates: Any = None,
    **sides: Any,
) -> Selection:
    """Hide each fold of the cells in turn, fit the rest, and score the hidden ones.

    With `hold_out="rows"`, whole rows are left out of the fit, and scored as `score` would. With
    `groups`, which is a label for each row or the name of a covariate, whole groups are.

    `ranks` defaults to 0 … 8, and `epsilons` to the estimator's own. Other keywords are `fit`'s.
    A `BayesianEPCA` is searched with its point estimate, under learned priors.
    """
    if any(sides.pop(name, None) is not None for name in ("row_metric", "column_metric")):
        raise InputError(
            "A metric mixes the cells, so none can be held out. Choose the rank without the "
            "metric, or fit with it and n_components='auto'."
        )
    options = estimator._options().for_point_estimate()
    table, metadata, encoding, full = estimator._encode(X, column_covariates, **sides)
    ranks = range(min(8, greatest_rank(full)) + 1) if ranks is None else ranks
    # The highest rank comes first, so that each fit starts from the leading axes of the one before.
    descending = sorted({checked_rank(rank, full) for rank in ranks}, reverse=True)
    choices = [options.epsilon] if epsilons is None else list(map(checked_epsilon, epsilons))
    if not descending or not choices:
        raise InputError("ranks and epsilons must each hold at least one value.")
    max_iter = arguments.whole("max_iter", getattr(estimator, "max_iter", MAX_ITER), 1)
    folds = arguments.whole("folds", folds, 2, 100)
    if hold_out not in ("cells", "rows"):
        raise InputError(f"{option('hold_out')} must be 'cells' or 'rows', not {hold_out!r}.")

    search = _Search(table, metadata, encoding, full, options.replace(progress=False), max_iter)
    rng, grid = np.random.default_rng(options.seed), list(itertools.product(choices, descending))
    units = np.arange(full.shape[0]) if groups is None else _units(X, groups, table, metadata)
    if groups is None and hold_out == "cells":
        fits = (search.of_cells(rest, grid) for rest in cell_folds(table, folds, rng))
    else:
        fits = (search.of_rows(rows, grid) for rows in row_folds(units, folds, rng))
    with progress_bars(options.progress) as stage:
        search.tick = stage("cross-validating", None)
        found = [list(fold) for fold in fits]
    scores, counts, used, converged = (
        np.array([[getattr(fit, name) for fit in fold] for fold in found]) for name in _Fit._fields
    )
    totals = (
        scores.sum(axis=0),
        counts.sum(axis=0)[0],
        full.row_weight,
        None if groups is None else units,
    )
    return _choose(grid, *totals, used.mean(axis=0), converged.all(axis=0))


class _Fit(NamedTuple):
    """One fold's fit at one ε and rank."""

    scores: np.ndarray  # (n,) the log density of each row's hidden cells
    counts: np.ndarray
    epsilon: float
    converged: bool


@dataclass
class _Search:
    table: Table
    metadata: RowMetadata
    encoding: Encoding
    full: Problem
    options: ModelOptions
    max_iter: int
    tick: Tick = lambda: None

    def of_cells(self, rest: Table, grid: list[tuple[Any, int]]) -> Iterator[_Fit]:
        seen = encode_new_rows(self.encoding, self.full, rest, self.metadata, same_rows=True)
        standard, start = self.full.standardised(), None
        for epsilon, rank in grid:
            state = initial_state(seen.at_rank(rank), self.options.replace(epsilon=epsilon))
            # Dropping an axis could leave a bounded domain.
            warm = start is not None and start.rank > rank and not seen.bounded
            start = start.leading(rank) if start is not None and warm else None
            mode = fit_mode(state, TOLERANCE, self.max_iter, self.tick, start)
            start, problem = mode.params, mode.state.problem
            fitted = standard.with_dispersions_of(problem).with_priors(groups=problem.priors.groups)
            scores = held_out_scores(fitted, seen, Draws.single(fitted, start))
            yield _Fit(*scores, float(problem.epsilon), mode.converged)

    def of_rows(self, rows: np.ndarray, grid: list[tuple[Any, int]]) -> Iterator[_Fit]:
        """The rows get weight 0, so every fold has the same shape and compiles nothing new."""
        weight = self.full.row_weight.copy()
        weight[rows] = 0
        blocks = tuple(
            with_first_guess(with_statistics(x, weight), weight) for x in self.full.blocks
        )
        rest = self.full.replace(blocks=blocks, row_weight=weight)
        for epsilon, rank in grid:
            options = self.options.replace(epsilon=epsilon, n_components=rank)
            result = estimate_mode(self.encoding, rest, options, TOLERANCE, self.max_iter)
            scores, counts = np.zeros((2, len(weight)))
            scores[rows], counts[rows], _ = row_scores(
                result, self.table, self.metadata, False, rows
            )
            self.tick()
            yield _Fit(scores, counts, float(result.problem.epsilon), result.converged)


def _units(X: Any, groups: Any, table: Table, metadata: RowMetadata) -> np.ndarray:
    covariates = metadata.row_covariates
    if isinstance(groups, str) and covariates is not None and groups in pd.DataFrame(covariates):
        groups = pd.DataFrame(covariates)[groups]
    elif isinstance(groups := side_input(X, "obs", groups), str):
        raise InputError(
            f"{option('groups')} is {groups!r}, which is not among the {option('row_covariates')}. "
            "Name one of those, or give a label for each row."
        )
    return group_codes(groups, table, option("groups"))


def _choose(
    grid: list[tuple[Any, int]],
    scores: np.ndarray,
    counts: np.ndarray,
    weight: np.ndarray,
    groups: np.ndarray | None,
    used: np.ndarray,
    converged: Array,
) -> Selection:
    """`scores` (fits, n) and `counts` (n,) are by row. Rows, or any groups, are independent."""
    size = counts @ weight
    means = scores @ weight / size
    usable = converged & np.isfinite(means)
    if not usable.any():
        raise InputError(
            f"No fit converged, so no rank can be chosen. Try a larger {option('epsilon')} or "
            f"{option('max_iter')}."
        )
    top = int(np.argmax(np.where(usable, means, -np.inf)))
    gaps = scores - scores[top] - (means - means[top])[:, None] * counts
    if groups is not None:
        gaps = np.array([np.bincount(groups, weight * gap) for gap in gaps])
        weight = np.ones(gaps.shape[1])
    errors = np.sqrt(gaps**2 @ weight) / size
    table = pd.DataFrame({"rank": [rank for _, rank in grid], "epsilon": used})
    table = table.assign(score=means, se=errors, converged=converged)
    close = table[usable & (means + np.maximum(errors, TIE) >= means[top])]
    best = close.sort_values(["rank", "score"], ascending=[True, False]).index[0]
    ordered = table.sort_values(["rank", "epsilon"], ignore_index=True)
    epsilon, rank = grid[best]
    return Selection(rank, "auto" if epsilon is None else epsilon, ordered)
