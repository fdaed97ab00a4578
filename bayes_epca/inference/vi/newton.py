"""One safeguarded Newton step for all the rows, or for all the columns, of a variational fit."""

import numpy as np

from bayes_epca._jax import Array
from bayes_epca.core import COLUMNS, Pair, Parameters
from bayes_epca.errors import InputError
from bayes_epca.inference.state import FitState
from bayes_epca.inference.vi.approximation import Approximation
from bayes_epca.inference.vi.expectations import Expected, expected
from bayes_epca.linalg import damped_inverse

#: About the largest change in η that a step may make under a nonlinear link, in the link's units.
LONGEST_STEP = 3.0
#: The share of the way to its target that a covariance moves. At 1, rare columns oscillate.
RELAXATION = 0.7


def newton_update(
    state: FitState, approx: Approximation, side: int, found: Expected
) -> Approximation:
    k, own, nonlinear = approx.mean.rank, approx.mean.stacked[side], not state.problem.quadratic
    if not own.size:
        return approx
    prior, added = approx.priors(state)[side], found.spread[..., :k]
    precision = found.curvature + prior.precision
    precision[:, :k, :k] += added
    slope = found.slope + prior.slope(own)
    if not np.isfinite(slope).all():
        raise InputError(
            f"The objective is not finite in round {approx.rounds}. Look for extreme values or "
            "offsets, or rescale the table."
        )
    covariance = damped_inverse(precision, 1e-12)
    step = -np.einsum("imr,ir->im", covariance, slope)

    # A row or column that turns back has overshot, and takes less of its next steps.
    rate, overshot = approx.rates[side], np.sum(approx.steps[side] * slope, axis=1) > 0
    rate = np.where(overshot, np.maximum(0.6 * rate, 0.05), np.minimum(1.3 * rate, 1))
    move = rate[:, None] * step
    if nonlinear:
        move = _inside_domain(state, approx, side, _clipped(state, approx.mean, side, move))
    share = (RELAXATION * rate if nonlinear and approx.rounds else np.ones(1))[:, None, None]
    covariance = approx.covariances[side] + share * (covariance - approx.covariances[side])
    return approx.replace(
        mean=_moved(approx.mean, side, move),
        covariances=_put(approx.covariances, side, covariance),
        steps=_put(approx.steps, side, step),
        rates=_put(approx.rates, side, rate),
        added=added.copy() if side == COLUMNS else approx.added,
    )


def _clipped(state: FitState, mean: Parameters, side: int, move: np.ndarray) -> np.ndarray:
    design, units = mean.designs(state.problem.terms)[side], state.units[:, None]
    design = design[state.problem.row_weight > 0] if side == COLUMNS else design / units
    change = np.linalg.norm(move * np.abs(design).max(axis=0), axis=1, keepdims=True)
    return move / np.maximum(change / (units if side == COLUMNS else 1) / LONGEST_STEP, 1)


def _inside_domain(state: FitState, approx: Approximation, side: int, move: np.ndarray) -> Array:
    """Halve each move until it stays well inside a bounded domain."""
    for _ in range(50 * state.problem.bounded):
        further = _moved(approx.mean, side, 1.5 * move)
        found = expected(state.device, further, approx.covariances, approx.noise, np.array(side))
        if not (outside := ~np.isfinite(found[:2][side].slope).all(axis=1)).any():
            break
        move = np.where(outside[:, None], move / 2, move)
    return move


def _moved(mean: Parameters, side: int, move: np.ndarray) -> Parameters:
    return Parameters.from_stacked(*_put(mean.stacked, side, mean.stacked[side] + move), mean.rank)


def _put(pair: Pair, side: int, value: np.ndarray) -> Pair:
    return (pair[0], value) if side else (value, pair[1])
