"""Shifts of all the rows of a level, which that level's effects can undo.

They leave Θ unchanged, so only the priors tell how much of a group's difference is in its scores.
"""

from collections.abc import Callable

import numpy as np

from bayes_epca.core import Pair, Parameters, Problem
from bayes_epca.linalg import damped_inverse, matrix_power, weighted_grams
from bayes_epca.priors.normal import Normal


class LevelShift:
    """For one of the predictor's group terms. `rows` is the prior of each row's parameters."""

    def __init__(self, problem: Problem, term: int, rows: Normal, fitted: Parameters) -> None:
        groups, prior, design = problem.terms.groups, problem.priors.groups, problem.terms.scores
        assert groups is not None and prior is not None
        self.span, self.groups, self.rows = groups.spans[term], groups.term(term), rows
        self.design, self.weight = fitted.designs(problem.terms)[0], problem.row_weight[:, None]
        self.away, self.precision = (x[self.span] for x in prior.normals()[:2])
        self.free = True if groups.origin is None else groups.origin[self.span, None] < 0
        k, m, counts = fitted.rank, self.design.shape[1], self.groups.totals(problem.row_weight)
        each = self.groups.squared().reduce(self.weight * rows.precision.reshape(-1, m * m))
        #: The prior precision of each level's shift, and the share of it that is the level's own
        #: effect on the scores, if it has one.
        self.prior, self.shares = each.reshape(-1, m, m), np.zeros((len(counts), 1))
        if problem.priors.scores and design and (own := design.shared[term]) is not None:
            ratio = counts * np.exp(2 * problem.priors.scores.hyper[len(design.widths) + own])
            self.prior[:, :k, :k] /= (1 + ratio)[:, None, None]
            self.shares = (ratio / (1 + ratio))[:, None]

    def _covariance(self, weights: np.ndarray) -> np.ndarray:
        return damped_inverse(self.prior + weighted_grams(weights, self.design), 1e-9)

    def best(self, own: np.ndarray, coef: np.ndarray) -> Pair:
        """The rows' parameters and the (L, d) effects after the shift of highest prior density."""
        slope = self.groups.reduce(self.weight * self.rows.slope(own))
        slope -= (self.precision * self.away) @ self.design
        shift = -np.einsum("gmr,gr->gm", self._covariance(self.precision), slope) * self.free
        coef = coef.copy()
        coef[self.span] -= shift @ self.design.T
        return own + self.groups.expand(shift), coef

    def noise(self, information: np.ndarray, standard: np.ndarray) -> np.ndarray:
        """Shifts with the variance that is missed by holding the effects, from standard noise."""
        held = information[self.span]
        missed = self._covariance(held * self.precision / (held + self.precision))
        root = matrix_power(missed - self._covariance(held), 0.5)
        return self.free * (root @ standard[..., None])[..., 0]


def best_level_shifts(
    problem: Problem, rows: Callable[[Parameters], Normal], params: Parameters
) -> tuple[Problem, Parameters]:
    """Shift each term in turn. `rows` gives the rows' prior, whose mean follows their scores."""
    for term in range(len(problem.terms.groups.sizes) if problem.terms.groups else 0):
        if (own := params.stacked[0]).size and problem.priors.groups:
            own, coef = LevelShift(problem, term, rows(params), params).best(
                own, problem.priors.groups.coef
            )
            problem, params = problem.at_groups(coef), params.with_rows(own)
    return problem, params
