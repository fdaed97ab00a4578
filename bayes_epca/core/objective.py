"""The EPCA objective, Σ w · B(x ‖ g(θ)) + ε Σ B(μ0 ‖ g(θ)), which every method of fitting uses."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from bayes_epca._jax import Array
from bayes_epca.core import poisson_kernel
from bayes_epca.core.blocks import Block
from bayes_epca.core.passes import row_pass, total
from bayes_epca.core.problem import Dispersions, Problem
from bayes_epca.families import Likelihood
from bayes_epca.families.special import slopes
from bayes_epca.linalg import weighted_grams
from bayes_epca.terms import Pair, Parameters


def family_at(block: Block, unconstrained: Array) -> Likelihood:
    if unconstrained is None:
        return block.family
    family = block.family_at(unconstrained)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, block.x.dtype), family)


def data_loss(block: Block, eta: Array, unconstrained: Array = None) -> Array:
    """Each cell's negative log likelihood, less constants and any `counted_values_loss`."""
    family = family_at(block, unconstrained)
    loss = family.weight * family.loss(eta, family.statistic(block.x))
    constant_base = unconstrained is None or block.value_counts
    return block.weigh(loss if constant_base else loss - family.log_base(block.x))


def counted_values_loss(problem: Problem, dispersions: Dispersions) -> Array:
    """The terms in x and the dispersion alone, computed once for each distinct value of x."""
    return -sum(
        jnp.sum(block.value_counts[1] * block.family_at(u).log_base(block.value_counts[0]))
        for block, u in zip(problem.blocks, dispersions, strict=True)
        if block.value_counts and u is not None
    )


def prior_loss(problem: Problem, block: Block, eta: Array) -> Array:
    """The negative log of each cell's conjugate prior. Its dispersion is not sampled."""
    family = block.family
    strength = problem.epsilon.astype(eta.dtype) * family.weight
    return strength * family.prior_loss(eta, problem.mu0(block))


def row_losses(
    problem: Problem, left: Array, right: Array, dispersions: Dispersions | None = None
) -> Array:
    """Each row's share of the objective, before its row weight."""
    losses = 0.0
    for index, (block, eta) in enumerate(problem.predictors(left, right)):
        cells = data_loss(block, eta, dispersions and dispersions[index])
        cells += prior_loss(problem, block, eta)
        cells += problem.priors.ceiling_loss(index, eta, block.offset)
        losses += cells.sum(axis=1).astype(float)
    return losses


def row_newton(problem: Problem, own: Array, right: Array) -> tuple[Array, Array, Array]:
    """Each row's loss, gradient and Fisher information in its `own` scores and coefficients."""

    def left(own: Array) -> Array:
        return jnp.concatenate([own, problem.row_design], axis=1)

    value, backward = jax.vjp(lambda own: row_losses(problem, left(own), right), own)
    information = 0.0
    for block, eta in problem.predictors(left(own), right):
        design = problem.block_part(block, right)[:, : own.shape[1]]
        mass = cell_mass(problem, block, eta, jnp.array(0.0))
        information += block.family.row_information(eta, mass, design)
    return value, backward(jnp.ones_like(value))[0], information


def objective(
    problem: Problem,
    params: Parameters,
    dispersions: Dispersions | None = None,
    group_coef: Array = None,
) -> Array:
    """The objective up to a constant. Its value and gradient take one pass over the table.

    Dispersions and groups' effects that are not given stay at the problem's values.
    """
    cells = _fused(problem, *params.sides(problem.terms), (dispersions, group_coef))
    return cells + counted_values_loss(problem, dispersions) if dispersions else cells


def _chunk_loss(left: Array, right: Array, others: Pair, chunk: Problem) -> Array:
    dispersions, group_coef = others
    return row_losses(chunk.at_groups(group_coef), left, right, dispersions) @ chunk.row_weight


@jax.custom_jvp
def _fused(problem: Problem, left: Array, right: Array, others: Pair) -> Array:
    if poisson_kernel.applies(problem) and others[1] is None:
        return poisson_kernel.value_and_slopes(problem, left, right)[0]
    return row_pass(
        lambda chunk, rows: ((), _chunk_loss(rows, right, others, chunk)), problem, left
    )[1]


def _fused_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    problem, left, right, others = primals
    if not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents[0])):
        raise TypeError("The fused objective has no derivative with respect to its data.")

    def visit(chunk: Problem, rows: Array) -> tuple[Array, Any]:
        value, slopes = jax.value_and_grad(_chunk_loss, (0, 1, 2))(rows, right, others, chunk)
        return slopes[0], (value, slopes[1:])

    if poisson_kernel.applies(problem) and others[1] is None:
        value, left_slope, *other_slopes = poisson_kernel.value_and_slopes(problem, left, right)
    else:
        left_slope, (value, other_slopes) = row_pass(visit, problem, left)
    pairs = zip(*map(jax.tree.leaves, ((left_slope, other_slopes), tangents[1:])), strict=True)
    changes = [jnp.sum(slope * dot) for slope, dot in pairs if not isinstance(dot, SymbolicZero)]
    return value, sum(changes, jnp.zeros_like(value))


_fused.defjvp(_fused_jvp, symbolic_zeros=True)


def sums(problem: Problem, params: Parameters | None) -> Array:
    """Half the deviance and the ε term, at `params` or else under the null model.

    Both need the loss of a perfect fit, which some families must solve for. So `objective` is a
    cheaper way to compare two fits.
    """
    left, right = (params or problem.null_model).sides(problem.terms)

    def visit(chunk: Problem, rows: Array) -> tuple[Any, Array]:
        both = jnp.zeros(2)
        for block, eta in chunk.predictors(rows, right):
            family, mu0 = block.family, chunk.mu0(block)
            if params is None and block.anchor is not None:
                eta = eta + block.anchor
            data = block.weigh(family.deviance(block.x, eta)) / 2
            best = chunk.null_predictor(block) if block.mu0 is None else family.predictor(mu0)
            prior = prior_loss(chunk, block, eta) - prior_loss(chunk, block, best)
            # If XLA fuses these into the sums, it is slower and keeps each chunk's temporaries.
            data, prior = jax.lax.optimization_barrier((data, prior))
            both += jnp.stack([total(chunk, data), total(chunk, prior)])
        return (), both

    return row_pass(visit, problem, left)[1]


def cell_mass(problem: Problem, block: Block, eta: Array, damping: Array) -> Array:
    """How many observations, real and imaginary, each cell holds.

    Where the likelihood is nearly flat, Newton's step is far too long. `damping` adds mass there in
    proportion to the gradient, so that a step changes the log information by 1 / damping at most.
    """
    family, epsilon = block.family, problem.epsilon.astype(eta.dtype)
    mass = (block.weigh(jnp.ones_like(eta)) + epsilon) * family.weight
    if family.quadratic:
        return mass
    slope = slopes(lambda at: data_loss(block, at) + prior_loss(problem, block, at), eta)
    information = family.information(eta) + jnp.finfo(eta.dtype).tiny ** 0.5
    rate = family.information_change(eta) / information
    return mass + damping.astype(eta.dtype) * jnp.abs(slope) * rate / information


def curvature(problem: Problem, params: Parameters, damping: Array) -> tuple[Array, Array]:
    """The diagonal blocks of the objective's Fisher information.

    A row's block is for its scores and `row_coef`, before its weight. A column's block is for its
    loadings and `column_coef`.
    """
    left, right = params.sides(problem.terms)
    k, q = params.rank, params.row_coef.shape[1]

    def visit(chunk: Problem, rows: Array) -> tuple[Array, Array]:
        design = jnp.concatenate([rows[:, :k], rows[:, k + q :]], axis=1)
        design *= jnp.sqrt(chunk.row_weight)[:, None]
        by_row, by_column = 0.0, []
        for block, eta in chunk.predictors(rows, right):
            mass = cell_mass(chunk, block, eta, damping)
            own = chunk.block_part(block, right)[:, : k + q].astype(eta.dtype)
            by_row += block.family.row_information(eta, mass, own)
            information = mass * block.family.information(eta)
            by_column.append(weighted_grams(information.T, design.astype(eta.dtype)))
        return by_row, chunk.join_blocks(by_column)

    return row_pass(visit, problem, left)
