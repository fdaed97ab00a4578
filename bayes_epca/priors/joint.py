"""All the priors of one problem."""

from collections.abc import Callable
from typing import Self

import numpy as np

from bayes_epca._jax import Array, Frozen, pytree
from bayes_epca.priors import components
from bayes_epca.priors.fixed_effects import FlatEffects, LearnedEffects, PriorContext
from bayes_epca.priors.normal import Normal
from bayes_epca.terms import Pair, Parameters, Terms

Normals = tuple[Normal, Normal]

#: Above a ceiling on η, the prior falls like a normal with this standard deviation.
CEILING_SPREAD = 0.3


@pytree
class Priors(Frozen):
    #: The conjugate prior is ε imaginary observations in each cell, of its null-model mean.
    epsilon: Array
    null_model: Parameters  # the fit with no components
    fixed_effects: FlatEffects | LearnedEffects
    #: For the mode, the rows' and columns' normal priors with the learned scales plugged in.
    plug_in: Normals | None = None
    #: For the sampler, each block's (ceiling on η, median offset), or None if it has no ceiling.
    ceilings: tuple[Array, ...] = ()

    @classmethod
    def flat(cls, terms: Terms) -> Self:
        return cls(np.array(0.0), terms.zeros(), FlatEffects(*map(np.zeros, terms.shape)))

    @property
    def learned(self) -> bool:
        return isinstance(self.fixed_effects, LearnedEffects)

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        null = self.null_model
        null = null.replace(scores=take(null.scores), row_coef=take(null.row_coef))
        return self.replace(null_model=null, fixed_effects=self.fixed_effects.map_rows(take))

    def penalty(self, terms: Terms, row_weight: Array, params: Parameters) -> Array:
        """The negative log density of the plug-in priors, or 0 if there are none."""
        if self.plug_in is None:
            return 0.0
        rows, columns = terms.to_standard(params).stacked
        return row_weight @ self.plug_in[0].penalty(rows) + self.plug_in[1].penalty(columns).sum()

    def ceiling_loss(self, index: int, eta: Array, offset: Array) -> Array:
        """The penalty above a block's ceiling. A cell with a large offset has a higher ceiling."""
        if not self.ceilings or self.ceilings[index] is None:
            return 0.0
        xp, (ceiling, usual) = eta.__array_namespace__(), self.ceilings[index].astype(eta.dtype)
        ceiling = ceiling if offset is None else ceiling + xp.maximum(offset - usual, 0)
        return (xp.maximum(eta - ceiling, 0) / CEILING_SPREAD) ** 2 / 2

    def sizes(self, context: PriorContext) -> Pair:
        """How many rows and columns the components' prior counts."""
        null = context.terms.null_space
        return context.row_weight.sum(), len(null) - null.shape[1]

    def grams(self, context: PriorContext, params: Parameters, spreads: Pair | None = None) -> Pair:
        """The Gram matrices of scores and of loadings, or their means under these covariances."""
        null, weight = context.terms.null_space, context.row_weight
        units = self.fixed_effects.loading_units
        loadings = params.loadings / units
        loadings = loadings - loadings @ null @ null.T
        rows, columns = (params.scores.T * weight) @ params.scores, loadings @ loadings.T
        if spreads is not None:
            rows = rows + np.tensordot(weight, spreads[0], 1)
            columns = columns + np.tensordot((1 - np.sum(null**2, 1)) / units**2, spreads[1], 1)
        return rows, columns

    def component_precisions(self, context: PriorContext, grams: Pair, integrated: bool) -> Pair:
        """One (k, k) precision for every row's scores, and one for each column's loadings."""
        rows, columns = components.precisions(grams, self.sizes(context), self.learned, integrated)
        return rows, columns / self.fixed_effects.loading_units[:, None, None] ** 2
