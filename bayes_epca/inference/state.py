"""What the stages of a fit hand to each other. Each stage returns a new `FitState`."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from bayes_epca._jax import pytree
from bayes_epca.core import Dispersions, Problem
from bayes_epca.inference.checkpointer import Checkpointer
from bayes_epca.inference.device import CachedProblem

#: The imaginary observations in each cell of the null model, which keep a row of zeros finite.
SMOOTHING = 1e-3


@pytree
class Smoothing:
    """How the null model was smoothed, so that new rows can be treated in the same way."""

    intercepts: np.ndarray  # (d,) the predictors of the imaginary observations
    dispersions: Dispersions  # as they were at the time

    def applied(self, problem: Problem) -> Problem:
        """The problem with the smoothing in place of its conjugate prior."""
        column_coef = np.zeros(problem.null_model.column_coef.shape)
        column_coef[: int(problem.intercept)] = self.intercepts
        null = problem.null_model.replace(column_coef=column_coef)
        problem = problem.replace(blocks=tuple(b.replace(mu0=None) for b in problem.blocks))
        return problem.with_priors(null_model=null, epsilon=np.array(SMOOTHING))


@dataclass(frozen=True, kw_only=True)
class FitState(CachedProblem):
    """A problem with standardised covariates, and what has been learned about it so far."""

    smoothing: Smoothing
    #: (d,) the intercepts that the components must carry, if the model has none of its own.
    carried: np.ndarray
    units: np.ndarray  # (d,) the size of a moderate change in each column's predictor
    seed: int
    most_rounds: int = 500  # of a variational fit
    faded: int = 0  # how many of the last components are held at zero
    checkpointer: Checkpointer = field(default_factory=Checkpointer)

    @property
    def active(self) -> int:
        return self.problem.n_components - self.faded

    def with_active(self, active: int) -> Self:
        """Hold all but the first `active` components at zero."""
        checkpointer = self.checkpointer.within(f"{active} components")
        return self.replace(faded=self.problem.n_components - active, checkpointer=checkpointer)

    def of_rows(self, chosen: np.ndarray) -> Self:
        """Keep some rows, weighted to stand for them all."""
        part, total = self.problem.take_rows(chosen), self.problem.row_weight.sum()
        weight = part.row_weight * total / part.row_weight.sum()
        return self.with_new_cells(part.replace(row_weight=weight))
