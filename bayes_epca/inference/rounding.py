"""Whether a table's cells can be computed in float32."""

import numpy as np

from bayes_epca.chunks import spread_rows
from bayes_epca.core import Block, Problem

#: The most rounding noise that may be added to the log density of the whole table.
TOLERABLE_NOISE = 0.1


def float32_is_safe(problem: Problem, terms: int, sampled: bool) -> bool:
    """Estimate from some rows the rounding noise in a sum of this many cells' losses."""
    if any(not b.family.single_precision or _near_the_edge(b) for b in problem.blocks):
        return False
    (n, d), squares = problem.shape, 0.0
    sample = problem.take_rows(spread_rows(n, 500_000 // d + 1))
    for block in sample.blocks:
        family = block.family
        t = np.abs(family.statistic(block.x))
        # A count's loss is a difference of terms of size t·log t. A square has no such terms.
        size = t * family.weight**0.5 if family.quadratic else t * (1 + np.log1p(t)) * family.weight
        # Weights multiply the noise in a log density. A mode needs only relative accuracy.
        size = size * block.cell_weights(sample.row_weight) if sampled else size
        squares += np.mean(size**2) * block.x.shape[1] / d
    return bool(np.finfo(np.float32).eps * np.sqrt(squares * terms) < TOLERABLE_NOISE)


def _near_the_edge(block: Block) -> bool:
    """Whether a measurement lies so near the edge of its support that float32 would change it."""
    family = block.family
    if family.discrete or family.quadratic or block.sparse:
        return False
    # Smaller numbers are flushed to zero, in themselves or in a product.
    rounded = np.where(np.abs(block.x) < 1e-20, 0, block.x.astype(np.float32)).astype(float)
    # Proportions are often clipped to 1 − 1e-6, whose logit moves by about 0.01. That is harmless.
    return not family.admits(rounded).all() or not np.allclose(
        family.statistic(rounded), family.statistic(block.x), atol=0.05
    )
