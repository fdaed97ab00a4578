"""The state of a variational fit: an independent normal for each row and each column."""

from dataclasses import dataclass

import jax
import numpy as np
import scipy.linalg

from bayes_epca._jax import Frozen
from bayes_epca.core import Dispersions, Pair, Parameters, Problem
from bayes_epca.inference.state import FitState
from bayes_epca.linalg import diagonals, procrustes
from bayes_epca.priors.fixed_effects import FlatEffects, LearnedEffects
from bayes_epca.priors.joint import Normals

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
        return cls(start, covariances, *priors, steps, rates, np.zeros((len(steps[1]), k, k)))

    def applied(self, problem: Problem) -> Problem:
        """The problem at these dispersions and scales."""
        epsilon = np.array(self.epsilon) if problem.priors.learned else problem.epsilon
        problem = problem.at_dispersions(self.dispersions)
        return problem.with_priors(fixed_effects=self.fixed_effects, epsilon=epsilon)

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
        return self.mean.coefs, (rows, columns)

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
        if not self.wide:
            grams = jax.tree.map(lambda gram: gram[:active, :active], self.grams(problem))
            rows, columns = problem.priors.component_precisions(
                problem.context, grams, state.sampled
            )
        faded = FADED * np.diag(np.arange(self.mean.rank) >= active)
        rows = np.pad(rows, padding) + faded
        columns = np.pad(columns, ((0, 0), padding, padding)) + faded / squares
        of_rows, of_columns = problem.priors.fixed_effects.normals(problem.context, *self.moments)
        return of_rows.with_components(rows), of_columns.with_components(columns)
