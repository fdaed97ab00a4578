"""The prior on the effects of groups, such as sites.

A level's effect on a column is the sum of an effect that is common to all columns, and the column's
own. Each column has its own scale, and the log scales of a term are normal about a learned mean.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, Frozen, pytree, static
from bayes_epca.groups import Groups
from bayes_epca.linalg import consecutive, split_flat
from bayes_epca.priors import scales
from bayes_epca.terms import Pair, Terms

#: The medians and spreads of the log-normal priors on a term's typical scale, on the spread of the
#: columns' log scales, and on the scale of the common effects.
MEDIANS, SPREADS = np.array([[0.3], [0.3], [0.2]]), np.array([[1.2], [0.7], [1.0]])
#: No scale exceeds this many units of the link, so every moment of exp(η) is finite.
SLAB = 3.0


class GroupHyper(NamedTuple):
    logs: Array  # (3, T) the logs of the three quantities above
    deviations: Array  # (T, d) of the columns' log scales
    common: Array  # (L, 1) the common effects


def _bounded(log_scale: Array) -> Array:
    """The precision of a scale under the slab."""
    return log_scale.__array_namespace__().exp(-2 * log_scale) + SLAB**-2


@pytree
class GroupPrior(Frozen):
    coef: Array  # (L, d) the present effects, common part included
    variances: Array = None  # and their variances in a variational fit
    hyper: Array = None  # a flattened `GroupHyper`
    units: Array = None  # (d,) the size of a moderate change in each column's predictor
    #: The same, or 0 where row effects or a softmax leave nothing for a common effect to do.
    common_units: Array = None
    sizes: tuple[int, ...] = static(())

    @classmethod
    def of(cls, terms: Terms, units: np.ndarray) -> Self:
        assert terms.groups is not None
        sizes, d = terms.groups.sizes, len(units)
        zeros, logs = np.zeros((sum(sizes), d)), np.log([0.6, 0.3, 0.3]).repeat(len(sizes))
        hyper = np.pad(logs, (0, len(sizes) * d + sum(sizes)))
        idle = terms.columns.constant | terms.null_space.any(axis=1)
        return cls(zeros, zeros, hyper, units, units * ~idle, sizes)

    @property
    def term_of(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def parts(self, hyper: Array = None) -> GroupHyper:
        count = len(self.sizes)
        shapes = (3, count), (count, len(self.units)), (sum(self.sizes), 1)
        return GroupHyper(*split_flat(self.hyper if hyper is None else hyper, shapes))

    @staticmethod
    def flattened(parts: GroupHyper) -> Array:
        xp, leading = parts.logs.__array_namespace__(), parts.logs.shape[:-2]
        return xp.concatenate([x.reshape(*leading, -1) for x in parts], axis=-1)

    def with_common_moved(self, step: np.ndarray) -> Self:
        parts = self.parts()
        return self.replace(hyper=self.flattened(parts._replace(common=parts.common + step)))

    def precisions(self, parts: GroupHyper) -> Pair:
        """For each term, the (T, d) precisions of the own effects and (T, 1) of the common ones."""
        own = _bounded(parts.logs[..., 0, :, None] + parts.deviations) / self.units**2
        return own, _bounded(parts.logs[..., 2, :, None])

    def normals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At present: the (L, d) own effects and their precisions, and the common effects'."""
        parts = self.parts()
        own, common = (x[self.term_of] for x in self.precisions(parts))
        return self.coef - parts.common * self.common_units, own, common

    def total_scales(self, hyper: np.ndarray) -> np.ndarray:
        """Each term's root mean square effect over levels and columns, in units of the link."""
        own, common = self.precisions(self.parts(hyper))
        return np.sqrt(np.mean((1 / own + self.common_units**2 / common) / self.units**2, axis=-1))

    def log_density(self, coef: Array, hyper: Array) -> Array:
        parts = self.parts(hyper)
        (own, common), spread = self.precisions(parts), parts.logs[1, :, None]
        density = -jnp.sum(((parts.logs - np.log(MEDIANS)) / SPREADS) ** 2) / 2
        density -= jnp.sum(parts.deviations**2 * jnp.exp(-2 * spread) / 2 + spread)
        away = coef - parts.common * self.common_units
        for values, precision in ((away, own), (parts.common, common)):
            for span, each in zip(consecutive(self.sizes), precision, strict=True):
                density += jnp.sum(jnp.log(each) - each * values[span] ** 2) / 2
        return density

    def learned(self, variances: np.ndarray) -> Self:
        """One step for the scales, given the effects' variances at the present common effects."""
        parts, (away, precision, common_precision) = self.parts(), self.normals()
        shares = np.clip(1 - precision * variances, 0, 1)
        common = 1 / ((precision * shares) @ self.common_units[:, None] ** 2 + common_precision)
        variances = variances + common * (shares * self.common_units) ** 2
        slope, information = self._by_term(away**2 + variances, variances, precision, self.units)
        information += np.abs(slope)

        # Each column's evidence is a normal observation of its log scale, and these are pooled.
        pooling = np.exp(-2 * parts.logs[1, :, None])
        kept = information / (information + pooling)
        pull = (1 - kept) * slope + kept * pooling * parts.deviations
        aim = (slope + information * parts.deviations) / (information + pooling)
        spread = scales.evidence(pooling * aim**2 + 1 - kept, kept)
        shared = self._by_term(parts.common**2 + common, common, common_precision, 1.0)
        found = np.sum([(pull, kept * pooling), spread], axis=-1)
        slopes, informations = np.vstack([found, np.array(shared)[None, ..., 0]]).swapaxes(0, 1)
        tight = np.ravel(SPREADS**-2 + 0 * parts.logs)
        prior = tight * np.ravel(np.log(MEDIANS) - parts.logs), tight
        step = scales.scoring_step(
            slopes.ravel(), informations.ravel(), np.eye(slopes.size), prior
        ).reshape(slopes.shape)
        moved = scales.DAMPING * (aim - parts.deviations) - kept * step[0, :, None]
        deviations = parts.deviations + np.clip(moved, -scales.LONGEST_STEP, scales.LONGEST_STEP)
        parts = GroupHyper(parts.logs + step, deviations, parts.common)
        return self.replace(hyper=self.flattened(parts))

    def _by_term(self, squares: Array, variances: Array, precision: Array, units: Array) -> Pair:
        """Each term's evidence about its log scales, which flattens out at the slab."""
        rate, starts = 1 - 1 / (precision * (units * SLAB) ** 2), np.cumsum([0, *self.sizes[:-1]])
        slope, information = scales.evidence(precision * squares, 1 - precision * variances)
        return np.add.reduceat(rate * slope, starts), np.add.reduceat(rate**2 * information, starts)

    def for_levels(self, groups: Groups, coef: Array, hyper: Array) -> Pair:
        """The effects and hyperparameters for the levels of new rows. An unknown level has 0."""
        known, parts = (groups.origin >= 0)[:, None], self.parts(hyper)
        parts = parts._replace(common=known * parts.common[..., groups.origin, :])
        return known * coef[..., groups.origin, :], self.flattened(parts)
