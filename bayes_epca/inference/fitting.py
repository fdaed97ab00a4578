"""From a problem to its mode: the priors' scales, a start, descent, dispersions."""

import contextlib
import dataclasses
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.families.dispersion import Thresholds
from bayes_epca.inference import axes, baseline, dispersions, exact, leverage, scales
from bayes_epca.inference.deviances import deviance, has_common_scale, unit_of
from bayes_epca.inference.device import SINGLE_PRECISION_CELLS, spread_rows
from bayes_epca.inference.minimiser import DEFAULT_TOL, Tick
from bayes_epca.inference.mode import Descent, damped_inverse, penalised, precisions
from bayes_epca.inference.rows import project_rows
from bayes_epca.inference.setup import Setup, set_up

#: The most updates of Θ between two updates of the dispersions.
ROUND = 200
#: The cells in the subset of a very tall table.
SUBSET_CELLS = 1 << 25
#: Fits under a canonical link that refine a dispersion which changes what θ means.
CANONICAL_FITS = 4
#: Components of pure noise explain twice their parameters. This many times needs no closer look.
PLAINLY = 8


@dataclass(frozen=True)
class Mode:
    setup: Setup  # at the final dispersions and scales
    #: The factors on which the priors act. `factors` is the same Θ as principal axes.
    raw: Factors
    factors: Factors
    trace: np.ndarray  # the objective, with any penalty, after each update
    converged: bool
    #: The deviance and the null deviance, if they came at no cost. The ε term is then 0.
    deviances: tuple[float, float] | None = None
    covariance_root: np.ndarray | None = None  # see `Scales`


def with_settled_dispersions(problem: Problem, seed: int) -> Problem:
    """Estimate, and then hold, any dispersion that changes what θ means.

    With a canonical link, a negative binomial size would otherwise drag every mean with it. A fit
    under the log link gives a first value. Each later fit is canonical, and the dispersion then
    moves with the fitted means held.
    """
    moving = [b.dispersion is not None and b.family.moves_with_dispersion for b in problem.blocks]
    if not any(moving):
        return problem

    def settled(free: tuple) -> Problem:
        pairs = zip(problem.blocks, problem.at_dispersions(free).blocks, moving, strict=True)
        held = (new.replace(dispersion=None) if moves else old for old, new, moves in pairs)
        return problem.replace(blocks=tuple(held))

    twins = tuple(
        block.replace(family=block.family.replace(link="log"), mu0=None, offset=None)
        if moves
        else block
        for block, moves in zip(problem.blocks, moving, strict=True)
    )
    free = fit_mode(
        set_up(problem.replace(blocks=twins), None, seed), 1e-5, 1000
    ).setup.problem.free
    for _ in range(CANONICAL_FITS):
        mode = fit_mode(set_up(settled(free), None, seed), 1e-5, 1000)
        fitted = mode.setup.problem
        blocks = zip(fitted.blocks, problem.at_dispersions(free).blocks, moving, strict=True)
        freed = (b.replace(dispersion=x.dispersion) if moves else b for b, x, moves in blocks)
        device = mode.setup.at(fitted.replace(blocks=tuple(freed))).device
        steps = dispersions.newton_step(device, mode.raw)[0]
        free = jax.tree.map(np.add, jax.device_get(device.free), steps)
    return settled(free)


def fit_mode(
    setup: Setup,
    tol: float | None,
    max_iter: int,
    tick: Tick = lambda: None,
    start: Factors | None = None,
) -> Mode:
    """With `tol=None`, a small table is polished well past the default, since that is cheap.

    Under a curved link, a mode can predict worse than no components even where they are real: it
    ignores how uncertain they are. With learned priors, the weakest are then held at zero.
    """
    setup = dataclasses.replace(setup, most_rounds=min(setup.most_rounds, max_iter))
    mode, problem = _fit(setup, tol, max_iter, tick, start), setup.problem
    k, curved = problem.n_components, not all(family.quadratic for family in problem.families)
    if (
        not (
            problem.priors.learned
            and k > mode.setup.faded
            and curved
            and problem.intercept
            and mode.converged
        )
        or problem.bounded
    ):
        return mode
    if np.prod(problem.shape) >= scales.COSTLY_CELLS and _plainly_better(mode):
        return mode

    def losses(fit: Mode) -> np.ndarray:
        device = fit.setup.device
        covariances = tuple(map(damped_inverse, precisions(device, fit.raw)))
        # Thresholds are part of an ordinal cell's mean, so each fit keeps its own.
        judge = tuple(
            block.dispersion.free if isinstance(block.dispersion, Thresholds) else other
            for block, other in zip(fit.setup.problem.blocks, null.setup.problem.free, strict=True)
        )
        return leverage.left_out_losses(device, fit.raw, covariances, judge)

    null = _fit(setup.with_live(0), tol, max_iter, tick)
    others = losses(null)
    while not leverage.clearly_lower(losses(mode), others, problem.row_weight):
        if not (live := 2 * (k - mode.setup.faded) // 3):
            return null
        mode = _fit(setup.with_live(live), tol, max_iter, tick)
    return mode


def _plainly_better(mode: Mode) -> bool:
    """Whether the components explain far more deviance than as many parameters would by chance."""
    fitted, null = deviance(mode.setup, mode.raw), deviance(mode.setup, None)
    problem = mode.setup.problem
    return null - fitted > PLAINLY * problem.parameters * fitted / problem.observed


def _fit(
    setup: Setup, tol: float | None, max_iter: int, tick: Tick, start: Factors | None = None
) -> Mode:
    problem, trace, root = setup.problem, list[float](), None
    closed = exact.applies(problem) and not problem.priors.learned
    if closed and (found := exact.by_covariance(problem)):
        setup, factors = _with_residual_scale(setup, found[1]), axes.fix_signs(found[0])
        return Mode(setup, factors, factors, np.zeros(0), True, found[1:])
    if closed:
        raw, remaining = exact.solve(problem), 0.0
    else:
        stage = f"mode at rank {problem.n_components}"
        saved = setup.keeper.recall(stage)
        if problem.priors.learned or not (start or saved):
            with _compiling_ahead(setup):
                setup, start, root = begin(setup, tick)
        small = np.prod(problem.shape) < SINGLE_PRECISION_CELLS
        aim = tol or (1e-13 if small else DEFAULT_TOL)
        state: tuple = saved or (start, setup.problem.free, [], np.inf)
        setup, raw, trace, remaining = _descend(setup, stage, state, aim, max_iter, tick)
        raw = _place_weightless(setup.problem, raw)
    trace = list(np.divide(trace, unit_of(setup.problem)))
    if _scale_is_apart(problem):
        setup = _with_residual_scale(setup, deviance(setup, raw))
    factors = axes.fix_signs(axes.principal_axes(problem, raw, not problem.priors.learned))
    converged = bool(remaining < (tol or DEFAULT_TOL))
    return Mode(setup, raw, factors, np.array(trace), converged, covariance_root=root)


@contextlib.contextmanager
def _compiling_ahead(setup: Setup) -> Iterator[None]:
    """Compile the later stages on other threads meanwhile, each by one step that is thrown away.

    So is any error, which the stage itself will meet if it matters.
    """
    device, problem = setup.device, setup.problem
    blank = problem.padded(problem.baseline)
    with ThreadPoolExecutor(2) as pool:
        # A step on stored cells is costly, and one on a mesh must be taken by all its processes.
        if not problem.stored and device.mesh is None:
            if problem.priors.learned:
                pool.submit(scales.compile_pass, setup, blank)
            pool.submit(lambda: Descent(device, blank).run(1.0, 1))
        yield


def _scale_is_apart(problem: Problem) -> bool:
    """Whether one scale multiplies the whole objective, so that it cannot move the mode."""
    return has_common_scale(problem) and not problem.priors.learned


def begin(setup: Setup, tick: Tick) -> tuple[Setup, Factors, np.ndarray | None]:
    """The setup with any scales learned and held, a start, and `Scales.covariance_root`.

    A very tall table takes both from a fit to some of its rows.
    """
    problem, spectral, root = setup.problem, setup.start(), None
    (n, d), k, size = problem.shape, problem.n_components, SUBSET_CELLS // problem.shape[1]
    tall = n >= 8 * size and size >= 2 * d and k and not problem.bounded
    chosen: Any = spread_rows(n, size) if tall else slice(None)
    part, start = setup.of_rows(chosen) if tall else setup, spectral.rows(chosen)
    if problem.priors.learned:
        found = scales.learn(part, start, tick)
        part, start, root = part.at(found.problem), found.start, found.covariance_root
        priors, setup = found.problem.priors, dataclasses.replace(setup, faded=found.faded)
        problem = problem.at_dispersions(found.problem.free)
        setup = setup.at(
            problem.with_priors(levels=priors.levels, held=priors.held, epsilon=priors.epsilon)
        )
        if problem.terms.rows.widths:
            setup = setup.at(baseline.with_common_effects(setup, setup.smoothing))
    if not tall:
        return setup, start, root
    descent = Descent(part.device, start)
    descent.run(10 * DEFAULT_TOL, 200, tick)
    fitted = descent.factors
    # The other rows move as the chosen rows with a like start did.
    known = spectral.left(problem.terms)
    own = known @ np.linalg.lstsq(known[chosen], fitted.lines[0])[0]
    starts = dataclasses.replace(fitted, scores=own[:, :k], row_coef=own[:, k:]), spectral
    return (
        setup,
        min(starts, key=lambda x: np.nan_to_num(penalised(setup.device, x), nan=np.inf)),
        root,
    )


def _descend(
    setup: Setup, stage: str, state: tuple, aim: float, max_iter: int, tick: Tick
) -> tuple[Setup, Factors, list[float], float]:
    """Take turns between Θ and any dispersions, from (factors, dispersions, trace, remaining).

    What remains is the share of the objective that could still be gained.
    """
    start, free, earlier, remaining = state
    setup = setup.at(setup.problem.at_dispersions(free))
    if remaining < aim:
        return setup, start, earlier, remaining
    descent = Descent(setup.device, start)

    def keep(remaining: float = np.inf, final: bool = False) -> None:
        if final or setup.keeper.due():
            state = descent.factors, setup.problem.free, earlier + descent.trace, remaining
            setup.keeper.keep(stage, state, final)

    def step() -> None:
        tick()
        keep()

    fixed = all(dispersions.is_held(setup.problem, block) for block in setup.problem.blocks)
    if fixed or _scale_is_apart(setup.problem):
        descent.run(aim, max_iter, step)
        remaining = descent.remaining
    else:
        aim, moved = max(aim, 1e-10), 1e-2
        while True:
            # Θ need only settle to well within what the last move of the dispersions changed.
            descent.run(max(aim, moved), min(max_iter, len(descent.trace) + ROUND), step)
            steps, gain, _ = dispersions.newton_step(descent.problem, descent.factors)
            moved = gain / descent.scale
            remaining = max(descent.remaining, moved)
            if remaining < aim or len(descent.trace) >= max_iter:
                break
            problem = setup.problem
            setup = setup.at(problem.at_dispersions(jax.tree.map(np.add, problem.free, steps)))
            descent.retarget(setup.device)
        # Each move of the dispersions changed the objective's constant.
        last = penalised(descent.problem, descent.factors)
        descent.trace = [value + last - descent.trace[-1] for value in descent.trace]
    keep(remaining, final=setup.keeper.active)
    return setup, descent.factors, earlier + descent.trace, remaining


def _with_residual_scale(setup: Setup, error: float) -> Setup:
    """The common scale from the squared error over its degrees of freedom."""
    problem, (block,) = setup.problem, setup.problem.blocks
    if block.dispersion is None or problem.spare < 1:
        return setup
    ratio = error / problem.spare / block.dispersion.centre**2
    return setup.at(problem.at_dispersions((np.log(np.maximum(ratio, 1e-16))[:, None] / 2,)))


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
