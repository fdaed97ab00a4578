"""One pass over a table in chunks of rows, so that no temporary is as large as the table."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from bayes_epca._jax import Array
from bayes_epca.core.problem import Problem

#: Cells in a chunk: its temporaries stay in the processor's cache.
CHUNK_CELLS = 1 << 19


def sweep(
    visit: Callable[[Problem, Any], tuple[Any, Any]], problem: Problem, per_row: Any
) -> tuple[Any, Any]:
    """Call `visit(chunk, per_row's chunk)`, which returns (results for each row, totals).

    The first are joined and the second are summed in float64. Totals must be weighted by the
    chunk's `row_weight`: the last chunk overlaps its neighbour, and repeated rows have weight 0.
    """
    n, d = problem.shape
    count = min(n, -(-n * d // CHUNK_CELLS))
    size = -(-n // count)
    count = -(-n // size)

    def visit_chunk(index: Array) -> tuple[Any, Any]:
        start = jnp.minimum(index * size, n - size)

        def take(array: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(array, start, size)

        chunk = problem.map_rows(take)
        fresh = start + jnp.arange(size) >= index * size
        chunk = chunk.replace(row_weight=chunk.row_weight * fresh)
        rows, totals = visit(chunk, jax.tree.map(take, per_row))
        return rows, _widen(totals)

    if count == 1:
        rows, totals = visit(problem, per_row)
        return rows, _widen(totals)

    # Traced once: the second use is served from jit's cache.
    visit_chunk = jax.jit(visit_chunk, inline=True)

    def step(running: Any, index: Array) -> tuple[Any, Any]:
        rows, totals = visit_chunk(index)
        return jax.tree.map(jnp.add, running, totals), rows

    def join(stacked: Array) -> Array:
        head = stacked[:-1].reshape((count - 1) * size, *stacked.shape[2:])
        return jnp.concatenate([head, stacked[-1, count * size - n :]])

    indices = jnp.arange(count)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit_chunk, indices[0])[1])
    totals, rows = jax.lax.scan(step, zeros, indices)
    return jax.tree.map(join, rows), totals


def _widen(totals: Any) -> Any:
    return jax.tree.map(lambda total: jnp.asarray(total).astype(float), totals)


def total(problem: Problem, cells: Array) -> Array:
    """The row-weighted sum of (n, m) cells, with rows added in float64."""
    return cells.sum(axis=1).astype(float) @ problem.row_weight
