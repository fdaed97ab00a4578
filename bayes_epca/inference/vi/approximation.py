"""The state of a variational fit: an independent normal for each row and each column."""

from dataclasses import dataclass

import jax
import numpy as np
import scipy.linalg

from bayes_epca._jax import Array, Frozen, optional
from bayes_epca.core import Dispersions, Pair, Parameters, Problem
from bayes_epca.inference.state import FitState
from bayes_epca.inference.vi.expectations import Expected
from bayes_epca.inference.vi.score_regression import ScoreRegression
from bayes_epca.linalg import diagonals, procrustes
from bayes_epca.priors import scores
from bayes_epca.priors.fixed_effects import FlatEffects, LearnedEffects
from bayes_epca.priors.groups import GroupPrior
from bayes_epca.priors.joint import Normals
from bayes_epca.priors.normal import Normal
from bayes_epca.priors.scores import ScorePrior

#: The prior precision that holds a faded component at zero.
FADED = 1e10


@dataclass(frozen=True)
class Approximation(Frozen):
    """The state after some rounds. It is all that a checkpoint needs."""

    mean: Parameters
    covariances: Pair  # (n, k + q, k + q) and (d, k + p, k + p)
    dispersions: Dispersions
    fixed_effects: FlatEffects | LearnedEffects  # with the scales learned so far
    epsilon: float  # used only under learned priors
    #: The last Newton step of each row and column, and the share of the next one that it takes.
    steps: Pair
    rates: Pair
    #: (d, k, k): the precision that the scores' uncertainty adds to each column's loadings.
    added: np.ndarray
    precisions: tuple = ()  # of the dispersions
    #: The quasi-likelihood's (φ, α), if they are being estimated, and `Excess.information`.
    noise: np.ndarray | None = None
    information: np.ndarray | None = None
    rounds: int = 0
    wide: bool = True  # whether the components' prior is still being held wide
    change: float = np.inf  # in the last round, in standard deviations
    noise_change: float = np.inf  # and on the log scale, of the dispersions or over-dispersion
    groups: GroupPrior | None = optional()  # with the groups' effects
    #: (d, p): what the groups' effects add to the variances of the columns' coefficients.
    confounded: np.ndarray | None = optional()
    scores: ScorePrior | None = optional()
    absorbed: np.ndarray | None = optional()  # see `ScoreRegression.absorbed`

    @classmethod
    def at(cls, problem: Problem, start: Parameters) -> "Approximation":
        weight, k = problem.row_weight, start.rank
        sizes = np.sqrt(weight @ start.scores**2 / weight.sum())
        sizes = np.where(sizes > 0, sizes, 1.0)
        start = start.replace(scores=start.scores / sizes, loadings=start.loadings * sizes[:, None])
        steps = jax.tree.map(np.zeros_like, start.stacked)
        covariances = jax.tree.map(lambda x: np.zeros((*x.shape, x.shape[1])), steps)
        priors = problem.dispersions, problem.priors.fixed_effects, float(problem.epsilon)
        rates = jax.tree.map(lambda x: np.ones(len(x)), steps)
        first = cls(start, covariances, *priors, steps, rates, np.zeros((len(steps[1]), k, k)))
        return first.replace(groups=problem.priors.groups, scores=problem.priors.scores)

    def applied(self, problem: Problem) -> Problem:
        """The problem at these dispersions and scales."""
        epsilon = np.array(self.epsilon) if problem.priors.learned else problem.epsilon
        problem = problem.at_dispersions(self.dispersions)
        problem = problem.with_priors(groups=self.groups, scores=self.scores)
        return problem.with_priors(fixed_effects=self.fixed_effects, epsilon=epsilon)

    def device(self, state: FitState) -> Problem:
        """The state's problem on the device, with the present effects of any groups."""
        return state.device.with_priors(groups=self.groups)

    def explained(self, problem: Problem) -> Pair:
        """The coefficients of the scores' design, and the expected Gram matrix of the residuals."""
        assert self.scores is not None and problem.terms.scores is not None
        k, weight = self.mean.rank, problem.row_weight
        coef, gram = self.scores.regression(problem.terms.scores, weight, self.mean.scores)
        spread = np.tensordot(weight, self.covariances[0][:, :k, :k], 1)
        return coef, gram + spread - (0.0 if self.absorbed is None else self.absorbed)

    def variance(self, problem: Problem, units: np.ndarray) -> float:
        """The mean variance of a cell of Θ, in the columns' units."""
        (known, design), weight = self.mean.designs(problem.terms), problem.row_weight
        known, squares = known / units[:, None], units[:, None, None] ** 2
        rows = np.average(self.covariances[0], axis=0, weights=weight) * (known.T @ known)
        columns = np.mean(self.covariances[1] / squares, axis=0) * ((design.T * weight) @ design)
        return float(rows.sum() / len(known) + columns.sum() / weight.sum())

    @property
    def moments(self) -> tuple[Pair, Pair]:
        """The coefficients' means and variances."""
        k = self.mean.rank
        rows, columns = (diagonals(side)[:, k:] for side in self.covariances)
        return self.mean.coefs, (
            rows,
            columns + (0 if self.confounded is None else self.confounded),
        )

    def normalised(self, problem: Problem, like: Parameters | None = None) -> "Approximation":
        """The same distribution of Θ, with uncorrelated scores of unit variance.

        They are rotated to lie near those of `like`, or else to principal axes, the largest first.
        """
        k, (scores, loadings), weight = self.mean.rank, self.grams(problem), problem.row_weight
        frame = np.linalg.cholesky(scores / weight.sum())
        if like is None:
            frame = frame @ np.linalg.eigh(frame.T @ loadings @ frame)[1][:, ::-1]
        else:
            overlap = np.linalg.solve(frame, (self.mean.scores.T * weight) @ like.scores)
            frame = frame @ procrustes(np.eye(k), overlap / weight.sum() + 1e-6 * np.eye(k))
        maps = np.linalg.inv(frame), frame.T
        changes = [
            scipy.linalg.block_diag(own, np.eye(x.shape[1] - k))
            for own, x in zip(maps, self.mean.stacked, strict=True)
        ]
        rows, columns = (x @ change.T for x, change in zip(self.mean.stacked, changes, strict=True))
        return self.replace(
            mean=Parameters.from_stacked(rows, columns, k),
            covariances=tuple(c @ x @ c.T for x, c in zip(self.covariances, changes, strict=True)),
            added=maps[0] @ self.added @ maps[0].T,
            absorbed=jax.tree.map(lambda x: maps[0] @ x @ maps[0].T, self.absorbed),
        )

    def grams(self, problem: Problem) -> Pair:
        k = self.mean.rank
        spreads = self.covariances[0][:, :k, :k], self.covariances[1][:, :k, :k]
        return problem.priors.grams(problem.context, self.mean, spreads)

    def priors(self, state: FitState) -> Normals:
        """The normal prior of each row's and each column's parameters, at the present scales."""
        problem, active = self.applied(state.problem), state.active
        squares, padding = state.units[:, None, None] ** 2, (0, state.faded)
        rows, columns = np.eye(active), active * np.eye(active) / squares
        coef, residual = self.explained(problem) if self.scores else (None, None)
        if not self.wide:
            grams = self.grams(problem)
            grams = grams if residual is None else (residual, grams[1])
            grams = jax.tree.map(lambda gram: gram[:active, :active], grams)
            rows, columns = problem.priors.component_precisions(
                problem.context, grams, state.sampled
            )
        faded = FADED * np.diag(np.arange(self.mean.rank) >= active)
        rows = np.pad(rows, padding) + faded
        columns = np.pad(columns, ((0, 0), padding, padding)) + faded / squares
        of_rows, of_columns = problem.priors.fixed_effects.normals(problem.context, *self.moments)
        of_rows = of_rows.with_components(rows)
        if coef is not None and problem.terms.scores is not None:
            of_rows = of_rows.about(problem.terms.scores.expand(coef))
        return of_rows, of_columns.with_components(columns)

    def curvatures(self, found: Expected, prior: Normal) -> np.ndarray:
        """Of each row's or each column's parameters, with any groups' effects held."""
        precision, k = found.curvature + prior.precision, self.mean.rank
        precision[:, :k, :k] += found.spread[..., :k]
        return precision

    def score_regression(
        self, state: FitState, prior: Normal, covariances: Array
    ) -> ScoreRegression:
        """For the components that have not faded, given the rows' prior and covariances."""
        design, k = state.problem.terms.scores, state.active
        assert self.scores is not None and design is not None
        variances = scores.variances(design, self.scores.hyper)
        return ScoreRegression(
            design,
            state.problem.row_weight,
            variances,
            prior.precision[0, :k, :k],
            covariances[:, :k, :k],
        )
