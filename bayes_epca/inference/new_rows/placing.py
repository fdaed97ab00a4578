"""New rows under a fit, from top to bottom: their prior, any new groups, and then each row."""

import jax
import numpy as np

from bayes_epca._jax import double
from bayes_epca.core import Parameters, Problem
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.new_rows.importance import importance_sample
from bayes_epca.inference.new_rows.laws import RowLaw, inflation
from bayes_epca.inference.new_rows.new_levels import NewLevels, has_new_levels
from bayes_epca.inference.new_rows.scoring import first_rows, plug_in_prior, solve_rows
from bayes_epca.inference.start.separation import with_separation


def mode_of_rows(fitted: Problem, new: Problem, params: Parameters) -> tuple[Problem, Parameters]:
    """The new problem with its groups' effects, and the mode with its rows."""
    new, prior = new.replace(row_weight=np.ones(new.shape[0])), plug_in_prior(new)
    start = first_rows(new, np.average(params.scores, axis=0, weights=fitted.row_weight))
    if prior is not None and fitted.priors.scores is not None and new.terms.scores is not None:
        law = RowLaw(fitted, new, Draws.single(fitted, params), typical=False)
        prior, k = prior.about(law.normal(new, 0).mean[:, : params.rank]), params.rank
        precision = prior.precision + np.zeros((new.shape[0], 1, 1))
        precision[:, :k, :k] /= inflation(new.terms.scores, fitted.priors.scores.hyper)
        prior = prior.replace(precision=precision)
    if not has_new_levels(new):
        return new, params.with_rows(solve_rows(new, params, start, prior)[0])
    levels = NewLevels(new, params, prior, start)
    return levels.problem, levels.params


@double
def posterior_of_rows(
    fitted: Problem, new: Problem, draws: Draws, seed: int, typical: bool
) -> tuple[Draws, Parameters]:
    """One draw of the new rows for each of the fit's draws, and their posterior mean."""
    new = with_separation(new.replace(row_weight=np.ones(new.shape[0])))
    rng = np.random.default_rng(seed)
    law, hyper, mean = RowLaw(fitted, new, draws, typical), None, draws.mean()
    if (prior := fitted.priors.groups) is not None and new.terms.groups is not None:
        own = draws.hyper[:, fitted.priors.spans[1]]
        coef, hyper = prior.for_levels(new.terms.groups, draws.group_coef, own)
        draws = draws.replace(group_coef=coef)
    if has_new_levels(new):
        typical_law = RowLaw(fitted, new, jax.tree.map(lambda x: x[None], mean), typical)
        typical_law.covariances = law.covariances.mean(axis=0, keepdims=True)
        start = first_rows(new, mean.params.scores.mean(axis=0))
        levels = NewLevels(new, mean.params, typical_law.normal(new, 0), start)
        coef, of_scores = levels.drawn(draws, hyper, law, rng.spawn(1)[0])
        draws = draws.replace(group_coef=coef)
        if of_scores is not None and law.coef is not None:
            law.coef[:, -of_scores.shape[1] :] += of_scores
    chosen, average = importance_sample(new, draws, law, rng)
    found = Draws(draws.params.with_rows(chosen), draws.dispersions, draws.hyper)
    return found.replace(group_coef=draws.group_coef), mean.params.with_rows(average)
