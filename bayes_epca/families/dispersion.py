"""Estimated dispersions: their unconstrained coordinates and their hyperpriors."""

import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, Frozen, pytree, static

#: Prior standard deviation of the common log dispersion about its first guess.
COMMON_SPREAD = 3.0
#: The prior falls steeply where the log precision passes this, so that an exact fit stays finite.
CEILING = 12.0


@pytree
class Dispersion(Frozen):
    """A positive parameter, centre · exp(u), with one u for the block or one for each column.

    The u are pooled about their mean. In units of `spread`, a column's log precision z has the
    penalty z² / 2 below the mean, and exp(z) − 1 − z above it. A column of n cells that is fitted
    exactly then has about n times the common precision, where z² / 2 would allow exp(n / 2).
    """

    centre: Array  # (1,) or (m,)
    unconstrained: Array  # the present u, of shape (1 or m, 1)
    spread: float = static(1.0)
    sign: int = static(1)  # −1 for a scale, which falls as the precision rises
    varies: Array = 1.0  # (1 or m,): 0 where the parameter is held at the centre

    @classmethod
    def pooled(cls, guesses: np.ndarray, per_column: bool, spread: float = 1.0) -> "Dispersion":
        """The prior of a parameter with no units, which draws all columns towards one value."""
        logs = np.log(guesses)
        unconstrained = (logs - logs.mean())[:, None] / 2 if per_column else np.zeros((1, 1))
        return cls(np.exp(logs.mean(keepdims=True)), unconstrained, spread)

    def unless_constant(self, variances: np.ndarray) -> "Dispersion":
        """Do not estimate constant columns: their unbounded likelihood would distort the others."""
        varies: Array = variances > 0
        varies = varies if len(self.unconstrained) > 1 else varies.any(keepdims=True)
        return self.replace(varies=varies * 1.0)

    def value(self, unconstrained: Array) -> Array:
        """The parameter at (…, 1 or m, 1) coordinates."""
        xp = unconstrained.__array_namespace__()
        return self.centre * xp.exp(self.varies * unconstrained[..., 0])

    def log_prior(self, unconstrained: Array) -> Array:
        common, z = unconstrained.mean(), self._excess(unconstrained)
        pooling = jnp.sum(jnp.where(z > 0, jnp.expm1(z) - z, z**2 / 2))
        variance = COMMON_SPREAD**2 + self.spread**2 / unconstrained.size
        barrier = jnp.exp(self.sign * common / self.spread - CEILING)
        return -(pooling + common**2 / variance / 2 + barrier)

    def pooling(self) -> Array:
        """The curvature of the prior for one column, with the mean of all columns held fixed."""
        z = self._excess(np.asarray(self.unconstrained))
        return (len(z) > 1) * np.exp(np.maximum(z, 0)) / self.spread**2

    def with_common_move(self, step: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """Correct Newton steps that each took the mean of all columns as fixed."""
        if len(step) == 1:
            return step
        share = self.pooling() / precision
        return step + share * np.sum(self.pooling() * step) / np.sum(self.pooling() * (1 - share))

    def _excess(self, unconstrained: Array) -> Array:
        return self.sign * (unconstrained - unconstrained.mean()) / self.spread


@pytree
class Thresholds(Dispersion):
    """The log weights of an ordinal column's levels: centre + basis · u, normal about the centre.

    The basis is orthonormal under the column's own frequencies, and orthogonal to a constant and
    a slope, which the normaliser and the intercept already cover.
    """

    basis: Array = None  # (m, levels, levels − 2)

    def value(self, unconstrained: Array) -> Array:
        return self.centre + (self.basis * unconstrained[..., None, :]).sum(axis=-1)

    def log_prior(self, unconstrained: Array) -> Array:
        change = self.value(unconstrained) - self.centre
        return -0.5 * jnp.sum((change - change.mean(axis=1, keepdims=True)) ** 2) / self.spread**2

    def curvature(self, information: np.ndarray) -> np.ndarray:
        """The Hessian of the negative log posterior in u, given the cells' information."""
        basis = np.asarray(self.basis)
        centred = basis - basis.mean(axis=1, keepdims=True)
        return basis.mT @ information @ basis + centred.mT @ centred / self.spread**2

    def pooling(self) -> Array:
        """Damping for rare levels, whose curvature is so slight that Newton's step would cycle."""
        return np.mean(np.asarray(self.basis) ** 2, axis=(1, 2))[:, None]

    def with_common_move(self, step: np.ndarray, precision: np.ndarray) -> np.ndarray:
        return step
