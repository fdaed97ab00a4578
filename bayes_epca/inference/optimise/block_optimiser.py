"""The optimiser of a problem's parameters, preconditioned by each row's and column's curvature."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, double, pytree
from bayes_epca.chunks import row_chunks
from bayes_epca.core import Pair, Parameters, Problem
from bayes_epca.core.models import map_model
from bayes_epca.inference.evaluate import penalised, posterior_precisions
from bayes_epca.inference.optimise.balance import balanced
from bayes_epca.inference.optimise.optimiser import SUFFIX, Optimiser
from bayes_epca.linalg import damped_inverse

#: See `objective.cell_mass`.
DAMPING = 0.5
#: The root-mean-square change in η that a row or a column can make at a trust radius of 1.
SAFE_STEP = 0.25

Sites = dict[str, Array]


@pytree
class BlockPreconditioner:
    inverses: Pair  # (m, m, n or d) inverse curvature of each row, and of each column
    metrics: Pair  # (m, m) quadratic forms that give a step's squared length in units of SAFE_STEP

    def precondition(self, gradient: Sites) -> Sites:
        # The rows' step and the columns' would each explain a change in full, and so overshoot.
        return _by_side(lambda inverse, x: 0.6 * (inverse * x).sum(axis=1), self.inverses, gradient)

    def clip(self, step: Sites, trust_radius: Array) -> Sites:
        """Shorten the step of each row or column that passes both the trust radius and the mean.

        A rare column has little curvature, so its step can raise some cell's exp(η) enormously.
        The line search would then shorten the step of every other column too.
        """

        def shortened(metric: Array, x: Array) -> Array:
            lengths = jnp.sqrt(jnp.maximum(jnp.sum(x * (metric @ x), axis=0), 0))
            return x / jnp.maximum(lengths / jnp.maximum(lengths.mean(), trust_radius), 1)

        return _by_side(shortened, self.metrics, step)


def _by_side(change: Callable[[Array, Array], Array], known: Pair, sites: Sites) -> Sites:
    """Apply `change` to the rows' parameters and then the columns', stacked as (m, n or d)."""
    sites = dict(sites)
    sides = (("scores", "row_coef"), ("loadings", "column_coef"))
    for own, names, is_row in zip(known, sides, (True, False), strict=True):
        present = [name + SUFFIX for name in names if name + SUFFIX in sites]
        if parts := [sites[name].T if is_row else sites[name] for name in present]:
            changed = jnp.split(change(own, jnp.concatenate(parts)), [len(parts[0])])
            for name, part in zip(present, changed, strict=False):
                sites[name] = part.T if is_row else part
    return sites


def _as_sites(params: Parameters) -> Sites:
    return {name: value for name, value in vars(params).items() if value.size}


class ModeOptimiser(Optimiser):
    model: Callable[..., None] = staticmethod(map_model)

    def __init__(self, problem: Problem, start: Parameters, effects_only: bool = False) -> None:
        self.start, self.frozen = start, start.rank * effects_only
        self.problem, self.arguments = problem, (problem,)
        super().__init__(_as_sites(start), problem, penalised(problem, start))

    def retarget(self, problem: Problem) -> None:
        """Carry on from the same point, with the same memory, on a slightly different problem."""
        self.problem, self.arguments = problem, (problem,)
        self.restart()

    @property
    def params(self) -> Parameters:
        return self.start.replace(**self.sites)

    def shortcut(self) -> Sites | None:
        problem = self.problem
        if problem.priors.plug_in is None or self.frozen:
            return None
        terms, weight = jax.device_get((problem.terms, problem.row_weight))
        params, gain = balanced(terms, weight, jax.device_get(problem.priors.plug_in), self.params)
        # Taking it costs one update, so it must gain more than the last update did.
        return _as_sites(params) if gain > self.trace[-2] - self.trace[-1] else None

    @double
    def preconditioner(self) -> BlockPreconditioner:
        problem = self.problem
        # A step has a natural size only under a nonlinear link on the whole real line.
        clipped = not problem.bounded and not any(f.quadratic for f in problem.families)
        designs = self.params.designs(jax.device_get(problem.terms))
        of_rows, of_columns = (clipped * x.T @ x / len(x) / SAFE_STEP**2 for x in designs)
        rows, columns = posterior_precisions(problem, self.params, DAMPING)
        weights = np.asarray(problem.row_weight), np.ones(len(columns))
        inverses = self._inverse(rows, weights[0]), self._inverse(columns, weights[1])
        return jax.device_put(BlockPreconditioner(inverses, (of_rows, of_columns)))

    def _inverse(self, blocks: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """A frozen parameter is given no curvature, so that it never moves."""
        moving = np.arange(blocks.shape[-1]) >= self.frozen
        inverse = np.empty((*blocks.shape[1:], len(blocks)), blocks.dtype)
        for at in row_chunks(len(blocks), blocks[0].size):
            scale = np.outer(moving, moving) * weight[at, None, None]
            inverse[..., at] = np.moveaxis(damped_inverse(blocks[at] * scale), 0, -1)
        return inverse
