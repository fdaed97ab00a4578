"""The NumPyro models, and the parts to build larger ones from."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayes_epca._jax import Array, precise
from bayes_epca.core import measure
from bayes_epca.core.objective import Free, family_at, objective, prior_loss
from bayes_epca.core.problem import Factors, Problem
from bayes_epca.core.sweep import total
from bayes_epca.families.base import Family

#: NumPyro keeps its effect handlers on one global stack, so only one thread may trace at a time.
TRACING = threading.RLock()
#: The sites that say how to integrate. The mode is a property of the objective, and ignores them.
MEASURE_SITES = ("measure", "levels")


def map_model(problem: Problem) -> None:
    """The model for SVI with `AutoDelta`: its mode is the EPCA solution.

    Scores and loadings are flat, and dispersions stay at the problem's values. It is improper, so
    do not sample it.
    """
    problem = jax.tree.map(jnp.asarray, problem)
    (n, d), k = problem.shape, problem.n_components
    scores, loadings = flat("scores", (n, k)), flat("loadings", (k, d))
    add_objective(problem, Factors(scores, loadings, *sample_levels(problem)))


def model(problem: Problem, gauge: measure.Gauge | None = None) -> None:
    """The model for NUTS: exp(−objective) on uniform frames and a flat core.

    The deterministic sites `scores` and `loadings` are identified only through their product.
    """
    problem = jax.tree.map(jnp.asarray, problem)
    _complete(problem, *_on_frames(problem, gauge), gauge)


def low_rank(n: int, d: int, k: int) -> tuple[Array, Array]:
    """Scores (n, k) and loadings (k, d) under `model`'s measure, for a Θ with no other terms."""
    bare = Problem.blank((), np.zeros((n, 0)), np.zeros((d, 0)), np.zeros((d, 0)), np.ones(n))
    return _on_frames(jax.tree.map(jnp.asarray, bare.replace(n_components=k)), None)[:2]


def observe(problem: Problem, scores: Array, loadings: Array) -> None:
    """All of `model` but its prior on scores (n, k) and loadings (k, d), which is yours to give.

    It adds the intercepts and other levels, the dispersions, the cells and the conjugate prior.
    """
    _complete(jax.tree.map(jnp.asarray, problem), scores, loadings, loadings.T[:, :0], None)


@precise
def _on_frames(problem: Problem, gauge: measure.Gauge | None) -> tuple[Array, Array, Array]:
    """Scores, loadings, and the column factor that the loadings are built from."""
    (n, d), k = problem.shape, problem.n_components
    rows, columns = flat("row_factor", (n, k)), flat("column_factor", (d, k))
    core = flat("core", (k, k))
    if k:
        numpyro.factor("measure", measure.log_measure(problem, rows, columns, core, gauge))
    if gauge is not None:
        core = measure.effective_core(core, gauge.strong)
    scores, loadings = measure.assemble(problem, rows, columns, core)
    return (
        numpyro.deterministic("scores", scores),
        numpyro.deterministic("loadings", loadings),
        columns,
    )


@precise
def _complete(
    problem: Problem, scores: Array, loadings: Array, columns: Array, gauge: measure.Gauge | None
) -> None:
    factors = Factors(scores, loadings, *sample_levels(problem))
    numpyro.factor("levels", measure.log_level_prior(problem, factors))
    if problem.null_design.size:
        pin = measure.log_unseen_pin(problem, columns, factors.column_coef, gauge)
        numpyro.factor("softmax_pin", pin)
    add_objective(problem, factors, sample_dispersions(problem))


def flat(name: str, shape: tuple[int, ...]) -> Array:
    """A site with a flat prior. An empty one is left out of the trace."""
    if 0 in shape:
        return jnp.zeros(shape)
    return numpyro.sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))


def sample_levels(problem: Problem) -> tuple[Array, Array]:
    """`column_coef` (p, d), the intercepts first, and `row_coef` (n, q), the row effects first."""
    return (
        flat("column_coef", problem.baseline.column_coef.shape),
        flat("row_coef", problem.baseline.row_coef.shape),
    )


def sample_dispersions(problem: Problem) -> Free:
    """Each block's unconstrained dispersion under its hyperprior, or None if it has none."""
    sites: list[Array] = []
    for index, block in enumerate(problem.blocks):
        if block.dispersion is None:
            sites.append(None)
            continue
        sites.append(flat(f"dispersion_{index}", block.dispersion.free.shape))
        numpyro.factor(f"hyperprior_{index}", block.dispersion.log_prior(sites[-1]))
    return tuple(sites)


@precise
def add_objective(problem: Problem, factors: Factors, free: Free | None = None) -> None:
    """Add the likelihood and the conjugate prior: together, minus the EPCA objective.

    The cells are the site `X` (`X_0`, `X_1`, … for several families), and the prior is the factor
    `conjugate_prior`. A fused problem adds both as the one factor `objective`.
    """
    if problem.fused:
        numpyro.factor("objective", -objective(problem, factors, free))
        return
    prior = 0.0
    for index, (block, eta) in enumerate(problem.predictors(*factors.sides(problem))):
        weight = block.weigh(problem.row_weight[:, None])
        cells = Cells(family_at(block, free and free[index]), eta, weight)
        numpyro.sample("X" if len(problem.blocks) == 1 else f"X_{index}", cells, obs=block.x)
        prior += total(problem, prior_loss(problem, block, eta))
    numpyro.factor("conjugate_prior", -prior)


class Cells(dist.Distribution):
    """Independent cells of one family. A cell's log density is multiplied by its weight."""

    support = dist.constraints.real
    pytree_data_fields = ("family", "eta", "weight")

    def __init__(self, family: Family, eta: Array, weight: Array = 1.0) -> None:
        self.family, self.eta, self.weight = family, eta, weight
        super().__init__(batch_shape=jnp.shape(eta))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.family.sample(key, jnp.broadcast_to(self.eta, self.shape(sample_shape)))

    def log_prob(self, value: Array, intermediates: object = None) -> Array:
        return self.weight * self.family.log_prob(value, self.eta)
