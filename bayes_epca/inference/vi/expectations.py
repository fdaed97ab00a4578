"""The objective's gradients and curvatures, averaged over the variational approximation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayes_epca._jax import Array, compiled
from bayes_epca.core import Block, Pair, Parameters, Problem
from bayes_epca.core.objective import cell_mass, data_loss, prior_loss
from bayes_epca.core.passes import row_pass
from bayes_epca.families.special import slopes
from bayes_epca.inference.vi import quasi_likelihood
from bayes_epca.linalg import outer_products, quadratic_forms, weighted_grams


class GroupSums(NamedTuple):
    """For each column, the sums by level that Newton's step for the groups' effects needs."""

    slope: Array  # (d, L)
    cross: Array  # (d, L, m) the curvature between a level's effect and the column's parameters
    pairs: Array  # (d, P) the curvature between two levels, for each of `Groups.ends`


class Expected(NamedTuple):
    """For each row, or for each column, with m parameters. Row weights are not included."""

    slope: Array  # (n or d, m)
    curvature: Array  # (n or d, m, m), at the means of the other side's parameters
    #: (n or d, k, m′): the curvature times the other side's covariance. Large loadings on uncertain
    #: scores add variance to η, so this term shrinks the loadings, and likewise the scores.
    spread: Array
    groups: GroupSums | None = None  # for the columns


class Excess(NamedTuple):
    sums: Array  # see `quasi_likelihood.sums`
    information: Array  # (d, 2): each column's total, before and after it is discounted


@compiled
def expected(
    problem: Problem, mean: Parameters, covariances: Pair, noise: Array, side: Array
) -> tuple[Expected, Expected, Excess | None]:
    """One pass, for the rows or for the columns as `side` says. The other's results are zero.

    `noise` is the quasi-likelihood's (φ, α), or None. The `Excess` comes with the pass for the
    rows.
    """
    left, right = mean.sides(problem.terms)
    known, k = mean.designs(problem.terms)[0], mean.rank
    moments = outer_products(known).at[:, :k, :k].add(covariances[1][:, :k, :k])

    def visit(chunk: Problem, per_row: Pair) -> tuple[Any, Any]:
        rows, found = per_row[0], []
        design = jnp.concatenate([rows[:, :k], rows[:, known.shape[1] :]], axis=1)
        for block, eta in chunk.predictors(rows, right):
            columns = (chunk.block_part(block, x) for x in (known, covariances[1], moments))
            arrays = (x.astype(eta.dtype) for x in (design, per_row[1], *columns))
            found.append(_in_block(chunk, block, eta, noise, side, *arrays))
        by_row, sums = jax.tree.map(lambda *parts: sum(parts), *(x[0] for x in found))
        by_column, totals = jax.tree.map(
            lambda *x: chunk.join_blocks(list(x)), *(x[1] for x in found)
        )
        return by_row, (by_column, None if noise is None else Excess(sums, totals))

    rows, (columns, excess) = row_pass(visit, problem, (left, covariances[0]))
    return _with_spread(rows, mean.designs(problem.terms)[1]), _with_spread(columns, known), excess


def _in_block(
    chunk: Problem, block: Block, eta: Array, noise: Array, side: Array, *arrays: Array
) -> tuple[Any, Any]:
    """One block's part of the rows' results and Pearson sums, and of the columns' results."""
    rows, row_covariance, columns, column_covariance, moments = arrays
    family, k, weight = block.family, chunk.n_components, chunk.row_weight.astype(eta.dtype)
    variances = (
        quadratic_forms(row_covariance, moments),
        chunk.with_group_effects(
            block, quadratic_forms(outer_products(rows), column_covariance), variances=True
        ),
    )
    nodes, shares = family.nodes(eta, jnp.maximum(variances[0] + variances[1], 0))
    slope = slopes(lambda at: data_loss(block, at) + prior_loss(chunk, block, at), nodes)
    mass = cell_mass(chunk, block, eta, jnp.zeros(()))
    noise = None if noise is None else noise.astype(eta.dtype)

    def averaged(cells: Array) -> Array:
        return jnp.sum(shares[:, None, None] * cells, axis=0)

    slope, information = averaged(slope), mass * averaged(family.information(nodes))
    discount = 1.0 if noise is None else 1 / quasi_likelihood.factor(noise, information)
    weights = discount * mass * averaged(family.cell_curvature(nodes))

    def for_rows() -> tuple[Expected, Any, Any]:
        if family.width > 1:
            curvature = family.row_information(nodes[0], discount * mass, columns)
        else:
            curvature = weighted_grams(weights, columns)
        spread = jnp.tensordot(weights, column_covariance[:, :k], 1)
        found = Expected((discount * slope) @ columns, curvature, spread)
        if noise is None:
            return found, None, None
        totals = jnp.stack([weight @ information, weight @ (discount * information)], axis=1)
        return found, quasi_likelihood.sums(chunk, slope, information, variances, noise), totals

    def for_columns() -> Expected:
        return Expected(
            (discount * slope).T @ (weight[:, None] * rows),
            weighted_grams(weights.T, rows * jnp.sqrt(weight)[:, None]),
            jnp.tensordot(weights.T, weight[:, None, None] * row_covariance[:, :k], 1),
            by_level(),
        )

    def by_level() -> GroupSums | None:
        if (groups := chunk.terms.groups) is None or groups.pairs is None:
            return None
        curvature = weight[:, None] * weights
        cross = groups.reduce((curvature[:, :, None] * rows[:, None]).reshape(len(rows), -1))
        return GroupSums(
            groups.reduce(weight[:, None] * discount * slope).T,
            cross.reshape(len(cross), curvature.shape[1], -1).swapaxes(0, 1),
            groups.pairs.reduce(curvature).T,
        )

    def blank(count: int, own: Array, other: Array) -> Expected:
        shapes = own.shape[1:], own.shape[1:] * 2, (k, other.shape[1])
        slope, curvature, spread = (jnp.zeros((count, *shape), eta.dtype) for shape in shapes)
        return Expected(slope, curvature, spread)

    n, m = eta.shape
    unused = (None, None) if noise is None else (jnp.zeros(5), jnp.zeros((m, 2), eta.dtype))
    no_levels = jax.tree.map(jnp.zeros_like, by_level())
    by_row, sums, totals, by_column = jax.lax.cond(
        side == 0,
        lambda: (*for_rows(), blank(m, rows, columns)._replace(groups=no_levels)),
        lambda: (blank(n, columns, rows), *unused, for_columns()),
    )
    return (by_row, sums), (by_column, totals)


def _with_spread(found: Expected, own: Array) -> Expected:
    slope = found.slope.astype(float)
    pull = jnp.einsum("ikm,im->ik", found.spread, own)
    return found._replace(slope=slope.at[:, : pull.shape[1]].add(pull))
