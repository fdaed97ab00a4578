"""The result of a fit, which estimators hold and which plots, checks and reports take."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bayes_epca._jax import Frozen
from bayes_epca.core import Parameters, Problem
from bayes_epca.data.encoding import Encoding
from bayes_epca.data.metric import Metric
from bayes_epca.data.schema import Schema
from bayes_epca.errors import InputError
from bayes_epca.inference import axes
from bayes_epca.inference.draws import Draws, Posterior
from bayes_epca.inference.state import Smoothing
from bayes_epca.terms import Terms

#: Cell-by-cell summaries of a posterior use at most this many evenly spaced draws.
SUMMARY_DRAWS = 1000


@dataclass(frozen=True)
class Result(Frozen):
    encoding: Encoding
    problem: Problem
    point: Parameters  # the mode, or the posterior mean, as principal axes
    smoothing: Smoothing
    deviances: tuple[float, float]  # with no components, and with all
    converged: bool
    verdict: str
    notes: tuple[str, ...] = ()
    objective: float | None = None
    trace: np.ndarray | None = None
    posterior: Posterior | None = None
    rotation_name: str = ""
    metric: Metric | None = None
    # The next four are for a mode under learned priors.
    raw: Parameters | None = None  # the factorisation on which the plug-in priors act
    penalty: float = 0.0
    faded: int = 0  # how many of the last components are zero
    #: A (k, d) R, where RᵀR is the covariance between columns that the components give.
    covariance_root: np.ndarray | None = None
    choices: dict[str, str] = field(default_factory=dict)  # those that `policy` made

    @functools.cached_property
    def cache(self) -> dict[str, Any]:
        """Costly quantities that have been computed. A changed copy starts with none."""
        return {}

    @property
    def rank(self) -> int:
        return self.point.rank

    @property
    def schema(self) -> Schema:
        return self.encoding.schema

    @property
    def component_labels(self) -> list[str]:
        return [f"PC{number + 1}" for number in range(self.rank)]

    @property
    def draws(self) -> Draws:
        """The posterior's draws, or the point estimate as the only one."""
        if self.posterior:
            return self.posterior.draws
        single = Draws.single(self.problem, self.point)
        if single.score_coef is None or self.raw is None:
            return single
        return single.replace(
            score_coef=single.score_coef @ axes.score_change(self.raw, self.point)
        )

    def thinned(self, most: int = SUMMARY_DRAWS) -> Draws:
        draws = self.draws
        return draws[:: -(-len(draws) // most)]

    def posterior_for(self, what: str = "This") -> Posterior:
        if self.posterior is None:
            raise InputError(f"{what} needs a posterior, and EPCA has none. Fit a BayesianEPCA.")
        return self.posterior

    def refuse_metric(self, what: str) -> None:
        if self.metric is not None:
            raise InputError(f"{what} is not defined under a metric, which mixes the cells.")

    def lengths(self, draws: Draws) -> np.ndarray:
        """The singular values of each draw, under the row weights or the row metric."""
        if draws.roots is not None:
            return np.linalg.norm(draws.roots, axis=-2)
        whitened = draws.params if self.metric is None else self.metric.forward(draws.params)
        return axes.singular_values(whitened, self.problem.row_weight)

    def mapped(self, change: Callable[[Parameters], Parameters], problem: Problem) -> Self:
        """The result for another problem, with a linear map applied to the point and every draw."""
        if posterior := self.posterior:
            posterior = posterior.replace(
                draws=self.draws.replace(params=change(self.draws.params))
            )
        point, raw = change(self.point), self.raw and change(self.raw)
        return self.replace(problem=problem, point=point, raw=raw, posterior=posterior)

    def in_units_of(self, terms: Terms) -> Self:
        """Convert from the standardised covariates, on which fits are made, to the user's."""
        return self.mapped(terms.from_standard, self.problem.with_terms(terms))

    def under(self, metric: Metric, problem: Problem) -> Self:
        """Convert from the whitened problem to the user's, which has this metric."""
        null = metric.backward(self.problem.null_model)
        problem = problem.with_dispersions_of(self.problem).at_rank(self.rank)
        problem = problem.with_priors(null_model=null, epsilon=self.problem.epsilon)
        return self.mapped(metric.backward, problem).replace(metric=metric)


class HasResult:
    """The base of the estimators, by which the layers below them know one."""

    @property
    def _result(self) -> Result:
        raise NotImplementedError


def result_of(estimator: HasResult | Result) -> Result:
    if not isinstance(estimator, HasResult | Result):
        raise InputError(f"Expected a fitted EPCA or BayesianEPCA, not {type(estimator).__name__}.")
    return estimator if isinstance(estimator, Result) else estimator._result
