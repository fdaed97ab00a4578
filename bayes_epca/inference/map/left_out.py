"""Approximate leave-one-cell-out losses of a mode, from each cell's leverage."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, compiled
from bayes_epca.core import Dispersions, Pair, Parameters, Problem
from bayes_epca.core.objective import data_loss
from bayes_epca.core.passes import row_pass
from bayes_epca.families.special import slopes
from bayes_epca.inference.evaluate import leverage_overlap, predictor_variances

#: A gain is clear when it is this many times its standard error.
STANDARD_ERRORS = 1


@compiled
def left_out_losses(
    problem: Problem, params: Parameters, covariances: Any, judge: Dispersions
) -> Array:
    """Each row's loss, with every cell predicted from a fit that leaves it out.

    That fit is approximated by one Newton step. The loss is taken at the dispersions `judge`, so
    that two fits can be compared by their means alone.
    """
    left, right = params.sides(problem.terms)

    def visit(chunk: Problem, rows: Pair) -> tuple[Array, Any]:
        losses = 0.0
        for (block, eta), unconstrained in zip(
            chunk.predictors(rows[0], right), judge, strict=True
        ):
            information = block.weigh(block.family.weight * block.family.information(eta))
            variances = predictor_variances(chunk, block, rows[0], right, (rows[1], covariances[1]))
            by_row, by_column = (x / jnp.maximum(1 - information * x, 1e-4) for x in variances)
            both = leverage_overlap(block, eta) * information * by_row * by_column
            eta += (by_row + by_column + both) * slopes(functools.partial(data_loss, block), eta)
            losses += data_loss(block, eta, unconstrained).sum(axis=1).astype(float)
        return losses, ()

    return row_pass(visit, problem, (left, covariances[0]))[0]


def clearly_lower(losses: np.ndarray, others: np.ndarray, weight: np.ndarray) -> bool:
    """Whether the total of the rows' losses is below that of `others`, by more than chance.

    One row of huge counts can hold most of a gain, and so most of its standard error. The signed
    square roots of the gains are therefore tested too.
    """
    gains = np.where(weight > 0, others - losses, 0)
    both = np.stack([gains, np.sign(gains) * np.sqrt(np.abs(gains))], axis=1)
    totals = weight @ both
    errors = np.sqrt(weight @ (both - totals / weight.sum()) ** 2)
    return bool(totals[0] > 0 and np.any(totals > STANDARD_ERRORS * errors))
