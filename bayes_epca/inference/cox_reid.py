"""One Newton step on the estimated dispersions, with Θ held fixed.

A fitted Θ follows its own noise, so the plain likelihood would make the noise look too small, and
would let one column's collapse. The Cox-Reid adjustment, ½ Σ leverage · log information, corrects
that. For a Gaussian scale it divides the squared error by the residual degrees of freedom.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, compiled
from bayes_epca.core import Block, Dispersions, Parameters, Problem
from bayes_epca.core.objective import cell_mass, counted_values_loss, data_loss, family_at
from bayes_epca.core.passes import row_pass, total
from bayes_epca.families.dispersion import Thresholds
from bayes_epca.inference.evaluate import laplace_covariances, leverage_overlap, predictor_variances

#: The finite difference, and the longest step, on the log scale.
DIFFERENCE, LONGEST_STEP = 0.01, 1.0


@compiled
def _gradient(
    problem: Problem,
    params: Parameters,
    covariances: Any,
    dispersions: Dispersions,
    variational: Array,
) -> Dispersions:
    left, right = params.sides(problem.terms)

    def adjusted(dispersions: Dispersions, chunk: Problem, rows: Array, by_row: Array) -> Array:
        value = 0.0
        for (block, eta), u in zip(chunk.predictors(rows, right), dispersions, strict=True):
            if u is None:
                continue
            mass = cell_mass(chunk, block, eta, jnp.array(0.0))
            variances = predictor_variances(chunk, block, rows, right, (by_row, covariances[1]))
            in_row, in_column = (mass * block.family.information(eta) * x for x in variances)
            both = leverage_overlap(block, eta) * jnp.minimum(in_row, 1) * jnp.minimum(in_column, 1)
            most = jnp.where(variational, np.inf, 1).astype(eta.dtype)
            leverage = jnp.minimum(in_row + in_column - both, most)
            leverage *= block.weigh(block.family.weight) / jnp.where(mass > 0, mass, 1)

            steady, eta = block.family.at_same_mean(eta)
            block = block.replace(family=steady)
            family = family_at(block, u)
            information = family.weight * family.information(eta) + 1e-30
            now = steady.weight * steady.information(eta) + 1e-30
            # The two forms have the same gradient. A variational fit holds the variances of η
            # fixed as the dispersion moves, and a mode holds the leverages fixed.
            change = jnp.where(variational, information / now, jnp.log(information))
            value += total(chunk, data_loss(block, eta, u) + leverage * change / 2)
        return value

    def visit(chunk: Problem, rows: tuple[Array, Array]) -> tuple[Any, Dispersions]:
        return (), jax.grad(adjusted)(dispersions, chunk, *rows)

    def once(dispersions: Dispersions) -> Array:
        pairs = zip(problem.blocks, dispersions, strict=True)
        priors = [block.dispersion.log_prior(u) for block, u in pairs if block.dispersion]
        return counted_values_loss(problem, dispersions) - sum(priors)

    slopes = row_pass(visit, problem, (left, covariances[0]))[1]
    return jax.tree.map(jnp.add, slopes, jax.grad(once)(dispersions))


@compiled
def _level_information(problem: Problem, params: Parameters) -> tuple[Any, ...]:
    """For each block with thresholds, the (m, levels, levels) information about them."""
    left, right = params.sides(problem.terms)

    def visit(chunk: Problem, rows: Array) -> tuple[Any, Any]:
        weight = chunk.row_weight[:, None]
        return (), tuple(
            block.family.level_information(eta, block.weigh(weight).astype(eta.dtype))
            if block.dispersion and block.family.ordered
            else None
            for block, eta in chunk.predictors(rows, right)
        )

    return row_pass(visit, problem, left)[1]


def is_held(problem: Problem, block: Block) -> bool:
    """Whether a mode leaves this block's dispersion as it is.

    A Gaussian scale that was learned with the priors is already exact. Estimated again in a mixed
    table, it would drift as the scores turned towards columns that they could fit perfectly.
    """
    return block.dispersion is None or (problem.priors.learned and block.family.quadratic)


def newton_step(
    device: Problem, params: Parameters, covariances: Any = None
) -> tuple[Dispersions, float, Dispersions]:
    """The step for each block's dispersion, the gain in log density, and the steps' precisions.

    `covariances` are those of the rows and columns in a variational fit. A mode has none, and uses
    the Laplace approximation.
    """
    variational = np.array(covariances is not None)
    covariances = covariances or laplace_covariances(device, params)
    dispersions = jax.tree.map(np.asarray, device.dispersions)
    slopes = _gradient(device, params, covariances, dispersions, variational)

    # Columns interact only through the hyperprior, so one finite difference gives all their
    # curvatures. Thresholds would need one for each level, and use their information instead.
    kinds = {b.family.ordered for b in device.blocks if b.dispersion}
    levels = _level_information(device, params) if True in kinds else ()
    if False in kinds:
        moved = jax.tree.map(lambda u: u + DIFFERENCE, dispersions)
        nudged = _gradient(device, params, covariances, moved, variational)
    steps, precisions, gain = list[Array](), list[Array](), 0.0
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
        steps[-1] *= bool(variational or not is_held(device, block))
        gain -= float(np.sum(steps[-1] * slope)) / 2
    return tuple(steps), gain, tuple(precisions)
