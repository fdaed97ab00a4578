"""Shifts that leave Θ unchanged, and that only the priors can tell apart.

Adding a multiple of a covariate to the scores can be undone by the coefficients. Updates of one row
or column at a time barely move in that direction, and independent normals miss its uncertainty.
"""

import numpy as np

from bayes_epca.core import ROWS, Pair, Parameters, Problem
from bayes_epca.linalg import cholesky, damped_inverse, outer_products
from bayes_epca.priors.joint import Normals


class Shift:
    """One side's parameters move by its design times a (p, m) matrix. The other's compensate."""

    def __init__(
        self, problem: Problem, side: int, normals: Normals, mean: Parameters, covariances: Pair
    ) -> None:
        self.terms, self.side, self.k = problem.terms, side, mean.rank
        self.design = (problem.row_design, problem.column_design)[side]
        weights = problem.row_weight, np.ones(problem.shape[1])
        self.weight, self.other_weight = weights[side], weights[1 - side]
        self.own, self.other = normals[side], normals[1 - side]
        k, others_design = self.k, mean.designs(problem.terms)[side]
        moments = outer_products(others_design)
        moments[:, :k, :k] += covariances[1 - side][:, :k, :k]
        self.pull = self.other_weight[:, None, None] * self.other.precision[:, k:, k:]
        precision = np.kron((self.design.T * self.weight) @ self.design, self.own.precision.mean(0))
        #: What is left of the design once the scores' own design has explained what it can.
        self.unexplained = None
        if side == ROWS and (prior := problem.priors.scores) and (scores := problem.terms.scores):
            coef, left = prior.regression(scores, self.weight, self.design)
            self.unexplained = self.design - scores.expand(coef)
            of_scores = np.pad(self.own.precision[0, :k, :k], (0, self.own.mean.shape[1] - k))
            precision += np.kron(left - (self.design.T * self.weight) @ self.design, of_scores)
        by_others = np.tensordot(self.pull, moments, (0, 0)).transpose(0, 2, 1, 3)
        self.covariance = damped_inverse(precision + by_others.reshape(precision.shape), 1e-9)

    def best(self, params: Parameters, covariances: Pair | None = None) -> np.ndarray:
        """The shift with the highest prior density, on average under any `covariances`."""
        k, stacked = self.k, params.stacked
        slope = (self.design.T * self.weight) @ self.own.slope(stacked[self.side])
        if self.unexplained is not None:
            sums = (self.unexplained.T * self.weight) @ params.scores
            slope[..., :k] = sums @ self.own.precision[0, :k, :k]
        others = self.other.slope(stacked[1 - self.side])[..., k:] * self.other_weight[:, None]
        slope -= others.mT @ params.designs(self.terms)[self.side]
        if covariances is not None:
            slope[:, :k] -= np.sum(self.pull @ covariances[1 - self.side][:, k:, :k], axis=0)
        return -(slope.reshape(*slope.shape[:-2], -1) @ self.covariance).reshape(slope.shape)

    def drawn(self, draws: Parameters, rng: np.random.Generator) -> Parameters:
        """The same Θ in each draw, with the shift drawn from its conditional posterior."""
        best, root = self.best(draws), cholesky(self.covariance)
        noise = rng.standard_normal((len(best), len(root))) @ root.T
        return self.moved(draws, best + noise.reshape(best.shape))

    def moved(self, params: Parameters, shift: np.ndarray) -> Parameters:
        stacked = list(params.stacked)
        stacked[self.side] += self.design @ shift
        stacked[1 - self.side][..., self.k :] -= params.designs(self.terms)[self.side] @ shift.mT
        return Parameters.from_stacked(stacked[0], stacked[1], self.k)


def best_shifts(
    problem: Problem, normals: Normals, mean: Parameters, covariances: Pair
) -> tuple[Parameters, Pair]:
    """The approximation after the best shift along each design."""
    for side, design in enumerate((problem.row_design, problem.column_design)):
        if not design.size or not mean.stacked[side].size:
            continue
        move = Shift(problem, side, normals, mean, covariances)
        shift, other = move.best(mean, covariances), covariances[1 - side]
        change = np.eye(other.shape[-1])
        change[mean.rank :, : mean.rank] = -shift[:, : mean.rank]
        mean, other = move.moved(mean, shift), change @ other @ change.T
        covariances = (other, covariances[1]) if side else (covariances[0], other)
    return mean, covariances
