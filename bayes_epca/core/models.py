"""The NumPyro models, and the parts to build larger ones from."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayes_epca._jax import Array, precise
from bayes_epca.core import measure, weights
from bayes_epca.core.objective import family_at, objective, prior_loss
from bayes_epca.core.passes import total
from bayes_epca.core.problem import Dispersions, Problem
from bayes_epca.families import Likelihood
from bayes_epca.priors import components
from bayes_epca.priors.fixed_effects import FlatEffects
from bayes_epca.priors.scores import log_hyperprior
from bayes_epca.terms import Parameters, Terms

#: NumPyro keeps its effect handlers on one global stack, so only one thread may trace at a time.
TRACING = threading.RLock()
#: These sites only define a measure for integration, so a search for the mode leaves them out.
MEASURE_SITES = ("epca_measure", "epca_flat_effects")


def map_model(problem: Problem) -> None:
    """The model for SVI with `AutoDelta`: its mode is the point estimate.

    Dispersions, learned scales and groups' effects stay at the problem's values. With a numeric ε
    every parameter is flat, and the mode is the EPCA solution. That model is improper, so do not
    sample it.
    """
    problem = jax.tree.map(jnp.asarray, problem)
    (n, d), k = problem.shape, problem.n_components
    scores, loadings = flat("scores", (n, k)), flat("loadings", (k, d))
    params = Parameters(scores, loadings, *sample_fixed_effects(problem))
    add_objective(problem, params)
    if problem.priors.plug_in is not None:
        penalty = precise(problem.priors.penalty)(problem.terms, problem.row_weight, params)
        numpyro.factor("penalty", -penalty)


@precise
def model(problem: Problem, form: measure.Parameterisation | None = None) -> None:
    """The model for NUTS: exp(−objective) under the prior of each term.

    The deterministic sites `scores` and `loadings` are identified only through their product.
    """
    problem = jax.tree.map(jnp.asarray, problem)
    n, (column_coef, row_coef) = problem.shape[0], sample_fixed_effects(problem)
    if form is None and problem.copies is not None:  # the sampler copies the rows beforehand
        problem = problem.copied()
        others = flat("row_coef_of_copies", (problem.shape[0] - n, row_coef.shape[1]))
        row_coef = jnp.concatenate([row_coef, others])
    priors, context = problem.priors, problem.context
    hyper, group_coef = flat("hyperparameters", priors.many.shape), sample_groups(problem)
    scores, loadings, columns = _on_frames(problem, form, hyper)
    numpyro.deterministic("scores", scores[:n])
    numpyro.deterministic("loadings", loadings)
    params = Parameters(scores, loadings, column_coef, row_coef)
    if form is not None:
        params, hyper, group_coef, jacobian = form.centring.actual(
            problem, params, hyper, group_coef
        )
        numpyro.factor("centring", jacobian)
    if priors.learned:
        size = components.log_size(priors.grams(context, params), priors.sizes(context))
        numpyro.factor("size", size)
    if priors.scores and problem.terms.scores:
        density = log_hyperprior(problem.terms.scores, hyper[priors.spans[2]])
        numpyro.factor("score_scales", density)
    dispersions = _complete(problem, params, hyper, group_coef, columns, form)
    if problem.copies is not None and problem.copies.fractional:
        density = weights.log_fractions(problem.at_groups(group_coef), params, dispersions, hyper)
        numpyro.factor("weights", density)


@precise
def low_rank(n: int, d: int, k: int) -> tuple[Array, Array]:
    """Scores (n, k) and loadings (k, d) on uniform frames with a flat core, for Θ = A V."""
    bare = Problem.blank((), np.ones(n), Terms.bare(n, d, k))
    scores, loadings, _ = _on_frames(jax.tree.map(jnp.asarray, bare), None)
    return numpyro.deterministic("scores", scores), numpyro.deterministic("loadings", loadings)


@precise
def observe(problem: Problem, scores: Array, loadings: Array) -> None:
    """Everything in `model` but the prior on scores (n, k) and loadings (k, d), which you give.

    It adds the intercepts, coefficients and groups' effects, the dispersions, the cells and the
    conjugate prior. The priors of those effects keep the scales that `prepare` learned.
    """
    problem = jax.tree.map(jnp.asarray, problem)
    params = Parameters(scores, loadings, *sample_fixed_effects(problem))
    hyper = jnp.concatenate(
        [x.hyper for x in (problem.priors.fixed_effects, problem.priors.groups) if x]
    )
    _complete(problem, params, hyper, sample_groups(problem), loadings.T[:, :0], None)


def _on_frames(
    problem: Problem, form: measure.Parameterisation | None, hyper: Array = None
) -> tuple[Array, Array, Array]:
    """Scores, loadings, and the column factor that the loadings are built from."""
    (n, d), k = problem.shape, problem.n_components
    rows, columns = flat("row_factor", (n, k)), flat("column_factor", (d, k))
    core = flat("core", (k, k))
    if form is not None and form.centring.residuals is not None:
        rows, jacobian = form.centring.residuals.actual(rows)
        numpyro.factor("residual_lengths", jacobian)
    if k:
        density = measure.log_measure(problem, rows, columns, core, form, hyper)
        numpyro.factor(MEASURE_SITES[0], density)
    if form is not None:
        core = measure.effective_core(core, form.strong)
    return *measure.assemble(problem, rows, columns, core), columns


def _complete(
    problem: Problem,
    params: Parameters,
    hyper: Array,
    group_coef: Array,
    columns: Array,
    form: measure.Parameterisation | None,
) -> Dispersions:
    """Add the effects' priors, the objective, and the dispersions, which it returns."""
    density = problem.priors.fixed_effects.log_density(problem.context, params, hyper)
    is_flat = isinstance(problem.priors.fixed_effects, FlatEffects)
    numpyro.factor(MEASURE_SITES[1] if is_flat else "effects_prior", density)
    if groups := problem.priors.groups:
        numpyro.factor(
            "groups_prior", groups.log_density(group_coef, hyper[problem.priors.spans[1]])
        )
    if problem.null_space.size:
        constraint = measure.log_softmax_constraint(problem, columns, params.column_coef, form)
        numpyro.factor("softmax_constraint", constraint)
    dispersions = sample_dispersions(problem)
    add_objective(problem, params, dispersions, group_coef)
    return dispersions


def flat(name: str, shape: tuple[int, ...]) -> Array:
    """A site with a flat prior. An empty one is left out of the trace."""
    if 0 in shape:
        return jnp.zeros(shape)
    return numpyro.sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))


def sample_fixed_effects(problem: Problem) -> tuple[Array, Array]:
    """`column_coef` (p, d), the intercepts first, and `row_coef` (n, q), the row effects first."""
    null = problem.null_model
    return flat("column_coef", null.column_coef.shape), flat("row_coef", null.row_coef.shape)


def sample_groups(problem: Problem) -> Array:
    """`group_coef` (L, d), or None if the rows have no groups."""
    return problem.priors.groups and flat("group_coef", problem.priors.groups.coef.shape)


def sample_dispersions(problem: Problem) -> Dispersions:
    """Each block's unconstrained dispersion under its hyperprior, or None if it has none."""
    sites: list[Array] = []
    for index, block in enumerate(problem.blocks):
        if block.dispersion is None:
            sites.append(None)
            continue
        sites.append(flat(f"dispersion_{index}", block.dispersion.unconstrained.shape))
        numpyro.factor(f"hyperprior_{index}", block.dispersion.log_prior(sites[-1]))
    return tuple(sites)


@precise
def add_objective(
    problem: Problem,
    params: Parameters,
    dispersions: Dispersions | None = None,
    group_coef: Array = None,
) -> None:
    """Add the likelihood and the conjugate prior: together, minus the EPCA objective.

    The cells are the site `X` (`X_0`, `X_1`, … for several families), and the prior is the factor
    `conjugate_prior`. A fused problem adds both as the one factor `objective`.
    """
    if problem.fused:
        numpyro.factor("objective", -objective(problem, params, dispersions, group_coef))
        return
    problem, prior = problem.at_groups(group_coef), 0.0
    for index, (block, eta) in enumerate(problem.predictors(*params.sides(problem.terms))):
        weight = block.weigh(problem.row_weight[:, None])
        cells = Cells(family_at(block, dispersions and dispersions[index]), eta, weight)
        numpyro.sample("X" if len(problem.blocks) == 1 else f"X_{index}", cells, obs=block.x)
        ceiling = problem.priors.ceiling_loss(index, eta, block.offset)
        prior += total(problem, prior_loss(problem, block, eta) + ceiling)
    numpyro.factor("conjugate_prior", -prior)


class Cells(dist.Distribution):
    """Independent cells of one family. A cell's log density is multiplied by its weight."""

    support = dist.constraints.real
    pytree_data_fields = ("family", "eta", "weight")

    def __init__(self, family: Likelihood, eta: Array, weight: Array = 1.0) -> None:
        self.family, self.eta, self.weight = family, eta, weight
        super().__init__(batch_shape=jnp.shape(eta))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.family.sample(key, jnp.broadcast_to(self.eta, self.shape(sample_shape)))

    def log_prob(self, value: Array, intermediates: object = None) -> Array:
        return self.weight * self.family.log_prob(value, self.eta)
