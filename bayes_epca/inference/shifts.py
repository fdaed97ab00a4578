"""Moves that leave Θ unchanged, along which only the priors decide.

Adding a multiple of a covariate to the scores is undone by the coefficients. Updates of one line
at a time barely move that way, and independent laws for the lines miss its uncertainty.
"""

import numpy as np

from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors, Pair
from bayes_epca.families.moments import outer_products
from bayes_epca.inference.mode import damped_inverse
from bayes_epca.priors.joint import Normals


class Shift:
    """One side's parameters move by its design times a (p, m) matrix, and the other's make up."""

    def __init__(
        self, problem: Problem, side: int, normals: Normals, mean: Factors, covariances: Pair
    ) -> None:
        self.terms, self.side, self.k = problem.terms, side, mean.rank
        self.design = (problem.row_design, problem.column_design)[side]
        weights = problem.row_weight, np.ones(problem.shape[1])
        self.weight, self.other_weight = weights[side], weights[1 - side]
        self.own, self.other = normals[side], normals[1 - side]
        k, partner = self.k, mean.partners(problem.terms)[side]
        moments = outer_products(partner)
        moments[:, :k, :k] += covariances[1 - side][:, :k, :k]
        self.pull = self.other_weight[:, None, None] * self.other.precision[:, k:, k:]
        precision = np.kron((self.design.T * self.weight) @ self.design, self.own.precision.mean(0))
        by_others = np.tensordot(self.pull, moments, (0, 0)).transpose(0, 2, 1, 3)
        self.covariance = damped_inverse(precision + by_others.reshape(precision.shape), 1e-9)

    def best(self, factors: Factors, covariances: Pair | None = None) -> np.ndarray:
        """(…, p, m): the shift of the highest prior density, expected under any covariances."""
        k, lines = self.k, factors.lines
        slope = (self.design.T * self.weight) @ self.own.slope(lines[self.side])
        others = self.other.slope(lines[1 - self.side])[..., k:] * self.other_weight[:, None]
        slope -= others.mT @ factors.partners(self.terms)[self.side]
        if covariances is not None:
            slope[:, :k] -= np.sum(self.pull @ covariances[1 - self.side][:, k:, :k], axis=0)
        return -(slope.reshape(*slope.shape[:-2], -1) @ self.covariance).reshape(slope.shape)

    def drawn(self, draws: Factors, rng: np.random.Generator) -> Factors:
        """The same Θ in each draw, with the shift drawn from its law."""
        best, root = (
            self.best(draws),
            np.linalg.cholesky(self.covariance + 1e-300 * np.eye(len(self.covariance))),
        )
        noise = rng.standard_normal((len(best), len(root))) @ root.T
        return self.moved(draws, best + noise.reshape(best.shape))

    def moved(self, factors: Factors, shift: np.ndarray) -> Factors:
        lines = list(factors.lines)
        lines[self.side] += self.design @ shift
        lines[1 - self.side][..., self.k :] -= factors.partners(self.terms)[self.side] @ shift.mT
        return Factors.of_lines(lines[0], lines[1], self.k)


def settled(
    problem: Problem, normals: Normals, mean: Factors, covariances: Pair
) -> tuple[Factors, Pair]:
    """The approximation after the best shift along each design."""
    for side, design in enumerate((problem.row_design, problem.column_design)):
        if not design.size or not mean.lines[side].size:
            continue
        move = Shift(problem, side, normals, mean, covariances)
        shift, other = move.best(mean, covariances), covariances[1 - side]
        change = np.eye(other.shape[-1])
        change[mean.rank :, : mean.rank] = -shift[:, : mean.rank]
        mean, other = move.moved(mean, shift), change @ other @ change.T
        covariances = (other, covariances[1]) if side else (covariances[0], other)
    return mean, covariances
