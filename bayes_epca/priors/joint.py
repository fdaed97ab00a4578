"""All the priors of one problem."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from bayes_epca._jax import Array, Frozen, optional, pytree
from bayes_epca.groups import Groups
from bayes_epca.linalg import consecutive
from bayes_epca.priors import components
from bayes_epca.priors.fixed_effects import FlatEffects, LearnedEffects, PriorContext
from bayes_epca.priors.groups import GroupPrior
from bayes_epca.priors.normal import Normal
from bayes_epca.priors.scores import ScorePrior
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
    groups: GroupPrior | None = optional()
    scores: ScorePrior | None = optional()

    @classmethod
    def flat(cls, terms: Terms) -> Self:
        return cls(np.array(0.0), terms.zeros(), FlatEffects(*map(np.zeros, terms.shape)))

    @property
    def learned(self) -> bool:
        """Whether every term has its default prior, as it has unless ε is given."""
        return isinstance(self.fixed_effects, LearnedEffects) and not self.fixed_effects.plain

    @property
    def shrinks(self) -> bool:
        """Whether a mode has plug-in priors."""
        return isinstance(self.fixed_effects, LearnedEffects) or self.scores is not None

    @property
    def has_scales(self) -> bool:
        """Whether there are scales to learn before a mode can be found."""
        return self.shrinks or self.groups is not None

    @property
    def _owners(self) -> tuple[Any, ...]:
        return self.fixed_effects, self.groups, self.scores

    @property
    def hyper(self) -> np.ndarray:
        """The present hyperparameters of the fixed effects, the groups and the scores."""
        return np.concatenate([x.hyper for x in self._owners if x is not None])

    @property
    def spans(self) -> list[slice]:
        """Where those three parts lie among the hyperparameters."""
        return consecutive(0 if x is None else x.hyper.size for x in self._owners)

    @property
    def many(self) -> np.ndarray:
        """Which hyperparameters come one for each column or level. The others are few."""
        found = np.zeros(self.spans[-1].stop, bool)
        if explained := self.fixed_effects.explained:
            found[explained.span("standard")] = True
        if self.groups is not None:
            found[self.spans[1]][3 * len(self.groups.sizes) :] = True
        return found

    def at(self, hyper: Array, group_coef: Array = None) -> Self:
        effects, groups, scores = (hyper[span] for span in self.spans)
        return self.replace(
            fixed_effects=self.fixed_effects.at(effects),
            groups=self.groups and self.groups.replace(hyper=groups, coef=group_coef),
            scores=self.scores and self.scores.replace(hyper=scores),
        )

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        null = self.null_model
        null = null.replace(scores=take(null.scores), row_coef=take(null.row_coef))
        plug_in = self.plug_in and (self.plug_in[0].map_rows(take), self.plug_in[1])
        effects = self.fixed_effects.map_rows(take)
        return self.replace(null_model=null, fixed_effects=effects, plug_in=plug_in)

    def for_new_rows(self, n: int, groups: Groups | None) -> Self:
        """For n rows whose effects in the null model are still 0, and for their own levels."""
        priors = self.map_rows(lambda array: np.zeros((n, *array.shape[1:])))
        plug_in = self.plug_in and (self.plug_in[0].map_rows(lambda x: x[:1]), self.plug_in[1])
        if (own := self.groups) is not None and groups is not None:
            coef, hyper = own.for_levels(groups, own.coef, own.hyper)
            own = own.replace(coef=coef, variances=0 * coef, hyper=hyper, sizes=groups.sizes)
        return priors.replace(plug_in=plug_in, ceilings=(), groups=own)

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
