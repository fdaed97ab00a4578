"""The mode, by SVI with `AutoDelta` and block-preconditioned L-BFGS."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, compiled, double, pytree
from bayes_epca.core import objective
from bayes_epca.core.models import map_model
from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors, Pair
from bayes_epca.inference.balance import balanced
from bayes_epca.inference.minimiser import SUFFIX, Minimiser

curvature = compiled(objective.curvature)
sums = compiled(objective.sums)

#: See `objective.cell_mass`. Chosen for the fewest updates on binary and count tables.
CAUTION = 0.5
INVERTED_AT_ONCE = 4096
#: The root-mean-square change of η that any row or column can safely make in one step.
REACH = 0.25

Sites = dict[str, Array]


def penalty(problem: Problem, factors: Factors) -> float:
    priors, terms, weight = jax.device_get((problem.priors, problem.terms, problem.row_weight))
    return float(priors.penalty(terms, weight, factors))


def penalised(device: Problem, factors: Factors) -> float:
    """The objective with the held priors' penalty."""
    return float(sums(device, factors).sum()) + penalty(device, factors)


def precisions(device: Problem, factors: Factors, caution: float = 0.0) -> Pair:
    """Each row's and each column's block of curvature, with any held priors'."""
    blocks, held = curvature(device, factors, np.array(caution)), device.priors.held
    if held is None:
        return blocks
    rows, columns = (
        x + np.asarray(y.precision, x.dtype) for x, y in zip(blocks, held, strict=True)
    )
    return rows, columns


@pytree
class Lines:
    """The objective as each row and each column sees it. Both fields are (rows', columns')."""

    inverses: tuple[Array, ...]  # (m, m, lines) of the curvature
    reaches: tuple[Array, ...]  # (m, m) the squared length of a line's step, in units of `REACH`

    def precondition(self, gradient: Sites) -> Sites:
        # Row and column blocks each explain a change in full, so together they overshoot.
        return _by_line(lambda inverse, x: 0.6 * (inverse * x).sum(axis=1), self.inverses, gradient)

    def rein(self, step: Sites, slack: Array) -> Sites:
        """Cut back each line that goes past both `slack` and the mean line.

        A rare column has little curvature, so its step can lift some cell's exp(η) enormously.
        The line search would then shorten the step of every other line too.
        """

        def shortened(reach: Array, x: Array) -> Array:
            lengths = jnp.sqrt(jnp.maximum(jnp.sum(x * (reach @ x), axis=0), 0))
            return x / jnp.maximum(lengths / jnp.maximum(lengths.mean(), slack), 1)

        return _by_line(shortened, self.reaches, step)


def _by_line(
    change: Callable[[Array, Array], Array], known: tuple[Array, ...], sites: Sites
) -> Sites:
    """Apply `change` to the rows' parameters and then the columns', each stacked as (m, lines)."""
    sites = dict(sites)
    sides = (("scores", "row_coef"), ("loadings", "column_coef"))
    for own, names, is_row in zip(known, sides, (True, False), strict=True):
        present = [name + SUFFIX for name in names if name + SUFFIX in sites]
        if parts := [sites[name].T if is_row else sites[name] for name in present]:
            changed = jnp.split(change(own, jnp.concatenate(parts)), [len(parts[0])])
            for name, part in zip(present, changed, strict=False):
                sites[name] = part.T if is_row else part
    return sites


def _as_sites(factors: Factors) -> Sites:
    return {name: value for name, value in vars(factors).items() if value.size}


class Descent(Minimiser):
    """The optimiser on a problem's factors, preconditioned by each row's and column's block."""

    model: Callable[..., None] = staticmethod(map_model)

    def __init__(self, problem: Problem, start: Factors, levels_only: bool = False) -> None:
        self.shapes, self.frozen, self.problem = start, start.rank * levels_only, problem
        super().__init__(_as_sites(start), problem, level=penalised(problem, start))

    def retarget(self, problem: Problem) -> None:
        """Carry on from the same point, with the same memory, on a slightly different problem."""
        self.problem = problem
        self.restart()

    @property
    def arguments(self) -> tuple[Any, ...]:
        return (self.problem,)

    @property
    def factors(self) -> Factors:
        return Factors(**vars(self.shapes) | self.sites)

    def shortcut(self) -> Sites | None:
        problem = self.problem
        if problem.priors.held is None or self.frozen:
            return None
        terms, weight = jax.device_get((problem.terms, problem.row_weight))
        factors, gain = balanced(terms, weight, jax.device_get(problem.priors.held), self.factors)
        # It costs one update, so it must gain more than the last did.
        return _as_sites(factors) if gain > self.trace[-2] - self.trace[-1] else None

    @double
    def geometry(self) -> Lines:
        problem = self.problem
        partners = self.factors.partners(jax.device_get(problem.terms))
        # η has a natural unit only under a curved link on the whole line.
        curved = not problem.bounded and not any(f.quadratic for f in problem.families)
        reaches = tuple(curved * x.T @ x / len(x) / REACH**2 for x in partners)
        return jax.device_put(Lines(self._inverse_blocks(), reaches))

    def _inverse_blocks(self) -> tuple[np.ndarray, ...]:
        rows, columns = precisions(self.problem, self.factors, CAUTION)
        inverses = []
        for side, weight in ((rows, np.asarray(self.problem.row_weight)), (columns, None)):
            # A parameter with no curvature is never moved.
            moving = np.arange(side.shape[-1]) >= self.frozen
            inverse = np.empty((*side.shape[1:], len(side)), rows.dtype)
            for start in range(0, len(side), INVERTED_AT_ONCE):
                at = slice(start, start + INVERTED_AT_ONCE)
                scale = np.outer(moving, moving) * (
                    1.0 if weight is None else weight[at, None, None]
                )
                inverse[..., at] = np.moveaxis(damped_inverse(side[at] * scale), 0, -1)
            inverses.append(inverse)
        return tuple(inverses)


def damped_inverse(blocks: np.ndarray, damping: float = 1e-6) -> np.ndarray:
    """Invert (…, m, m) positive semi-definite blocks. A direction with no curvature stays put."""
    diagonal = np.einsum("...ii->...i", blocks)
    scale = np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros_like(diagonal), where=diagonal > 0)
    outer = scale[..., :, None] * scale[..., None, :]
    return np.linalg.inv(blocks * outer + damping * np.eye(blocks.shape[-1])) * outer
