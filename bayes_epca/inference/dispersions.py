"""One Newton step on the estimated dispersions, with Θ held fixed.

A fitted Θ follows its own noise, so the plain likelihood would make the dispersions too small, and
let one column's collapse. The Cox-Reid adjustment, ½ Σ leverage · log information, corrects that.
For a Gaussian scale it divides the squared error by the residual degrees of freedom.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, compiled
from bayes_epca.core.data import Block
from bayes_epca.core.objective import Free, cell_mass, data_loss, family_at, tallied_loss
from bayes_epca.core.problem import Problem
from bayes_epca.core.sweep import sweep, total
from bayes_epca.core.terms import Factors
from bayes_epca.families.dispersion import Thresholds
from bayes_epca.inference import mode
from bayes_epca.inference.leverage import overlap, variances
from bayes_epca.inference.mode import damped_inverse

DIFFERENCE = 0.01
LONGEST_STEP = 1.0


@compiled
def _gradient(
    problem: Problem, factors: Factors, covariances: Any, free: Free, given: Array
) -> Free:
    left, right = factors.sides(problem.terms)

    def adjusted(free: Free, chunk: Problem, rows: Array, by_row: Array) -> Array:
        value = 0.0
        for (block, eta), u in zip(chunk.predictors(rows, right), free, strict=True):
            if u is None:
                continue
            mass = cell_mass(chunk, block, eta, jnp.array(0.0))
            in_row, in_column = (
                mass * block.family.information(eta) * variance
                for variance in variances(chunk, block, rows, right, (by_row, covariances[1]))
            )
            both = overlap(block, eta) * jnp.minimum(in_row, 1) * jnp.minimum(in_column, 1)
            leverage = jnp.minimum(
                in_row + in_column - both, jnp.where(given, np.inf, 1).astype(eta.dtype)
            )
            leverage *= block.weigh(block.family.weight) / jnp.where(mass > 0, mass, 1)

            steady, eta = block.family.at_same_mean(eta)
            block = block.replace(family=steady)
            family = family_at(block, u)
            information = family.weight * family.information(eta) + 1e-30
            now = steady.weight * steady.information(eta) + 1e-30
            # Both have the same slope. Given variances stay as they are, and leverages need not.
            adjustment = leverage * jnp.where(given, information / now, jnp.log(information)) / 2
            value += total(chunk, data_loss(block, eta, u) + adjustment)
        return value

    def visit(chunk: Problem, rows: tuple[Array, Array]) -> tuple[Any, Free]:
        return (), jax.grad(adjusted)(free, chunk, *rows)

    def once(free: Free) -> Array:
        pairs = zip(problem.blocks, free, strict=True)
        priors = [block.dispersion.log_prior(u) for block, u in pairs if block.dispersion]
        return tallied_loss(problem, free) - sum(priors)

    slopes = sweep(visit, problem, (left, covariances[0]))[1]
    return jax.tree.map(jnp.add, slopes, jax.grad(once)(free))


@compiled
def _level_information(problem: Problem, factors: Factors) -> tuple[Any, ...]:
    """For each block with thresholds, the (m, levels, levels) information about them."""
    left, right = factors.sides(problem.terms)

    def visit(chunk: Problem, rows: Array) -> tuple[Any, Any]:
        weight = chunk.row_weight[:, None]
        return (), tuple(
            block.family.level_information(eta, block.weigh(weight).astype(eta.dtype))  # type: ignore[attr-defined]
            if isinstance(block.dispersion, Thresholds)
            else None
            for block, eta in chunk.predictors(rows, right)
        )

    return sweep(visit, problem, left)[1]


def is_held(problem: Problem, block: Block) -> bool:
    """Whether a mode keeps the dispersion that was learned with its priors.

    For a Gaussian scale that one is exact. A mode's own would drift, in a mixed table, as the
    scores turned to whichever columns they could fit perfectly.
    """
    return block.dispersion is None or (problem.priors.learned and block.family.quadratic)


def newton_step(
    device: Problem, factors: Factors, covariances: Any = None
) -> tuple[Free, float, Free]:
    """The change to each block's unconstrained dispersion, the gain, and (m, w, w) precisions.

    `covariances` are the rows' and columns' in a variational fit. A mode's come from its curvature.
    """
    given = np.array(covariances is not None)
    covariances = covariances or tuple(map(damped_inverse, mode.precisions(device, factors)))
    free = jax.tree.map(np.asarray, device.free)
    slopes = _gradient(device, factors, covariances, free, given)

    # Columns interact only through the hyperprior, so one difference serves them all. Thresholds
    # would need one for each level, and use their information instead.
    kinds = {isinstance(b.dispersion, Thresholds) for b in device.blocks if b.dispersion}
    levels = _level_information(device, factors) if True in kinds else ()
    if False in kinds:
        moved = jax.tree.map(lambda u: u + DIFFERENCE, free)
        nudged = _gradient(device, factors, covariances, moved, given)
    steps: list[Array] = []
    precisions: list[Array] = []
    gain = 0.0
    for index, (block, slope) in enumerate(zip(device.blocks, slopes, strict=True)):
        if block.dispersion is None:
            steps.append(None)
            precisions.append(None)
            continue
        if isinstance(block.dispersion, Thresholds):
            hessian = block.dispersion.curvature(levels[index])
        else:
            hessian = (nudged[index] - slope)[..., None] / DIFFERENCE
        values, vectors = np.linalg.eigh((hessian + hessian.mT) / 2)
        values = np.abs(values) + block.dispersion.pooling() + 1e-3
        precisions.append(vectors * values[:, None] @ vectors.mT)
        step = -np.einsum("mij,mj,mkj,mk->mi", vectors, 1 / values, vectors, slope)
        step = block.dispersion.with_common_move(step, values)
        steps.append(step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / LONGEST_STEP, 1))
        steps[-1] *= bool(given or not is_held(device, block))
        gain -= float(np.sum(steps[-1] * slope)) / 2
    return tuple(steps), gain, tuple(precisions)
