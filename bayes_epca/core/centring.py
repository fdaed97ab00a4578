"""Coordinates for the coefficients that stay nearly independent of everything above them.

If a coefficient's likelihood were normal, its law given the prior's mean and scale, and given the
components, would have a known centre and width. The sampler moves the coefficient's distance from
that centre, in that width. This is the centred form where the data decide, and the non-centred
form where the prior does, so no funnel opens as a scale falls. The posterior is the same.
"""

from typing import Self

import numpy as np

from bayes_epca._jax import Array, pytree
from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors, Pair

#: The sinh's rate, in units of the prior's scale.
BEND = 0.6


@pytree
class Centring:
    """Each field holds the rows' (n, q) and the columns' (d, p), unless it says otherwise."""

    regressions: Pair  # (p, n) and (q, d): least squares on the row and on the column design
    shares: Pair  # of each coefficient's precision that comes from its prior
    targets: Pair  # the likelihood's centre, times its share
    scales: Pair  # the prior's scales at which the shares were found
    #: Where a heavy-tailed prior decides, a sinh draws its tail in. This is its rate, or None.
    bends: Pair = (None, None)

    @classmethod
    def plain(cls, problem: Problem) -> Self:
        """As if every prior were flat."""
        null, columns = problem.null_design, problem.column_design
        designs = problem.row_design, columns - null @ (null.T @ columns)
        zeros = problem.terms.zeros().coefs
        scales = tuple(x + 1 for x in zeros)
        return cls(tuple(map(np.linalg.pinv, designs)), zeros, zeros, scales)  # type: ignore[arg-type]

    def fitted(
        self, problem: Problem, draws: Factors, hyper: np.ndarray, shares: Pair
    ) -> "Centring":
        targets, scales = [], []
        for (mean, scale), overlap, coef, share in zip(
            problem.priors.levels.location(problem.terms, hyper),
            self._overlaps(problem, draws),
            draws.coefs,
            shares,
            strict=True,
        ):
            targets.append(np.mean(coef - share * mean + (1 - share) * overlap, axis=0))
            scales.append(np.mean(scale + 0 * coef, axis=0))
        heavy, bend = problem.priors.levels.heavy, None
        if heavy.any():
            usual = scales[1] / problem.priors.levels.loading_units[:, None]
            bend = (BEND * heavy * shares[1] + 1e-6) / usual
        return Centring(
            self.regressions, shares, (targets[0], targets[1]), (scales[0], scales[1]), (None, bend)
        )

    def _overlaps(self, problem: Problem, factors: Factors) -> Pair:
        """The part of scores · loadings that each side's coefficients could express instead."""
        in_rows = self.regressions[0] @ factors.scores
        rest = factors.scores - problem.row_design @ in_rows
        return rest @ (factors.loadings @ self.regressions[1].T), (in_rows @ factors.loadings).mT

    def _maps(self, problem: Problem, factors: Factors, hyper: Array) -> list[Pair]:
        """For each side, the coefficients' centres and their widths."""
        levels, maps = problem.priors.levels, []
        for (mean, scale), overlap, share, target, usual, units in zip(
            levels.location(problem.terms, hyper),
            self._overlaps(problem, factors),
            self.shares,
            self.targets,
            self.scales,
            (1.0, levels.loading_units[:, None]),
            strict=True,
        ):
            growth = 1 / (share * (usual / scale) ** 2 + 1 - share)
            centre = mean + growth * (target - (1 - share) * (mean + overlap))
            maps.append((centre, units * growth**0.5))
        return maps

    def coefficients(self, problem: Problem, moved: Factors, hyper: Array) -> tuple[Factors, Array]:
        """From factors that hold the sampler's coordinates. Also the log of the Jacobian."""
        xp, coefs, jacobian = moved.scores.__array_namespace__(), [], 0.0
        maps = self._maps(problem, moved, hyper)
        for (centre, width), z, bend in zip(maps, moved.coefs, self.bends, strict=True):
            if bend is not None:
                z, jacobian = xp.sinh(bend * z) / bend, jacobian + xp.log(xp.cosh(bend * z)).sum()
            coefs.append(centre + width * z)
            jacobian += xp.log(width).sum()
        return Factors(moved.scores, moved.loadings, coefs[1].mT, coefs[0]), jacobian

    def coordinates(self, problem: Problem, factors: Factors, hyper: Array) -> Pair:
        """The inverse of `coefficients`."""
        found, maps = [], self._maps(problem, factors, hyper)
        for (centre, width), coef, bend in zip(maps, factors.coefs, self.bends, strict=True):
            z = (coef - centre) / width
            found.append(z if bend is None else np.arcsinh(bend * z) / bend)
        return found[0], found[1]
