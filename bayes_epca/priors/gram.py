"""Ridge regression on a design whose largest term has orthogonal columns, as a factor's levels do.

That term is eliminated by division, so only the rest needs a Cholesky factor.
"""

from typing import Self

import numpy as np
import scipy.sparse

from bayes_epca._jax import Array, pytree, static
from bayes_epca.groups import ScoreDesign
from bayes_epca.linalg import consecutive


@pytree
class Gram:
    """The design's weighted cross-products, with its largest orthogonal term set apart."""

    diagonal: Array  # (a,) of that term
    border: Array  # (a, b)
    rest: Array  # (b, b)
    first: int = static()  # the term's first column

    @classmethod
    def of(cls, design: ScoreDesign, weight: np.ndarray) -> Self:
        whole, lead = design.cross(design, weight), slice(0, 0)
        for span in sorted(consecutive(design.sizes), key=lambda x: x.stop - x.start):
            block = whole[span, span]
            if abs(scipy.sparse.triu(block, 1)).max() <= 1e-12 * block.diagonal().max():
                lead = span
        others = np.r_[: lead.start, lead.stop : design.size]
        rest = whole[:, others].toarray()
        return cls(whole.diagonal()[lead], rest[lead], rest[others], lead.start)

    def split(self, values: Array) -> tuple[Array, Array]:
        xp, stop = values.__array_namespace__(), self.first + len(self.diagonal)
        return values[self.first : stop], xp.concatenate([values[: self.first], values[stop:]])

    def join(self, lead: Array, rest: Array) -> Array:
        return lead.__array_namespace__().concatenate(
            [rest[: self.first], lead, rest[self.first :]]
        )


class Ridge:
    """The posterior precision ZᵀWZ + D⁻¹ of coefficients with prior variances D, factorised."""

    def __init__(self, gram: Gram, variances: Array) -> None:
        xp, (lead, rest) = variances.__array_namespace__(), gram.split(1 / variances)
        self.gram, self.variances, self.pivots = gram, variances, (gram.diagonal + lead)[:, None]
        self.multipliers = gram.border / self.pivots
        self.root = xp.linalg.cholesky(gram.rest + xp.diag(rest) - gram.border.T @ self.multipliers)
        self.inverse_root = xp.linalg.inv(self.root)

    @property
    def log_determinant(self) -> Array:
        """Of the covariance K = W⁻¹ + Z D Zᵀ of the rows, relative to that of W⁻¹."""
        xp = self.root.__array_namespace__()
        parts = self.pivots, xp.diagonal(self.root) ** 2, self.variances
        return sum(xp.log(x).sum() for x in parts)

    def whiten(self, sums: Array) -> Array:
        """An (M, m) array whose Gram matrix is sumsᵀ · precision⁻¹ · sums."""
        lead, rest = self.gram.split(sums)
        rest = self.inverse_root @ (rest - self.multipliers.T @ lead)
        return self.gram.join(lead / self.pivots**0.5, rest)

    def colour(self, white: Array) -> Array:
        """The transpose of `whiten`. It turns standard normal noise into posterior noise."""
        lead, rest = self.gram.split(white)
        rest = self.inverse_root.T @ rest
        return self.gram.join(lead / self.pivots**0.5 - self.multipliers @ rest, rest)

    def solve(self, sums: Array) -> Array:
        return self.colour(self.whiten(sums))

    def posterior_variances(self) -> np.ndarray:
        lead = np.sum((self.multipliers @ self.inverse_root.T) ** 2, axis=1) + 1 / self.pivots[:, 0]
        return self.gram.join(lead, np.sum(self.inverse_root**2, axis=0))
