"""The mode, by SVI with `AutoDelta` and block-preconditioned L-BFGS."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta

from bayes_epca._jax import Array, compiled, double
from bayes_epca.core import objective
from bayes_epca.core.models import TRACING, map_model
from bayes_epca.core.problem import Factors, Problem
from bayes_epca.errors import InputError
from bayes_epca.inference.lbfgs import LBFGS, Search, restart

curvature = compiled(objective.curvature)
sums = compiled(objective.sums)
loss = compiled(objective.objective)

SUFFIX = "_auto_loc"
#: Progress is judged over this many updates.
WINDOW = 8
#: See `objective.cell_mass`. Chosen for the fewest updates on binary and count tables.
CAUTION = 0.7
INVERTED_AT_ONCE = 4096
#: The most updates between two refreshes of the preconditioner.
STALEST = 25

Tick = Callable[[], object]


class Descent:
    """The host's side of the optimiser: it refreshes the preconditioner, and stops."""

    #: The NumPyro model, and its arguments after the problem.
    model: Callable[..., None] = staticmethod(map_model)
    extras: tuple[Any, ...] = ()

    def __init__(self, problem: Problem, start: Factors, levels_only: bool = False) -> None:
        self.shapes, self.frozen = start, start.rank * levels_only
        sites = {name + SUFFIX: value for name, value in vars(start).items() if value.size}
        self.search: Search = LBFGS().init(sites)[1]
        self.trace: list[float] = []
        #: The last window's decrease, or the decrease still expected, over the objective.
        self.remaining = np.inf
        # The loss differs from the objective by a constant, which the first update shows.
        self.level = float(sums(problem, start).sum())
        self.retarget(problem)

    def retarget(self, problem: Problem) -> None:
        """Carry on from the same point, with the same memory, on a slightly different problem."""
        self.problem, self.search = problem, restart(self.search)
        self.blocks: Any = None
        self.level = self.trace[-1] if self.trace else self.level
        self.shift: float | None = None
        self.since = len(self.trace)

    @property
    def factors(self) -> Factors:
        sites = {name.removesuffix(SUFFIX): np.array(x) for name, x in self.search.params.items()}
        return Factors(**vars(self.shapes) | sites)

    @property
    def scale(self) -> float:
        """The objective, or for a nearly exact fit one nat for each thousand cells."""
        return max(self.trace[-1], 1e-3 * float(np.prod(self.problem.shape)))

    @double
    def run(self, tol: float, max_iter: int, tick: Tick = lambda: None) -> None:
        """Update until less than `tol` of the objective remains, or `max_iter` updates in all."""
        if not self.search.params:
            self.trace, self.remaining = [self.level], 0.0
            return
        single = self.problem.blocks[0].x.dtype == np.float32
        noise = np.array(1e-7 if single else 1e-15)
        refresh = len(self.trace) + 3
        while len(self.trace) < max_iter:
            if len(self.trace) >= refresh:
                self.blocks, refresh = (
                    None,
                    len(self.trace) + min(4 + len(self.trace) // 4, STALEST),
                )
            self.blocks = self.blocks or self._inverse_blocks()
            arguments = self.problem, *self.extras
            self.search = _update(self.model, self.search, arguments, self.blocks, noise)
            value, promise = float(self.search.value), float(self.search.promise)
            if not np.isfinite(value + promise):
                raise InputError(
                    f"The objective is not finite at step {len(self.trace)}. Look for extreme "
                    "values or offsets, rescale the table, or try a larger epsilon."
                )
            if self.shift is None:
                self.shift = self.level - value
            self.trace.append(value + self.shift)
            tick()
            recent = self.trace[max(self.since, len(self.trace) - WINDOW - 1) :]
            scale = self.scale
            self.remaining = max(recent[0] - recent[-1], promise) / scale
            if self.remaining < tol and (len(recent) > WINDOW or promise < 1e-3 * tol * scale):
                return
            if float(self.search.step) < 1e-30:
                return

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


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _update(
    model: Callable[..., None], search: Search, arguments: Any, blocks: Any, noise: Array
) -> Search:
    """One `SVI.update`. The set-up is traced with it, and the compiler then discards it."""
    values = {name.removesuffix(SUFFIX): value for name, value in search.params.items()}
    guide = AutoDelta(model, init_loc_fn=init_to_value(values=values))
    optimiser = LBFGS(functools.partial(_precondition, blocks), noise)
    svi = SVI(model, guide, optimiser, Trace_ELBO())
    with TRACING:
        state = svi.init(jax.random.key(0), *arguments)._replace(optim_state=(0, search))
        return svi.update(state, *arguments)[0].optim_state[1]


def _precondition(blocks: tuple[Array, Array], gradient: dict[str, Array]) -> dict[str, Array]:
    """Multiply each row's and each column's gradient by its own inverse block."""
    step = dict(gradient)
    sides = (("scores", "row_coef"), ("loadings", "column_coef"))
    for inverse, names, is_row in zip(blocks, sides, (True, False), strict=True):
        present = [name + SUFFIX for name in names if name + SUFFIX in gradient]
        parts = [gradient[name].T if is_row else gradient[name] for name in present]
        if not parts:
            continue
        solved = jnp.sum(inverse * jnp.concatenate(parts), axis=1)
        for name, part in zip(present, jnp.split(solved, [len(parts[0])]), strict=False):
            step[name] = part.T if is_row else part
    return step
