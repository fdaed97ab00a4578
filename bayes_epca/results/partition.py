"""Each column's variance over the rows, on the link scale, shared out among the terms.

As in Hmsc and gllvm, each term has its own variance, and covariances between terms are left out.
"""

import numpy as np
import pandas as pd

from bayes_epca.errors import InputError
from bayes_epca.inference.draws import Draws, split_score_coef
from bayes_epca.linalg import consecutive
from bayes_epca.results.correlation import centred_root, component_roots, noise_variances
from bayes_epca.results.result import Result

DRAWS = 200


def variance_partition(result: Result, noise: bool) -> pd.DataFrame:
    result.refuse_metric("A partition of the variance")
    draws, every = result.thinned(DRAWS), np.arange(result.problem.shape[1])
    parts = _covariates(result, draws) | _groups(result, draws) | _components(result, draws, every)
    if noise:
        parts["noise"] = noise_variances(result.problem, draws, every)
    if not parts:
        raise InputError(
            "The fit has no term that varies between rows, so there is nothing to share."
        )
    variances = np.stack(list(parts.values()), axis=-1) + 1e-300
    shares = np.mean(variances / variances.sum(axis=-1, keepdims=True), axis=0)
    return pd.DataFrame(shares, result.schema.labels, list(parts))


def _variance(values: np.ndarray, coef: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Of values · coef over the rows."""
    return np.sum((centred_root(values, weight) @ coef) ** 2, axis=-2)


def _covariates(result: Result, draws: Draws) -> dict[str, np.ndarray]:
    # In standard form, a term's share does not depend on the origins of its covariates.
    problem, weight, found = result.problem, result.problem.row_weight, {}
    terms, params = problem.terms.standardised(), problem.terms.to_standard(draws.params)
    spans = consecutive([int(terms.rows.constant), *terms.rows.widths])[1:]
    for (name, _, _), at in zip(result.encoding.row_design.spans(), spans, strict=False):
        found[name] = _variance(terms.rows.matrix[:, at], params.column_coef[:, at], weight)
    first = int(problem.row_effect)
    for name, at in (("row effects", slice(first)), ("traits", slice(first, None))):
        if params.row_coef[..., at].size:
            found[name] = _variance(params.row_coef[..., at], terms.columns.matrix[:, at].T, weight)
    return found


def _groups(result: Result, draws: Draws) -> dict[str, np.ndarray]:
    groups = result.problem.terms.groups
    prior = result.problem.priors.groups
    study = result.encoding.study
    if groups is None or prior is None or study is None:
        return {}
    share = result.problem.row_weight / result.problem.row_weight.sum()
    means, squares = groups.reduce(share[:, None])[:, 0], groups.totals(share)
    # A mode's effects are shrunk, and their uncertainty makes up the difference.
    moments = draws.group_coef**2 + (result.posterior is None) * prior.variances
    return {
        grouping.name: squares[at] @ moments[:, at] - (means[at] @ draws.group_coef[:, at]) ** 2
        for grouping, at in zip(study.groups, groups.spans, strict=True)
    }


def _components(result: Result, draws: Draws, every: np.ndarray) -> dict[str, np.ndarray]:
    design = result.problem.terms.scores
    study = result.encoding.study
    loadings = draws.params.loadings
    if not result.rank:
        return {}
    if draws.score_coef is None or design is None or study is None:
        return {"components": np.sum(component_roots(result, draws, every) ** 2, axis=1)}
    (coef, _, residual), found = split_score_coef(draws.score_coef), {}
    for name, at in zip(study.score_terms, consecutive(design.sizes), strict=True):
        own = coef * np.isin(np.arange(design.size), np.r_[at])[:, None]
        roots = np.array([centred_root(design.expand(x), result.problem.row_weight) for x in own])
        found[f"components: {name}"] = np.sum((roots @ loadings) ** 2, axis=1)
    return found | {"components": np.sum((residual @ loadings) ** 2, axis=1)}
