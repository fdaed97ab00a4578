"""Putting a problem on the device, in the cheapest precision that is safe."""

import jax
import numpy as np

from bayes_epca._jax import T, double
from bayes_epca.core.problem import Problem

#: Below this many cells, float64 costs little and gives the most exact answers.
SINGLE_PRECISION_CELLS = 150_000
#: The most rounding noise, in units of log density, for which cells are computed in float32.
TOLERABLE_NOISE = 0.1


def cell_dtype(problem: Problem) -> type:
    """float32 for a large table, unless its values are so large that rounding would show."""
    n, d = problem.shape
    if n * d < SINGLE_PRECISION_CELLS or not all(f.single_precision for f in problem.families):
        return np.float64
    for block in problem.blocks:
        # A measurement very near the edge of its support would round onto it.
        measured = not (block.family.discrete or block.family.quadratic)
        if measured and not block.family.admits(block.x.astype(np.float32)).all():
            return np.float64
    stride = max(1, n * d // 500_000)
    sample = problem.map_rows(lambda rows: rows[::stride])
    squares = 0.0
    for block in sample.blocks:
        family = block.family
        t = np.abs(family.statistic(block.x))
        # A count's loss is a difference of terms of size t·log t. A square has no such terms.
        size = t * family.weight**0.5 if family.quadratic else t * (1 + np.log1p(t)) * family.weight
        squares += np.mean(size**2) * block.x.shape[1] / d
    # Past ten million cells only the point estimate is in reach, and it needs relative accuracy.
    noise = np.finfo(np.float32).eps * np.sqrt(squares * min(n * d, 1e7))
    return np.float32 if noise < TOLERABLE_NOISE else np.float64


@double
def on_device(problem: Problem, dtype: type | None = None) -> Problem:
    """The fused form of the problem, ready for compiled programs."""
    dtype = dtype or cell_dtype(problem)
    blocks = tuple(
        _cast(block.replace(dispersion=None), dtype).replace(dispersion=block.dispersion)
        for block in problem.blocks
    )
    return jax.device_put(problem.replace(blocks=blocks, fused=True))


@double
def refreshed(device: Problem, problem: Problem) -> Problem:
    """The device form of a problem whose cells `device` already holds."""
    blocks = tuple(
        old.replace(family=_cast(new.family, old.x.dtype), dispersion=new.dispersion)
        for old, new in zip(device.blocks, problem.blocks, strict=True)
    )
    return jax.device_put(problem.replace(blocks=blocks, fused=True))


def _cast(tree: T, dtype: type) -> T:
    def cast(leaf: np.ndarray) -> np.ndarray:
        leaf = np.asarray(leaf)
        return leaf.astype(dtype, copy=False) if leaf.dtype.kind == "f" else leaf

    return jax.tree.map(cast, tree)
