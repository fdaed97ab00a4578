"""A faster objective for Poisson tables, which needs only the nonzeros of a sparse one.

A cell's loss is mass · exp(η) − target · η, and its gradient is mass · exp(η) − target. The matrix
products that give the gradient therefore also give the nonlinear part of the loss. The rest is
linear in η, so zeros add nothing to it, and a μ0 of rank one needs no pass over the cells.
"""

from typing import Any

import jax.numpy as jnp

from bayes_epca._jax import Array
from bayes_epca.core.passes import row_pass
from bayes_epca.core.problem import Problem


def applies(problem: Problem) -> bool:
    bare = all(ceiling is None for ceiling in problem.priors.ceilings)
    return len(problem.blocks) == 1 and problem.families[0].exponential and bare


def value_and_slopes(problem: Problem, left: Array, right: Array) -> tuple[Array, Array, Array]:
    """The objective up to a constant, and its gradients in the two sides of η."""
    (block,), sides = problem.blocks, _mu0_sides(problem)
    dtype, sparse = block.x.dtype, block.sparse and not block.x.has_missing
    epsilon, columns = problem.epsilon.astype(dtype), right.astype(dtype)
    with_ones = jnp.pad(columns, ((0, 0), (0, 1)), constant_values=1)

    def visit(chunk: Problem, rows: Array) -> tuple[Array, Any]:
        ((block, eta),) = chunk.predictors(rows, columns)
        slope, linear = (block.weigh(1) + epsilon) * jnp.exp(eta), jnp.zeros(len(rows))
        targets = [] if sparse else [block.weigh(block.x)]
        targets += [] if sides else [epsilon * chunk.mu0(block)]
        if targets:
            target = sum(targets[1:], targets[0])
            slope, linear = slope - target, jnp.sum(target * (eta - 1), axis=1).astype(float)
        if sparse:
            at, x = block.x.nonzeros()
            row, column = jnp.divmod(at, eta.shape[1])
            terms = x * (eta.at[row, column].get(mode="clip") - 1)
            linear = linear.at[row].add(terms.astype(float), mode="drop")
            slope = slope.at[row, column].add(-x, mode="drop")
        weight, by_row = chunk.row_weight, slope @ with_ones
        by_column = slope.T @ (weight[:, None] * rows).astype(dtype)
        return weight[:, None] * by_row[:, :-1], (weight @ (by_row[:, -1] - linear), by_column)

    left_slope, (value, right_slope) = row_pass(visit, problem, left, dense=not sparse)
    if not sides:
        return value, left_slope, right_slope
    u, v = problem.epsilon * problem.row_weight * sides[0], sides[1]
    if (offset := block.offset) is not None:
        by_row, by_column = (
            x.reshape(size, -1).sum(axis=1) for x, size in zip((u, v), offset.shape, strict=True)
        )
        value -= by_row @ offset @ by_column
    value -= (u @ left) @ (v @ right)
    return value, left_slope - jnp.outer(u, v @ right), right_slope - jnp.outer(v, u @ left)


def _mu0_sides(problem: Problem) -> tuple[Array, Array] | None:
    """Two vectors whose outer product is μ0, or None if it does not have rank one."""
    (block,), n, null = problem.blocks, problem.shape[0], problem.null_model
    if block.mu0 is not None:
        return jnp.ones(n), block.mu0.astype(float)
    offset = jnp.zeros((1, 1)) if block.offset is None else block.offset
    effects = len(null.column_coef) + null.row_coef.shape[1]
    if effects > problem.intercept + problem.row_effect or min(offset.shape) > 1:
        return None
    by_row, by_column = null.row_coef.sum(axis=1), null.column_coef.sum(axis=0)
    if len(offset) > 1:
        by_row = by_row + offset[:, 0]
    else:
        by_column = by_column + offset[0]
    return jnp.exp(by_row), jnp.exp(by_column)
