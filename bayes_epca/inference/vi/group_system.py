"""The joint normal approximation to each column's parameters and its groups' effects.

A covariate that is given to whole groups can be traded against those groups' effects, so neither
can be updated, or its uncertainty found, with the other held. The effects' precision is sparse, and
is factorised for all columns at once. Arrays here have the columns first.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse

from bayes_epca.core import Pair
from bayes_epca.core.group_centring import GroupCentring
from bayes_epca.groups import Groups
from bayes_epca.inference.vi.expectations import GroupSums
from bayes_epca.priors.groups import GroupPrior

#: With several terms, the effects' variances are estimated from this many fixed draws.
PROBES = 8
#: A level that the fit already knows is held at its effect by this precision.
HOLDING = 1e12


class GroupSystem:
    def __init__(self, groups: Groups, sums: GroupSums, precision: np.ndarray) -> None:
        """`precision` is the (L, d) prior precision of the effects."""
        self.groups, self.prior = groups, precision.T
        self.sums = sums = GroupSums(*(np.asarray(x, float) for x in sums))
        # The finest term is eliminated first, which leaves nested terms sparse.
        (d, size), apart = self.prior.shape, groups.ends[:, 0] != groups.ends[:, 1]
        first, second = size * np.arange(1, d + 1)[:, None] - 1 - groups.ends.T[:, None]
        places = (
            np.hstack([x, y[:, apart]]).ravel() for x, y in ((first, second), (second, first))
        )
        values = np.hstack([sums.pairs, sums.pairs[:, apart]]).ravel()
        self.matrix = scipy.sparse.csc_array((values, tuple(places)), (d * size,) * 2)
        self.matrix += scipy.sparse.diags_array(self._flat(self.prior)[:, 0])
        panel = None if groups.crossed > 50 else 1  # wide panels pay only for dense factors
        self.factors = scipy.sparse.linalg.splu(
            self.matrix,
            "NATURAL",
            0,
            relax=panel,
            panel_size=panel,
            options={"SymmetricMode": True},
        )
        #: (d, L, m) how far the effects fall as each of the column's parameters rises.
        self.responses = self._solve(sums.cross)
        #: (d, m, m) what the column's precision loses when the effects are integrated out.
        self.lost = sums.cross.mT @ self.responses

    def _flat(self, values: np.ndarray) -> np.ndarray:
        return values[:, ::-1].reshape(self.prior.size, math.prod(values.shape[2:]))

    def _shaped(self, flat: np.ndarray, *trailing: int) -> np.ndarray:
        return flat.reshape(*self.prior.shape, *trailing)[:, ::-1]

    def _solve(self, values: np.ndarray) -> np.ndarray:
        return self._shaped(self.factors.solve(self._flat(values)), *values.shape[2:])

    def lost_under(self, responses: np.ndarray) -> np.ndarray:
        """As `lost`, if the effects follow the columns' parameters by these amounts instead."""
        error = responses - self.responses
        return self.lost - error.mT @ self._shaped(self.matrix @ self._flat(error), error.shape[2])

    def _joint(self, covariance: np.ndarray, of_columns: Any, of_effects: np.ndarray) -> Pair:
        """The joint precision's inverse times a vector. `covariance` is the columns' marginal."""
        reduced = of_columns - np.einsum("jlm,jl->jm", self.responses, of_effects)
        columns = np.einsum("jmr,jr->jm", covariance, reduced)
        return columns, self._solve(of_effects) - np.einsum("jlm,jm->jl", self.responses, columns)

    def newton(
        self, prior: GroupPrior, covariance: np.ndarray, slope: Any, longest: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Newton's step for the columns' parameters, the (L, d) effects and the common effects."""
        (away, _, own), free = prior.normals(), self.prior[0] < HOLDING
        pull, units = self.prior * (away.T * free), prior.common_units[:, None]
        link, own = self.prior * units * free, np.where(free, own[:, 0], HOLDING)
        common_slope = free * own * prior.parts().common[:, 0] - np.sum(units * pull, axis=0)

        # The common effects link the columns, and are solved for by conjugate gradients.
        def curvature(common: np.ndarray) -> np.ndarray:
            follow = self._joint(covariance, 0.0, link * common)[1]
            return own * common + np.sum(link * (units * common - follow), axis=0)

        gradient, size = self.sums.slope + pull, len(own)
        common_slope += np.sum(link * self._joint(covariance, slope, gradient)[1], axis=0)
        shares = 1 - self.prior / self._shaped(self.matrix.diagonal())
        common = scipy.sparse.linalg.cg(
            scipy.sparse.linalg.LinearOperator((size, size), curvature, dtype=float),
            -common_slope, rtol=1e-3, maxiter=30,
            M=scipy.sparse.diags_array(1 / (own + np.sum(link * units * shares, axis=0))),
        )[0].clip(-longest, longest)  # fmt: skip
        columns, effects = self._joint(covariance, slope, gradient - link * common)
        return -columns, -effects.T, common[:, None]

    def variances(self, covariance: np.ndarray) -> Pair:
        """Each effect's (L, d) variance with all else held, and with all else integrated out."""
        diagonal = self.matrix.diagonal()[:, None]
        held = free = self._shaped(1 / diagonal)
        if len(self.groups.sizes) > 1:
            noise = np.random.default_rng(0).choice([-1.0, 1.0], (len(diagonal), PROBES))
            pivots = self.factors.U.diagonal()[:, None]
            draws = self.factors.solve(self.factors.L @ (np.sqrt(pivots) * noise))
            free = held + self._shaped(
                np.mean((self.matrix @ draws / diagonal - draws) ** 2, axis=1)
            )
        return held.T, (free + np.sum(self.responses @ covariance * self.responses, axis=2)).T

    def centring(self) -> GroupCentring:
        """The sampler's stand-ins for the likelihood, with no targets yet."""
        upper, starts = self.factors.U.tocoo(), [span.start for span in self.groups.spans]
        term = np.tile(self.groups.term_of[::-1], len(self.prior))
        # Within a term, this is a root of its precision once the finer terms are integrated out.
        root = (
            upper.data * (term[upper.row] == term[upper.col]) / np.sqrt(upper.diagonal())[upper.row]
        )
        precision = self._shaped(np.bincount(upper.col, root**2)).T
        together = self._shaped(np.bincount(upper.row, root) ** 2).T
        information = np.maximum(precision - self.prior.T, 0)
        totals = np.add.reduceat(precision, starts)
        of_scales = np.add.reduceat(2 * (information / precision) ** 2, starts)
        return GroupCentring(
            information, 0 * information, of_scales, 0 * of_scales,
            np.sqrt(totals / np.add.reduceat(together, starts)),
            np.sqrt(precision / totals[self.groups.term_of]),
        )  # fmt: skip

    def information(self) -> np.ndarray:
        """The (L, d) information that the cells hold about each effect."""
        own = self.groups.ends[:, 0] == self.groups.ends[:, 1]
        return self.sums.pairs[:, own].T
