"""The correlation between columns that is due to the covariates, and that which they leave."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_epca._jax import Array
from bayes_epca.core import Problem
from bayes_epca.errors import InputError
from bayes_epca.inference.draws import Draws, split_score_coef
from bayes_epca.results.cellwise import positions, predictor_chunks
from bayes_epca.results.result import Result
from bayes_epca.wording import option

#: The most columns whose correlations can be asked for at once.
MOST_CORRELATED = 10_000
#: A column's information is averaged over this many rows, evenly spaced by weight.
NOISE_ROWS = 200


def residual_correlation(result: Result, columns: Any, noise: bool = True) -> pd.DataFrame:
    chosen = positions(result.problem.shape[1], columns, "columns")
    return _mean(result, correlation_roots(result, 200, chosen, noise), chosen)


def covariate_correlation(result: Result, columns: Any) -> pd.DataFrame:
    chosen = positions(result.problem.shape[1], columns, "columns")
    return _mean(result, covariate_roots(result, 200, chosen), chosen)


def _mean(result: Result, roots: np.ndarray, chosen: np.ndarray) -> pd.DataFrame:
    stacked, labels = roots.reshape(-1, len(chosen)), result.schema.labels[chosen]
    found = np.where(chosen[:, None] == chosen, 1.0, stacked.T @ stacked / len(roots))
    return pd.DataFrame(found, labels, labels)


def centred_root(values: np.ndarray, weight: np.ndarray) -> Array:
    """An R for which RᵀR is the weighted covariance of (…, n, m) values over the rows."""
    share = weight / weight.sum()
    return np.linalg.qr(
        np.sqrt(share)[:, None] * (values - (share @ values)[..., None, :]), mode="r"
    )


def covariate_roots(result: Result, most: int, columns: np.ndarray) -> np.ndarray:
    """As `correlation_roots`, for the covariates of both formulas."""
    _check_size(columns)
    problem, draws = result.problem, result.thinned(most)
    design = problem.row_design[:, int(problem.intercept) :]
    coef = draws.params.column_coef[:, int(problem.intercept) :, columns]
    if draws.score_coef is not None and (of_scores := problem.terms.scores) is not None:
        through = (
            draws.score_coef[:, : of_scores.covariates.shape[1]]
            @ draws.params.loadings[:, :, columns]
        )
        design, coef = np.hstack([design, of_scores.covariates]), np.concatenate([coef, through], 1)
    if not design.size:
        raise InputError(f"The fit has no covariates. Fit again with {option('row_covariates')}.")
    roots = centred_root(design, problem.row_weight) @ coef
    return roots / np.maximum(np.linalg.norm(roots, axis=1, keepdims=True), 1e-300)


def component_roots(result: Result, draws: Draws, columns: np.ndarray) -> np.ndarray:
    """For each draw a (k, m) root of the components' covariance, less their covariates' part."""
    problem, weight, params = result.problem, result.problem.row_weight, draws.params
    if draws.score_coef is not None and (design := problem.terms.scores) is not None:
        coef, _, residual = split_score_coef(draws.score_coef)
        coef = coef * (np.arange(design.size) >= design.covariates.shape[1])[:, None]
        rest = np.array([centred_root(design.expand(x), weight) for x in coef])
        return (
            np.linalg.qr(np.concatenate([rest, residual], 1), mode="r")
            @ params.loadings[:, :, columns]
        )
    if result.covariance_root is not None:
        both = np.hstack([problem.column_design, problem.null_space])
        root = result.covariance_root
        return (root - root @ np.linalg.pinv(both).T @ both.T)[None, :, columns]
    roots = (
        centred_root(params.scores, weight)
        if draws.roots is None
        else draws.roots / np.sqrt(weight.sum())
    )
    return roots @ params.loadings[:, :, columns]


def _check_size(columns: np.ndarray) -> None:
    if len(columns) > MOST_CORRELATED:
        raise InputError(
            f"The correlations of {len(columns):,} columns would take "
            f"{len(columns) ** 2 * 8 / 2**30:.1f} GiB. Choose up to "
            f"{MOST_CORRELATED:,} with columns=…"
        )


def correlation_roots(result: Result, most: int, columns: np.ndarray, noise: bool) -> np.ndarray:
    """For each draw a (k, m) R, where RᵀR is the correlation of m columns, off its diagonal."""
    _check_size(columns)
    draws = result.thinned(most)
    roots = component_roots(result, draws, columns)
    variance = np.sum(roots**2, axis=1)
    if noise:
        variance = variance + noise_variances(result.problem, draws, columns)
    return roots / np.sqrt(np.maximum(variance, 1e-300))[:, None]


def noise_variances(problem: Problem, draws: Draws, columns: np.ndarray) -> np.ndarray:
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
