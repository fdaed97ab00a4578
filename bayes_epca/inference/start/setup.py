"""From a checked problem to one that is ready to fit, with its null model, ε and priors."""

import numpy as np

from bayes_epca.core import Problem
from bayes_epca.inference import pca
from bayes_epca.inference.start import null_model
from bayes_epca.inference.start.rough_groups import with_rough_groups
from bayes_epca.inference.start.separation import with_separation
from bayes_epca.inference.state import FitState, Smoothing
from bayes_epca.priors import defaults
from bayes_epca.priors.groups import GroupPrior
from bayes_epca.priors.joint import Priors
from bayes_epca.priors.scores import ScorePrior

#: Intercepts are pooled among at least this many columns.
FEWEST_POOLED = 3
#: Gaps are by design if it explains this share of them more than it would by chance.
DESIGNED_GAPS = 0.1
#: The ceiling on a count's mean, as a multiple of the largest count.
HEADROOM = 3.0


def set_up(problem: Problem, epsilon: float | None, seed: int, sampled: bool = False) -> FitState:
    """Set up the plain model at `epsilon` or, if that is None, the model with learned priors."""
    problem = problem.replace(priors=Priors.flat(problem.terms)).standardised()
    intercepts = null_model.rough_intercepts(problem)
    problem = null_model.with_anchors(problem, intercepts)
    # Units take a pass over the table, and the plain model's mode has no prior that needs them.
    needed = epsilon is None or sampled or problem.terms.structured
    units = _link_units(problem, intercepts) if needed else np.ones(len(intercepts))
    smoothing, carried = Smoothing(intercepts, problem.dispersions), _carried(problem, intercepts)
    state = FitState(problem, sampled, smoothing=smoothing, carried=carried, units=units, seed=seed)

    if pca.applies(problem):
        null = pca.regress(problem)
    else:
        vague = defaults.vague(problem.terms, units) if epsilon is None else None
        null = null_model.fit_null_model(state.at(problem.with_priors(plug_in=vague)))
    problem = _with_named_priors(problem.with_priors(null_model=null), units, epsilon is not None)
    if epsilon is not None:
        return with_rough_groups(state.at(problem.with_priors(epsilon=np.array(float(epsilon)))))

    pools = [b.columns for b in problem.blocks if b.family.unitless]
    pools = [columns for columns in pools if len(columns) >= FEWEST_POOLED]
    pools = [] if _design_chooses_columns(problem) else pools
    problem = problem.with_priors(epsilon=np.array(default_epsilon(problem)))
    problem = problem.with_priors(fixed_effects=defaults.learned(problem.terms, null, units, pools))
    return with_rough_groups(state.at(problem.with_vague_priors()))


def _with_named_priors(problem: Problem, units: np.ndarray, plain: bool) -> Problem:
    """Add the priors that the user named, which the plain model has too."""
    terms = problem.terms
    if terms.groups is not None:
        problem = problem.with_priors(groups=GroupPrior.of(terms, units))
    if terms.scores is not None and not (plain and terms.scores.implied):
        problem = problem.with_priors(scores=ScorePrior.of(terms.scores, problem.row_weight))
    if terms.tree is not None and plain:
        effects = defaults.learned(terms, problem.null_model, units, [])
        problem = problem.with_priors(fixed_effects=effects.replace(plain=True))
    return problem


def _design_chooses_columns(problem: Problem) -> bool:
    """Whether the scores' design tells which cells are observed, as when groups get booklets.

    Abler groups often get harder items. Pooling the items' intercepts would then shrink the gap.
    """
    prior, design, weight = problem.priors.scores, problem.terms.scores, problem.row_weight
    if prior is None or design is None or design.implied or problem.sparse:
        return False
    seen = np.hstack([block.cell_weights(weight) > 0 for block in problem.blocks])
    seen = seen - weight @ seen / weight.sum()
    ridge = prior.ridge(design)
    explained = np.sum(ridge.whiten(design.reduce(weight[:, None] * seen)) ** 2)
    chance = np.sum(1 - ridge.posterior_variances() / ridge.variances) / len(weight)
    return bool(explained > (chance + DESIGNED_GAPS) * np.sum(weight @ seen**2))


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
