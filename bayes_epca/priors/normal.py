"""The form that every prior takes once its scales are known: a normal law for each line."""

from typing import Self

import numpy as np

from bayes_epca._jax import Array, pytree


@pytree
class Normal:
    """Independent normal laws for the m parameters of each line. A precision of 0 is flat."""

    mean: Array  # (lines or 1, m)
    precision: Array  # (lines or 1, m, m)

    @classmethod
    def diagonal(cls, mean: Array, precision: Array) -> Self:
        return cls(mean, precision[:, :, None] * np.eye(precision.shape[1]))

    def slope(self, values: Array) -> Array:
        """(lines, m): the gradient of `penalty`."""
        away = values - self.mean
        if len(self.precision) == 1:
            return away @ self.precision[0]
        return (self.precision * away[..., None, :]).sum(axis=-1)

    def penalty(self, values: Array) -> Array:
        """(lines,): the negative log density, which is 0 at the mean."""
        return (self.slope(values) * (values - self.mean)).sum(axis=-1) / 2

    def after(self, components: Array) -> "Normal":
        """With zero-mean components in front, of precision (k, k) or (lines, k, k)."""
        xp, k, m = components.__array_namespace__(), components.shape[-1], self.mean.shape[1]
        front = xp.pad(components, [(0, 0)] * (components.ndim - 2) + [(0, m)] * 2)
        precision = front + xp.pad(self.precision, ((0, 0), (k, 0), (k, 0)))
        return Normal(xp.pad(self.mean, ((0, 0), (k, 0))), precision)

    def before(self, basis: Array) -> "Normal":
        """The law of x, where this is the law of x with its last entries multiplied by `basis`."""
        xp, k = basis.__array_namespace__(), self.mean.shape[1] - len(basis)
        change = xp.pad(basis - xp.eye(len(basis)), (k, 0)) + xp.eye(k + len(basis))
        return Normal(self.mean @ xp.linalg.inv(change).T, change.T @ self.precision @ change)
