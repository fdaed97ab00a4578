"""First effects for the groups, so that the spectral start does not take them for components."""

from typing import Any

import numpy as np

from bayes_epca._jax import Array, compiled
from bayes_epca.core import Pair, Problem
from bayes_epca.core.passes import row_pass
from bayes_epca.inference.start.spectral import null_scores
from bayes_epca.inference.state import FitState

#: Newton steps for each term, none longer than one unit of the link.
STEPS = 4


@compiled
def _sums(problem: Problem, carried: Array) -> Pair:
    """The (L, d) scores and information of the levels."""

    def visit(chunk: Problem, _: None) -> tuple[Any, Pair]:
        groups, weight = chunk.terms.groups, chunk.row_weight[:, None]
        assert groups is not None
        found = [
            [weight * x.weigh(y) for y in null_scores(chunk, x, carried)] for x in chunk.blocks
        ]
        score, information = (chunk.join_blocks(list(x), 1) for x in zip(*found, strict=True))
        return (), (groups.reduce(score), groups.squared().reduce(information))

    return row_pass(visit, problem, None)[1]


def with_rough_groups(state: FitState) -> FitState:
    problem, groups, prior = state.problem, state.problem.terms.groups, state.problem.priors.groups
    if groups is None or prior is None or problem.bounded:
        return state
    coef, precision = prior.coef.copy(), prior.normals()[1]
    for span in groups.spans * STEPS:
        score, information = _sums(state.device.at_groups(coef), state.carried)
        step = (score - precision * coef) / (information + precision)
        coef[span] += np.clip(step[span], -state.units, state.units)
    if problem.priors.scores and (design := problem.terms.scores) and problem.n_components:
        # What the covariates of the scores can explain is left for the components to find.
        means = groups.reduce(design.covariates) / (
            groups.totals(np.ones(len(design.matrix)))[:, None] + 1e-300
        )
        for span in groups.spans:
            coef[span] -= means[span] @ np.linalg.lstsq(means[span], coef[span])[0]
    return state.at(problem.at_groups(coef))
