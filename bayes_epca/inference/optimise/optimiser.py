"""The mode of a NumPyro model, by SVI with `AutoDelta` and L-BFGS."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import ELBO, SVI, init_to_feasible
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.util import log_density

from bayes_epca._jax import Array, double, jit
from bayes_epca.core import Problem
from bayes_epca.core.models import TRACING
from bayes_epca.errors import InputError
from bayes_epca.inference.optimise.lbfgs import LBFGS, Preconditioner, Search, restart
from bayes_epca.progress import Tick
from bayes_epca.wording import option

SUFFIX = "_auto_loc"
#: Progress is judged over this many updates.
WINDOW = 8
#: The most updates between two refreshes of the preconditioner.
STALEST = 25


class Optimiser:
    """The loop around `SVI.update`, which refreshes the preconditioner and decides when to stop.

    A subclass gives `model` and its `arguments`, and may give a `preconditioner`.
    """

    model: Callable[..., None]
    arguments: tuple[Any, ...]

    def __init__(
        self, sites: dict[str, Any], problem: Problem | None, objective: float | None
    ) -> None:
        """`sites` are unconstrained. `objective` is the value to report there, if not the loss."""
        self.search: Search = LBFGS().init(_as_params(sites))[1]
        self.trace: list[float] = []
        #: The larger of the recent and the expected decrease, as a share of the objective.
        self.remaining = np.inf
        single = problem is not None and problem.blocks[0].x.dtype == np.float32
        self.noise = np.array(1e-7 if single else 1e-15)
        self.least_scale = 1.0 if problem is None else 1e-3 * problem.cells
        self.objective = objective
        self.restart()

    def preconditioner(self) -> Preconditioner | None:
        """A pytree for the present point, or None if the curvature is unknown."""
        return None

    def shortcut(self) -> dict[str, Any] | None:
        """Sites with a lower loss than the present ones, if any are known without a search."""
        return None

    def restart(self) -> None:
        """Carry on from the same point, with the same memory, though the loss has changed."""
        self.search, self.since = restart(self.search), len(self.trace)
        self.current: Preconditioner | None = None
        self.objective = self.trace[-1] if self.trace else self.objective
        # The loss differs from the objective by a constant, which the next update shows.
        self.shift: float | None = None

    @property
    def sites(self) -> dict[str, np.ndarray]:
        return {name.removesuffix(SUFFIX): np.array(x) for name, x in self.search.params.items()}

    @property
    def scale(self) -> float:
        """The objective, or if the fit is nearly exact, 1 for each thousand cells."""
        return max(abs(self.trace[-1]), self.least_scale)

    @double
    def run(self, tol: float, max_iter: int, tick: Tick = lambda: None) -> None:
        """Update until less than `tol` of the objective remains, or `max_iter` updates in all."""
        if not self.search.params:
            self.trace, self.remaining = [self.objective or 0.0], 0.0
            return
        refresh = len(self.trace) + 3
        while (steps := len(self.trace)) < max_iter:
            if steps >= refresh:
                self.current, refresh = None, steps + min(4 + steps, STALEST)
                if sites := self.shortcut():
                    self.search = restart(self.search._replace(params=_as_params(sites)))
            self.current = self.current or self.preconditioner()
            self.search = _update(self.model, self.search, self.arguments, self.current, self.noise)
            value, decrement = float(self.search.value), float(self.search.decrement)
            if not np.isfinite(value + decrement):
                raise InputError(
                    f"The objective is not finite at step {steps}. Look for extreme "
                    f"values or offsets, rescale the table, or try a larger {option('epsilon')}."
                )
            if self.shift is None:
                self.shift = 0.0 if self.objective is None else self.objective - value
            self.trace.append(value + self.shift)
            tick()
            recent = self.trace[max(self.since, steps - WINDOW) :]
            scale = self.scale
            self.remaining = max(recent[0] - recent[-1], decrement) / scale
            # Before a whole window has passed, only a preconditioned decrement can be trusted.
            certain = self.current is not None and decrement < 1e-3 * tol * scale
            if self.remaining < tol and (len(recent) > WINDOW or certain):
                return
            if float(self.search.step) < 1e-30:
                return


def _as_params(sites: dict[str, Any]) -> dict[str, Any]:
    return {name + SUFFIX: x for name, x in sites.items()}


class _DeltaELBO(ELBO):
    """`Trace_ELBO` for a point mass, with the sites added in the model's order.

    NumPyro adds them in a set's order, which differs between Python processes. Their programs
    would differ too, and processes that share a table would then wait on each other for ever.
    """

    def loss_with_mutable_state(
        self, rng_key: Array, params: Any, model: Any, guide: Any, *args: Any
    ) -> dict[str, Any]:
        point = handlers.trace(handlers.substitute(handlers.seed(guide, rng_key), params))
        at_point = handlers.replay(model, point.get_trace(*args))
        return {"loss": -log_density(at_point, args, {}, params)[0], "mutable_state": None}


@functools.partial(jit, static_argnums=0, donate_argnums=1)
def _update(
    model: Any, search: Search, arguments: Any, preconditioner: Preconditioner | None, noise: Array
) -> Search:
    """One `SVI.update`. The set-up is traced with it, and the compiler then discards it."""
    guide = AutoDelta(model, init_loc_fn=init_to_feasible)
    svi = SVI(model, guide, LBFGS(preconditioner, noise), _DeltaELBO())
    with TRACING:
        state = svi.init(jax.random.key(0), *arguments)._replace(optim_state=(0, search))
        return svi.update(state, *arguments)[0].optim_state[1]
