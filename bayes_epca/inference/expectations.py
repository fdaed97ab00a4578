"""The objective's slopes and curvatures, averaged over independent normal laws for the lines."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayes_epca._jax import Array, compiled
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
    problem: Problem, mean: Factors, covariances: Pair, noise: Array
) -> tuple[Expected, Expected, Excess | None]:
    """For the rows and the columns. `noise` is the over-dispersion to allow for, or None."""
    left, right = mean.sides(problem.terms)
    k, a = mean.rank, mean.rank + mean.row_coef.shape[1]
    known = right[:, :a]
    moments = outer_products(known).at[:, :k, :k].add(covariances[1][:, :k, :k])

    def visit(chunk: Problem, per_row: tuple[Array, Array]) -> tuple[Any, Any]:
        rows, row_covariance = per_row
        partner = jnp.concatenate([rows[:, :k], rows[:, a:]], axis=1)
        by_row, by_column, totals, pearson = [], [], [], jnp.zeros(5)
        for block, eta in chunk.predictors(rows, right):
            family, dtype = block.family, eta.dtype
            own, covariance, moment = (
                chunk.part(block, x).astype(dtype) for x in (known, covariances[1], moments)
            )
            other, uncertain, weight = (
                x.astype(dtype) for x in (partner, row_covariance, chunk.row_weight[:, None])
            )
            variances = (
                quadratic_forms(uncertain, moment),
                quadratic_forms(outer_products(other), covariance),
            )
            nodes, shares = family.nodes(eta, jnp.maximum(variances[0] + variances[1], 0))
            slope = slopes(lambda x, b=block: data_loss(b, x) + prior_loss(chunk, b, x), nodes)
            slope, mass = (
                jnp.tensordot(shares, slope, 1),
                cell_mass(chunk, block, eta, jnp.zeros(())),
            )
            if noise is not None:
                information = mass * jnp.tensordot(shares, family.information(nodes), 1)
                pearson += overdispersion.sums(
                    chunk, slope, information, variances, noise.astype(dtype)
                )
                discount = 1 / overdispersion.factor(noise.astype(dtype), information)
                slope, mass = slope * discount, mass * discount
                totals.append(
                    jnp.stack([weight[:, 0] @ x for x in (information, information * discount)], 1)
                )
            bend = mass * jnp.tensordot(shares, family.cell_curvature(nodes), 1)
            if family.width > 1:
                curvature = family.row_information(nodes[0], mass, own)
            else:
                curvature = weighted_grams(bend, own)
            by_row.append(
                Expected(slope @ own, curvature, jnp.tensordot(bend, covariance[:, :k], 1))
            )
            by_column.append(
                Expected(
                    slope.T @ (weight * other),
                    weighted_grams(bend.T, other * jnp.sqrt(weight)),
                    jnp.tensordot(bend.T, weight[..., None] * uncertain[:, :k], 1),
                )
            )
        columns = jax.tree.map(lambda *parts: chunk.whole(list(parts)), *by_column)
        excess = Excess(pearson, chunk.whole(totals)) if totals else None
        return jax.tree.map(lambda *parts: sum(parts), *by_row), (columns, excess)

    rows, (columns, excess) = sweep(visit, problem, (left, covariances[0]))
    return _with_spread(rows, mean.partners(problem.terms)[1]), _with_spread(columns, known), excess


def _with_spread(found: Expected, own: Array) -> Expected:
    slope = found.slope.astype(float)
    pull = jnp.einsum("ikm,im->ik", found.spread, own)
    return found._replace(slope=slope.at[:, : pull.shape[1]].add(pull))
