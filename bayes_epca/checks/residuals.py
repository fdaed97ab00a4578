"""Randomised quantile residuals: each cell's place in its own distribution, as a normal score."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri_exp

from bayes_epca.checks import access
from bayes_epca.estimators import arguments, outputs
from bayes_epca.families import Family

#: The log of the least positive float: the most that a tail probability of 0 can be known to mean.
LEAST_LOG = -745.0


def normal_scores(
    family: Family, x: np.ndarray, eta: np.ndarray, rng: np.random.Generator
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
    """(n, d) residuals that are standard normal if the model is right. A missing cell is NaN.

    A posterior's are taken at one random draw: at the mean, which has absorbed some of the noise,
    they would be too narrow, as those of an `EPCA` are. `rows` are positions that select a part
    of the table.
    """
    fit, rng = access.fit_of(estimator), np.random.default_rng(arguments.seed(random_state))
    draws = fit.thinned()
    problem, draw = outputs.select_rows(fit.problem, draws[rng.integers(len(draws), size=1)], rows)
    values = np.empty(problem.shape)
    for at, _, block, eta, weight in access.slabs(problem, draw):
        scores = normal_scores(block.family, block.x, eta, rng)[0]
        values[at, block.columns] = np.where(weight > 0, scores, np.nan)
    labels = fit.encoding.rows
    if rows is not None:
        labels = labels[np.atleast_1d(np.arange(len(labels))[rows])]
    return pd.DataFrame(values, labels, fit.encoding.schema.labels)
