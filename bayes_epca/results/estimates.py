"""A result's estimates, labelled and in the user's units. Most are attributes of the estimators."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.data.encoding import densified
from bayes_epca.data.table import check_dense
from bayes_epca.families.moments import column_variances
from bayes_epca.inference.map.deviance import partial_deviances
from bayes_epca.linalg import procrustes
from bayes_epca.priors.fixed_effects import LearnedEffects
from bayes_epca.results.result import Result


def components(result: Result) -> np.ndarray:
    """The loadings, of shape (k, d), with orthonormal rows. Rotated rows only keep unit length."""
    loadings = result.point.loadings
    if result.posterior is None or not result.rank or result.metric:
        return loadings
    # The mean of unit vectors is a little short.
    if result.rotation_name:
        return loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
    return procrustes(np.eye(result.rank), loadings)


def singular_values(result: Result) -> np.ndarray:
    """The length of each component's scores, which measures its strength on the link scale."""
    return result.lengths(result.draws).mean(axis=0)


def intercept(result: Result) -> np.ndarray:
    """Each column's intercept on the link scale, or zeros without `fit_intercept`."""
    return result.point.column_coef[: int(result.problem.intercept)].sum(axis=0)


def row_effects(result: Result) -> np.ndarray | None:
    """Each row's effect. With column covariates it is (n, q), and with neither it is None."""
    coef = result.point.row_coef
    return None if not coef.size else coef[:, 0] if coef.shape[1] == 1 else coef


def coef(result: Result) -> pd.DataFrame:
    """Each row covariate's effect on each column, on the link scale."""
    values = result.point.column_coef[int(result.problem.intercept) :]
    return pd.DataFrame(values, list(result.encoding.row_design.kept), result.schema.labels)


def trait_coef(result: Result) -> pd.DataFrame:
    """Each column covariate's effect in each row, measured from its mean effect."""
    values = result.point.row_coef[:, int(result.problem.row_effect) :]
    return pd.DataFrame(values, result.encoding.rows, list(result.encoding.column_design.kept))


def deviance_shares(result: Result) -> np.ndarray:
    """The drop in deviance as each axis is added, as a share of the null deviance."""
    (null, final), problem, point = result.deviances, result.problem, result.point
    if not result.rank or null <= 0:
        return np.zeros(result.rank)
    if problem.is_pca and not (result.posterior or problem.epsilon or result.rotation_name):
        return singular_values(result) ** 2 / null
    if "deviances" not in result.cache:
        if result.metric is not None:
            problem, point = result.metric.whiten(problem), result.metric.forward(point)
        path = pd.Series([null, *partial_deviances(problem, point), final])
        # The first few axes alone can leave a bounded domain. They then explain nothing yet.
        result.cache["deviances"] = path.where(np.isfinite(path)).ffill().to_numpy()
    return -np.diff(result.cache["deviances"]) / null


def has_shares(result: Result) -> bool:
    """Whether each axis lowers the deviance, so that its drop can be read as its own share."""
    return bool(np.all(deviance_shares(result) > -5e-4))


def explained_variance(result: Result) -> np.ndarray:
    """For a Gaussian fit, the variance of each component's scores."""
    if not result.problem.quadratic:
        raise AttributeError("Only Gaussian fits explain variance. Use explained_deviance_ratio_.")
    return singular_values(result) ** 2 / max(result.problem.row_weight.sum() - 1, 1)


def variance_shares(result: Result) -> np.ndarray:
    """For a Gaussian fit, each component's share of the variance."""
    explained_variance(result)  # which refuses other families
    return deviance_shares(result)


def prior_scales(result: Result) -> pd.Series:
    """The learned scale of each term's prior, on the link scale. A numeric ε leaves few or none.

    A component's is the root mean square of its part of Θ. A covariate's is the spread of most
    columns' effects about their mean, for one standard deviation or for one level of a factor. A
    group term's is the root mean square of its effects. A term of the scores has its scale in
    standard deviations of what is particular to a row.
    """
    found, problem = term_scales(result, result.thinned().hyper), result.problem
    if problem.priors.learned:
        sizes = singular_values(result) / np.sqrt(problem.row_weight.sum() * problem.shape[1])
        found = dict(zip(result.component_labels, sizes, strict=True)) | found
    return pd.Series({name: np.mean(x) for name, x in found.items()}, dtype=float)


def term_scales(result: Result, hyper: np.ndarray) -> dict[str, np.ndarray]:
    """The scales of all priors but the components', for each draw of the hyperparameters."""
    effects = result.problem.priors.fixed_effects
    encoding = result.encoding
    found = dict[str, Any]()
    for term, own in effects.each(hyper) if isinstance(effects, LearnedEffects) else ():
        if not term.prior.scale_spread:
            continue
        design = (encoding.column_design, encoding.row_design)[term.side]
        names = [("trait ", "")[term.side] + name for name, _, _ in design.spans()]
        if term.first < design.constant:
            names = [("row effect", "intercept")[term.side]]
            if term.side and len(result.problem.blocks) > 1:
                names = [f"intercept like {result.schema.labels[term.covers.argmax()]}"]
        found |= dict(zip(names, term.prior.scales(own).T, strict=True))
    if (study := encoding.study) is None:
        return found
    priors = result.problem.priors
    of_groups, of_scores = (hyper[:, span] for span in priors.spans[1:])
    if priors.groups is not None:
        scales = priors.groups.total_scales(of_groups).T
        found |= {x.name: scale for x, scale in zip(study.groups, scales, strict=True)}
    if priors.scores is not None and result.rank:
        names = [f"components: {name}" for name in study.score_terms]
        found |= dict(zip(names, np.exp(of_scores.T), strict=False))
        if study.places is not None:
            found["length scale"] = study.places.length(of_scores[:, -1])
    return found


def mu0(result: Result) -> np.ndarray:
    """The value of the imaginary observations: (d,), or (n, d) if it differs between rows."""
    problem, schema = result.problem, result.schema
    if problem.blocks[0].mu0 is None and not problem.rows_alike:
        check_dense(
            problem.shape, "mu0_", "Its rows are fitted(rows=…) of a fit with no components"
        )
    if any(family.width > 1 for family in problem.families):
        problem = densified(problem, "mu0_")
    parts = [np.atleast_2d(problem.mu0(block)) for block in problem.blocks]
    height = max(map(len, parts))
    parts = [
        x + np.zeros((height, len(b.columns))) for x, b in zip(parts, problem.blocks, strict=True)
    ]
    values = schema.shift + schema.scale * problem.join_blocks(parts, axis=1)
    return values[0] if height == 1 else values


def dispersion(result: Result) -> dict[str, Any]:
    """Each dispersion, given or estimated, as one number or as values labelled by column."""
    return {
        name: float(x) if labels is None else (pd.Series, pd.DataFrame)[x.ndim - 1](x, labels)
        for name, (labels, x) in labelled_dispersions(result).items()
    }


def labelled_dispersions(
    result: Result, sampled: bool = False
) -> dict[str, tuple[Any, np.ndarray]]:
    """For each dispersion, its column labels, or None if it is shared, and its values.

    With `sampled`, the values are draws, and dispersions that were given are left out.
    """
    problem, schema, found = result.problem, result.schema, dict[str, tuple[Any, np.ndarray]]()
    for index, block in enumerate(problem.blocks):
        if (name := block.family.dispersion) is None or (sampled and block.dispersion is None):
            continue
        family = block.family_at(result.draws.dispersions[index]) if sampled else block.family
        values = np.atleast_1d(getattr(family, name))
        name = name if len(problem.blocks) == 1 else f"{family.name}_{name}"
        name = name if name not in found else f"{name}_{index}"
        if values.shape[sampled] == 1 and block.x.shape[1] > 1:
            found[name] = None, values[..., 0]
        else:
            units = schema.scale[block.columns] if family.location_scale else 1.0
            found[name] = schema.labels[block.columns], values * units
    return found


def constant_columns(result: Result) -> pd.Index:
    """The columns with one value or none. They are fitted, but say little about the axes."""
    summaries = (block.by_column(result.problem.row_weight) for block in result.problem.blocks)
    varies = [(column_variances(b.x, weight) > 0) & weight.any(axis=0) for b, weight in summaries]
    return result.schema.labels[~result.problem.join_blocks(varies)]
