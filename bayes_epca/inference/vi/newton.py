"""One safeguarded Newton step for all the rows, or for all the columns, of a variational fit."""

from collections.abc import Callable

import numpy as np

from bayes_epca._jax import Array
from bayes_epca.core import COLUMNS, ROWS, Pair, Parameters
from bayes_epca.errors import InputError
from bayes_epca.inference.state import FitState
from bayes_epca.inference.vi.approximation import Approximation
from bayes_epca.inference.vi.expectations import Expected, GroupSums, expected
from bayes_epca.inference.vi.group_system import GroupSystem
from bayes_epca.linalg import damped_inverse, diagonals
from bayes_epca.priors.normal import Normal

#: About the largest change in η that a step may make under a nonlinear link, in the link's units.
LONGEST_STEP = 3.0
#: The share of the way to its target that a covariance moves. At 1, rare columns oscillate.
RELAXATION = 0.7


def newton_update(
    state: FitState, approx: Approximation, side: int, found: Expected
) -> Approximation:
    k, own, nonlinear = approx.mean.rank, approx.mean.stacked[side], not state.problem.quadratic
    if not own.size and found.groups is None:
        return approx
    prior = approx.priors(state)[side]
    precision, slope = approx.curvatures(found, prior), found.slope + prior.slope(own)
    if not np.isfinite(slope).all():
        raise InputError(
            f"The objective is not finite in round {approx.rounds}. Look for extreme values or "
            "offsets, or rescale the table."
        )
    covariance = damped_inverse(precision, 1e-12)
    step, of_groups = -np.einsum("imr,ir->im", covariance, slope), np.zeros((0, len(own)))
    # A row or column that turns back has overshot, and takes less of its next steps.
    rate, overshot = approx.rates[side], np.sum(approx.steps[side] * slope, axis=1) > 0
    rate = np.where(overshot, np.maximum(0.6 * rate, 0.05), np.minimum(1.3 * rate, 1))
    share = RELAXATION * rate if nonlinear and approx.rounds else np.ones(1)
    if found.groups is not None:
        approx, step, of_groups = _with_groups(state, approx, found.groups, precision, slope, share)
    elif side == ROWS and approx.scores is not None and state.active:
        approx, step = _with_score_design(state, approx, prior, covariance, step)

    def moved(taken: np.ndarray) -> Approximation:
        mean = Parameters.from_stacked(
            *_put(approx.mean.stacked, side, own + taken[:, None] * step), k
        )
        if not of_groups.size or approx.groups is None:
            return approx.replace(mean=mean)
        groups = approx.groups.replace(coef=approx.groups.coef + taken * of_groups)
        return approx.replace(mean=mean, groups=groups)

    taken = rate
    if nonlinear:
        taken = rate / np.maximum(rate * _lengths(state, approx.mean, side, step, of_groups), 1)
        taken = _inside_domain(state, side, moved, taken)
    old = approx.covariances[side]
    return moved(taken).replace(
        covariances=_put(approx.covariances, side, old + share[:, None, None] * (covariance - old)),
        steps=_put(approx.steps, side, step),
        rates=_put(approx.rates, side, rate),
        added=found.spread[..., :k].copy() if side == COLUMNS else approx.added,
    )


def _with_groups(
    state: FitState,
    approx: Approximation,
    sums: GroupSums,
    precision: Array,
    slope: Array,
    share: Array,
) -> tuple[Approximation, np.ndarray, np.ndarray]:
    """The groups' new variances and scales, and the joint step of the columns and their effects."""
    groups, prior, k = state.problem.terms.groups, approx.groups, approx.mean.rank
    assert groups is not None and prior is not None
    system = GroupSystem(groups, sums, prior.normals()[1])
    covariance = damped_inverse(precision - system.lost, 1e-12)
    longest = np.inf if state.problem.quadratic else 1.0
    step, of_groups, common = system.newton(prior, covariance, slope, longest)
    held, free = system.variances(covariance)
    aimed = prior.with_common_moved(common).replace(coef=prior.coef + of_groups)
    # In the first round the dispersions are only guesses, and say little about any scale.
    prior = (aimed.learned(free) if approx.rounds else aimed).replace(
        coef=prior.coef, variances=prior.variances + share * (held - prior.variances)
    )
    confounded = diagonals(covariance - damped_inverse(precision, 1e-12))[:, k:]
    return approx.replace(groups=prior, confounded=confounded), step, of_groups


def _with_score_design(
    state: FitState, approx: Approximation, prior: Normal, covariance: Array, step: np.ndarray
) -> tuple[Approximation, np.ndarray]:
    """The scores' new scales, and the rows' step with their coefficients' response added."""
    design, k = state.problem.terms.scores, state.active
    assert approx.scores is not None and design is not None
    regression = approx.score_regression(state, prior, covariance)
    change, response = regression.response(step[:, :k])
    step[:, :k] += response
    if approx.wide:
        return approx, step
    squares, shares = regression.evidence(approx.explained(state.problem)[0][:, :k] + change)
    absorbed = np.pad(regression.absorbed(shares), (0, state.faded))
    return approx.replace(
        scores=approx.scores.learned(design, squares, shares), absorbed=absorbed
    ), step


def _lengths(state: FitState, mean: Parameters, side: int, step: Array, of_groups: Array) -> Array:
    """About how far each step would move η, in multiples of the longest step."""
    design, units = mean.designs(state.problem.terms)[side], state.units[:, None]
    design = design[state.problem.row_weight > 0] if side == COLUMNS else design / units
    change = np.linalg.norm(step * np.abs(design).max(axis=0), axis=1)
    change = np.maximum(change, np.abs(of_groups).max(axis=0, initial=0))
    return change / (state.units if side == COLUMNS else 1) / LONGEST_STEP


def _inside_domain(
    state: FitState, side: int, moved: Callable[[Array], Approximation], taken: np.ndarray
) -> np.ndarray:
    """Halve the share of each step that is taken, until it stays well inside a bounded domain."""
    for _ in range(50 * state.problem.bounded):
        far = moved(1.5 * taken)
        found = expected(far.device(state), far.mean, far.covariances, far.noise, np.array(side))
        if not (outside := ~np.isfinite(found[:2][side].slope).all(axis=1)).any():
            break
        taken = np.where(outside, taken / 2, taken)
    return taken


def _put(pair: Pair, side: int, value: np.ndarray) -> Pair:
    return (pair[0], value) if side else (value, pair[1])
