"""The objective's slopes and curvatures, averaged over independent normal laws for the lines."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayes_epca._jax import Array, compiled
from bayes_epca.core.data import Block
from bayes_epca.core.objective import cell_mass, data_loss, prior_loss
from bayes_epca.core.problem import Problem
from bayes_epca.core.sweep import sweep
from bayes_epca.core.terms import Factors, Pair
from bayes_epca.families.moments import outer_products, quadratic_forms, weighted_grams
from bayes_epca.families.special import slopes
from bayes_epca.inference import overdispersion


class Expected(NamedTuple):
    """For the lines of one side, each with m parameters. Rows are not weighted."""

    slope: Array  # (lines, m)
    curvature: Array  # (lines, m, m), at the partners' means
    #: (lines, k, m′): the curvature times the covariance of the partners' components with their m′
    #: parameters. A line that loads on uncertain partners adds variance, which holds it back.
    spread: Array


class Excess(NamedTuple):
    sums: Array  # see `overdispersion.sums`
    information: Array  # (d, 2): each column's, as its family says and after the discount


@compiled
def expected(
    problem: Problem, mean: Factors, covariances: Pair, noise: Array, side: Array
) -> tuple[Expected, Expected, Excess | None]:
    """For the rows if `side` is 0, and for the columns if it is 1. The other's are left at zero.

    `noise` is the over-dispersion to allow for, or None. Its `Excess` comes with the rows.
    """
    left, right = mean.sides(problem.terms)
    known, k = mean.partners(problem.terms)[0], mean.rank
    moments = outer_products(known).at[:, :k, :k].add(covariances[1][:, :k, :k])

    def visit(chunk: Problem, per_row: Pair) -> tuple[Any, Any]:
        rows, found = per_row[0], []
        partner = jnp.concatenate([rows[:, :k], rows[:, known.shape[1] :]], axis=1)
        for block, eta in chunk.predictors(rows, right):
            columns = (chunk.part(block, x) for x in (known, covariances[1], moments))
            lines = (x.astype(eta.dtype) for x in (partner, per_row[1], *columns))
            found.append(_in_block(chunk, block, eta, noise, side, *lines))
        by_row, sums = jax.tree.map(lambda *parts: sum(parts), *(x[0] for x in found))
        by_column, totals = jax.tree.map(lambda *x: chunk.whole(list(x)), *(x[1] for x in found))
        return by_row, (by_column, None if noise is None else Excess(sums, totals))

    rows, (columns, excess) = sweep(visit, problem, (left, covariances[0]))
    return _with_spread(rows, mean.partners(problem.terms)[1]), _with_spread(columns, known), excess


def _in_block(
    chunk: Problem, block: Block, eta: Array, noise: Array, side: Array, *lines: Array
) -> tuple[Any, Any]:
    """(the rows' share, the Pearson sums) and (the columns' share, their information)."""
    rows, row_covariance, columns, column_covariance, moments = lines
    family, k, weight = block.family, chunk.n_components, chunk.row_weight.astype(eta.dtype)
    variances = (
        quadratic_forms(row_covariance, moments),
        quadratic_forms(outer_products(rows), column_covariance),
    )
    nodes, shares = family.nodes(eta, jnp.maximum(variances[0] + variances[1], 0))
    slope = slopes(lambda at: data_loss(block, at) + prior_loss(chunk, block, at), nodes)
    mass, noise = (
        cell_mass(chunk, block, eta, jnp.zeros(())),
        jax.tree.map(lambda x: x.astype(eta.dtype), noise),
    )

    def averaged(cells: Array) -> Array:
        return jnp.sum(shares[:, None, None] * cells, axis=0)

    slope, information = averaged(slope), mass * averaged(family.information(nodes))
    discount = 1.0 if noise is None else 1 / overdispersion.factor(noise, information)
    bend = discount * mass * averaged(family.cell_curvature(nodes))

    def for_rows() -> tuple[Expected, Any, Any]:
        if family.width > 1:
            curvature = family.row_information(nodes[0], discount * mass, columns)
        else:
            curvature = weighted_grams(bend, columns)
        spread = jnp.tensordot(bend, column_covariance[:, :k], 1)
        found = Expected((discount * slope) @ columns, curvature, spread)
        if noise is None:
            return found, None, None
        totals = jnp.stack([weight @ information, weight @ (discount * information)], axis=1)
        return found, overdispersion.sums(chunk, slope, information, variances, noise), totals

    def for_columns() -> Expected:
        return Expected(
            (discount * slope).T @ (weight[:, None] * rows),
            weighted_grams(bend.T, rows * jnp.sqrt(weight)[:, None]),
            jnp.tensordot(bend.T, weight[:, None, None] * row_covariance[:, :k], 1),
        )

    def blank(lines: int, own: Array, other: Array) -> Expected:
        shapes = own.shape[1:], own.shape[1:] * 2, (k, other.shape[1])
        return Expected(*(jnp.zeros((lines, *shape), eta.dtype) for shape in shapes))

    n, m = eta.shape
    unused = (None, None) if noise is None else (jnp.zeros(5), jnp.zeros((m, 2), eta.dtype))
    by_row, sums, totals, by_column = jax.lax.cond(
        side == 0,
        lambda: (*for_rows(), blank(m, rows, columns)),
        lambda: (blank(n, columns, rows), *unused, for_columns()),
    )
    return (by_row, sums), (by_column, totals)


def _with_spread(found: Expected, own: Array) -> Expected:
    slope = found.slope.astype(float)
    pull = jnp.einsum("ikm,im->ik", found.spread, own)
    return found._replace(slope=slope.at[:, : pull.shape[1]].add(pull))
