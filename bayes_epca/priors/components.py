"""The prior on scores and loadings.

The rows' scores A are normal, and so are the columns' loadings V, each with a learned covariance.
With the covariances integrated out, the log density depends only on the two Gram matrices:

    −(n − k)/2 · log|AᵀA|  −  (d − k)/2 · log|V Vᵀ|  −  ‖A V‖² / (2 n d · SIZE²).

The first two terms make the singular vectors of A V uniform, and `core.measure` gives them in the
sampler's coordinates. The last makes the prior proper, and the plain model leaves it out. A
column's loadings are measured in its own unit, times a learned multiplier for its family.
"""

from bayes_epca._jax import Array
from bayes_epca.terms import Pair

#: The prior scale of the components' root mean square, in units of the link.
SIZE = 3.0
#: The prior standard deviation of the log of a family's multiplier.
MULTIPLIER_SPREAD = 1.0


def log_size(grams: Pair, sizes: Pair) -> Array:
    """The last term of the log density. `sizes` are the numbers of rows and of columns."""
    return -(grams[0] * grams[1]).sum() / (2 * sizes[0] * sizes[1] * SIZE**2)


def precisions(grams: Pair, sizes: Pair, proper: bool, integrated: bool) -> Pair:
    """The (k, k) prior precisions of one row's scores and of one column's loadings.

    Each is −2 times the derivative of the log density in its own Gram matrix. A posterior has the
    covariances `integrated` out. A point estimate maximises over them instead, which lets the scale
    of a surplus component fall to zero.
    """
    xp, found = grams[0].__array_namespace__(), []
    for gram, other, size in zip(grams, grams[::-1], sizes, strict=True):
        lengths = xp.sqrt(xp.diagonal(gram)) + 1e-150
        outer = lengths[:, None] * lengths
        inverse = xp.linalg.inv(gram / outer + 1e-12 * xp.eye(len(gram))) / outer
        bound = proper * other / (sizes[0] * sizes[1] * SIZE**2)
        found.append(xp.maximum(size - integrated * len(gram), 1) * inverse + bound)
    return found[0], found[1]


def multiplier_step(squares: float, count: float, log_multiplier: float) -> float:
    """Newton's step for a family's log multiplier, given `count` squared standardised loadings."""
    slope = squares - count - log_multiplier / MULTIPLIER_SPREAD**2
    return slope / (squares + count + MULTIPLIER_SPREAD**-2)
