"""Putting a problem on the device, which is JAX's name for a CPU or a GPU."""

import functools
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np

from bayes_epca._jax import Array, Frozen, T, double
from bayes_epca.core import Block, Pair, Problem, passes
from bayes_epca.core.sparse_cells import DeviceCells
from bayes_epca.inference import policy


@double
def on_device(
    problem: Problem, dtype: type | None = None, mesh: Any = None, sampled: bool = False
) -> Problem:
    """The problem as compiled programs take it. The devices of a `mesh` share its rows."""
    dtype, blocks = dtype or policy.cell_dtype(problem, sampled), []
    for block in problem.blocks:
        x = DeviceCells.of(block.x, passes.most_rows(problem)) if block.sparse else block.x
        cast = _cast(block.replace(x=x, dispersion=None, summary=None), dtype)
        if mesh is not None and not block.sparse:
            cast = cast.replace(x=_split(cast.x, mesh), weight=_split(cast.weight, mesh))
        counted = sampled and policy.counts_values(block)
        counts = _value_counts(block, problem.row_weight) if counted else None
        blocks.append(cast.replace(dispersion=block.dispersion, value_counts=counts))
    return put(problem.replace(blocks=tuple(blocks), fused=True, mesh=mesh))


def _value_counts(block: Block, row_weight: np.ndarray) -> Pair | None:
    values, (n, m) = np.unique(block.x), block.x.shape
    if len(values) > n / 2:
        return None
    weights = np.zeros((len(values), m))
    np.add.at(weights, (values.searchsorted(block.x), np.arange(m)), block.cell_weights(row_weight))
    return values[:, None], weights


def _split(cells: Array, mesh: Any) -> Any:
    """Give each device only its own rows. The last row is repeated to fill the last share."""
    if cells is None:
        return None
    rows = np.minimum(np.arange(len(cells) + -len(cells) % mesh.size), len(cells) - 1)
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(passes.ROW_AXIS))

    def share(index: Any) -> np.ndarray:
        return cells[rows[index[0]]]

    return jax.make_array_from_callback((len(rows), cells.shape[1]), sharding, share)


@double
def put(tree: T) -> T:
    """Move what is on the host to the device, and leave what is already on devices there."""
    leaves, structure = jax.tree.flatten(tree)
    moved = iter(jax.device_put([x for x in leaves if not isinstance(x, jax.Array)]))
    leaves = [x if isinstance(x, jax.Array) else next(moved) for x in leaves]
    return jax.tree.unflatten(structure, leaves)


def refreshed(device: Problem, problem: Problem) -> Problem:
    """Put `problem` on the device, reusing the cells that `device` already holds."""
    blocks = tuple(
        old.replace(family=_cast(new.family, old.x.dtype), dispersion=new.dispersion)
        for old, new in zip(device.blocks, problem.blocks, strict=True)
    )
    return put(problem.replace(blocks=blocks, fused=True, mesh=device.mesh))


def _cast(tree: T, dtype: type) -> T:
    def cast(leaf: np.ndarray) -> np.ndarray:
        leaf = np.asarray(leaf)
        return leaf.astype(dtype, copy=False) if leaf.dtype.kind == "f" else leaf

    return jax.tree.map(cast, tree)


@dataclass(frozen=True)
class CachedProblem(Frozen):
    """A problem in NumPy, whose cells are copied to the device once, when they are first needed."""

    problem: Problem
    sampled: bool = False  # whether it is for a posterior
    #: The first copy on the device. Problems with the same cells share this list.
    cells: list[Problem] = field(default_factory=list)

    @functools.cached_property
    def device(self) -> Problem:
        if not self.cells:
            shared = policy.shares_rows(self.problem, jax.device_count())
            mesh = jax.sharding.Mesh(jax.devices(), (passes.ROW_AXIS,)) if shared else None
            self.cells.append(on_device(self.problem, mesh=mesh, sampled=self.sampled))
        return refreshed(self.cells[0], self.problem)

    @property
    def precision(self) -> str:
        return str(self.cells[0].blocks[0].x.dtype) if self.cells else "float64"

    def at(self, problem: Problem) -> Self:
        """Move to a problem with the same cells."""
        return self.replace(problem=problem)

    def with_new_cells(self, problem: Problem) -> Self:
        return self.replace(problem=problem, cells=[])
