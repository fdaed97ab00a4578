"""A prior under which the columns' traits, and their tree, explain their coefficients.

    coefficients = mean + traits · fourth corner + tree effects + what is particular to the column

The last two have the covariance s² (ρ C + (1 − ρ) I), where C is the tree's correlation and the
phylogenetic signal ρ is uniform.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayes_epca._jax import Array, pytree, static
from bayes_epca.linalg import cholesky, consecutive, split_flat
from bayes_epca.priors import scales
from bayes_epca.priors.pooled import Pooled
from bayes_epca.terms import Pair

#: The scale of the heavy-tailed prior on the fourth corner, for standard traits and covariates.
CORNER_SCALE = 0.2


class Explanation(NamedTuple):
    pooled: Array  # the hyperparameters of `Pooled`
    corner: Array  # (r, m)
    logit: Array  # (1,) of ρ, or empty if there is no tree
    standard: Array  # (e, m) the tree effects along each eigenvector, in standard deviations


@pytree
class Explained(Pooled):
    traits: Array = None  # (d, r), standardised
    trait_widths: tuple[int, ...] = static(())
    tree: Array = None  # (d, e) a root of C. e is 0 if there is no tree.

    @property
    def has_tree(self) -> bool:
        return bool(self.tree.shape[1])

    def parts(self, hyper: Array) -> Explanation:
        return Explanation(*split_flat(hyper, self._shapes))

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        m, r, e = sum(self.widths), self.traits.shape[1], self.tree.shape[1]
        return [(self._scales.stop,), (r, m), (int(self.has_tree),), (e, m)]

    @property
    def spans(self) -> Explanation:
        """Where each part lies among the hyperparameters."""
        return Explanation(*consecutive(map(math.prod, self._shapes)))

    def start(self) -> np.ndarray:
        return np.pad(super().start(), (0, self.spans.standard.stop - self._scales.stop))

    def signal(self, hyper: Array) -> Array:
        """ρ, of shape (…, 1). It is 0 with no tree."""
        xp = hyper.__array_namespace__()
        return (1 / (1 + xp.exp(-self.parts(hyper).logit))).sum(axis=-1, keepdims=True)

    def variances(self, hyper: Array) -> Array:
        return (1 - self.signal(hyper)[..., None]) * super().variances(hyper)

    def tree_scales(self, hyper: Array) -> Array:
        """For each coefficient, as (…, 1, m)."""
        return (self.signal(hyper) ** 0.5 * self.scales(hyper))[..., None, :] @ self.members.T

    def by_traits(self, hyper: Array) -> Array:
        return self.traits @ self.parts(hyper).corner

    def explained(self, hyper: Array) -> Array:
        if not self.has_tree:
            return self.by_traits(hyper)
        by_tree = self.tree @ self.parts(hyper).standard * self.tree_scales(hyper)
        return self.by_traits(hyper) + by_tree

    @property
    def _of_corner(self) -> Pooled:
        return Pooled(self.centre, self.widths, CORNER_SCALE, slab=self.slab, heavy=True)

    def _corner_squares(self, hyper: Array) -> Pair:
        """The sums of squares for each trait and covariate, and each trait's number of columns."""
        widths = np.array(self.trait_widths, int)
        members = np.repeat(np.eye(len(widths)), widths, axis=0)
        return members.T @ self.parts(hyper).corner ** 2 @ self.members, widths

    def log_density(self, squares: Array, sizes: Array, weight: Array, hyper: Array) -> Array:
        xp = hyper.__array_namespace__()
        parts = self.parts(hyper)
        corner = self._corner_squares(hyper)
        density = super().log_density(squares, sizes, weight, hyper)
        density += self._of_corner.log_density(*corner, np.ones(len(corner[1])), hyper)
        uniform = -(xp.logaddexp(0, parts.logit) + xp.logaddexp(0, -parts.logit)).sum()
        return density + uniform / len(self.widths) - (parts.standard**2 @ self.members).sum(0) / 2

    def learned(
        self, away: np.ndarray, spread: np.ndarray, sizes: Any, weight: Any, hyper: np.ndarray
    ) -> np.ndarray:
        parts, squares = self.parts(hyper), (away**2 + spread) @ self.members
        precision, shares = self._evidence(squares, spread, sizes, hyper)
        values = np.vstack([hyper[: self._means], parts.corner, parts.standard])
        variances, uncertain = np.zeros_like(values), np.zeros_like(away)
        for at, (design, own) in enumerate(self._regressions(sizes, hyper)):
            # Halfway between EM's step and Newton's, as the coefficients follow only next round.
            pull = (design.T * (precision * (1 + shares) / 2)[:, at]) @ design + np.diag(own)
            slope = design.T @ (precision * away)[:, at] - own * values[:, at]
            values[:, at] += np.linalg.solve(pull, slope)
            if self.has_tree:
                covariance = _covariance(design, (precision * shares)[:, at], own)
                variances[:, at] = np.diag(covariance)
                uncertain[:, at] = np.sum(design @ covariance * design, axis=1)
        mean, corner, standard = np.split(values, [1, 1 + len(parts.corner)])
        if not self.has_tree:
            return np.r_[
                mean[0], self._learned_scales(squares, sizes, weight, hyper), corner.ravel()
            ]
        spread, tree = spread + shares**2 * uncertain, variances[1 + len(corner) :]
        own = scales.evidence(precision * (away**2 + spread) + 1 - sizes[:, None], shares)
        step = self._signal_step(own, scales.evidence(parts.standard**2 + tree, 1 - tree), hyper)
        new = np.r_[
            mean[0], hyper[self._scales] + step[:-1], corner.ravel(), parts.logit + step[-1]
        ]
        ratio = self.tree_scales(hyper) / self.tree_scales(np.append(new, standard))
        return np.append(new, standard * ratio)

    def corner_noise(
        self, away: Array, spread: Array, sizes: Any, hyper: Array, noise: np.ndarray
    ) -> np.ndarray:
        """Turn (draws, r, m) standard noise into the fourth corner's posterior noise."""
        precision, shares = self._evidence((away**2 + spread) @ self.members, spread, sizes, hyper)
        found, own_part = np.zeros_like(noise), slice(1, 1 + self.traits.shape[1])
        for at, (design, own) in enumerate(self._regressions(sizes, hyper)):
            covariance = _covariance(design, (precision * shares)[:, at], own)
            found[..., at] = noise[..., at] @ cholesky(covariance[own_part, own_part]).T
        return found

    def _evidence(self, squares: Array, spread: Array, sizes: Any, hyper: Array) -> Pair:
        """Each coefficient's prior precision, and the data's share of its posterior precision."""
        precision = self.precision(squares, sizes, hyper)
        return precision, np.clip(1 - precision * spread / sizes[:, None], 0, 1)

    def _regressions(self, sizes: Any, hyper: np.ndarray) -> Iterator[Pair]:
        """For each coefficient, the design of its mean and that design's prior precisions."""
        corner = self._of_corner.precision(*self._corner_squares(hyper), hyper)
        corner, tree = np.repeat(corner, self.trait_widths, axis=0), self.tree_scales(hyper)[0]
        has_mean = np.ones(len(tree)) if self.has_mean is None else self.has_mean
        for at, of_mean in enumerate(self._mean_precision(hyper)):
            design = np.column_stack(
                [has_mean[at] * (sizes == 1), self.traits, tree[at] * self.tree]
            )
            yield design, np.r_[of_mean, corner[:, at], np.ones(self.tree.shape[1])]

    def _signal_step(self, own: Pair, tree: Pair, hyper: np.ndarray) -> np.ndarray:
        """The step for the log scales and the logit of ρ, from the evidence of the two parts."""
        (signal,), count = self.signal(hyper), len(self.widths)
        slopes, information = (
            np.r_[x.sum(axis=0) @ self.members, y.sum(axis=0) @ self.members]
            for x, y in zip(own, tree, strict=True)
        )
        rates = np.diag(1 - (self.scales(hyper) / self.slab) ** 2)
        jacobian = np.c_[np.vstack([rates, rates]), np.repeat([-signal, 1 - signal], count) / 2]
        precision = np.r_[np.full(count, self.scale_spread**-2), 0.5]
        slope = np.r_[precision[:-1] * (np.log(self.scale) - hyper[self._scales]), 1 - 2 * signal]
        return scales.scoring_step(slopes, information, jacobian, (slope, precision))


def _covariance(design: np.ndarray, weight: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return np.linalg.inv((design.T * weight) @ design + np.diag(prior))
