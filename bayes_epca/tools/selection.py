"""Choosing the rank, and ε, by cross-validation on held-out cells."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca import arguments
from bayes_epca.core import Parameters
from bayes_epca.data.encoding import encode_new_rows
from bayes_epca.data.folds import cell_folds
from bayes_epca.errors import InputError
from bayes_epca.estimators.base import BaseEPCA
from bayes_epca.estimators.fitting.point_estimate import MAX_ITER
from bayes_epca.estimators.fitting.prepare import initial_state
from bayes_epca.estimators.validation.settings import checked_epsilon, checked_rank, greatest_rank
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.map.mode import fit_mode
from bayes_epca.progress import progress_bars
from bayes_epca.results.cellwise import held_out_scores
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
    column_covariates: Any = None,
    **sides: Any,
) -> Selection:
    """Hide each fold of the cells in turn, fit the rest, and score the hidden ones.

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
    rng = np.random.default_rng(options.seed)

    standard = full.standardised()
    grid = list(itertools.product(choices, descending))
    scores, counts = np.zeros((2, len(grid), full.shape[0]))
    used, converged = np.zeros(len(grid)), np.ones(len(grid), dtype=bool)
    with progress_bars(options.progress) as stage:
        tick = stage("cross-validating", None)
        for rest in cell_folds(table, folds, rng):
            seen = encode_new_rows(encoding, full, rest, metadata, same_rows=True)
            start: Parameters | None = None
            for index, (epsilon, rank) in enumerate(grid):
                state = initial_state(seen.at_rank(rank), options.replace(epsilon=epsilon))
                # Dropping an axis could leave a bounded domain.
                warm = start is not None and start.rank > rank and not full.bounded
                start = start.leading(rank) if start is not None and warm else None
                mode = fit_mode(state, TOLERANCE, max_iter, tick, start)
                start, fitted = mode.params, standard.with_dispersions_of(mode.state.problem)
                score, count = held_out_scores(fitted, seen, Draws.single(fitted, start))
                scores[index] += score
                counts[index] += count
                used[index] += float(mode.state.problem.epsilon) / folds
                converged[index] &= mode.converged
    return _choose(grid, scores, counts[0], full.row_weight, used, converged)


def _choose(
    grid: list[tuple[Any, int]],
    scores: np.ndarray,
    counts: np.ndarray,
    weight: np.ndarray,
    used: np.ndarray,
    converged: np.ndarray,
) -> Selection:
    """`scores` (fits, n) and `counts` (n,) are totals by row. Rows are the independent units."""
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
    errors = np.sqrt(gaps**2 @ weight) / size
    table = pd.DataFrame({"rank": [rank for _, rank in grid], "epsilon": used})
    table = table.assign(score=means, se=errors, converged=converged)
    close = table[usable & (means + np.maximum(errors, TIE) >= means[top])]
    best = close.sort_values(["rank", "score"], ascending=[True, False]).index[0]
    ordered = table.sort_values(["rank", "epsilon"], ignore_index=True)
    epsilon, rank = grid[best]
    return Selection(rank, "auto" if epsilon is None else epsilon, ordered)
