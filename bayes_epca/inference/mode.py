"""The mode, by SVI with `AutoDelta` and block-preconditioned L-BFGS."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, compiled, double
from bayes_epca.core import objective
from bayes_epca.core.models import map_model
from bayes_epca.core.problem import Factors, Problem
from bayes_epca.inference.minimiser import SUFFIX, Minimiser

curvature = compiled(objective.curvature)
sums = compiled(objective.sums)
loss = compiled(objective.objective)

#: See `objective.cell_mass`. Chosen for the fewest updates on binary and count tables.
CAUTION = 0.7
INVERTED_AT_ONCE = 4096


class Descent(Minimiser):
    """The optimiser on a problem's factors, preconditioned by each row's and column's block."""

    model: Callable[..., None] = staticmethod(map_model)
    #: The model's arguments after the problem.
    extras: tuple[Any, ...] = ()

    def __init__(self, problem: Problem, start: Factors, levels_only: bool = False) -> None:
        self.shapes, self.frozen, self.problem = start, start.rank * levels_only, problem
        sites = {name: value for name, value in vars(start).items() if value.size}
        super().__init__(sites, problem, level=float(sums(problem, start).sum()))

    def retarget(self, problem: Problem) -> None:
        """Carry on from the same point, with the same memory, on a slightly different problem."""
        self.problem = problem
        self.restart()

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.problem, *self.extras

    @property
    def factors(self) -> Factors:
        return Factors(**vars(self.shapes) | self.sites)

    @staticmethod
    def precondition(blocks: tuple[Array, Array], gradient: dict[str, Array]) -> dict[str, Array]:
        """Multiply each row's and each column's gradient by its own inverse block."""
        step = dict(gradient)
        sides = (("scores", "row_coef"), ("loadings", "column_coef"))
        for inverse, names, is_row in zip(blocks, sides, (True, False), strict=True):
            present = [name + SUFFIX for name in names if name + SUFFIX in gradient]
            parts = [gradient[name].T if is_row else gradient[name] for name in present]
            if not parts:
                continue
            # Row and column blocks each explain a change in full, so together they overshoot.
            solved = 0.6 * jnp.sum(inverse * jnp.concatenate(parts), axis=1)
            for name, part in zip(present, jnp.split(solved, [len(parts[0])]), strict=False):
                step[name] = part.T if is_row else part
        return step

    @double
    def _inverse_blocks(self) -> tuple[Array, ...]:
        rows, columns = curvature(self.problem, self.factors, np.array(CAUTION))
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
        del rows, columns, side
        return jax.device_put(tuple(inverses))


def damped_inverse(blocks: np.ndarray, damping: float = 1e-6) -> np.ndarray:
    """Invert (…, m, m) positive semi-definite blocks. A direction with no curvature stays put."""
    diagonal = np.einsum("...ii->...i", blocks)
    scale = np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros_like(diagonal), where=diagonal > 0)
    outer = scale[..., :, None] * scale[..., None, :]
    return np.linalg.inv(blocks * outer + damping * np.eye(blocks.shape[-1])) * outer
