"""The form that every prior takes once its scales are known: a normal for each row or column."""

from collections.abc import Callable
from typing import Self

import numpy as np

from bayes_epca._jax import Array, Frozen, pytree


@pytree
class Normal(Frozen):
    """Independent normal priors on the m parameters of each row or column. Precision 0 is flat."""

    mean: Array  # (n or d or 1, m)
    precision: Array  # (n or d or 1, m, m)

    @classmethod
    def diagonal(cls, mean: Array, precision: Array) -> Self:
        return cls(mean, precision[:, :, None] * np.eye(precision.shape[1]))

    def map_rows(self, take: Callable[[Array], Array]) -> "Normal":
        return Normal(*(take(x) if len(x) > 1 else x for x in (self.mean, self.precision)))

    def about(self, scores: Array) -> "Normal":
        """The prior with these (n, k) means for the components."""
        xp = scores.__array_namespace__()
        (n, k) = scores.shape
        rest = self.mean[:, scores.shape[1] :]
        rest = xp.broadcast_to(rest if len(rest) == n else rest[:1], (n, self.mean.shape[1] - k))
        return self.replace(mean=xp.concatenate([scores, rest], axis=1))

    def slope(self, values: Array) -> Array:
        """The gradient of `penalty`."""
        away = values - self.mean
        if len(self.precision) == 1:
            return away @ self.precision[0]
        return (self.precision * away[..., None, :]).sum(axis=-1)

    def penalty(self, values: Array) -> Array:
        """The negative log density of each row or column, measured from its value at the mean."""
        return (self.slope(values) * (values - self.mean)).sum(axis=-1) / 2

    def with_components(self, components: Array) -> "Normal":
        """Put k components before the m parameters, with mean 0 and this precision."""
        xp, k, m = components.__array_namespace__(), components.shape[-1], self.mean.shape[1]
        front = xp.pad(components, [(0, 0)] * (components.ndim - 2) + [(0, m)] * 2)
        precision = front + xp.pad(self.precision, ((0, 0), (k, 0), (k, 0)))
        return Normal(xp.pad(self.mean, ((0, 0), (k, 0))), precision)

    def in_basis(self, basis: Array) -> "Normal":
        """The prior of x, if this is the prior of x with its last entries multiplied by `basis`."""
        xp, k = basis.__array_namespace__(), self.mean.shape[1] - len(basis)
        change = xp.pad(basis - xp.eye(len(basis)), (k, 0)) + xp.eye(k + len(basis))
        return Normal(self.mean @ xp.linalg.inv(change).T, change.T @ self.precision @ change)
