"""What a fit says of a new row before any of its cells is seen."""

import math

import jax
import numpy as np
from scipy.special import ndtri

from bayes_epca._jax import Array
from bayes_epca.core import Parameters, Problem
from bayes_epca.groups import ScoreDesign
from bayes_epca.inference.axes import regression
from bayes_epca.inference.draws import Draws, split_score_coef
from bayes_epca.linalg import damped_inverse, matrix_power, outer_products
from bayes_epca.priors.normal import Normal


class RowLaw:
    """For each draw, a normal prior on the new rows' scores and row effects."""

    def __init__(self, fitted: Problem, new: Problem, draws: Draws, typical: bool) -> None:
        """With `typical`, row effects are like the fitted ones. Otherwise they may be larger."""
        self.fitted, self.draws, self.typical = fitted, draws, typical
        weight, design = fitted.row_weight, new.terms.scores
        #: (draws, M, k) the coefficients of the new rows' design, with 0 for a new level.
        self.coef = None
        if draws.score_coef is None or design is None:
            freedom = max(weight.sum() - fitted.row_design.shape[1], 1)
            self.centre = weight @ draws.params.scores / weight.sum() * (not fitted.intercept)
            roots = draws.score_roots(weight).astype(float)
            gram = roots.mT @ roots - weight.sum() * outer_products(self.centre)
            self.covariances = (gram if fitted.intercept else matrix_power(gram, 1)) / freedom
            return
        coef, centre, roots = split_score_coef(draws.score_coef)
        self.centre, self.covariances = centre[:, 0], roots.mT @ roots
        width = design.matrix.shape[1]
        origin = design.groups.origin if design.groups else np.zeros(0, int)
        self.coef = np.concatenate(
            [coef[:, :width], (origin >= 0)[:, None] * coef[:, width + origin]], 1
        )

    def normal(self, rows: Problem, number: int) -> Normal:
        """The prior of some of the new rows, under one draw."""
        draw, design, k = self.draws[number], rows.terms.scores, self.centre.shape[1]
        mean = np.tile(self.centre[number], (rows.shape[0], 1))
        precision = damped_inverse(self.covariances[number] + 1e-200 * np.eye(k), 1e-12)[None]
        if self.coef is not None and design is not None:
            mean += design.expand(self.coef[number])
            precision = precision / inflation(design, draw.hyper[self.fitted.priors.spans[2]])
        if self.typical and rows.column_design.shape[1]:
            return self._with_typical_effects(rows, draw.params, Normal(mean, precision))
        prior = rows.priors.fixed_effects.row_normal(rows.context, draw.hyper)
        return prior.in_basis(rows.terms.columns.basis).with_components(precision).about(mean)

    def _with_typical_effects(self, rows: Problem, params: Parameters, scores: Normal) -> Normal:
        """Row effects follow their regression on the fitted rows' covariates and scores."""
        weight, (k, q) = self.fitted.row_weight, (params.rank, params.row_coef.shape[1])
        known = np.column_stack([params.scores, self.fitted.row_design, np.ones(len(weight))])
        coef = regression(known, weight) @ params.row_coef
        rest = params.row_coef - known @ coef
        covariance = (rest.T * weight) @ rest / max(weight.sum() - known.shape[1] + 1, 1)
        mean = np.column_stack([scores.mean, rows.row_design, np.ones(rows.shape[0])]) @ coef
        to_rest = np.vstack([-coef[:k], np.eye(q)])
        precision = to_rest @ np.linalg.inv(covariance + 1e-12 * np.eye(q)) @ to_rest.T
        precision = precision + np.pad(scores.precision, ((0, 0), (0, q), (0, q)))
        return Normal(np.hstack([scores.mean, mean]), precision)


def inflation(design: ScoreDesign, hyper: np.ndarray) -> Array:
    """How many times the usual variance each row's residual has, far from the fitted places."""
    if design.unexplained is None:
        return 1.0
    return 1 + np.exp(2 * hyper[len(design.widths) - 1]) * design.unexplained[:, None, None]


def stratified(rng: np.random.Generator, count: int, *shape: int) -> np.ndarray:
    """Standard normal noise that covers its range evenly over the `count` draws."""
    ranks = rng.permuted(np.tile(np.arange(count)[:, None], math.prod(shape)), axis=0)
    return ndtri((ranks + rng.uniform(0.01, 0.99, ranks.shape)) / count).reshape(count, *shape)


def mode_as_draws(problem: Problem, params: Parameters, count: int) -> Draws:
    """Copies of a mode, with the uncertainty of its groups' effects and its scores' design."""
    rng, priors, design = np.random.default_rng(0), problem.priors, problem.terms.scores
    draws = Draws.single(problem, params)
    if priors.shrinks and problem.intercept:
        # The fitted scores are shrunk. Their prior has unit variance in this factorisation.
        draws = draws.replace(roots=np.sqrt(problem.row_weight.sum()) * np.eye(params.rank)[None])
    draws = draws.replace(roots=draws.score_roots(problem.row_weight))  # once, for all the copies
    draws = jax.tree.map(lambda x: np.broadcast_to(x, (count, *x.shape[1:])), draws)
    if (groups := priors.groups) is not None:
        noise = stratified(rng, count, len(groups.sizes), len(groups.units))[:, groups.term_of]
        draws = draws.replace(group_coef=groups.coef + np.sqrt(groups.variances) * noise)
    if priors.scores is None or design is None:
        return draws
    ridge, (coef, *rest) = priors.scores.ridge(design), split_score_coef(draws.score_coef)
    noise = np.array([ridge.colour(x) for x in stratified(rng, count, design.size, params.rank)])
    return draws.replace(score_coef=np.concatenate([coef + noise @ rest[1], *rest], axis=1))
