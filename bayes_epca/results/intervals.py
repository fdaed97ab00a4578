"""Credible intervals, and which of a posterior's components can be trusted."""

import functools
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats

from bayes_epca.core.measure import rows_are_long
from bayes_epca.errors import InputError
from bayes_epca.inference.mcmc.constraints import CLEARANCE
from bayes_epca.results import idata
from bayes_epca.results.cellwise import positions, reduce_cells
from bayes_epca.results.correlation import correlation_roots, covariate_roots
from bayes_epca.results.effects import tails
from bayes_epca.results.result import SUMMARY_DRAWS, Result

#: Two axes are too close to tell apart if the sine of the angle by which the draws turn in their
#: plane has a standard deviation above this: about 9°. A free turn gives 0.43.
TURNING = 0.15


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-2, keepdims=True), 1e-300)


def component_table(result: Result, prob: float = 0.9) -> pd.DataFrame:
    """A component is distinct from noise if each draw nearly spans its mean direction."""
    draws, labels = result.thinned(), result.component_labels
    lengths = result.lengths(draws)
    sides = _unit(draws.params.scores), _unit(draws.params.loadings.mT)
    long = sides[0 if rows_are_long(result.problem) else 1]
    spanned = np.linalg.norm(np.linalg.qr(long)[0].mT @ _unit(long.mean(axis=0)), axis=1)
    distinct = np.all(
        [x.mean(axis=0) > CLEARANCE * x.std(axis=0) for x in (lengths, spanned)], axis=0
    )
    turning = np.min([(side.mT @ _unit(side.mean(axis=0))).std(axis=0) for side in sides], axis=0)
    close = (np.maximum(turning, turning.T) > TURNING) & np.outer(distinct, distinct)
    np.fill_diagonal(close, False)
    lower, upper = np.quantile(lengths, tails(prob), axis=0)
    columns = {
        "singular_value": lengths.mean(axis=0), "lower": lower, "upper": upper,
        "distinct_from_noise": distinct,
        "too_close_to": [", ".join(np.array(labels)[row]) for row in close],
    }  # fmt: skip
    return pd.DataFrame(columns, pd.Index(labels, name="component"))


def interval(
    result: Result,
    kind: str,
    prob: float = 0.9,
    rows: Any = None,
    columns: Any = None,
    noise: bool = True,
) -> Any:
    """The lower and upper limits, on the first axis. `BayesianEPCA.interval` lists the kinds."""
    method: Any = "inverted_cdf" if kind in ("rank", "predictive") else "linear"
    bounds: Any = functools.partial(np.quantile, q=tails(prob), axis=0, method=method)
    if kind in ("natural", "mean", "predictive"):
        cells = result.schema, result.problem, result.thinned()
        return reduce_cells(*cells, kind, bounds, 0, rows, columns)
    if kind in ("residual_correlation", "covariate_correlation"):
        chosen = positions(result.problem.shape[1], columns, "columns")
        if kind == "residual_correlation":
            roots = correlation_roots(result, SUMMARY_DRAWS, chosen, noise)
        else:
            roots = covariate_roots(result, SUMMARY_DRAWS, chosen)
        each = [bounds(root[:, None] @ roots)[:, 0] for root in roots.T.swapaxes(1, 2)]
        return np.where(chosen[:, None] == chosen, 1.0, np.stack(each, axis=1))
    variables = idata.posterior_variables(result)[0]
    name = {"rank": "scores", "components": "loadings"}.get(kind, kind)
    if name not in variables:
        correlations = "residual_correlation", "covariate_correlation"
        choices = [*variables, "rank", *correlations, "natural", "mean", "predictive"]
        raise InputError(f"Unknown kind {kind!r}. Choose from {', '.join(choices)}.")
    values = variables[name][1]
    return bounds(scipy.stats.rankdata(values, axis=1) if kind == "rank" else values)
