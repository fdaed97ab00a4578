"""The objective's value and curvature at a point, and the uncertainty of η that they imply."""

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, compiled
from bayes_epca.core import Block, Pair, Parameters, Problem, objective
from bayes_epca.linalg import damped_inverse, outer_products, quadratic_forms

information_blocks = compiled(objective.curvature)
sums = compiled(objective.sums)


def penalty(problem: Problem, params: Parameters) -> float:
    priors, terms, weight = jax.device_get((problem.priors, problem.terms, problem.row_weight))
    return float(priors.penalty(terms, weight, params))


def penalised(device: Problem, params: Parameters) -> float:
    """The objective plus the penalty of the plug-in priors."""
    return float(sums(device, params).sum()) + penalty(device, params)


def posterior_precisions(device: Problem, params: Parameters, damping: float = 0.0) -> Pair:
    """Each row's and each column's Fisher information, plus the precision of any plug-in prior."""
    rows, columns = information_blocks(device, params, np.array(damping))
    if (priors := device.priors.plug_in) is None:
        return rows, columns
    of_rows, of_columns = (np.asarray(prior.precision, rows.dtype) for prior in priors)
    return rows + of_rows, columns + of_columns


def laplace_covariances(device: Problem, params: Parameters) -> Pair:
    rows, columns = posterior_precisions(device, params)
    return damped_inverse(rows), damped_inverse(columns)


def predictor_variances(
    chunk: Problem, block: Block, left: Array, right: Array, covariances: Pair
) -> Pair:
    """The variance of each cell's η that comes from its row's parameters, and from its column's."""
    k, size, dtype = chunk.n_components, covariances[0].shape[-1], block.x.dtype
    columns = outer_products(chunk.block_part(block, right)[:, :size]).astype(dtype)
    rows = outer_products(jnp.concatenate([left[:, :k], left[:, size:]], 1)).astype(dtype)
    by_column = quadratic_forms(rows, chunk.block_part(block, covariances[1]).astype(dtype))
    return (
        quadratic_forms(covariances[0].astype(dtype), columns),
        chunk.with_group_effects(block, by_column, variances=True),
    )


def leverage_overlap(block: Block, eta: Array) -> Array:
    """For each row, how much of the product of a cell's two leverages has been counted twice.

    A move of all rows along the components is also a move of all columns. In a complete table the
    share is 1, so that 1 − leverage is the product of the row's and the column's 1 − leverage.
    """
    return (block.weigh(jnp.ones_like(eta)) > 0).mean(axis=1, keepdims=True, dtype=eta.dtype)
