"""From a checked problem to its mode: baseline, ε, start, descent, dispersions."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from bayes_epca.core.problem import Factors, Problem
from bayes_epca.inference import axes, baseline, dispersions, exact
from bayes_epca.inference import epsilon as epsilon_rules
from bayes_epca.inference.deviances import deviance, has_common_scale
from bayes_epca.inference.device import SINGLE_PRECISION_CELLS, Held, spread_rows
from bayes_epca.inference.keeper import Keeper
from bayes_epca.inference.minimiser import DEFAULT_TOL, Tick
from bayes_epca.inference.mode import Descent, loss, sums
from bayes_epca.inference.rows import project_rows
from bayes_epca.inference.spectral import Spectrum, spectral_start, spectrum

#: The most updates of Θ between two updates of the dispersions.
ROUND = 200
#: The cells in the subset of a very tall table.
SUBSET_CELLS = 1 << 25

EpsilonRule = Callable[[Problem, Spectrum], float]


class Setup(Held):
    """A problem with its no-component model fitted."""

    def __init__(self, problem: Problem, seed: int, sampled: bool = False) -> None:
        super().__init__(problem := _with_settled_dispersions(problem, seed), sampled)
        self.seed, self.keeper = seed, Keeper()
        self._spectrum: Spectrum | None = None
        #: Column levels that the components must carry, in a model with no intercepts.
        self.level = np.zeros(problem.shape[1])
        levels = baseline.column_levels(problem)
        self.smoothing = baseline.Smoothing(levels, problem.free)
        if exact.applies(problem):
            fitted = exact.regress(problem, exact.target(problem))
            self.problem = problem.replace(baseline=fitted)
            return
        self.problem = problem = baseline.with_anchors(problem, levels)
        fitted = baseline.fit_baseline(problem, self.device, self.smoothing)
        self.problem = problem.replace(baseline=fitted)
        if not problem.intercept:
            anchored = any(block.anchor is not None for block in problem.blocks)
            design = problem.column_design
            self.level = levels if anchored else levels - design @ (np.linalg.pinv(design) @ levels)

    @property
    def spectrum(self) -> Spectrum:
        if self._spectrum is None:
            self._spectrum = spectrum(self.problem, self.device, self.level, self.seed)
        return self._spectrum

    def set_epsilon(self, epsilon: float | EpsilonRule) -> None:
        value = epsilon(self.problem, self.spectrum) if callable(epsilon) else epsilon
        self.problem = self.problem.replace(epsilon=np.array(float(value)))


def _with_settled_dispersions(problem: Problem, seed: int) -> Problem:
    """Estimate under a free link, and then hold, any dispersion that changes what θ means.

    With a canonical link, a negative binomial size would otherwise drag every mean with it.
    """
    twins = {
        index: block.replace(family=block.family.replace(link="log"), mu0=None, offset=None)
        for index, block in enumerate(problem.blocks)
        if block.dispersion is not None
        and np.isfinite(block.family.domain).any()
        and np.all(block.family.weight == 1)
    }
    if not twins:
        return problem
    blocks = tuple(twins.get(index, block) for index, block in enumerate(problem.blocks))
    setup = Setup(problem.replace(blocks=blocks), seed)
    setup.set_epsilon(epsilon_rules.for_mode)
    fit_mode(setup, DEFAULT_TOL, 2000)
    settled = (
        block.at_dispersion(free).replace(dispersion=None) if index in twins else block
        for index, (block, free) in enumerate(zip(problem.blocks, setup.problem.free, strict=True))
    )
    return problem.replace(blocks=tuple(settled))


@dataclass(frozen=True)
class Mode:
    factors: Factors  # principal axes
    trace: np.ndarray  # the objective after each update
    converged: bool
    #: The deviance and the null deviance, if they came at no cost. The ε term is then 0.
    deviances: tuple[float, float] | None = None


def fit_mode(
    setup: Setup,
    tol: float | None,
    max_iter: int,
    tick: Tick = lambda: None,
    start: Factors | None = None,
) -> Mode:
    """Find the mode, and leave the setup's problem at the final dispersions.

    With `tol=None`, a small table is polished well past the default, since that is cheap.
    """
    problem, trace = setup.problem, list[float]()
    if exact.applies(problem) and (found := exact.by_covariance(problem)):
        setup.problem = _with_residual_scale(problem, lambda: found[1])
        return Mode(axes.fix_signs(found[0]), np.zeros(0), True, found[1:])
    if exact.applies(problem):
        factors, remaining = exact.solve(problem), 0.0
    else:
        small = np.prod(problem.shape) < SINGLE_PRECISION_CELLS
        aim = tol or (1e-12 if small else DEFAULT_TOL)
        factors, trace, remaining = _descend(setup, start, aim, max_iter, tick)
        factors = _place_weightless(setup.problem, factors)
    if has_common_scale(problem):
        # The scale multiplies the whole objective, so it cannot move the mode.
        trace = list(np.divide(trace, problem.families[0].weight))
        setup.problem = _with_residual_scale(setup.problem, lambda: deviance(setup, factors))
    factors = axes.fix_signs(axes.principal_axes(problem, factors))
    return Mode(factors, np.array(trace), bool(remaining < (tol or DEFAULT_TOL)))


def _descend(
    setup: Setup, start: Factors | None, aim: float, max_iter: int, tick: Tick
) -> tuple[Factors, list[float], float]:
    """The factors, the trace, and the share of the objective that remains."""
    stage, earlier = f"mode at rank {setup.problem.n_components}", []
    if saved := setup.keeper.recall(stage):
        start, free, earlier, remaining = saved
        setup.problem = setup.problem.at_dispersions(free)
        if remaining < aim:
            return saved[0], earlier, remaining
    descent = Descent(setup.device, start or _start(setup, tick))

    def keep(remaining: float = np.inf, final: bool = False) -> None:
        if final or setup.keeper.due():
            state = descent.factors, setup.problem.free, earlier + descent.trace, remaining
            setup.keeper.keep(stage, state, final)

    def step() -> None:
        tick()
        keep()

    if jax.tree.leaves(setup.problem.free) and not has_common_scale(setup.problem):
        remaining = _alternate(setup, descent, aim, max_iter, step)
    else:
        descent.run(aim, max_iter, step)
        remaining = descent.remaining
    keep(remaining, final=setup.keeper.active)
    return descent.factors, earlier + descent.trace, remaining


def _start(setup: Setup, tick: Tick) -> Factors:
    """The spectral start. For a very tall table, a fit to some of its rows improves it."""
    problem = setup.problem
    (n, d), k = problem.shape, problem.n_components
    start, size = (
        spectral_start(problem, setup.device, setup.spectrum, setup.level),
        SUBSET_CELLS // d,
    )
    if n < 8 * size or size < 2 * d or not k or problem.bounded:
        return start
    chosen = spread_rows(n, size)
    subset = Held(problem.map_rows(lambda array: array[chosen]))
    descent = Descent(subset.device, start.rows(chosen))
    descent.run(10 * DEFAULT_TOL, 200, tick)
    fitted = descent.factors
    # The other rows move as the chosen rows with a like start did.
    known = np.hstack([start.scores, start.row_coef, problem.row_design])
    own = known @ np.linalg.lstsq(known[chosen], np.hstack([fitted.scores, fitted.row_coef]))[0]
    better = dataclasses.replace(fitted, scores=own[:, :k], row_coef=own[:, k:])
    return better if loss(setup.device, better) < loss(setup.device, start) else start


def pilot(setup: Setup, tick: Tick) -> Factors:
    """A start for the sampler: the mode under at least the point estimate's ε.

    At the posterior's much smaller ε, the mode of binary or count data is far from typical.
    """
    own = float(setup.problem.epsilon)
    if not exact.applies(setup.problem):
        setup.set_epsilon(max(own, epsilon_rules.for_mode(setup.problem, setup.spectrum)))
    factors = fit_mode(setup, 1e-5, 1000, tick).factors
    if setup.widen():
        factors = fit_mode(setup, 1e-5, 1000, tick, factors).factors
    setup.set_epsilon(own)
    return factors


def _alternate(setup: Setup, descent: Descent, aim: float, max_iter: int, tick: Tick) -> float:
    """Take turns between Θ and the dispersions. Returns the share of the objective that remains."""
    aim, moved = max(aim, 1e-10), 1e-2
    while True:
        # Θ need only settle to well within what the last move of the dispersions changed.
        descent.run(max(aim, moved), min(max_iter, len(descent.trace) + ROUND), tick)
        steps, gain, _ = dispersions.newton_step(descent.problem, descent.factors)
        moved = gain / descent.scale
        remaining = max(descent.remaining, moved)
        if remaining < aim or len(descent.trace) >= max_iter:
            # Each move of the dispersions changed the objective's constant.
            last = sums(descent.problem, descent.factors).sum()
            descent.trace = [value + last - descent.trace[-1] for value in descent.trace]
            return remaining
        problem = setup.problem
        setup.problem = problem.at_dispersions(jax.tree.map(np.add, problem.free, steps))
        descent.retarget(setup.device)


def _with_residual_scale(problem: Problem, error: Callable[[], float]) -> Problem:
    """The common scale from the squared error over its degrees of freedom."""
    (block,) = problem.blocks
    if block.dispersion is None or problem.spare < 1:
        return problem
    ratio = error() / problem.spare / block.dispersion.centre**2
    return problem.at_dispersions((np.log(np.maximum(ratio, 1e-16))[:, None] / 2,))


def _place_weightless(problem: Problem, factors: Factors) -> Factors:
    """Rows of weight 0 take no part in the descent, so solve their own problems afterwards."""
    idle = np.flatnonzero(problem.row_weight == 0)
    if not idle.size:
        return factors
    rows = problem.map_rows(lambda array: array[idle])
    centre = np.average(factors.scores, axis=0, weights=problem.row_weight)
    placed = project_rows(rows, factors, centre)
    factors.scores[idle], factors.row_coef[idle] = placed.scores, placed.row_coef
    return factors
