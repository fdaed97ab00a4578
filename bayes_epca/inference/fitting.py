"""From a checked problem to its mode: baseline, ε, start, descent."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from bayes_epca._jax import double
from bayes_epca.core.problem import Factors, Problem
from bayes_epca.inference import axes, baseline, exact
from bayes_epca.inference.device import SINGLE_PRECISION_CELLS, on_device
from bayes_epca.inference.mode import Mode, Tick, find_mode
from bayes_epca.inference.spectral import Spectrum, spectral_start, spectrum

#: A fit has converged when less than this share of the objective remains.
DEFAULT_TOL = 1e-6

EpsilonRule = Callable[[Problem, Spectrum], float]


class Setup:
    """A problem with its no-component model fitted. The rest is computed when first needed."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.seed = seed
        self._device: Problem | None = None
        self._spectrum: Spectrum | None = None
        self.problem = problem
        self.level = np.zeros(problem.shape[1])
        if exact.applies(problem):
            self.problem = problem.replace(baseline=exact.regress(problem, exact.target(problem))[0])
            return
        levels = baseline.column_levels(problem)
        self.problem = problem.replace(baseline=baseline.fit_baseline(problem, self.device, levels))
        if not problem.intercept:
            design = problem.column_design
            self.level = levels - design @ np.linalg.pinv(design) @ levels

    @property
    @double
    def device(self) -> Problem:
        """The problem as it now stands, sharing one device copy of the data."""
        if self._device is None:
            self._device = on_device(self.problem)
        names = ("baseline", "epsilon", "open_rows", "open_columns")
        return self._device.replace(**{n: jax.device_put(getattr(self.problem, n)) for n in names})

    @property
    def spectrum(self) -> Spectrum:
        if self._spectrum is None:
            self._spectrum = spectrum(self.problem, self.device, self.level, self.seed)
        return self._spectrum

    def set_epsilon(self, epsilon: float | EpsilonRule) -> None:
        value = epsilon(self.problem, self.spectrum) if callable(epsilon) else epsilon
        self.problem = self.problem.replace(epsilon=np.array(float(value)))


@dataclass(frozen=True)
class PointFit:
    problem: Problem  # with its final dispersions
    factors: Factors  # principal axes
    trace: np.ndarray
    converged: bool


def fit_mode(
    setup: Setup,
    tol: float | None,
    max_iter: int,
    tick: Tick = lambda: None,
    start: Factors | None = None,
) -> PointFit:
    """With `tol=None`, a small table is polished well past the default, since that is cheap."""
    problem = setup.problem
    small = np.prod(problem.shape) < SINGLE_PRECISION_CELLS
    aim = tol or (1e-12 if small else DEFAULT_TOL)
    if exact.applies(problem):
        mode = Mode(exact.solve(problem), np.zeros(0), 0.0)
    else:
        device = setup.device
        if start is None:
            start = spectral_start(problem, device, setup.spectrum, setup.level)
        mode = find_mode(device, start, aim, max_iter, tick)
    factors = axes.fix_signs(axes.principal_axes(problem, mode.factors))
    return PointFit(problem, factors, mode.trace, bool(mode.remaining < (tol or DEFAULT_TOL)))
