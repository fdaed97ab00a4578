"""From a problem that has been set up to its mode."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bayes_epca._jax import Array
from bayes_epca.core import Pair, Parameters, Problem
from bayes_epca.inference import axes, cox_reid, pca, policy
from bayes_epca.inference.evaluate import laplace_covariances, penalised
from bayes_epca.inference.map.deviance import deviance, reporting_unit
from bayes_epca.inference.map.initialise import compiling_ahead, initialise
from bayes_epca.inference.map.left_out import clearly_lower, left_out_losses
from bayes_epca.inference.new_rows.scoring import project_rows
from bayes_epca.inference.optimise.block_optimiser import ModeOptimiser
from bayes_epca.inference.policy import ModePlan
from bayes_epca.inference.state import FitState
from bayes_epca.progress import Tick

#: The most updates of Θ between two updates of the dispersions.
ROUND = 200
#: Components of pure noise explain twice their degrees of freedom. This many times is plainly real.
PLAINLY = 8


@dataclass(frozen=True)
class Mode:
    state: FitState  # at the final dispersions and scales
    raw: Parameters  # the factorisation on which the priors act
    params: Parameters  # the same Θ as principal axes
    trace: np.ndarray  # the objective, with any penalty, after each update
    converged: bool
    choices: dict[str, str]
    deviances: Pair | None = None  # with no components and with all, if they came at no cost
    covariance_root: Array = None  # see `learn_priors`


def fit_mode(
    state: FitState,
    tol: float | None,
    max_iter: int,
    tick: Tick = lambda: None,
    start: Parameters | None = None,
) -> Mode:
    """Find the mode, with as many of its components as predict left-out cells.

    A mode ignores how uncertain its components are. Under a nonlinear link it can therefore predict
    worse than the null model, even if they are real. The weakest are then held at zero.
    """
    problem, plan = state.problem, policy.plan_mode(state.problem, tol, max_iter)
    if pca.applies(problem) and not problem.priors.learned:
        return _closed_form(state)
    state = state.replace(most_rounds=min(state.most_rounds, max_iter))
    mode = _find(state, plan, tick, start)
    checked = problem.priors.learned and problem.intercept and mode.state.active and mode.converged
    # The leverages of groups overlap those of rows and columns, and would be counted twice.
    checked = checked and problem.terms.groups is None
    if not checked or problem.quadratic or problem.bounded or _plainly_better(mode):
        return mode

    null = _find(state.with_active(0), plan, tick)
    null_losses = _left_out(null, null)
    while not clearly_lower(_left_out(mode, null), null_losses, problem.row_weight):
        if not (active := 2 * mode.state.active // 3):
            return null
        mode = _find(state.with_active(active), plan, tick)
    return mode


def _closed_form(state: FitState) -> Mode:
    params, deviances = pca.principal_components(state.problem)
    params = axes.fix_signs(axes.centre(state.problem, params, orthogonal=True))
    state = _with_residual_scale(state, deviances[1] if deviances else deviance(state, params))
    return Mode(state, params, params, np.zeros(0), True, {"method": "one SVD"}, deviances)


def _find(state: FitState, plan: ModePlan, tick: Tick, start: Any = None) -> Mode:
    """Learn any priors, optimise Θ and the dispersions in turn, and rotate to principal axes."""
    priors, stage = state.problem.priors, f"mode at rank {state.problem.n_components}"
    saved, root = state.checkpointer.recall(stage), None
    if priors.has_scales or not (start or saved):
        with compiling_ahead(state):
            state, start, root = initialise(state, plan, tick)
    raw, dispersions, trace, remaining = saved or (start, state.problem.dispersions, [], np.inf)
    state = state.at(state.problem.at_dispersions(dispersions))
    if remaining >= plan.aim:
        state, raw, trace, remaining = _descend(state, plan, stage, raw, trace, tick)

    raw = _with_weightless_rows(state.problem, raw)
    trace, converged = np.divide(trace, reporting_unit(state.problem)), remaining < plan.tolerance
    if _scale_is_apart(state.problem):
        state = _with_residual_scale(state, deviance(state, raw))
    params = axes.fix_signs(axes.principal_axes(state.problem, raw, orthogonal=not priors.shrinks))
    return Mode(state, raw, params, trace, bool(converged), plan.choices, covariance_root=root)


def _descend(
    state: FitState, plan: ModePlan, stage: str, start: Parameters, earlier: list[float], tick: Tick
) -> tuple[FitState, Parameters, list[float], float]:
    """The last result is the share of the objective that could still be gained."""
    optimiser = ModeOptimiser(state.device, start)

    def keep(remaining: float = np.inf, final: bool = False) -> None:
        if final or state.checkpointer.due():
            trace = earlier + optimiser.trace
            saved = optimiser.params, state.problem.dispersions, trace, remaining
            state.checkpointer.keep(stage, saved, final)

    def step() -> None:
        tick()
        keep()

    held = all(cox_reid.is_held(state.problem, block) for block in state.problem.blocks)
    if held or _scale_is_apart(state.problem):
        optimiser.run(plan.aim, plan.max_iter, step)
        remaining = optimiser.remaining
    else:
        aim, moved = max(plan.aim, 1e-10), 1e-2
        while True:
            # Θ need only converge to within what the last step of the dispersions changed.
            optimiser.run(max(aim, moved), min(plan.max_iter, len(optimiser.trace) + ROUND), step)
            steps, gain, _ = cox_reid.newton_step(optimiser.problem, optimiser.params)
            remaining = max(optimiser.remaining, moved := gain / optimiser.scale)
            if remaining < aim or len(optimiser.trace) >= plan.max_iter:
                break
            dispersions = jax.tree.map(np.add, state.problem.dispersions, steps)
            state = state.at(state.problem.at_dispersions(dispersions))
            optimiser.retarget(state.device)
        # Each step of the dispersions changed the objective's constant.
        last = penalised(optimiser.problem, optimiser.params)
        optimiser.trace = [value + last - optimiser.trace[-1] for value in optimiser.trace]
    keep(remaining, final=state.checkpointer.enabled)
    return state, optimiser.params, earlier + optimiser.trace, remaining


def _plainly_better(mode: Mode) -> bool:
    """Whether a large table's components explain far too much of the deviance to be chance."""
    if not policy.is_large(problem := mode.state.problem):
        return False
    fitted, null = deviance(mode.state, mode.raw), deviance(mode.state, None)
    return null - fitted > PLAINLY * problem.model_df * fitted / problem.observed


def _left_out(mode: Mode, null: Mode) -> np.ndarray:
    """The rows' left-out losses at the null model's dispersions, but the mode's own thresholds."""
    problem, device = mode.state.problem, mode.state.device
    shared = null.state.problem.dispersions
    choices = zip(problem.families, problem.dispersions, shared, strict=True)
    judge = tuple(own if family.ordered else other for family, own, other in choices)
    return left_out_losses(device, mode.raw, laplace_covariances(device, mode.raw), judge)


def _scale_is_apart(problem: Problem) -> bool:
    """Whether one scale multiplies the whole objective, so that it cannot move the mode."""
    return problem.has_common_scale and not problem.priors.has_scales


def _with_residual_scale(state: FitState, error: float) -> FitState:
    """Estimate the common scale from the squared error over its degrees of freedom."""
    problem, (block,) = state.problem, state.problem.blocks
    if block.dispersion is None or problem.residual_df < 1:
        return state
    ratio = error / problem.residual_df / block.dispersion.centre**2
    return state.at(problem.at_dispersions((np.log(np.maximum(ratio, 1e-16))[:, None] / 2,)))


def _with_weightless_rows(problem: Problem, params: Parameters) -> Parameters:
    """Rows of weight 0 take no part in the fit, so they are placed afterwards as new rows are."""
    idle, rows = np.flatnonzero(problem.row_weight == 0), params.stacked[0]
    if not idle.size:
        return params
    centre = np.average(params.scores, axis=0, weights=problem.row_weight)
    rows[idle] = project_rows(problem.take_rows(idle), params, centre).stacked[0]
    return params.with_rows(rows)
