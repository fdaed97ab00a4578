"""A quasi-likelihood for cells that vary more than a family with no dispersion allows.

A cell with information h is taken to have φ + α · h times the family's variance. That is the
quasi-Poisson variance for α = 0, and the negative binomial's for φ = 1. While the point estimate's
scales are learned, each cell's log likelihood is divided by this factor. Otherwise the noise in the
largest counts would pass for components.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from bayes_epca._jax import Array
from bayes_epca.core import Pair, Problem
from bayes_epca.core.passes import total
from bayes_epca.families.moments import column_variances

#: (φ, α) for cells that vary as their family says.
NONE = np.array([1.0, 0.0])


def applies(problem: Problem) -> bool:
    return all(family.may_overdisperse for family in problem.families)


def least_factor(problem: Problem) -> float:
    """Whole counts vary at least as much as their family says. Other cells have arbitrary units."""
    return 1.0 if all(b.family.discrete and b.whole for b in problem.blocks) else 1e-12


def factor(noise: Array, information: Array) -> Array:
    return noise[0] + noise[1] * information


def sums(chunk: Problem, slope: Array, information: Array, variances: Pair, noise: Array) -> Array:
    """The weighted sums for a regression of the squared Pearson residuals on 1 and h."""
    scale, h = factor(noise, information) / noise[0], information / noise[0]
    # A cell with next to no information counts for little, however surprising it is.
    weight = 1 / (scale**2 * (h + scale))
    leverages = (information * x / (scale * noise[0]) for x in variances)
    by_row, by_column = (jnp.maximum(1 - leverage, 0.01) for leverage in leverages)
    known = weight * h * by_row * by_column
    seen = weight * (slope / noise[0]) ** 2
    parts = known, known * h, known * h * h, seen, seen * h
    return jnp.stack([total(chunk, x) for x in jax.lax.optimization_barrier(parts)])


def estimate(
    problem: Problem, found: np.ndarray, noise: np.ndarray, least: float, early: bool
) -> tuple[np.ndarray, float]:
    """The next (φ, α) from `sums`, and how far a typical cell's log factor was from its estimate.

    What the components have yet to fit also looks like noise, and once discounted it is never
    fitted. So an `early` round may only lower φ, and a later one at most doubles the factor.
    """
    if not np.all(found[:3] > 0):
        return noise, 0.0
    typical, floor = found[1] / found[0], least / noise[0]
    if early:
        ratio = float(np.clip(found[3] / found[0], floor, 1))
        return noise * ratio, -np.log(ratio)
    gram = np.array([[1, 1], [1, found[2] / found[1] / typical + 1e-6]])
    # The parts of a composition are one observation, and so share one factor.
    size = 1 if any(family.width > 1 for family in problem.families) else 2
    root, target = np.linalg.cholesky(gram[:size, :size]), (found[3:] / found[:2] - floor)[:size]
    solution = scipy.optimize.nnls(root.T, np.linalg.solve(root, target))[0]
    flat, rising = np.pad(solution, (0, 2 - size))
    flat = max(flat + floor, 0.01 * rising)  # or else an empty cell would seem certain
    ratio = (flat + rising) / (1 + noise[1] * typical)
    share, best = 1 / max(ratio - 1, 2), np.array([flat * noise[0], rising / typical])
    return noise + share * (best - noise), abs(np.log(ratio))


def first(problem: Problem, least: float) -> np.ndarray:
    """The starting (φ, α). Cells that are not whole counts start from their own variance."""
    if least == 1:
        return NONE
    squares = np.zeros(2)
    for block in problem.blocks:
        summary, weight = block.by_column(problem.row_weight)
        intercepts = summary.family.mean_intercepts(summary.x, weight)[None]
        squares[0] += np.sum(column_variances(summary.family.statistic(summary.x), weight))
        squares[1] += np.sum(summary.family.information(intercepts).mean(axis=0))
    return NONE * max(squares[0] / squares[1], least)
