"""The deviance of a fit, and of its leading axes."""

import numpy as np

from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.inference import axes, exact
from bayes_epca.inference.baseline import with_vague_priors
from bayes_epca.inference.device import Held
from bayes_epca.inference.minimiser import DEFAULT_TOL
from bayes_epca.inference.mode import Descent, sums


def has_common_scale(problem: Problem) -> bool:
    """Whether the objective is one squared error, whose scale is then taken as 1."""
    family = problem.families[0]
    return len(problem.blocks) == 1 and family.quadratic and np.size(family.weight) == 1


def unit_of(problem: Problem) -> float:
    """What the objective is divided by when it is reported."""
    return float(np.squeeze(problem.families[0].weight)) if has_common_scale(problem) else 1.0


def bregman_sums(held: Held, factors: Factors | None) -> np.ndarray:
    """Half the deviance and the ε term, at `factors` or else under the no-component model."""
    problem = held.problem
    if exact.applies(problem):
        return np.array(exact.squared_errors(problem, factors or problem.baseline))
    if factors is None and all(block.anchor is None for block in problem.blocks):
        factors = problem.padded(problem.baseline)
    return sums(held.device, factors) / unit_of(problem)


def deviance(held: Held, factors: Factors | None) -> float:
    return 2 * float(bregman_sums(held, factors)[0])


def partial_deviances(problem: Problem, factors: Factors) -> np.ndarray:
    """(k − 1,): the deviance with the first 1, 2, …, k − 1 axes, or NaN outside the domain.

    Under a curved link the intercepts offset all the axes together, so they and the other levels
    are fitted again for each count. Otherwise a strong axis could seem to make the fit worse.
    """
    held, k, found = Held(with_vague_priors(problem.standardised())), factors.rank, []
    factors = problem.terms.to_standard(factors)
    for rank in range(k - 1, 0, -1):
        factors = axes.turn(factors, np.diag(np.arange(k) < rank) * 1.0)
        descent = (
            None if exact.applies(problem) else Descent(held.device, factors, levels_only=True)
        )
        if descent and np.isfinite(descent.level or 0.0):
            # Each pass over a large table is costly, and this moves a share by about 0.0003.
            descent.run(DEFAULT_TOL if np.prod(problem.shape) < 1e7 else 1e-2, 200)
            factors = descent.factors
        found.append(deviance(held, factors))
    return np.array(found[::-1])
