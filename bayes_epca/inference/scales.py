"""What the point estimate learns from a variational fit: its priors' scales, and the rank."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from bayes_epca.core.data import Block
from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.inference import variational
from bayes_epca.inference.minimiser import Tick
from bayes_epca.inference.setup import Setup
from bayes_epca.inference.variational import Approximation
from bayes_epca.priors.normal import Normal

#: From this many cells rounds are costly, and stop once no shrinkage factor moves by this much.
COSTLY_CELLS, SHRINKAGE_KNOWN = 500_000, 0.01
#: The search for a rank starts with this many components, and doubles while none of them fades.
FIRST_RANK, LAST_RANK = 10, 80
#: How far past the longest component of pure noise a real one stands, in standard errors.
MARGIN = 1.0
#: The mode's ε is this share of the mean variance of a cell of Θ, up to a limit.
EPSILON_RATE, MOST_EPSILON = 0.25, 0.1


@dataclass(frozen=True)
class Scales:
    problem: Problem  # with its priors held
    start: Factors
    #: (k, d) R, where RᵀR is the covariance between columns that the components give.
    covariance_root: np.ndarray


def _whole(block: Block) -> bool:
    return block.family.discrete and block.whole


def _approximate(setup: Setup, start: Factors, tick: Tick) -> Approximation:
    problem, least = setup.problem, None
    if all(family.may_overdisperse for family in problem.families):
        # Only whole counts have a natural unit, which sets a floor under their noise.
        least = 1.0 if all(map(_whole, problem.blocks)) else 1e-12

    def enough(old: Approximation, new: Approximation) -> bool:
        moved = np.abs(_kept_shares(problem, new) - _kept_shares(problem, old)).max(initial=0)
        return bool(moved < SHRINKAGE_KNOWN)

    if np.prod(problem.shape) < COSTLY_CELLS:
        return variational.fit(setup, start, tick, least)
    return variational.fit(setup, start, tick, least, enough)


def _kept_shares(problem: Problem, state: Approximation) -> np.ndarray:
    """For each component and coefficient, about the share of its spread that the means hold."""
    shares = []
    for lines, covariance in zip(state.mean.lines, state.covariances, strict=True):
        spread = lines.var(axis=0)
        shares.append(spread / (spread + np.einsum("imm->m", covariance) / len(lines) + 1e-300))
    return np.concatenate(shares)


def learn(setup: Setup, start: Factors, tick: Tick) -> Scales:
    state = _approximate(setup, start, tick)
    setup, k = setup.at(state.applied(setup.problem)), start.rank
    covariance = state.grams(setup.problem)[0] / setup.problem.row_weight.sum()
    root = np.linalg.cholesky(covariance + 1e-300 * np.eye(k)).T @ state.mean.loadings
    problem = held(setup, state).with_priors(epsilon=np.array(_epsilon(setup, state)))
    return Scales(problem, state.mean, root)


def held(setup: Setup, state: Approximation) -> Problem:
    """With each learned prior held as the normal law that puts the mode near the variational mean.

    A mode ignores how uncertain the scores are when it fits the loadings, and the reverse. So each
    component's precision includes what that uncertainty adds. All rows share one prior, which new
    rows then have too.
    """
    problem, k, normals = setup.problem, state.mean.rank, []
    if not problem.priors.learned:
        return problem
    by_row = np.average(state.added[0], axis=0, weights=problem.row_weight)[None]
    priors = variational.line_priors(setup, state)
    for normal, added in zip(priors, (by_row, state.added[1]), strict=True):
        precision = normal.precision.copy()
        precision[:, :k, :k] += (added + added.mT) / 2
        normals.append(Normal(normal.mean, state.overdispersion * precision))
    return problem.with_priors(held=tuple(normals))


def _epsilon(setup: Setup, state: Approximation) -> float:
    """The mode's ε, which follows the share of cells observed and falls as Θ becomes certain.

    A point estimate cannot average over its uncertainty. The conjugate prior stands in for that:
    it keeps an uncertain mean away from the edge of its range, where a miss costs most.
    """
    problem, weight = setup.problem, setup.problem.row_weight
    of_rows, of_columns = state.mean.partners(problem.terms)
    of_rows, squares = of_rows / setup.units[:, None], setup.units[:, None, None] ** 2
    rows = np.average(state.covariances[0], axis=0, weights=weight) * (of_rows.T @ of_rows) / len(of_rows)
    columns = np.mean(state.covariances[1] / squares, axis=0) * ((of_columns.T * weight) @ of_columns) / weight.sum()
    share = min(problem.observed_share, 1.0)
    return max(share * min(EPSILON_RATE * (rows.sum() + columns.sum()), MOST_EPSILON), float(problem.epsilon))


def clearances(problem: Problem, state: Approximation) -> np.ndarray:
    """(k,): how far each component's length stands past √n + √d, the longest of pure noise.

    Lengths are in standard errors of a cell. They follow from how well the means of the scores,
    and of the loadings, stand out from their own uncertainty.
    """
    k, grams = state.mean.rank, state.grams(problem)
    frame = scipy.linalg.eigh(grams[0] @ grams[1] @ grams[0], grams[0])[1]
    sides = zip(state.mean.lines, state.covariances, (frame, np.linalg.inv(frame).T), strict=True)
    odds = [
        (lines[:, :k] @ turn) ** 2 / np.einsum("ab,iac,cb->ib", turn, covariance[:, :k, :k], turn)
        for lines, covariance, turn in sides
    ]
    n, d = problem.priors.sizes(problem.setting)
    signal = np.sqrt((problem.row_weight @ odds[0]) * odds[1].sum(axis=0))
    signal = np.maximum(signal, np.sqrt(n * d))
    return np.sort(np.sqrt((signal + n) * (signal + d) / signal) - np.sqrt(n) - np.sqrt(d))[::-1]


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
