"""The stages that every fit begins with: choosing the rank, and setting up the model."""

from dataclasses import dataclass, field
from typing import Any, Self

from bayes_epca._jax import Frozen
from bayes_epca.arguments import is_auto
from bayes_epca.core import Problem
from bayes_epca.core.weights import with_copies
from bayes_epca.data.encoding import Encoding, densified
from bayes_epca.estimators.validation import guards
from bayes_epca.estimators.validation.settings import checked_rank, greatest_rank
from bayes_epca.inference import policy
from bayes_epca.inference.checkpointer import Checkpointer
from bayes_epca.inference.map.canonical import with_settled_dispersions
from bayes_epca.inference.map.empirical_bayes import FIRST_RANK, choose_rank
from bayes_epca.inference.map.initialise import initialise
from bayes_epca.inference.start.separation import with_separation
from bayes_epca.inference.start.setup import default_epsilon, for_posterior, set_up
from bayes_epca.inference.state import FitState
from bayes_epca.progress import progress_bars
from bayes_epca.storage import version_1


@dataclass(frozen=True)
class ModelOptions(Frozen):
    n_components: Any
    epsilon: float | None  # None for "auto"
    seed: int
    progress: bool | str
    sampled: bool  # whether the fit is a posterior
    checkpointer: Checkpointer = field(default_factory=Checkpointer)

    def for_point_estimate(self) -> Self:
        """The options of the point estimate that stands in for a posterior in a search."""
        if not self.sampled:
            return self
        return self.replace(epsilon=None, sampled=False, checkpointer=Checkpointer())

    def plain_epsilon(self, problem: Problem) -> float | None:
        """The ε of the plain model, or None if the priors are to be learned."""
        if self.epsilon is not None:
            return self.epsilon
        terms = problem.terms
        covariates = (terms.rows.widths or terms.columns.widths) and not terms.mixed
        if problem.is_pca and not covariates and not self.sampled:
            return 0.0
        # A metric has mixed the columns, so there are none to pool.
        return default_epsilon(problem) if terms.mixed else None


def with_rank(problem: Problem, options: ModelOptions) -> Problem:
    """The rank that was asked for, or for "auto" the one that a larger fit leaves standing."""
    if not is_auto(options.n_components):
        return problem.at_rank(checked_rank(options.n_components, problem))
    guards.check_total_weight(problem.at_rank(1))
    # The last direction is left to the noise, which could not be told from a component.
    most = max(min(greatest_rank(problem), int(problem.row_weight.sum())) - 1, 0)
    wide = with_settled_dispersions(problem.at_rank(min(most, FIRST_RANK)), options.seed)
    checkpointer = options.checkpointer.within("rank")
    state = set_up(wide, None, options.seed).replace(checkpointer=checkpointer)
    with progress_bars(options.progress) as progress:
        return problem.at_rank(choose_rank(state, most, progress("choosing the rank", None)))


def check_identified(encoding: Encoding, problem: Problem, options: ModelOptions) -> None:
    if options.plain_epsilon(problem) is None and not options.checkpointer.plain:
        guards.check_total_weight(problem)
    guards.check_groups(problem)
    if options.sampled or options.epsilon is None:
        guards.check_linked(problem, encoding.rows, encoding.schema.labels)


def initial_state(problem: Problem, options: ModelOptions) -> FitState:
    """The problem with its null model fitted and its priors in place."""
    epsilon = options.plain_epsilon(problem)
    problem = with_settled_dispersions(problem, options.seed)
    if options.checkpointer.plain and options.epsilon is None:
        state = version_1.at_its_epsilon(set_up(problem, 0.0, options.seed, options.sampled))
    else:
        state = set_up(problem, epsilon, options.seed, options.sampled)
    return state.replace(checkpointer=options.checkpointer)


def model_argument(problem: Problem, options: ModelOptions) -> Problem:
    """The problem as the public NumPyro models take it, with any priors learned."""
    state = initial_state(with_rank(problem, options), options)
    if state.problem.priors.has_scales:
        state = initialise(state, policy.plan_mode(state.problem), lambda: None)[0]
    ready = densified(state.problem.with_terms(problem.terms), "The table")
    return for_posterior(with_copies(ready)) if options.sampled else with_separation(ready)
