"""Partial non-centring of the coefficients, which keeps a funnel from forming as a scale falls.

If a coefficient's likelihood were normal, then given the hyperparameters and the components its
posterior would have a known centre and width. The sampler moves the coefficient's distance from
that centre, in units of that width. This is the centred form where the data decide the coefficient,
and the non-centred form where the prior does. The posterior is unchanged.
"""

from typing import Self

import numpy as np

from bayes_epca._jax import Array, Frozen, pytree
from bayes_epca.core.group_centring import GroupCentring
from bayes_epca.core.problem import Problem
from bayes_epca.core.residual_lengths import ResidualLengths
from bayes_epca.linalg import spliced
from bayes_epca.priors.fixed_effects import LearnedEffects
from bayes_epca.terms import Pair, Parameters

#: The rate of the sinh transform below, in units of the prior's scale.
BEND = 0.6


def typical(problem: Problem, draws: np.ndarray) -> np.ndarray:
    """The usual value of a prior's scale or precision.

    Beside groups, a scale is often so uncertain that its extreme draws would dominate a mean.
    """
    return np.median(draws, axis=0) if problem.terms.structured else np.mean(draws, axis=0)


@pytree
class Centring(Frozen):
    """Each field has an (n, q) array for the rows and a (d, p) one for the columns."""

    regressions: Pair  # except this: the pseudo-inverses of the row design and the column design
    shares: Pair  # the share of each coefficient's precision that comes from its prior
    targets: Pair  # the centre of the likelihood, times the likelihood's share
    scales: Pair  # the prior's scales at which the shares were found
    #: Under a heavy-tailed prior, a sinh transform with this rate makes the tails light.
    bends: Pair = (None, None)
    groups: GroupCentring | None = None
    residuals: ResidualLengths | None = None

    @classmethod
    def plain(cls, problem: Problem) -> Self:
        """The centring that would suit flat priors."""
        null, columns = problem.null_space, problem.column_design
        designs = problem.row_design, columns - null @ (null.T @ columns)
        zeros = problem.terms.zeros().coefs
        scales = tuple(x + 1 for x in zeros)
        return cls(tuple(map(np.linalg.pinv, designs)), zeros, zeros, scales)  # type: ignore[arg-type]

    def fitted(
        self, problem: Problem, draws: Parameters, hyper: np.ndarray, shares: Pair
    ) -> "Centring":
        """The centring that suits these draws."""
        targets, scales = [], []
        for (mean, scale), overlap, coef, share in zip(
            problem.priors.fixed_effects.location(problem.terms, hyper),
            self._overlaps(problem, draws),
            draws.coefs,
            shares,
            strict=True,
        ):
            targets.append(np.mean(coef - share * mean + (1 - share) * overlap, axis=0))
            scales.append(typical(problem, scale + 0 * coef))
        heavy, bend = problem.priors.fixed_effects.heavy, None
        if heavy.any():
            usual = scales[1] / problem.priors.fixed_effects.loading_units[:, None]
            bend = (BEND * heavy * shares[1] + 1e-6) / usual
        return Centring(
            self.regressions, shares, (targets[0], targets[1]), (scales[0], scales[1]), (None, bend)
        )

    def _overlaps(self, problem: Problem, params: Parameters) -> Pair:
        """The part of scores · loadings that the coefficients could express instead."""
        in_rows = self.regressions[0] @ params.scores
        rest = params.scores - problem.row_design @ in_rows
        return rest @ (params.loadings @ self.regressions[1].T), (in_rows @ params.loadings).mT

    def _maps(self, problem: Problem, params: Parameters, hyper: Array) -> list[Pair]:
        """The centres and widths of the rows' coefficients, and those of the columns'."""
        prior, maps = problem.priors.fixed_effects, []
        for (mean, scale), overlap, share, target, usual, units in zip(
            prior.location(problem.terms, hyper),
            self._overlaps(problem, params),
            self.shares,
            self.targets,
            self.scales,
            (1.0, prior.loading_units[:, None]),
            strict=True,
        ):
            growth = 1 / (share * (usual / scale) ** 2 + 1 - share)
            centre = mean + growth * (target - (1 - share) * (mean + overlap))
            maps.append((centre, units * growth**0.5))
        return maps

    def _tree_map(self, problem: Problem, params: Parameters, hyper: Array) -> Pair:
        """The centres and widths of the tree's effects, with the coefficients integrated out."""
        effects = problem.priors.fixed_effects
        assert isinstance(effects, LearnedEffects) and effects.explained is not None
        (prior, at, span), units = effects.explained, effects.units[:, None]
        own, overlap = hyper[..., span], self._overlaps(problem, params)[1][..., at]
        share, target, usual = (x[1][:, at] for x in (self.shares, self.targets, self.scales))
        variance = prior.variances(own)[..., None, :, 0] @ prior.members.T
        spread = share * (usual / units) ** 2 + (1 - share) * variance
        known = overlap / units + prior.mean(own) + prior.by_traits(own)
        scales = prior.tree_scales(own)
        precision = 1 + scales**2 * (prior.tree.T**2 @ ((1 - share) / spread))
        pull = scales * (prior.tree.T @ ((target / units - (1 - share) * known) / spread))
        return pull / precision, precision**-0.5

    def actual(
        self, problem: Problem, moved: Parameters, hyper: Array, group_coef: Array
    ) -> tuple[Parameters, Array, Array, Array]:
        """From the sampler's coordinates to what they stand for, with the log of the Jacobian."""
        xp, jacobian = moved.scores.__array_namespace__(), 0.0
        if (explained := problem.priors.fixed_effects.explained) and explained.prior.has_tree:
            (centre, width) = self._tree_map(problem, moved, hyper)
            span = explained.span("standard")
            hyper = spliced(hyper, span, centre + width * hyper[..., span].reshape(width.shape))
            jacobian += xp.log(width).sum()
        params, of_coefficients = self._coefficients(problem, moved, hyper)
        if self.groups is not None:
            span = problem.priors.spans[1]
            own, group_coef, more = self.groups.actual(
                problem, params, hyper[..., span], group_coef
            )
            hyper, jacobian = spliced(hyper, span, own), jacobian + more
        return params, hyper, group_coef, jacobian + of_coefficients

    def coordinates(
        self, problem: Problem, params: Parameters, hyper: Array, group_coef: Array
    ) -> tuple[Pair, Array, Array]:
        """The inverse of `actual`, with the rows' and columns' coefficients first."""
        coefs = self._coordinates(problem, params, hyper)
        if self.groups is not None:
            span = problem.priors.spans[1]
            own, group_coef = self.groups.coordinates(problem, params, hyper[..., span], group_coef)
            hyper = spliced(hyper, span, own)
        if (explained := problem.priors.fixed_effects.explained) and explained.prior.has_tree:
            (centre, width) = self._tree_map(problem, params, hyper)
            span = explained.span("standard")
            hyper = spliced(hyper, span, (hyper[..., span].reshape(width.shape) - centre) / width)
        return coefs, hyper, group_coef

    def _coefficients(
        self, problem: Problem, moved: Parameters, hyper: Array
    ) -> tuple[Parameters, Array]:
        """From the sampler's coordinates to coefficients, with the log of the Jacobian."""
        xp, coefs, jacobian = moved.scores.__array_namespace__(), [], 0.0
        maps = self._maps(problem, moved, hyper)
        for (centre, width), z, bend in zip(maps, moved.coefs, self.bends, strict=True):
            if bend is not None:
                z, jacobian = xp.sinh(bend * z) / bend, jacobian + xp.log(xp.cosh(bend * z)).sum()
            coefs.append(centre + width * z)
            jacobian += xp.log(width).sum()
        return Parameters(moved.scores, moved.loadings, coefs[1].mT, coefs[0]), jacobian

    def _coordinates(self, problem: Problem, params: Parameters, hyper: Array) -> Pair:
        """The inverse of `_coefficients`."""
        found, maps = [], self._maps(problem, params, hyper)
        for (centre, width), coef, bend in zip(maps, params.coefs, self.bends, strict=True):
            z = (coef - centre) / width
            found.append(z if bend is None else np.arcsinh(bend * z) / bend)
        return found[0], found[1]
