"""Randomised quantile residuals: each cell's place in its own distribution, as a normal score."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri_exp

from bayes_epca import arguments
from bayes_epca.checks.subsamples import observed_chunks
from bayes_epca.families import Likelihood
from bayes_epca.results import result_of
from bayes_epca.results.cellwise import positions, select_rows

#: The log of the least positive float: the most that a tail probability of 0 can be known to mean.
LEAST_LOG = -745.0


def normal_scores(
    family: Likelihood, x: np.ndarray, eta: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Φ⁻¹(u), with u uniform between P(X < x) and P(X ≤ x), taken from the nearer tail."""
    x = np.broadcast_to(np.round(x) if family.discrete else x, eta.shape)
    lower, upper = family.log_cdf(x, eta), family.log_sf(x, eta)
    if family.discrete:
        share = rng.uniform(np.finfo(float).eps, 1, eta.shape)
        own, rest = np.log(share), np.log1p(-share)
        lower = np.logaddexp(own + lower, rest + family.log_cdf(x - 1, eta))
        upper = np.logaddexp(own + upper, rest + family.log_sf(x - 1, eta))
    tail = np.minimum(lower, upper)
    return np.where(lower < upper, 1, -1) * ndtri_exp(np.where(np.isinf(tail), LEAST_LOG, tail))


def quantile_residuals(estimator: Any, *, rows: Any = None, random_state: Any = 0) -> pd.DataFrame:
    """A residual for each cell, standard normal if the model is right. A missing cell is NaN.

    A posterior's are taken at one random draw: at the mean, which has absorbed some of the noise,
    they would be too narrow, as those of an `EPCA` are. `rows` are positions that select a part
    of the table.
    """
    result, rng = result_of(estimator), np.random.default_rng(arguments.seed(random_state))
    draws = result.thinned()
    problem, draw = select_rows(result.problem, draws[rng.integers(len(draws), size=1)], rows)
    values = np.empty(problem.shape)
    for at, _, block, eta, weight in observed_chunks(problem, draw):
        scores = normal_scores(block.family, block.x, eta, rng)[0]
        values[at, block.columns] = np.where(weight > 0, scores, np.nan)
    labels = result.encoding.rows[positions(len(result.encoding.rows), rows, "rows")]
    return pd.DataFrame(values, labels, result.schema.labels)
