"""From a checked problem to one that is ready to fit, with its null model, ε and priors."""

import numpy as np

from bayes_epca.core import Problem
from bayes_epca.inference import pca
from bayes_epca.inference.start import null_model
from bayes_epca.inference.start.separation import with_separation
from bayes_epca.inference.state import FitState, Smoothing
from bayes_epca.priors import defaults
from bayes_epca.priors.joint import Priors

#: Intercepts are pooled among at least this many columns.
FEWEST_POOLED = 3
#: The ceiling on a count's mean, as a multiple of the largest count.
HEADROOM = 3.0


def set_up(problem: Problem, epsilon: float | None, seed: int, sampled: bool = False) -> FitState:
    """Set up the plain model at `epsilon` or, if that is None, the model with learned priors."""
    problem = problem.replace(priors=Priors.flat(problem.terms)).standardised()
    intercepts = null_model.rough_intercepts(problem)
    problem = null_model.with_anchors(problem, intercepts)
    # Units take a pass over the table, and the plain model's mode has no prior that needs them.
    needed = epsilon is None or sampled
    units = _link_units(problem, intercepts) if needed else np.ones(len(intercepts))
    smoothing, carried = Smoothing(intercepts, problem.dispersions), _carried(problem, intercepts)
    state = FitState(problem, sampled, smoothing=smoothing, carried=carried, units=units, seed=seed)

    if pca.applies(problem):
        null = pca.regress(problem)
    else:
        vague = defaults.vague(problem.terms, units) if epsilon is None else None
        null = null_model.fit_null_model(state.at(problem.with_priors(plug_in=vague)))
    if epsilon is not None:
        return state.at(problem.with_priors(null_model=null, epsilon=np.array(float(epsilon))))

    pools = [b.columns for b in problem.blocks if b.family.unitless]
    pools = [columns for columns in pools if len(columns) >= FEWEST_POOLED]
    problem = problem.with_priors(null_model=null, epsilon=np.array(default_epsilon(problem)))
    problem = problem.with_priors(fixed_effects=defaults.learned(problem.terms, null, units, pools))
    return state.at(problem.with_vague_priors())


def default_epsilon(problem: Problem) -> float:
    """One imaginary observation in a complete table, shared among its cells."""
    cells = float(problem.row_weight.sum()) * problem.shape[1]
    return min(problem.observed_share, 1.0) / cells


def for_posterior(problem: Problem) -> Problem:
    """Add the priors that only a posterior needs, because it reaches far into the tails.

    The mean of exp(η) depends on its upper tail, which the data barely constrain in a missing or an
    over-dispersed cell. So a ceiling keeps a count's mean from going far past the largest count.
    """
    ceilings: list[np.ndarray | None] = []
    for block in problem.blocks:
        ceilings.append(None)
        held_by_data = block.family.exponential and block.complete
        if problem.priors.learned and block.family.log_counts and not held_by_data:
            most = max(1.0, *(x.max(initial=0) for x in block.values()))
            usual = 0.0 if block.offset is None else np.median(block.offset)
            ceilings[-1] = np.array([np.log(HEADROOM * most), usual])
    return with_separation(problem).with_priors(ceilings=tuple(ceilings))


def _link_units(problem: Problem, intercepts: np.ndarray) -> np.ndarray:
    units = []
    for block in problem.blocks:
        summary, weight = block.by_column(problem.row_weight)
        own = problem.block_part(block, intercepts)
        units.append(block.family.link_units(summary.x, weight, own, problem.intercept) + 0 * own)
    return problem.join_blocks(units)


def _carried(problem: Problem, intercepts: np.ndarray) -> np.ndarray:
    if problem.intercept or pca.applies(problem):
        return 0 * intercepts
    if any(block.anchor is not None for block in problem.blocks):
        return intercepts
    return intercepts - problem.column_design @ (np.linalg.pinv(problem.column_design) @ intercepts)
