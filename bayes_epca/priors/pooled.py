"""A hierarchical prior, under which rows or columns share a learned mean and a learned scale."""

from typing import Any

import numpy as np

from bayes_epca._jax import Array, Frozen, optional, pytree, static
from bayes_epca.linalg import spliced

#: Heavy tails are a mixture of normals that are these multiples of the scale, with weights that
#: fall as the multiple squared. That is close to Student's t with two degrees of freedom.
MULTIPLES = 3.0 ** np.arange(5)
#: The scale of the mean that heavy-tailed coefficients share.
COMMON_SCALE = 0.05
ONE = np.ones(1)


@pytree
class Pooled(Frozen):
    """The prior of m coefficients for each unit, where a unit is a row or a column.

    The coefficients of one covariate form a group with one scale. So a factor's contrasts are
    shrunk alike, and its levels are exchangeable. The hyperparameters are the m means and then each
    group's log scale, as far as those are learned.
    """

    centre: Array  # (1 or units, m): the mean, or the centre of the learned mean's prior
    widths: tuple[int, ...] = static()  # of the groups
    scale: float = static()  # the scale, or the median of the learned scale's log-normal prior
    #: Prior standard deviations of the mean and of the log scale. 0 holds either where it is.
    mean_spread: float = static(0.0)
    scale_spread: float = static(0.0)
    #: No normal in the mixture is wider than the slab, so every moment of exp(η) is finite.
    slab: float = static(np.inf)
    floor: float = static(0.0)  # nor narrower than this
    heavy: bool = static(False)
    #: (m,) 0 for a coefficient whose mean stays at zero, since the components carry that effect.
    has_mean: Array = optional()

    @property
    def _means(self) -> int:
        return self.centre.shape[1] * bool(self.mean_spread)

    @property
    def _scales(self) -> slice:
        return slice(self._means, self._means + len(self.widths) * bool(self.scale_spread))

    @property
    def members(self) -> np.ndarray:
        """An (m, groups) matrix that is 1 where a coefficient belongs to a group."""
        return np.repeat(np.eye(len(self.widths)), self.widths, axis=0)

    @property
    def _of_mean(self) -> "Pooled":
        """The hyperprior of the mean. It has heavy tails if the coefficients have them."""
        if self.heavy:
            return Pooled(self.centre, self.widths, COMMON_SCALE, slab=self.mean_spread, heavy=True)
        return Pooled(self.centre, self.widths, self.mean_spread)

    def _mean_squares(self, hyper: Array) -> Array:
        return (hyper[None, : self._means] - self.centre) ** 2 @ self.members

    def start(self) -> np.ndarray:
        """Hyperparameters that shrink little, so that a fit approaches its scales from above."""
        scales = np.full(len(self.widths) * bool(self.scale_spread), np.log(self.scale))
        return np.append(self.centre[0, : self._means], scales + self.scale_spread)

    def mean(self, hyper: Array) -> Array:
        """The prior mean, of shape (…, 1 or units, m)."""
        mean = hyper[..., None, : self._means] if self.mean_spread else self.centre
        return mean if self.has_mean is None else mean * self.has_mean

    def explained(self, hyper: Array) -> Array:
        """What is added to the mean for each unit. See `traits.Explained`."""
        return 0.0

    def scales(self, hyper: Array) -> Array:
        """Each group's scale."""
        return Pooled.variances(self, hyper)[..., 0] ** 0.5

    def variances(self, hyper: Array) -> Array:
        """The variance of each normal in each group's mixture, with the narrowest first."""
        xp = hyper.__array_namespace__()
        squares = xp.exp(2 * hyper[..., self._scales]) if self.scale_spread else self.scale**2
        squares = (squares + self.floor**2) * xp.ones(len(self.widths))
        multiples = MULTIPLES if self.heavy else MULTIPLES[:1]
        return 1 / (1 / (squares[..., None] * multiples**2) + self.slab**-2)

    def _mixture(self, squares: Array, sizes: Array, hyper: Array) -> tuple[Array, Array]:
        """The log density of each unit's groups, and the responsibility of each normal for it."""
        xp, variances = squares.__array_namespace__(), self.variances(hyper)
        dimensions = sizes[:, None] * np.array(self.widths)
        logs = -(squares[..., None] / variances + dimensions[..., None] * xp.log(variances)) / 2
        if not self.heavy:
            return logs[..., 0], xp.ones_like(logs)
        logs = logs - 2 * np.log(MULTIPLES)
        top = logs.max(axis=-1, keepdims=True)
        parts = xp.exp(logs - top)
        return top[..., 0] + xp.log(parts.sum(axis=-1)), parts / parts.sum(axis=-1, keepdims=True)

    def log_density(self, squares: Array, sizes: Array, weight: Array, hyper: Array) -> Array:
        """For each group, the joint log density of its coefficients and hyperparameters.

        `squares` (units, groups) are squared distances from the mean. A unit counts `weight` times,
        and each of its coefficients has `sizes` degrees of freedom, which is below 1 in a softmax.
        """
        density = weight @ self._mixture(squares, sizes, hyper)[0]
        if self.mean_spread:
            density += self._of_mean.log_density(self._mean_squares(hyper), ONE, ONE, hyper)
        if self.scale_spread:
            density -= ((hyper[self._scales] - np.log(self.scale)) / self.scale_spread) ** 2 / 2
        return density

    def precision(self, squares: Array, sizes: Array, hyper: Array) -> Array:
        """The (units, m) precisions of the normals that have the same gradient as this prior."""
        shares = self._mixture(squares, sizes, hyper)[1]
        return (shares / self.variances(hyper)).sum(axis=-1) @ self.members.T

    def learned(
        self, away: np.ndarray, spread: np.ndarray, sizes: Any, weight: Any, hyper: np.ndarray
    ) -> np.ndarray:
        """One EM step for the hyperparameters, given the distances' means and variances."""
        mean, squares = hyper[: self._means], (away**2 + spread) @ self.members
        if self.mean_spread:
            pull = (weight * (sizes == 1))[:, None] * self.precision(squares, sizes, hyper)
            pull = pull if self.has_mean is None else pull * self.has_mean
            own = self._mean_precision(hyper)
            slope = np.sum(pull * away, axis=0) - own * (mean - self.centre[0])
            mean = mean + slope / (pull.sum(axis=0) + own)
        return np.append(mean, self._learned_scales(squares, sizes, weight, hyper))

    def _mean_precision(self, hyper: np.ndarray) -> np.ndarray:
        return self._of_mean.precision(self._mean_squares(hyper), ONE, hyper)[0]

    def _learned_scales(self, squares: Array, sizes: Any, weight: Any, hyper: Array) -> np.ndarray:
        scales = hyper[self._scales]
        if not self.scale_spread:
            return scales
        down, here, up = (
            self.log_density(squares, sizes, weight, spliced(hyper, self._scales, scales + step))
            for step in (-0.01, 0.0, 0.01)
        )
        slope, bend = (up - down) / 0.02, (2 * here - up - down) / 0.01**2
        return scales + slope / np.maximum(bend, 2 * np.abs(slope) + 1e-6)
