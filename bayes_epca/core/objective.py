"""The EPCA objective:  Σ w · B_F(x ‖ g(θ))  +  ε Σ B_F(μ0 ‖ g(θ))."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from bayes_epca._jax import Array
from bayes_epca.core import exponential
from bayes_epca.core.data import Block
from bayes_epca.core.problem import Problem
from bayes_epca.core.sweep import sweep, total
from bayes_epca.core.terms import Factors
from bayes_epca.families.base import Family
from bayes_epca.families.moments import weighted_grams
from bayes_epca.families.special import slopes

#: For each block, the unconstrained dispersion, or None to use the block's own family as it is.
Free = tuple[Array, ...]


def family_at(block: Block, free: Array) -> Family:
    if free is None:
        return block.family
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, block.x.dtype), block.family_at(free))


def data_loss(block: Block, eta: Array, free: Array = None) -> Array:
    """(n, m): the negative log likelihood, less constants and the terms in `tallied_loss`."""
    family = family_at(block, free)
    loss = family.weight * family.loss(eta, family.statistic(block.x))
    return block.weigh(loss if free is None or block.tally else loss - family.log_base(block.x))


def tallied_loss(problem: Problem, free: Free) -> Array:
    """The terms in the dispersions and x alone, for the blocks that have few different values."""
    return -sum(
        jnp.sum(block.tally[1] * block.family_at(u).log_base(block.tally[0]))
        for block, u in zip(problem.blocks, free, strict=True)
        if block.tally and u is not None
    )


def prior_loss(problem: Problem, block: Block, eta: Array) -> Array:
    """(n, m): the negative log of the conjugate prior. Its dispersion is held fixed."""
    family = block.family
    strength = problem.epsilon.astype(eta.dtype) * family.weight
    return strength * family.prior_loss(eta, problem.mu0(block))


def row_losses(problem: Problem, left: Array, right: Array, free: Free | None = None) -> Array:
    """(n,): each row's share of the objective, before its row weight."""
    losses = 0.0
    for index, (block, eta) in enumerate(problem.predictors(left, right)):
        cells = data_loss(block, eta, free and free[index]) + prior_loss(problem, block, eta)
        cells += problem.priors.ceiling_loss(index, eta, block.offset)
        losses += cells.sum(axis=1).astype(float)
    return losses


def row_newton(problem: Problem, own: Array, right: Array) -> tuple[Array, Array, Array]:
    """Each row's loss, gradient and information in its own parameters, [scores, row_coef]."""

    def left(own: Array) -> Array:
        return jnp.concatenate([own, problem.row_design], axis=1)

    value, backward = jax.vjp(lambda own: row_losses(problem, left(own), right), own)
    information = sum(
        block.family.row_information(
            eta,
            cell_mass(problem, block, eta, jnp.array(0.0)),
            problem.part(block, right)[:, : own.shape[1]],
        )
        for block, eta in problem.predictors(left(own), right)
    )
    return value, backward(jnp.ones_like(value))[0], information


def objective(problem: Problem, factors: Factors, free: Free | None = None) -> Array:
    """The objective up to a constant. Its value and gradient take one pass over the table."""
    cells = _fused(problem, *factors.sides(problem.terms), free)
    return cells + tallied_loss(problem, free) if free else cells


def _chunk_loss(left: Array, right: Array, free: Free | None, chunk: Problem) -> Array:
    return row_losses(chunk, left, right, free) @ chunk.row_weight


@jax.custom_jvp
def _fused(problem: Problem, left: Array, right: Array, free: Free | None) -> Array:
    if exponential.applies(problem):
        return exponential.value_and_slopes(problem, left, right)[0]
    return sweep(lambda chunk, rows: ((), _chunk_loss(rows, right, free, chunk)), problem, left)[1]


def _fused_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    problem, left, right, free = primals
    if not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents[0])):
        raise TypeError("The fused objective has no derivative with respect to its data.")

    def visit(chunk: Problem, rows: Array) -> tuple[Array, Any]:
        value, slopes = jax.value_and_grad(_chunk_loss, (0, 1, 2))(rows, right, free, chunk)
        return slopes[0], (value, slopes[1:])

    if exponential.applies(problem):
        value, left_slope, *other_slopes = exponential.value_and_slopes(problem, left, right)
    else:
        left_slope, (value, other_slopes) = sweep(visit, problem, left)
    pairs = zip(*map(jax.tree.leaves, ((left_slope, other_slopes), tangents[1:])), strict=True)
    changes = [jnp.sum(slope * dot) for slope, dot in pairs if not isinstance(dot, SymbolicZero)]
    return value, sum(changes, jnp.zeros_like(value))


_fused.defjvp(_fused_jvp, symbolic_zeros=True)


def sums(problem: Problem, factors: Factors | None) -> Array:
    """Half the deviance and the ε term, at `factors` or else under the no-component model.

    They hold F, which some families must solve for. To compare fits, `objective` is cheaper.
    """
    left, right = (factors or problem.baseline).sides(problem.terms)

    def visit(chunk: Problem, rows: Array) -> tuple[Any, Array]:
        both = jnp.zeros(2)
        for block, eta in chunk.predictors(rows, right):
            family, mu0 = block.family, chunk.mu0(block)
            if factors is None and block.anchor is not None:
                eta = eta + block.anchor
            data = block.weigh(family.deviance(block.x, eta)) / 2
            best = chunk.baseline_predictor(block) if block.mu0 is None else family.predictor(mu0)
            prior = prior_loss(chunk, block, eta) - prior_loss(chunk, block, best)
            # Fused into the sums, these are slower, and each chunk's temporaries stay in memory.
            data, prior = jax.lax.optimization_barrier((data, prior))
            both += jnp.stack([total(chunk, data), total(chunk, prior)])
        return (), both

    return sweep(visit, problem, left)[1]


def cell_mass(problem: Problem, block: Block, eta: Array, caution: Array) -> Array:
    """(n, m): how many observations, real and imaginary, each cell holds.

    In a flat tail the information is far below the slope, and Newton's step overshoots without
    bound. `caution` adds mass there: about 1 / caution is then the longest step in log information.
    """
    family, epsilon = block.family, problem.epsilon.astype(eta.dtype)
    mass = (block.weigh(jnp.ones_like(eta)) + epsilon) * family.weight
    if family.quadratic:
        return mass
    slope = slopes(lambda at: data_loss(block, at) + prior_loss(problem, block, at), eta)
    information = family.information(eta) + jnp.finfo(eta.dtype).tiny ** 0.5
    rate = family.information_change(eta) / information
    return mass + caution.astype(eta.dtype) * jnp.abs(slope) * rate / information


def curvature(problem: Problem, factors: Factors, caution: Array) -> tuple[Array, Array]:
    """The diagonal blocks of the objective's Fisher information.

    Rows, (n, k + q, k + q), are for [scores, row_coef], before row weights. Columns,
    (d, k + p, k + p), are for [loadings, column_coef].
    """
    left, right = factors.sides(problem.terms)
    k, q = factors.rank, factors.row_coef.shape[1]

    def visit(chunk: Problem, rows: Array) -> tuple[Array, Array]:
        partner = jnp.concatenate([rows[:, :k], rows[:, k + q :]], axis=1)
        partner *= jnp.sqrt(chunk.row_weight)[:, None]
        by_row, by_column = 0.0, []
        for block, eta in chunk.predictors(rows, right):
            mass = cell_mass(chunk, block, eta, caution)
            own = chunk.part(block, right)[:, : k + q].astype(eta.dtype)
            by_row += block.family.row_information(eta, mass, own)
            information = mass * block.family.information(eta)
            by_column.append(weighted_grams(information.T, partner.astype(eta.dtype)))
        return by_row, chunk.whole(by_column)

    return sweep(visit, problem, left)
