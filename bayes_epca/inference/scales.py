"""What the point estimate learns from a variational fit: its priors' scales, and the rank."""

from dataclasses import dataclass

import numpy as np

from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.inference import axes, overdispersion, variational
from bayes_epca.inference.approximation import Approximation
from bayes_epca.inference.balance import balanced
from bayes_epca.inference.expectations import expected
from bayes_epca.inference.minimiser import Tick
from bayes_epca.inference.setup import Setup
from bayes_epca.priors.normal import Normal

#: From this many cells rounds are costly, and stop once no shrinkage factor moves by this much.
#: A surplus component fades by a few hundredths a round, so a looser limit would keep it.
COSTLY_CELLS, SHRINKAGE_KNOWN = 500_000, 0.01
#: The search for a rank starts with this many components, and doubles while none of them fades.
FIRST_RANK, LAST_RANK = 10, 80
#: How far past the longest component of pure noise a real one stands, in standard errors.
MARGIN = 1.0
#: A component with less than this share of the least detectable strength is fading to zero.
FADING = 0.5
#: The mode's ε is this share of the mean variance of a cell of Θ, up to a limit.
EPSILON_RATE, MOST_EPSILON = 0.25, 0.1


@dataclass(frozen=True)
class Scales:
    problem: Problem  # with its priors held
    start: Factors
    faded: int  # how many of the last components are held at zero
    #: (k, d) R, where RᵀR is the covariance between columns that the components give.
    covariance_root: np.ndarray


def _approximate(setup: Setup, start: Factors, tick: Tick) -> Approximation:
    problem, overdispersed = setup.problem, overdispersion.applies(setup.problem)

    def enough(old: Approximation, new: Approximation) -> bool:
        moved = np.abs(_kept_shares(problem, new) - _kept_shares(problem, old)).max(initial=0)
        return bool(moved < SHRINKAGE_KNOWN and new.noise_change < variational.NOISE_KNOWN)

    if np.prod(problem.shape) < COSTLY_CELLS:
        return variational.fit(setup, start, tick, overdispersed)
    return variational.fit(setup, start, tick, overdispersed, enough)


def compile_pass(setup: Setup, start: Factors) -> None:
    """Take one pass of a variational round, and drop its result."""
    noise = overdispersion.NONE if overdispersion.applies(setup.problem) else None
    covariances = Approximation.at(setup.problem, start).covariances
    expected(variational.for_passes(setup).device, start, covariances, noise, np.array(1))


def _kept_shares(problem: Problem, state: Approximation) -> np.ndarray:
    """For each component and coefficient, about the share of its spread that the means hold."""
    shares = []
    for lines, covariance in zip(state.mean.lines, state.covariances, strict=True):
        spread = lines.var(axis=0)
        shares.append(spread / (spread + np.einsum("imm->m", covariance) / len(lines) + 1e-300))
    return np.concatenate(shares)


def learn(setup: Setup, start: Factors, tick: Tick) -> Scales:
    """A fading component is held at zero, lest the mode revive it, and the rest are refitted."""
    state, k = _approximate(setup, start, tick), start.rank
    learned = state.applied(setup.problem)
    state = state.normalised(learned)
    live = int(np.sum(np.cumprod(_strengths(learned, state) > FADING)))
    # Unless one stands clear of the noise, they are more likely to spoil a prediction than help.
    live *= bool(np.any(clearances(learned, state) > MARGIN))
    if live < k - setup.faded:
        fewer = setup.with_live(live)
        return learn(fewer, axes.turn(state.mean, np.diag(1.0 * (np.arange(k) < live))), tick)
    setup = setup.at(learned)
    problem = held(setup, state).with_priors(epsilon=np.array(_epsilon(setup, state)))
    assert problem.priors.held is not None
    start = balanced(problem.terms, problem.row_weight, problem.priors.held, state.mean)[0]
    return Scales(problem, start, setup.faded, state.mean.loadings)


def held(setup: Setup, state: Approximation) -> Problem:
    """With each learned prior held as a normal law.

    A mode ignores how uncertain the scores are, and would inflate the loadings of a table with few
    columns. So the loadings' precision includes what that uncertainty adds.
    """
    problem, k = setup.problem, state.mean.rank
    if not problem.priors.learned:
        return problem
    rows, columns = variational.line_priors(setup, state)
    precisions = [rows.precision, columns.precision.copy()]
    precisions[1][:, :k, :k] += (state.added + state.added.mT) / 2
    if state.information is not None:  # the mode's likelihood is not discounted
        whole = state.information.sum(axis=0, keepdims=True)
        for side, x in enumerate((whole, state.information + 1e-6 * whole / problem.shape[1])):
            precisions[side] = precisions[side] * (x[:, 0] / x[:, 1])[:, None, None]
    normals = Normal(rows.mean, precisions[0]), Normal(columns.mean, precisions[1])
    return problem.with_priors(held=normals)


def _epsilon(setup: Setup, state: Approximation) -> float:
    """The mode's ε, which follows the share of cells observed and falls as Θ becomes certain.

    A point estimate cannot average over its uncertainty, and for a count too low a mean costs far
    more than too high a one. The conjugate prior keeps an uncertain mean away from zero.
    """
    problem = setup.problem
    if not all(family.log_counts for family in problem.families):
        return float(problem.epsilon)
    complete = min(EPSILON_RATE * state.variance(problem, setup.units), MOST_EPSILON)
    return max(min(problem.observed_share, 1.0) * complete, float(problem.epsilon))


def _strengths(problem: Problem, state: Approximation) -> np.ndarray:
    """(k,): each principal component's squared length over √(n d), the least that can be detected.

    Lengths are in standard errors of a cell. They follow from how far the means of the scores, and
    of the loadings, stand out from their own uncertainty.
    """
    k, (n, d) = state.mean.rank, problem.priors.sizes(problem.setting)
    rows, columns = (
        lines[:, :k] ** 2 / np.einsum("imm->im", covariance)[:, :k]
        for lines, covariance in zip(state.mean.lines, state.covariances, strict=True)
    )
    return np.sqrt((problem.row_weight @ rows) * columns.sum(axis=0) / (n * d))


def clearances(problem: Problem, state: Approximation) -> np.ndarray:
    """(k,): how far each component, with the noise along it, stands past √n + √d, as noise can."""
    n, d = problem.priors.sizes(problem.setting)
    signal = np.maximum(_strengths(problem, state.normalised(problem)), 1) * np.sqrt(n * d)
    return np.sqrt((signal + n) * (signal + d) / signal) - np.sqrt(n) - np.sqrt(d)


def rank(setup: Setup, most: int, tick: Tick) -> int:
    """The number of components that stand clear of the noise, in a fit with more than enough."""
    tried = min(FIRST_RANK, most)
    while tried:
        wider = setup.at_rank(tried)
        state = _approximate(wider, wider.start(), tick)
        found = int(np.sum(clearances(state.applied(wider.problem), state) > MARGIN))
        if found < tried or tried >= min(most, LAST_RANK):
            return found
        tried = min(2 * tried, most)
    return 0
