"""A variational fit, by rounds of coordinate ascent on the evidence lower bound."""

from collections.abc import Callable

import jax
import numpy as np

from bayes_epca.core import COLUMNS, ROWS, Parameters, Problem
from bayes_epca.inference import axes, cox_reid
from bayes_epca.inference.state import FitState
from bayes_epca.inference.vi import quasi_likelihood
from bayes_epca.inference.vi.approximation import Approximation
from bayes_epca.inference.vi.expectations import expected
from bayes_epca.inference.vi.level_shifts import best_level_shifts
from bayes_epca.inference.vi.newton import newton_update
from bayes_epca.inference.vi.shifts import best_shifts
from bayes_epca.linalg import diagonals, outer_products
from bayes_epca.priors import components
from bayes_epca.priors.fixed_effects import LearnedEffects
from bayes_epca.progress import Tick

#: The fit stops when a round moves the parameters by less than this many standard deviations.
SETTLED = 0.005
#: A component that has faded cannot come back. So the first rounds hold its prior wide, until
#: none is growing by this factor and the noise is known to within this much on the log scale.
GROWING, NOISE_KNOWN, MOST_WIDE = 1.2, 0.25, 40

#: Says from the last two approximations that a rough fit may stop.
Enough = Callable[[Approximation, Approximation], bool]


def fit_variational(
    state: FitState,
    start: Parameters,
    tick: Tick,
    enough: Enough | None = None,
    quasi: bool = False,
) -> Approximation:
    """Take rounds until the fit settles. With `quasi`, any over-dispersion is allowed for."""
    stage = f"variational fit at rank {start.rank}"
    approx, least = Approximation.at(state.problem, start), 1.0
    if quasi:
        least = quasi_likelihood.least_factor(state.problem)
        approx = approx.replace(noise=quasi_likelihood.first(state.problem, least))
    approx = state.checkpointer.recall(stage) or approx
    while approx.change >= SETTLED and approx.rounds < state.most_rounds:
        old, approx = approx, _round(state, approx, least)
        tick()
        if enough and not old.wide and enough(old, approx):
            approx = approx.replace(change=0.0)
        state.checkpointer.keep(stage, approx, final=approx.change < SETTLED)
    return approx


def _round(state: FitState, approx: Approximation, least_factor: float) -> Approximation:
    state = state.at(approx.applied(state.problem).with_priors(plug_in=None))
    problem, before, groups, changes = state.problem, approx.mean, approx.groups, []

    # The columns and then the rows, on the objective averaged over the approximation.
    for side in (COLUMNS, ROWS):
        moments = approx.mean, approx.covariances
        *found, excess = expected(approx.device(state), *moments, approx.noise, np.array(side))
        approx = newton_update(state, approx, side, found[side])
        del found, moments  # for a wide table these are large, and so is the next pass
    if groups is not None:
        approx, change = _with_level_shifts(state, approx, groups.coef)
        changes.append(change)
    priors, problem = approx.priors(state), problem.with_priors(scores=approx.scores)
    mean, covariances = best_shifts(problem, priors, approx.mean, approx.covariances)
    approx = approx.replace(mean=mean, covariances=covariances, rounds=approx.rounds + 1)

    # The priors' scales.
    effects = approx.fixed_effects.learned(problem.context, *approx.moments)
    approx = approx.replace(fixed_effects=effects)
    if not problem.bounded:
        # Even a slight ε would bias a nearly exact fit by more than its own uncertainty.
        approx = approx.replace(epsilon=min(approx.epsilon, approx.variance(problem, state.units)))
    if len(problem.blocks) > 1 and not approx.wide:
        approx = _with_family_multipliers(state, approx)

    # The noise: any over-dispersion, and the families' own dispersions.
    noise_change = 0.0
    if excess is not None and approx.noise is not None:
        noise, noise_change = quasi_likelihood.estimate(
            problem, excess.sums, approx.noise, least_factor, approx.wide
        )
        approx = approx.replace(noise=noise, information=excess.information)
    if jax.tree.leaves(approx.dispersions):
        steps, gain, precisions = cox_reid.newton_step(approx.device(state), mean, covariances)
        dispersions = jax.tree.map(np.add, approx.dispersions, steps)
        approx = approx.replace(dispersions=dispersions, precisions=precisions)
        moved = np.concatenate([x.ravel() for x in jax.tree.leaves(steps)])
        noise_change = np.sqrt(np.mean(moved**2))
        changes.append(np.sqrt(2 * abs(gain) / moved.size))
    approx = approx.replace(noise_change=float(noise_change))

    if approx.wide:
        now, earlier = _lengths(state, mean), _lengths(state, before)
        known = (
            approx.rounds > 1 and np.all(now <= GROWING * earlier) and noise_change < NOISE_KNOWN
        )
        return approx.replace(wide=not known and approx.rounds < MOST_WIDE)
    # Nothing fixes how a component's length is shared between its scores and its loadings.
    approx = approx.normalised(problem, before)
    changes += [noise_change, _distance(problem, approx, before)]
    return approx.replace(change=float(max(changes)))


def _with_level_shifts(
    state: FitState, approx: Approximation, before: np.ndarray
) -> tuple[Approximation, float]:
    """Also how far the groups' effects have now moved from `before`, in standard deviations."""
    problem, mean = best_level_shifts(
        approx.applied(state.problem),
        lambda x: approx.replace(mean=x).priors(state)[0],
        approx.mean,
    )
    groups = problem.priors.groups
    assert groups is not None
    change = np.sqrt(np.mean((groups.coef - before) ** 2 / groups.variances))
    return approx.replace(mean=mean, groups=groups), float(change)


def _distance(problem: Problem, approx: Approximation, before: Parameters) -> float:
    """How far the rows have moved, or the columns if further, in their standard deviations."""
    squares = [0.0]
    for side, weight in ((ROWS, problem.row_weight), (COLUMNS, None)):
        if (move := approx.mean.stacked[side] - before.stacked[side]).size:
            each = np.mean(move**2 / diagonals(approx.covariances[side]), axis=1)
            squares.append(np.average(each, weights=weight))
    return np.sqrt(max(squares))


def _lengths(state: FitState, mean: Parameters) -> np.ndarray:
    weight = state.problem.row_weight
    return axes.singular_values(axes.diagonalise(mean.leading(state.active), weight), weight)


def _with_family_multipliers(state: FitState, approx: Approximation) -> Approximation:
    """Give each family's loadings their own size, so that idle columns do not shrink the rest."""
    effects, k, null = approx.fixed_effects, state.active, state.problem.null_space
    if not isinstance(effects, LearnedEffects) or not k:
        return approx
    loadings = approx.mean.loadings[:k] - approx.mean.loadings[:k] @ null @ null.T
    sizes, units = 1 - np.sum(null**2, axis=1), effects.loading_units.copy()
    moments = outer_products(loadings.T) + sizes[:, None, None] * approx.covariances[1][:, :k, :k]
    squares = np.sum(moments * approx.priors(state)[1].precision[:, :k, :k], axis=(1, 2))
    for at in (block.columns for block in state.problem.blocks):
        now = np.log(units / effects.units)[at[0]]
        units[at] *= np.exp(components.multiplier_step(squares[at].sum(), k * sizes[at].sum(), now))
    return approx.replace(fixed_effects=effects.replace(loading_units=units))
