"""The state of a variational fit: an independent normal law for each row and each column."""

import dataclasses
from dataclasses import dataclass

import jax
import numpy as np
import scipy.linalg

from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors, Pair
from bayes_epca.inference import rotations
from bayes_epca.priors.levels import Flat, Learned


@dataclass(frozen=True)
class Approximation:
    """The state after some rounds. It is all that a checkpoint needs."""

    mean: Factors
    covariances: Pair  # (n, k + q, k + q) and (d, k + p, k + p)
    free: tuple  # the dispersions
    levels: Flat | Learned  # with the scales learned so far
    epsilon: float  # under learned priors
    #: Each line's last Newton step, and the share of the next that it takes.
    steps: Pair
    rates: Pair
    #: (d, k, k): the precision that the scores' uncertainty adds to each column's loadings.
    added: np.ndarray
    precisions: tuple = ()  # of the dispersions
    #: The over-dispersion (φ, α) if it is being estimated, and `Excess.information`.
    noise: np.ndarray | None = None
    information: np.ndarray | None = None
    rounds: int = 0
    wide: bool = True
    change: float = np.inf  # in the last round, in standard deviations
    noise_change: float = np.inf  # and on the log scale, of the dispersions or over-dispersion

    @classmethod
    def at(cls, problem: Problem, start: Factors) -> "Approximation":
        weight, k = problem.row_weight, start.rank
        sizes = np.sqrt(weight @ start.scores**2 / weight.sum())
        sizes = np.where(sizes > 0, sizes, 1.0)
        start = dataclasses.replace(
            start, scores=start.scores / sizes, loadings=start.loadings * sizes[:, None]
        )
        lines = start.lines
        return cls(
            start,
            jax.tree.map(lambda x: np.zeros((*x.shape, x.shape[1])), lines),
            problem.free,
            problem.priors.levels,
            float(problem.epsilon),
            jax.tree.map(np.zeros_like, lines),
            jax.tree.map(lambda x: np.ones(len(x)), lines),
            np.zeros((len(lines[1]), k, k)),
        )

    def replace(self, **changes: object) -> "Approximation":
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def applied(self, problem: Problem) -> Problem:
        """The problem at these dispersions and scales."""
        epsilon = np.array(self.epsilon) if problem.priors.learned else problem.epsilon
        return problem.at_dispersions(self.free).with_priors(levels=self.levels, epsilon=epsilon)

    def variance(self, problem: Problem, units: np.ndarray) -> float:
        """The mean variance of a cell of Θ, in the columns' units."""
        (known, partners), weight = self.mean.partners(problem.terms), problem.row_weight
        known, squares = known / units[:, None], units[:, None, None] ** 2
        rows = np.average(self.covariances[0], axis=0, weights=weight) * (known.T @ known)
        columns = np.mean(self.covariances[1] / squares, axis=0) * (
            (partners.T * weight) @ partners
        )
        return float(rows.sum() / len(known) + columns.sum() / weight.sum())

    @property
    def moments(self) -> tuple[Pair, Pair]:
        """The coefficients' means and variances."""
        k = self.mean.rank
        rows, columns = (np.einsum("imm->im", side)[:, k:] for side in self.covariances)
        return self.mean.coefs, (rows, columns)

    def normalised(self, problem: Problem, like: Factors | None = None) -> "Approximation":
        """The same law for Θ, with uncorrelated scores of unit variance.

        They are turned to lie near those of `like`, or else to principal axes, the largest first.
        """
        k, (scores, loadings), weight = self.mean.rank, self.grams(problem), problem.row_weight
        frame = np.linalg.cholesky(scores / weight.sum())
        if like is None:
            frame = frame @ np.linalg.eigh(frame.T @ loadings @ frame)[1][:, ::-1]
        else:
            overlap = np.linalg.solve(frame, (self.mean.scores.T * weight) @ like.scores)
            frame = frame @ rotations.procrustes(
                np.eye(k), overlap / weight.sum() + 1e-6 * np.eye(k)
            )
        turns = np.linalg.inv(frame), frame.T
        changes = [
            scipy.linalg.block_diag(turn, np.eye(x.shape[1] - k))
            for turn, x in zip(turns, self.mean.lines, strict=True)
        ]
        rows, columns = (x @ change.T for x, change in zip(self.mean.lines, changes, strict=True))
        return self.replace(
            mean=Factors.of_lines(rows, columns, k),
            covariances=tuple(c @ x @ c.T for x, c in zip(self.covariances, changes, strict=True)),
            added=turns[0] @ self.added @ turns[0].T,
        )

    def grams(self, problem: Problem) -> Pair:
        k = self.mean.rank
        spreads = self.covariances[0][:, :k, :k], self.covariances[1][:, :k, :k]
        return problem.priors.grams(problem.setting, self.mean, spreads)
