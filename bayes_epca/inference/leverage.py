"""How much a mode's η in each cell follows that cell's own value."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, compiled
from bayes_epca.core.data import Block
from bayes_epca.core.objective import Free, data_loss
from bayes_epca.core.problem import Problem
from bayes_epca.core.sweep import sweep
from bayes_epca.core.terms import Factors, Pair
from bayes_epca.families.moments import outer_products, quadratic_forms
from bayes_epca.families.special import slopes

#: A gain is clear when it is this many times its standard error.
STANDARD_ERRORS = 1


def variances(chunk: Problem, block: Block, left: Array, right: Array, covariances: Pair) -> Pair:
    """(n, m) each: the variance of η that comes from its row, and from its column."""
    k, a = chunk.n_components, covariances[0].shape[-1]
    own, partner = chunk.part(block, right)[:, :a], jnp.concatenate([left[:, :k], left[:, a:]], 1)
    by_row, by_column = (
        quadratic_forms(first.astype(block.x.dtype), second.astype(block.x.dtype))
        for first, second in (
            (covariances[0], outer_products(own)),
            (outer_products(partner), chunk.part(block, covariances[1])),
        )
    )
    return by_row, by_column


def overlap(block: Block, eta: Array) -> Array:
    """(n, 1): the share of the product of a cell's two leverages that both have counted.

    Moves of all rows along the components are also moves of all columns. In a complete table,
    1 − leverage is the product of the row's and the column's 1 − leverage.
    """
    return (block.weigh(jnp.ones_like(eta)) > 0).mean(axis=1, keepdims=True, dtype=eta.dtype)


@compiled
def left_out_losses(problem: Problem, factors: Factors, covariances: Any, judge: Free) -> Array:
    """(n,): each row's loss, with every cell predicted by about the fit that leaves it out.

    The loss is under the dispersions `judge`, so that fits can be compared by their means alone.
    """
    left, right = factors.sides(problem.terms)

    def visit(chunk: Problem, rows: Pair) -> tuple[Array, Any]:
        losses = 0.0
        for (block, eta), free in zip(chunk.predictors(rows[0], right), judge, strict=True):
            information = block.weigh(block.family.weight * block.family.information(eta))
            by_row, by_column = (
                x / jnp.maximum(1 - information * x, 1e-4)
                for x in variances(chunk, block, rows[0], right, (rows[1], covariances[1]))
            )
            variance = by_row + by_column + overlap(block, eta) * information * by_row * by_column
            eta += variance * slopes(functools.partial(data_loss, block), eta)
            losses += data_loss(block, eta, free).sum(axis=1).astype(float)
        return losses, ()

    return sweep(visit, problem, (left, covariances[0]))[0]


def clearly_lower(losses: np.ndarray, others: np.ndarray, weight: np.ndarray) -> bool:
    """Whether the rows' total loss is below another, and by more than chance.

    One row of huge counts can hold most of a gain, and so most of its standard error. The gains'
    signed roots are therefore tested too.
    """
    gains = np.where(weight > 0, others - losses, 0)
    both = np.stack([gains, np.sign(gains) * np.sqrt(np.abs(gains))], axis=1)
    totals = weight @ both
    errors = np.sqrt(weight @ (both - totals / weight.sum()) ** 2)
    return bool(totals[0] > 0 and np.any(totals > STANDARD_ERRORS * errors))
