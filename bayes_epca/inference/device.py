"""Putting a problem on the device, in the cheapest precision that is safe."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from bayes_epca._jax import T, double
from bayes_epca.core import sweep
from bayes_epca.core.data import Block
from bayes_epca.core.problem import Problem
from bayes_epca.core.stored import Fetched

#: Below this many cells, float64 costs little and gives the most exact answers.
SINGLE_PRECISION_CELLS = 150_000
#: The same for a posterior, which takes far more gradients and has Monte Carlo error anyway.
SINGLE_PRECISION_SAMPLED_CELLS = 5000
#: The most rounding noise, in units of log density, for which cells are computed in float32.
TOLERABLE_NOISE = 0.1
#: From this many cells, several devices share the rows.
SPLIT_CELLS = 100_000


def spread_rows(n: int, count: int) -> np.ndarray:
    """About `count` rows from all over a table, in 64 runs: a file is slow to read row by row."""
    return np.flatnonzero(np.arange(n) // -(-count // 64) % max(1, n // count) == 0)


def cell_dtype(problem: Problem, sampled: bool = False) -> type:
    """float32 for a large table, unless its values are so large that rounding would show."""
    n, d = problem.shape
    # Near the edge of a bounded domain, η is a small difference of large terms.
    early = sampled and not problem.bounded
    fewest = SINGLE_PRECISION_SAMPLED_CELLS if early else SINGLE_PRECISION_CELLS
    if n * d < fewest or not all(f.single_precision for f in problem.families):
        return np.float64
    if any(map(_spoilt_by_rounding, problem.blocks)):
        return np.float64
    chosen = spread_rows(n, 500_000 // d + 1)
    sample = problem.map_rows(lambda rows: rows[chosen])
    squares = 0.0
    for block in sample.blocks:
        family = block.family
        t = np.abs(family.statistic(block.x))
        # A count's loss is a difference of terms of size t·log t. A square has no such terms.
        size = t * family.weight**0.5 if family.quadratic else t * (1 + np.log1p(t)) * family.weight
        # Weights scale the noise in a log density, but not in the mode's relative terms.
        size = size * block.cell_weights(sample.row_weight) if sampled else size
        squares += np.mean(size**2) * block.x.shape[1] / d
    # Past ten million cells only the point estimate is in reach, and it needs relative accuracy.
    noise = np.finfo(np.float32).eps * np.sqrt(squares * min(n * d, 1e7))
    return np.float32 if noise < TOLERABLE_NOISE else np.float64


def _spoilt_by_rounding(block: Block) -> bool:
    """Whether a measurement lies so near the edge of its support that float32 would change it."""
    family = block.family
    if family.discrete or family.quadratic or block.stored:
        return False
    # Smaller numbers are flushed to zero, in themselves or in a product.
    rounded = np.where(np.abs(block.x) < 1e-20, 0, block.x.astype(np.float32)).astype(float)
    # Proportions are often clipped to 1 − 1e-6, whose logit moves by about 0.01. That is harmless.
    return not family.admits(rounded).all() or not np.allclose(
        family.statistic(rounded), family.statistic(block.x), atol=0.05
    )


def row_mesh(problem: Problem) -> Any:
    """All of JAX's devices, those of other processes too, if the table is worth splitting."""
    count = jax.device_count()
    if count == 1 or problem.shape[0] < count or np.prod(problem.shape) < SPLIT_CELLS:
        return None
    return jax.sharding.Mesh(np.array(jax.devices()), (sweep.ROWS,))


@double
def on_device(
    problem: Problem, dtype: type | None = None, mesh: Any = None, sampled: bool = False
) -> Problem:
    """The fused form of the problem, ready for compiled programs. A mesh shares out its rows."""
    dtype, blocks = dtype or cell_dtype(problem, sampled), []
    for block in problem.blocks:
        x = Fetched.of(block.x, sweep.most_rows(problem)) if block.stored else block.x
        cast = _cast(block.replace(x=x, dispersion=None, digest=None), dtype)
        if mesh is not None and not block.stored:
            cast = cast.replace(x=_split(cast.x, mesh), weight=_split(cast.weight, mesh))
        tally = _tally(block, problem.row_weight) if sampled else None
        blocks.append(cast.replace(dispersion=block.dispersion, tally=tally))
    return put(problem.replace(blocks=tuple(blocks), fused=True, mesh=mesh))


def _tally(block: Block, row_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Counts repeat, and their log-gammas are most of the cost of a negative binomial's size."""
    if block.dispersion is None or block.stored or not block.family.discrete:
        return None
    values, (n, m) = np.unique(block.x), block.x.shape
    if n * m < SINGLE_PRECISION_SAMPLED_CELLS or len(values) > n / 2:
        return None
    weights = np.zeros((len(values), m))
    np.add.at(weights, (values.searchsorted(block.x), np.arange(m)), block.cell_weights(row_weight))
    return values[:, None], weights


def _split(cells: np.ndarray | None, mesh: Any) -> Any:
    """Each device holds only its own rows. The last row is repeated to fill the last share."""
    if cells is None:
        return None
    rows = np.minimum(np.arange(len(cells) + -len(cells) % mesh.size), len(cells) - 1)
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(sweep.ROWS))
    shape = len(rows), cells.shape[1]

    def share(index: Any) -> np.ndarray:
        return cells[rows[index[0]]]

    return jax.make_array_from_callback(shape, sharding, share)


@double
def put(tree: T) -> T:
    """Move what is on the host to the device, and leave what is already on devices there."""
    leaves, structure = jax.tree.flatten(tree)
    moved = iter(jax.device_put([x for x in leaves if not isinstance(x, jax.Array)]))
    leaves = [x if isinstance(x, jax.Array) else next(moved) for x in leaves]
    return jax.tree.unflatten(structure, leaves)


def refreshed(device: Problem, problem: Problem) -> Problem:
    """The device form of a problem whose cells `device` already holds."""
    blocks = tuple(
        old.replace(family=_cast(new.family, old.x.dtype), dispersion=new.dispersion)
        for old, new in zip(device.blocks, problem.blocks, strict=True)
    )
    return put(problem.replace(blocks=blocks, fused=True, mesh=device.mesh))


@dataclass(frozen=True)
class Held:
    """A problem on the host, with one copy of its cells on the device once they are needed."""

    problem: Problem
    sampled: bool = False
    #: The first device form that was made. Problems with the same cells share this list.
    cells: list[Problem] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def device(self) -> Problem:
        problem = self.problem
        if not self.cells:
            self.cells.append(on_device(problem, mesh=row_mesh(problem), sampled=self.sampled))
        return refreshed(self.cells[0], problem)

    def at(self, problem: Problem) -> Self:
        """For a problem with the same cells."""
        return dataclasses.replace(self, problem=problem)

    def anew(self, problem: Problem) -> Self:
        """For a problem with other cells."""
        return dataclasses.replace(self, problem=problem, cells=[])

    def widened(self) -> Self:
        """In float64 if the present dispersions are too tight for float32, and otherwise itself."""
        single = self.device.blocks[0].x.dtype == np.float32
        needed = single and cell_dtype(self.problem, self.sampled) is np.float64
        return self.anew(self.problem) if needed else self


def _cast(tree: T, dtype: type) -> T:
    def cast(leaf: np.ndarray) -> np.ndarray:
        leaf = np.asarray(leaf)
        return leaf.astype(dtype, copy=False) if leaf.dtype.kind == "f" else leaf

    return jax.tree.map(cast, tree)
