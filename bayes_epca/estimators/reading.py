"""What a fit says about its own components and columns."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_epca.core.measure import rows_are_long
from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.data.encoding import densified
from bayes_epca.data.schema import Schema
from bayes_epca.errors import InputError
from bayes_epca.estimators import outputs
from bayes_epca.estimators.fitted import Fit
from bayes_epca.inference import cells
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.gauge import CLEARANCE

#: Two axes are too close to tell apart if the sine of the angle by which the draws turn in their
#: plane has a standard deviation above this: about 9°. A free turn gives 0.43.
TURNING = 0.15
MOST_CORRELATED = 10_000
#: A column's information is averaged over this many rows, evenly spaced by weight.
NOISE_ROWS = 200


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-2, keepdims=True), 1e-300)


def component_table(fit: Fit, labels: list[str], prob: float) -> pd.DataFrame:
    """A component is distinct from noise if each draw nearly spans its mean direction."""
    draws = fit.thinned()
    lengths, sides = (
        fit.lengths(draws),
        (_unit(draws.factors.scores), _unit(draws.factors.loadings.mT)),
    )
    long = sides[0 if rows_are_long(fit.problem) else 1]
    spanned = np.linalg.norm(np.linalg.qr(long)[0].mT @ _unit(long.mean(axis=0)), axis=1)
    distinct = np.all(
        [x.mean(axis=0) > CLEARANCE * x.std(axis=0) for x in (lengths, spanned)], axis=0
    )
    turning = np.min([(side.mT @ _unit(side.mean(axis=0))).std(axis=0) for side in sides], axis=0)
    close = (np.maximum(turning, turning.T) > TURNING) & np.outer(distinct, distinct)
    np.fill_diagonal(close, False)
    lower, upper = np.quantile(lengths, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    columns = {
        "singular_value": lengths.mean(axis=0), "lower": lower, "upper": upper,
        "distinct_from_noise": distinct,
        "too_close_to": [", ".join(np.array(labels)[row]) for row in close],
    }  # fmt: skip
    return pd.DataFrame(columns, pd.Index(labels, name="component"))


def correlation_roots(fit: Fit, most: int, columns: np.ndarray, noise: bool) -> np.ndarray:
    """(draws, k, m) R, where off its diagonal RᵀR is the correlation between some columns."""
    if len(columns) > MOST_CORRELATED:
        raise InputError(
            f"The correlations of {len(columns):,} columns would take "
            f"{len(columns) ** 2 * 8 / 2**30:.1f} GiB. Choose up to "
            f"{MOST_CORRELATED:,} with columns=…"
        )
    problem, draws = fit.problem, fit.thinned(most)
    weight, factors = problem.row_weight, draws.factors
    if fit.covariance_root is not None:
        both = np.hstack([problem.column_design, problem.null_design])
        root = fit.covariance_root
        roots = (root - root @ np.linalg.pinv(both).T @ both.T)[None, :, columns]
    else:
        scores = factors.scores - np.average(factors.scores, axis=1, weights=weight, keepdims=True)
        centred = draws.with_factors(dataclasses.replace(factors, scores=scores))
        roots = centred.score_roots(weight / weight.sum()) @ factors.loadings[:, :, columns]
        roots = roots if draws.roots is None else roots / np.sqrt(weight.sum())
    variance = np.sum(roots**2, axis=1)
    if noise:
        variance = variance + _noise_variances(problem, draws, columns)
    return roots / np.sqrt(np.maximum(variance, 1e-300))[:, None]


def _noise_variances(problem: Problem, draws: Draws, columns: np.ndarray) -> np.ndarray:
    """(draws, m): each column's own noise on the link scale, from its mean information."""
    weight = problem.row_weight
    places = (np.arange(NOISE_ROWS) + 0.5) / NOISE_ROWS * weight.sum()
    rows, counts = np.unique(np.cumsum(weight).searchsorted(places), return_counts=True)
    information, families = np.zeros((len(draws), problem.shape[1])), []
    for at, _, block, eta in cells.slabs(problem, draws, rows, columns):
        found = block.family.weight * block.family.information(eta)
        information[:, block.columns] += counts[at] @ found / NOISE_ROWS
        families.append((block.family, block.columns))
    variances = np.zeros_like(information)
    for family, own in families:
        variances[:, own] = family.link_variance(information[:, own] + 1e-300)
    return variances[:, columns]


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


def compression(schema: Schema, problem: Problem, factors: Factors) -> Compression:
    problem = densified(problem, "The table", "Pass some of its rows as X")
    values = outputs.observed(schema, problem)
    decoded = outputs.mean_cells(schema, problem, Draws.single(problem, factors), "mean")
    for block in problem.blocks:
        if block.family.width > 1:
            values[:, block.columns] /= block.family.limits()[1]
    n, d = len(values), len(schema.columns)
    per_row = factors.rank + factors.row_coef.shape[1]
    cells = np.ma.masked_invalid(values)
    rmse, spread = (
        float(np.sqrt(np.mean((cells - x) ** 2))) for x in (decoded, cells.mean(axis=0))
    )
    size = n * per_row + factors.loadings.size + factors.column_coef.size
    return Compression(
        n * d / max(size, 1),
        d / per_row if per_row else np.inf,
        rmse,
        rmse / spread if spread else np.nan,
    )
