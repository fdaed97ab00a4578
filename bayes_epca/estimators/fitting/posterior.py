"""The stages of a posterior, by NUTS or variationally."""

import jax

from bayes_epca.core import Problem
from bayes_epca.core.weights import copy_counts, with_copies
from bayes_epca.data.encoding import Encoding, densified
from bayes_epca.data.table import check_bytes
from bayes_epca.errors import InputError
from bayes_epca.estimators.fitting import prepare
from bayes_epca.estimators.fitting.point_estimate import estimate_mode
from bayes_epca.estimators.fitting.prepare import ModelOptions
from bayes_epca.estimators.validation import hints
from bayes_epca.estimators.validation.settings import is_share
from bayes_epca.inference import policy
from bayes_epca.inference.draws import Settings
from bayes_epca.inference.map.deviance import deviance, null_deviance
from bayes_epca.inference.map.empirical_bayes import plug_in_priors
from bayes_epca.inference.mcmc import sampler
from bayes_epca.inference.start.setup import for_posterior
from bayes_epca.inference.vi.simulation import approximate, as_posterior, sampler_start
from bayes_epca.progress import progress_bars
from bayes_epca.results import Result
from bayes_epca.wording import either, option


def estimate_posterior(
    encoding: Encoding, problem: Problem, options: ModelOptions, settings: Settings, by_nuts: bool
) -> Result:
    if by_nuts:
        problem = densified(problem, "For NUTS, the table", f"Use {option('method', 'vi')}")
    elif problem.bounded:
        raise InputError(
            "A normal approximation would put θ outside a canonical link's domain. Use the log "
            f"link, or {option('method', 'nuts')}."
        )
    if is_share(options.n_components):
        rank = estimate_mode(encoding, problem, options.for_point_estimate()).rank
        options = options.replace(n_components=rank)
    problem, notes = prepare.with_rank(problem, options), hints.about_units(problem)
    prepare.check_identified(encoding, problem, options)
    if by_nuts and policy.too_many_copies(problem) and not problem.bounded:
        by_nuts = False
        notes.append(
            f"The weights stand for {copy_counts(problem.row_weight).sum():,} rows, which are too "
            "many to sample, so this is the variational fit."
        )
    _check_size(problem, settings, by_nuts)

    state = prepare.initial_state(with_copies(problem) if by_nuts else problem, options)
    state = state.at(for_posterior(state.problem).with_priors(plug_in=None))
    with progress_bars(options.progress) as progress:
        state, approx = approximate(state, progress("variational fit", None), rough=by_nuts)
        if by_nuts:
            start = sampler_start(state, approx, settings.seed)
            posterior, choices = sampler.sample(state, start, settings, progress)
        else:
            posterior, choices = as_posterior(state, approx, settings)

    mean, judged = posterior.draws.mean(), posterior.convergence
    priors = state.problem.priors.at(mean.hyper, mean.group_coef)
    state = state.at(state.problem.at_dispersions(mean.dispersions).replace(priors=priors))
    plug_in = plug_in_priors(state, approx) if priors.shrinks else None
    deviances = null_deviance(state, mean.params), deviance(state, mean.params)
    return Result(
        encoding, state.problem.with_priors(plug_in=plug_in), mean.params, state.smoothing,
        deviances, judged.passed, judged.verdict(),
        tuple(notes), posterior=posterior, choices={"precision": state.precision} | choices,
    ).in_units_of(problem.terms)  # fmt: skip


def _check_size(problem: Problem, settings: Settings, by_nuts: bool) -> None:
    count = settings.draws or (policy.FIRST_DRAWS if by_nuts else policy.variational_draws(problem))
    count *= settings.chains if by_nuts else 1
    size = count * policy.parameter_count(problem) * policy.draw_dtype(problem).itemsize
    size = int(size * max(problem.row_weight.mean(), 1)) if by_nuts else size
    other = option("method", "vi") if by_nuts else either("EPCA", "bayes-epca fit")
    check_bytes(size, f"{count:,} draws", f"Use fewer draws or components, or use {other}")
    if not size:
        raise InputError("The model has nothing to sample. Add a component or the intercepts.")
    if problem.residual_df < 1 and jax.tree.leaves(problem.dispersions):
        raise InputError(
            f"{option('n_components', problem.n_components)} fits every cell exactly, which leaves "
            "nothing to tell the noise from. Use fewer components"
            + either(", or fix the family's dispersion.", ".")
        )
