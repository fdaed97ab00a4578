"""One compiled pass over a table, chunk by chunk and on as many devices as share its rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec

from bayes_epca import chunks
from bayes_epca._jax import Array
from bayes_epca.core.problem import Problem

#: A chunk on a GPU has this many cells.
GPU_CHUNK_CELLS = 1 << 25
#: Each chunk adds to the columns' totals, so a wide table's chunks are taller, up to a limit.
FEWEST_ROWS, MOST_CHUNK_CELLS = 128, 1 << 24
#: The name of the mesh's one axis.
ROW_AXIS = "rows"

Visit = Callable[[Problem, Any], tuple[Any, Any]]


def most_rows(problem: Problem) -> int:
    """The most rows in a chunk. Sparse chunks are larger, since each costs a call to the host."""
    d, cells = problem.shape[1], chunks.CHUNK_CELLS * (4 if problem.sparse else 1)
    cells = cells if jax.default_backend() == "cpu" else GPU_CHUNK_CELLS
    return max(1, cells // d, min(FEWEST_ROWS, MOST_CHUNK_CELLS // d))


def row_pass(visit: Visit, problem: Problem, per_row: Any, dense: bool = True) -> tuple[Any, Any]:
    """Call `visit(chunk, the chunk's rows of per_row)`, which returns (results by row, totals).

    The results are joined, and the totals are added in float64. Totals must be weighted by the
    chunk's `row_weight`, because rows that only pad a chunk have weight 0. Sparse cells are made
    dense unless `dense` is false.
    """
    if problem.mesh is None:
        return _on_one_device(visit, problem, per_row, dense)
    n, mesh = problem.shape[0], problem.mesh
    size = -(-n // mesh.size)
    height = size * mesh.size

    # Only dense cells are split among the devices. Each has all of the other inputs and results.
    cells = [x for b in problem.blocks if not b.sparse for x in (b.x, b.weight) if x is not None]

    def share(own_cells: list[Array]) -> tuple[Any, Any]:
        start = jax.lax.axis_index(ROW_AXIS) * size

        def take(array: Array, mode: str = "edge") -> Array:
            for whole, own in zip(cells, own_cells, strict=True):
                if array is whole:
                    return own
            padded = jnp.pad(array, [(0, height - n)] + [(0, 0)] * (array.ndim - 1), mode)
            return jax.lax.dynamic_slice_in_dim(padded, start, size)

        def placed(part: Array) -> Array:
            whole = jnp.zeros((height, *part.shape[1:]), part.dtype)
            return jax.lax.dynamic_update_slice_in_dim(whole, part, start, 0)

        # JAX 0.11's compiler crashes on an empty array that comes from outside a `shard_map`.
        inner, own = jax.tree.map(
            lambda x: x if jnp.size(x) else jnp.zeros(x.shape, x.dtype), (problem, per_row)
        )
        local = inner.map_rows(take).replace(row_weight=take(problem.row_weight, "constant"))
        rows, totals = _on_one_device(visit, local, jax.tree.map(take, own), dense)
        # One exchange for everything, since each costs a round trip.
        flat, unravel = ravel_pytree((jax.tree.map(placed, rows), totals))
        return unravel(jax.lax.psum(flat, ROW_AXIS))

    specs: Any = {"in_specs": PartitionSpec(ROW_AXIS), "out_specs": PartitionSpec()}
    rows, totals = jax.shard_map(share, mesh=mesh, check_vma=False, **specs)(cells)
    return jax.tree.map(lambda array: array[:n], rows), totals


def _on_one_device(visit: Visit, problem: Problem, per_row: Any, dense: bool) -> tuple[Any, Any]:
    n = problem.shape[0]
    count = -(-n // most_rows(problem))
    size = -(-n // count)
    count = -(-n // size)
    if count == 1:
        rows, totals = visit(problem.fetched() if dense else problem, per_row)
        return rows, _widen(totals)

    def start_of(index: Array) -> Array:
        return jnp.minimum(index * size, n - size)

    def fresh(index: Array) -> Array:
        return start_of(index) + jnp.arange(size) >= index * size

    def visit_chunk(index: Array) -> tuple[Any, Any]:
        def take(array: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(array, start_of(index), size)

        chunk = problem.map_rows(take)
        chunk = chunk.fetched() if dense else chunk
        chunk = chunk.replace(row_weight=chunk.row_weight * fresh(index))
        rows, totals = visit(chunk, jax.tree.map(take, per_row))
        return rows, _widen(totals)

    # With jit, finding the shapes below and the scan itself share one trace.
    visit_chunk = jax.jit(visit_chunk, inline=True)

    def step(running: Any, index: Array) -> tuple[Any, None]:
        def place(whole: Array, part: Array) -> Array:
            start = start_of(index)
            if n % size:
                # The last chunk overlaps its neighbour, whose results for those rows stand.
                stale = jnp.expand_dims(~fresh(index), range(1, part.ndim))
                part = jnp.where(stale, jax.lax.dynamic_slice_in_dim(whole, start, size), part)
            return jax.lax.dynamic_update_slice_in_dim(whole, part, start, 0)

        rows, totals = visit_chunk(index)
        joined = jax.tree.map(place, running[0], rows)
        return (joined, jax.tree.map(jnp.add, running[1], totals)), None

    indices = jnp.arange(count)
    rows, totals = jax.eval_shape(visit_chunk, indices[0])
    empty = jax.tree.map(lambda part: jnp.zeros((n, *part.shape[1:]), part.dtype), rows)
    return jax.lax.scan(step, (empty, jax.tree.map(jnp.zeros_like, totals)), indices)[0]


def _widen(totals: Any) -> Any:
    return jax.tree.map(lambda total: jnp.asarray(total).astype(float), totals)


def total(problem: Problem, cells: Array) -> Array:
    """The row-weighted sum of (n, m) cells, with rows added in float64."""
    return cells.sum(axis=1).astype(float) @ problem.row_weight
