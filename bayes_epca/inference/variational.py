"""A variational fit: an independent normal law for each row's and each column's parameters.

A round takes a Newton step for every column and then for every row, on the objective averaged over
the approximation. Each covariance moves to the inverse of its expected curvature. The priors'
scales and the dispersions then move to their best values. The point estimate takes its scales from
this fit, and the sampler its start.
"""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors, Pair
from bayes_epca.errors import InputError
from bayes_epca.families.moments import outer_products
from bayes_epca.inference import axes, dispersions, overdispersion, shifts
from bayes_epca.inference.approximation import Approximation
from bayes_epca.inference.expectations import Expected, expected
from bayes_epca.inference.minimiser import Tick
from bayes_epca.inference.mode import damped_inverse
from bayes_epca.inference.setup import Setup
from bayes_epca.priors import components
from bayes_epca.priors.joint import Normals
from bayes_epca.priors.levels import Learned

#: The fit has settled when a round moves the lines by less than this many standard deviations.
SETTLED = 0.005
#: The same for a fit that only starts the sampler.
ROUGH, ROUGH_ROUNDS = 0.03, 100
#: A component that has faded stays so. The first rounds therefore hold its prior wide, until none
#: is growing by this factor, and the noise is known to within this much on the log scale.
GROWING, NOISE_KNOWN, MOST_WIDE = 1.2, 0.25, 40
#: The precision that holds a component at zero.
FADED = 1e10
#: About the largest change that a step may make to any cell, in units of a curved link.
REACH = 3.0
#: The share of the way that a covariance moves. All the way, rare columns oscillate.
RELAXATION = 0.7


def line_priors(setup: Setup, state: Approximation) -> Normals:
    """The prior of each row's and each column's parameters, at the scales learned so far."""
    problem, k, squares = (
        state.applied(setup.problem),
        state.mean.rank,
        setup.units[:, None, None] ** 2,
    )
    live = k - setup.faded
    if state.wide:
        own = np.eye(live), live * np.eye(live) / squares
    else:
        grams = state.grams(problem)
        grams = grams[0][:live, :live], grams[1][:live, :live]
        own = problem.priors.component_precisions(problem.setting, grams, setup.sampled)
    faded = FADED * np.diag(np.arange(k) >= live)
    own = (
        np.pad(own[0], (0, setup.faded)) + faded,
        np.pad(own[1], ((0, 0), (0, setup.faded), (0, setup.faded))) + faded / squares,
    )
    rows, columns = problem.priors.levels.normals(problem.setting, *state.moments)
    return rows.after(own[0]), columns.after(own[1])


def fit(
    setup: Setup,
    start: Factors,
    tick: Tick,
    overdispersed: bool = False,
    enough: Callable[[Approximation, Approximation], bool] = lambda old, new: False,
) -> Approximation:
    """Take rounds until the fit settles, or until the last two states are `enough`.

    If the table may be `overdispersed`, that is estimated too, and discounts the likelihood.
    """
    stage = f"variational fit at rank {start.rank}"
    state, least = Approximation.at(setup.problem, start), 1.0
    if overdispersed:
        least = overdispersion.least_factor(setup.problem)
        state = state.replace(noise=overdispersion.first(setup.problem, least))
    state = setup.keeper.recall(stage) or state
    while state.change >= SETTLED and state.rounds < setup.most_rounds:
        old, state = state, _round(setup, state, least)
        tick()
        if not old.wide and enough(old, state):
            state = state.replace(change=0.0)
        setup.keeper.keep(stage, state, final=state.change < SETTLED)
    return state


def approximate(setup: Setup, tick: Tick, rough: bool) -> tuple[Setup, Approximation]:
    """The fit from a spectral start, and the setup at its dispersions. A start may be `rough`."""

    def enough(old: Approximation, new: Approximation) -> bool:
        return rough and (new.change < ROUGH or new.rounds >= ROUGH_ROUNDS)

    state = fit(setup, setup.start(), tick, enough=enough)
    setup = setup.at(state.applied(setup.problem))
    if (wider := setup.widened()) is setup:
        return setup, state
    return approximate(
        dataclasses.replace(wider, keeper=setup.keeper.within("float64")), tick, rough
    )


def for_passes(setup: Setup) -> Setup:
    """Without the held priors, which only a mode reads."""
    return setup.at(setup.problem.with_priors(held=None))


def _round(setup: Setup, state: Approximation, least: float) -> Approximation:
    setup, changes = for_passes(setup.at(state.applied(setup.problem))), []
    problem, before = setup.problem, state.mean
    for side in (1, 0):
        *found, excess = expected(
            setup.device, state.mean, state.covariances, state.noise, np.array(side)
        )
        state = _newton(setup, state, side, found[side])
        del found  # for a wide table it is large, and so is the next pass
    mean, covariances = shifts.settled(
        problem, line_priors(setup, state), state.mean, state.covariances
    )
    state = state.replace(mean=mean, covariances=covariances, rounds=state.rounds + 1)
    state = state.replace(levels=state.levels.learned(problem.setting, *state.moments))
    if not problem.bounded:
        # Even a slight ε would bias a nearly exact fit by more than its own uncertainty.
        state = state.replace(epsilon=min(state.epsilon, state.variance(problem, setup.units)))
    if len(problem.blocks) > 1 and not state.wide:
        state = _with_family_factors(setup, state)

    noise_change = 0.0
    if excess is not None and state.noise is not None:
        noise, noise_change = overdispersion.estimate(
            problem, excess.sums, state.noise, least, state.wide
        )
        state = state.replace(noise=noise, information=excess.information)
    if jax.tree.leaves(state.free):
        moves, gain, precisions = dispersions.newton_step(setup.device, mean, covariances)
        state = state.replace(free=jax.tree.map(np.add, state.free, moves), precisions=precisions)
        moved = np.concatenate([x.ravel() for x in jax.tree.leaves(moves)])
        noise_change = np.sqrt(np.mean(moved**2))
        changes.append(np.sqrt(2 * abs(gain) / moved.size))
    state = state.replace(noise_change=float(noise_change))
    if not state.wide:
        # Nothing fixes how a component's length is shared between its scores and its loadings.
        state = state.normalised(problem, before)
        return state.replace(
            change=float(max(*changes, noise_change, _distance(problem, state, before)))
        )
    grown = state.rounds > 1 and np.all(_lengths(setup, mean) <= GROWING * _lengths(setup, before))
    known = grown and noise_change < NOISE_KNOWN
    return state.replace(wide=not known and state.rounds < MOST_WIDE)


def _distance(problem: Problem, state: Approximation, before: Factors) -> float:
    """How far the rows have moved, or the columns if further, in their standard deviations."""
    sides = zip(
        state.mean.lines, before.lines, state.covariances, (problem.row_weight, None), strict=True
    )
    squares = (
        np.average(
            np.mean((new - old) ** 2 / np.einsum("imm->im", covariance), axis=1), weights=weight
        )
        for new, old, covariance, weight in sides
        if new.size
    )
    return np.sqrt(max(squares, default=0.0))


def _lengths(setup: Setup, mean: Factors) -> np.ndarray:
    weight, live = setup.problem.row_weight, mean.leading(mean.rank - setup.faded)
    return axes.singular_values(axes.diagonalise(live, weight), weight)


def _with_family_factors(setup: Setup, state: Approximation) -> Approximation:
    """Each family's loadings have their own size, so that idle columns do not shrink the rest."""
    levels, live = state.levels, state.mean.rank - setup.faded
    if not isinstance(levels, Learned) or not live:
        return state
    null, units = setup.problem.null_design, levels.loading_units.copy()
    loadings = state.mean.loadings[:live] - state.mean.loadings[:live] @ null @ null.T
    sizes = 1 - np.sum(null**2, axis=1)
    moments = (
        outer_products(loadings.T) + sizes[:, None, None] * state.covariances[1][:, :live, :live]
    )
    squares = np.sum(moments * line_priors(setup, state)[1].precision[:, :live, :live], axis=(1, 2))
    for block in setup.problem.blocks:
        at, factor = block.columns, np.log(units / levels.units)[block.columns[0]]
        units[at] *= np.exp(
            components.factor_step(squares[at].sum(), live * sizes[at].sum(), factor)
        )
    return state.replace(levels=dataclasses.replace(levels, loading_units=units))


def _newton(setup: Setup, state: Approximation, side: int, found: Expected) -> Approximation:
    """Move one side's lines."""
    problem, k, lines = setup.problem, state.mean.rank, state.mean.lines[side]
    if not lines.size:
        return state
    prior, added = line_priors(setup, state)[side], found.spread[..., :k]
    precision = found.curvature + prior.precision
    precision[:, :k, :k] += added
    slope = found.slope + prior.slope(lines)
    if not np.isfinite(slope).all():
        raise InputError(
            f"The objective is not finite in round {state.rounds}. Look for extreme values or "
            "offsets, or rescale the table."
        )
    covariance = damped_inverse(precision, 1e-12)
    step = -np.einsum("imr,ir->im", covariance, slope)

    # A line that turns back has overshot, and takes less of its next steps.
    turned = np.sum(state.steps[side] * slope, axis=1) > 0
    rate = np.where(
        turned, np.maximum(0.6 * state.rates[side], 0.05), np.minimum(1.3 * state.rates[side], 1)
    )
    curved = not all(family.quadratic for family in problem.families)
    move = rate[:, None] * step
    if curved:
        move = _inside(setup, state, side, _within_reach(setup, state.mean, side, move))
    share = (RELAXATION * rate if curved and state.rounds else np.ones(1))[:, None, None]
    covariance = state.covariances[side] + share * (covariance - state.covariances[side])
    return state.replace(
        mean=_moved(state.mean, side, move),
        covariances=_put(state.covariances, side, covariance),
        steps=_put(state.steps, side, step),
        rates=_put(state.rates, side, rate),
        added=added.copy() if side else state.added,
    )


def _within_reach(setup: Setup, mean: Factors, side: int, move: np.ndarray) -> np.ndarray:
    partner, units = mean.partners(setup.problem.terms)[side], setup.units[:, None]
    partner = partner[setup.problem.row_weight > 0] if side else partner / units
    reach = np.linalg.norm(move * np.abs(partner).max(axis=0), axis=1, keepdims=True)
    return move / np.maximum(reach / (units if side else 1) / REACH, 1)


def _inside(setup: Setup, state: Approximation, side: int, move: np.ndarray) -> np.ndarray:
    """Halve each line's move until it stays well inside a bounded domain."""
    for _ in range(50 * setup.problem.bounded):
        further = _moved(state.mean, side, 1.5 * move)
        found = expected(setup.device, further, state.covariances, state.noise, np.array(side))
        slope = found[:2][side].slope
        if not (outside := ~np.isfinite(slope).all(axis=1)).any():
            break
        move = np.where(outside[:, None], move / 2, move)
    return move


def _moved(mean: Factors, side: int, move: np.ndarray) -> Factors:
    return Factors.of_lines(*_put(mean.lines, side, mean.lines[side] + move), mean.rank)


def _put(pair: Pair, side: int, value: np.ndarray) -> Pair:
    return (pair[0], value) if side else (value, pair[1])
