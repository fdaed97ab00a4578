"""The null model, which has no components. It gives μ0, the null deviance and a starting point."""

import numpy as np

from bayes_epca.core import Parameters, Problem
from bayes_epca.families.moments import column_means
from bayes_epca.inference.device import put
from bayes_epca.inference.optimise.block_optimiser import ModeOptimiser
from bayes_epca.inference.state import SMOOTHING, FitState
from bayes_epca.priors import defaults
from bayes_epca.priors.normal import Normal

#: A vague prior with this many times its precision holds a coefficient at its mean.
HOLDING = 1e8


def rough_intercepts(problem: Problem) -> np.ndarray:
    """Intercepts that roughly fit each column's mean, after the offset."""
    found = []
    for block in problem.blocks:
        summary, weight = block.by_column(problem.row_weight)
        own = summary.family.mean_intercepts(summary.x, weight)
        if block.offset is not None and np.isfinite(block.family.domain[1]):
            own = own - block.offset.max(axis=0)  # every cell must start inside the domain
        elif block.offset is not None:
            own = own - column_means(summary.offset, weight)
        found.append(own)
    return problem.join_blocks(found)


def with_anchors(problem: Problem, intercepts: np.ndarray) -> Problem:
    """If η = 0 lies outside the domain, the null model keeps intercepts that the model lacks."""
    blocks = []
    for block in problem.blocks:
        low, high = block.family.domain
        needed = not problem.intercept and not low < 0 < high
        blocks.append(block.replace(anchor=intercepts[block.columns]) if needed else block)
    return problem.replace(blocks=tuple(blocks))


def fit_null_model(state: FitState) -> Parameters:
    """Fit the intercepts, row effects and coefficients alone."""
    problem, smoothing = state.problem, state.smoothing
    start, block = smoothing.applied(problem).null_model, problem.blocks[0]
    effects, no_offset = len(start.column_coef) + start.row_coef.shape[1], block.offset is None
    anchored = any(each.anchor is not None for each in problem.blocks)
    if anchored or (effects == problem.intercept and no_offset):
        return start
    counts_alone = len(problem.blocks) == 1 and block.family.log_counts and no_offset
    if counts_alone and problem.row_effect and problem.intercept:
        start = _independence(problem, start, np.exp(smoothing.intercepts))
        if effects == 2 and block.family.exponential and block.complete:
            return start  # which is then exact
    # Zero scores and loadings are a stationary point, so they stay zero.
    optimiser = ModeOptimiser(put(smoothing.applied(state.device)), problem.padded(start))
    optimiser.run(1e-6 if state.precision == "float32" else 1e-13, 500)
    return optimiser.params.leading(0)


def with_common_effects(state: FitState) -> FitState:
    """Refit the null model with each covariate at its learned mean effect.

    If μ0 had each column's own coefficients, it would follow their noise and draw the fit after it.
    """
    problem, (rows, columns) = state.problem, defaults.vague(state.problem.terms, state.units)
    assert problem.priors.plug_in is not None
    covariate = np.arange(columns.mean.shape[1]) >= problem.n_components + problem.intercept
    columns = Normal(covariate * problem.priors.plug_in[1].mean, HOLDING * columns.precision)
    blank = problem.with_priors(plug_in=(rows, columns), null_model=problem.terms.zeros())
    return state.at(problem.with_priors(null_model=fit_null_model(state.at(blank))))


def _independence(problem: Problem, start: Parameters, means: np.ndarray) -> Parameters:
    """Row total times column total over the grand total, as in a contingency table."""
    (block,) = problem.blocks
    column_coef, row_coef = start.column_coef.copy(), start.row_coef.copy()
    (summary, weight), (sums, counts) = block.by_column(problem.row_weight), block.by_row()
    rows = (sums + SMOOTHING * means.sum()) / (counts / len(means) + SMOOTHING)
    columns = (column_means(summary.x, weight) + SMOOTHING * means) / (1 + SMOOTHING)
    column_coef[0], row_coef[:, 0] = np.log(columns), np.log(rows / columns.sum())
    return start.replace(column_coef=column_coef, row_coef=row_coef)
