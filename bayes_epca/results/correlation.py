"""The correlation between columns that the components give, once covariates are allowed for."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.core import Problem
from bayes_epca.errors import InputError
from bayes_epca.inference.draws import Draws
from bayes_epca.results.cellwise import positions, predictor_chunks
from bayes_epca.results.result import Result

#: The most columns whose correlations can be asked for at once.
MOST_CORRELATED = 10_000
#: A column's information is averaged over this many rows, evenly spaced by weight.
NOISE_ROWS = 200


def residual_correlation(result: Result, columns: Any, noise: bool = True) -> pd.DataFrame:
    chosen = positions(result.problem.shape[1], columns, "columns")
    roots = correlation_roots(result, 200, chosen, noise)
    stacked, labels = roots.reshape(-1, len(chosen)), result.schema.labels[chosen]
    found = np.where(chosen[:, None] == chosen, 1.0, stacked.T @ stacked / len(roots))
    return pd.DataFrame(found, labels, labels)


def correlation_roots(result: Result, most: int, columns: np.ndarray, noise: bool) -> np.ndarray:
    """For each draw a (k, m) R, where RᵀR is the correlation of m columns, off its diagonal."""
    if len(columns) > MOST_CORRELATED:
        raise InputError(
            f"The correlations of {len(columns):,} columns would take "
            f"{len(columns) ** 2 * 8 / 2**30:.1f} GiB. Choose up to "
            f"{MOST_CORRELATED:,} with columns=…"
        )
    problem, draws = result.problem, result.thinned(most)
    weight, params = problem.row_weight, draws.params
    if result.covariance_root is not None:
        both = np.hstack([problem.column_design, problem.null_space])
        root = result.covariance_root
        roots = (root - root @ np.linalg.pinv(both).T @ both.T)[None, :, columns]
    else:
        scores = params.scores - np.average(params.scores, axis=1, weights=weight, keepdims=True)
        centred = draws.replace(params=params.replace(scores=scores))
        roots = centred.score_roots(weight / weight.sum()) @ params.loadings[:, :, columns]
        roots = roots if draws.roots is None else roots / np.sqrt(weight.sum())
    variance = np.sum(roots**2, axis=1)
    if noise:
        variance = variance + _noise_variances(problem, draws, columns)
    return roots / np.sqrt(np.maximum(variance, 1e-300))[:, None]


def _noise_variances(problem: Problem, draws: Draws, columns: np.ndarray) -> np.ndarray:
    """For each draw, each column's own noise on the link scale, from its mean information."""
    weight = problem.row_weight
    places = (np.arange(NOISE_ROWS) + 0.5) / NOISE_ROWS * weight.sum()
    rows, counts = np.unique(np.cumsum(weight).searchsorted(places), return_counts=True)
    information, families = np.zeros((len(draws), problem.shape[1])), []
    for at, _, block, eta in predictor_chunks(problem, draws, rows, columns):
        found = block.family.weight * block.family.information(eta)
        information[:, block.columns] += counts[at] @ found / NOISE_ROWS
        families.append((block.family, block.columns))
    variances = np.zeros_like(information)
    for family, own in families:
        variances[:, own] = family.link_variance(information[:, own] + 1e-300)
    return variances[:, columns]
