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
from bayes_epca.core.models import TRACING
from bayes_epca.core.problem import Problem
from bayes_epca.errors import InputError
from bayes_epca.inference.lbfgs import LBFGS, Geometry, Search, restart
from bayes_epca.wording import option

SUFFIX = "_auto_loc"
#: A fit has converged when less than this share of the objective remains.
DEFAULT_TOL = 1e-6
#: Progress is judged over this many updates.
WINDOW = 8
#: The most updates between two refreshes of the preconditioner.
STALEST = 25

Tick = Callable[[], object]


class Minimiser:
    """The host's side of the optimiser: it refreshes the preconditioner, and stops.

    A subclass gives `model` and its `arguments`, and may give a `geometry`.
    """

    model: Callable[..., None]

    def __init__(self, sites: dict[str, Any], problem: Problem | None, level: float | None) -> None:
        """`sites` are unconstrained. `level` is the objective there, if it is not the loss."""
        self.search: Search = LBFGS().init(_as_params(sites))[1]
        self.trace: list[float] = []
        #: The last window's decrease, or the decrease still expected, over the objective.
        self.remaining = np.inf
        single = problem is not None and problem.blocks[0].x.dtype == np.float32
        self.noise = np.array(1e-7 if single else 1e-15)
        self.least_scale = 1.0 if problem is None else 1e-3 * float(np.prod(problem.shape))
        self.level = level
        self.restart()

    @property
    def arguments(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def geometry(self) -> Geometry | None:
        """At the present point, as a pytree."""
        return None

    def shortcut(self) -> dict[str, Any] | None:
        """Sites with a lower loss than the present ones, if any are known without a search."""
        return None

    def restart(self) -> None:
        """Carry on from the same point, with the same memory, though the loss has changed."""
        self.search, self.since = restart(self.search), len(self.trace)
        self.known: Geometry | None = None
        self.level = self.trace[-1] if self.trace else self.level
        # The loss differs from the objective by a constant, which the next update shows.
        self.shift: float | None = None

    @property
    def sites(self) -> dict[str, np.ndarray]:
        return {name.removesuffix(SUFFIX): np.array(x) for name, x in self.search.params.items()}

    @property
    def scale(self) -> float:
        """The objective, or for a nearly exact fit one nat for each thousand cells."""
        return max(abs(self.trace[-1]), self.least_scale)

    @double
    def run(self, tol: float, max_iter: int, tick: Tick = lambda: None) -> None:
        """Update until less than `tol` of the objective remains, or `max_iter` updates in all."""
        if not self.search.params:
            self.trace, self.remaining = [self.level or 0.0], 0.0
            return
        refresh = len(self.trace) + 3
        while (steps := len(self.trace)) < max_iter:
            if steps >= refresh:
                self.known, refresh = None, steps + min(4 + steps, STALEST)
                if sites := self.shortcut():
                    self.search = restart(self.search._replace(params=_as_params(sites)))
            self.known = self.known or self.geometry()
            self.search = _update(self.model, self.search, self.arguments, self.known, self.noise)
            value, promise = float(self.search.value), float(self.search.promise)
            if not np.isfinite(value + promise):
                raise InputError(
                    f"The objective is not finite at step {steps}. Look for extreme "
                    f"values or offsets, rescale the table, or try a larger {option('epsilon')}."
                )
            if self.shift is None:
                self.shift = 0.0 if self.level is None else self.level - value
            self.trace.append(value + self.shift)
            tick()
            recent = self.trace[max(self.since, steps - WINDOW) :]
            scale = self.scale
            self.remaining = max(recent[0] - recent[-1], promise) / scale
            # Only a preconditioned promise can be believed before a window has passed.
            certain = self.known is not None and promise < 1e-3 * tol * scale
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
    model: Any, search: Search, arguments: Any, geometry: Geometry | None, noise: Array
) -> Search:
    """One `SVI.update`. The set-up is traced with it, and the compiler then discards it."""
    guide = AutoDelta(model, init_loc_fn=init_to_feasible)
    svi = SVI(model, guide, LBFGS(geometry, noise), _DeltaELBO())
    with TRACING:
        state = svi.init(jax.random.key(0), *arguments)._replace(optim_state=(0, search))
        return svi.update(state, *arguments)[0].optim_state[1]
