"""All the priors of one problem."""

import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np

from bayes_epca._jax import Array, pytree
from bayes_epca.core.terms import Factors, Pair, Terms
from bayes_epca.priors import components
from bayes_epca.priors.levels import Flat, Learned, Setting
from bayes_epca.priors.normal import Normal

Normals = tuple[Normal, Normal]

#: The standard deviation of the prior's tail above a ceiling.
WALL = 0.3


@pytree
class Priors:
    #: The conjugate prior: ε imaginary observations in each cell, of its mean under `baseline`.
    epsilon: Array
    baseline: Factors  # the no-component model, at rank 0
    levels: Flat | Learned
    #: For the mode, the laws of each line's parameters at the learned scales. None is flat.
    held: Normals | None = None
    #: For the sampler, each block's (ceiling on η, usual offset), or None if it has no ceiling.
    ceilings: tuple[Array, ...] = ()

    @classmethod
    def flat(cls, terms: Terms) -> Self:
        return cls(np.array(0.0), terms.zeros(), Flat(*map(np.zeros, terms.shape)))

    @property
    def learned(self) -> bool:
        return isinstance(self.levels, Learned)

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        scores, row_coef = take(self.baseline.scores), take(self.baseline.row_coef)
        baseline = dataclasses.replace(self.baseline, scores=scores, row_coef=row_coef)
        return dataclasses.replace(self, baseline=baseline, levels=self.levels.map_rows(take))

    def penalty(self, terms: Terms, row_weight: Array, factors: Factors) -> Array:
        """The negative log density of the held priors."""
        if self.held is None:
            return 0.0
        rows, columns = terms.to_standard(factors).lines
        return row_weight @ self.held[0].penalty(rows) + self.held[1].penalty(columns).sum()

    def ceiling_loss(self, index: int, eta: Array, offset: Array) -> Array:
        """A wall above a block's ceiling, which rises with an offset that is above its usual."""
        if not self.ceilings or self.ceilings[index] is None:
            return 0.0
        xp, (ceiling, usual) = eta.__array_namespace__(), self.ceilings[index].astype(eta.dtype)
        ceiling = ceiling if offset is None else ceiling + xp.maximum(offset - usual, 0)
        return (xp.maximum(eta - ceiling, 0) / WALL) ** 2 / 2

    def sizes(self, setting: Setting) -> Pair:
        """How many rows and columns the components' prior counts."""
        null = setting.terms.null_design
        return setting.row_weight.sum(), len(null) - null.shape[1]

    def grams(self, setting: Setting, factors: Factors, spreads: Pair = (0.0, 0.0)) -> Pair:
        """The scores' and loadings' Gram matrices, expected under (lines, k, k) covariances."""
        null, weight, units = (
            setting.terms.null_design,
            setting.row_weight,
            self.levels.loading_units,
        )
        loadings = factors.loadings / units
        loadings = loadings - loadings @ null @ null.T
        grams = (factors.scores.T * weight) @ factors.scores, loadings @ loadings.T
        if not np.ndim(spreads[0]):
            return grams
        shares = weight, (1 - np.sum(null**2, axis=1)) / units**2
        rows, columns = (
            gram + np.tensordot(share, spread, 1)
            for gram, share, spread in zip(grams, shares, spreads, strict=True)
        )
        return rows, columns

    def component_precisions(self, setting: Setting, grams: Pair, integrated: bool) -> Pair:
        """(k, k) for every row's scores, and (d, k, k) for each column's loadings."""
        rows, columns = components.precisions(grams, self.sizes(setting), self.learned, integrated)
        return rows, columns / self.levels.loading_units[:, None, None] ** 2
