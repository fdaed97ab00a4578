"""The deviance of a fit, and of its leading axes."""

import numpy as np

from bayes_epca.core import Parameters, Problem
from bayes_epca.inference import evaluate, pca, policy
from bayes_epca.inference.device import CachedProblem
from bayes_epca.inference.optimise.block_optimiser import ModeOptimiser


def reporting_unit(problem: Problem) -> float:
    """What the objective is divided by, so that one squared error is reported at unit scale."""
    return float(np.squeeze(problem.families[0].weight)) if problem.has_common_scale else 1.0


def bregman_sums(cached: CachedProblem, params: Parameters | None) -> np.ndarray:
    """Half the deviance and the ε term, at `params` or else under the null model."""
    problem = cached.problem
    if pca.applies(problem):
        return pca.squared_errors(problem, params or problem.null_model)
    if params is None and all(block.anchor is None for block in problem.blocks):
        params = problem.padded(problem.null_model)
    return evaluate.sums(cached.device, params) / reporting_unit(problem)


def deviance(cached: CachedProblem, params: Parameters | None) -> float:
    return 2 * float(bregman_sums(cached, params)[0])


def null_deviance(cached: CachedProblem, params: Parameters) -> float:
    """With no components. Any groups keep their effects, and the fixed effects are refitted."""
    if (groups := cached.problem.priors.groups) is None:
        return deviance(cached, None)
    cached = cached.at(cached.problem.with_priors(plug_in=None).with_vague_priors())
    found = deviance(cached, _refitted(cached, params.zeroed_from(0)))
    if np.isfinite(found):
        return found
    # Without the components, the groups' effects leave a bounded domain.
    return deviance(cached.at(cached.problem.at_groups(0 * groups.coef)), None)


def _refitted(cached: CachedProblem, params: Parameters) -> Parameters:
    """With the best fixed effects for these components."""
    if pca.applies(cached.problem):
        return params
    optimiser = ModeOptimiser(cached.device, params, effects_only=True)
    if np.isfinite(optimiser.objective or 0.0):
        optimiser.run(policy.share_tolerance(cached.problem), 200)
    return optimiser.params


def partial_deviances(problem: Problem, params: Parameters) -> list[float]:
    """The deviance with the first 1, 2, …, k − 1 axes, or NaN where those leave the domain.

    Under a nonlinear link the intercepts make up for all the axes together, so the fixed effects
    are refitted for each number of axes. Otherwise a strong axis could seem to make the fit worse.
    """
    cached, found = CachedProblem(problem.standardised().with_vague_priors()), list[float]()
    params = problem.terms.to_standard(params)
    for rank in range(params.rank - 1, 0, -1):
        params = _refitted(cached, params.zeroed_from(rank))
        found.insert(0, deviance(cached, params))
    return found
