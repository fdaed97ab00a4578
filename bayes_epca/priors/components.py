"""The prior on scores and loadings.

Rows' scores are normal, and so are columns' loadings, each with a covariance that is learned. With
those covariances integrated out, the density depends only on the two Gram matrices:

    −(n − k)/2 · log|AᵀA|  −  (d − k)/2 · log|V Vᵀ|  −  ‖A V‖² / (2 n d · SIZE²).

The first two terms say that A V = U M Wᵀ has uniform frames U and W and a flat core M, and
`core.measure` gives them in the sampler's coordinates. The last makes the prior proper. The plain
model leaves it out. Loadings are in each column's own unit, times a learned factor for its family.
"""

from bayes_epca._jax import Array
from bayes_epca.core.terms import Pair

#: The prior scale of the components' root mean square, in units of the link.
SIZE = 3.0
#: The prior standard deviation of the log of a family's factor.
FACTOR_SPREAD = 1.0


def log_size(grams: Pair, sizes: Pair) -> Array:
    """The last term, for (k, k) Gram matrices of `sizes` rows and columns."""
    return -(grams[0] * grams[1]).sum() / (2 * sizes[0] * sizes[1] * SIZE**2)


def precisions(grams: Pair, sizes: Pair, proper: bool, integrated: bool) -> Pair:
    """The (k, k) precisions of a row's scores and a column's loadings, given all the others.

    Each is −2 times the density's derivative with respect to its own side's Gram matrix. A point
    estimate takes the likeliest covariances, and does not have them `integrated` out. A surplus
    component's scale then falls to zero.
    """
    xp, found = grams[0].__array_namespace__(), []
    for gram, other, size in zip(grams, grams[::-1], sizes, strict=True):
        lengths = xp.sqrt(xp.diagonal(gram)) + 1e-150
        outer = lengths[:, None] * lengths
        inverse = xp.linalg.inv(gram / outer + 1e-12 * xp.eye(len(gram))) / outer
        bound = proper * other / (sizes[0] * sizes[1] * SIZE**2)
        found.append(xp.maximum(size - integrated * len(gram), 1) * inverse + bound)
    return found[0], found[1]


def factor_step(squares: float, count: float, log_factor: float) -> float:
    """Newton's step for a family's log factor, given the squares of `count` standard loadings."""
    slope = squares - count - log_factor / FACTOR_SPREAD**2
    return slope / (squares + count + FACTOR_SPREAD**-2)
