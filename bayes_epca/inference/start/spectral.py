"""A starting point, from a randomised SVD of the null model's Pearson residuals."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, compiled
from bayes_epca.core import Block, Pair, Parameters, Problem
from bayes_epca.core.passes import row_pass, total
from bayes_epca.families.special import slopes
from bayes_epca.inference.axes import diagonalise
from bayes_epca.inference.evaluate import sums
from bayes_epca.inference.state import FitState

OVERSAMPLING = 8
PASSES = 4


@dataclass(frozen=True)
class Spectrum:
    """The leading directions of the residuals, after the largest residuals have been shrunk."""

    scores: np.ndarray  # (n, k), on the link scale
    loadings: np.ndarray  # (k, d)
    squares: np.ndarray  # (k,) the residuals' sum of squares in each leading direction
    total: float  # and in all


@compiled
def _multiply(problem: Problem, probe: Array, carried: Array) -> tuple[Any, Any]:
    """R · probe and Rᵀ R · probe for the residuals R, with their sum of squares and information."""

    def visit(chunk: Problem, _: None) -> tuple[Any, Any]:
        pairs = [_residuals(chunk, block, carried) for block in chunk.blocks]
        residual, information = (
            chunk.join_blocks(list(side), 1) for side in zip(*pairs, strict=True)
        )
        image = residual @ probe.astype(residual.dtype)
        weight = chunk.row_weight.astype(residual.dtype)
        back = (image * weight[:, None]).T @ residual
        return (image, information.sum(axis=1)), (
            back.T, total(chunk, residual**2), weight @ information
        )  # fmt: skip

    return row_pass(visit, problem, None)


def null_scores(problem: Problem, block: Block, carried: Array) -> Pair:
    """Each cell's score and information under the null model and any groups, before its weight."""
    family, eta = block.family, problem.null_predictor(block)
    if block.anchor is None:
        eta = eta + problem.block_part(block, carried).astype(eta.dtype)
    eta = problem.with_group_effects(block, jnp.broadcast_to(eta, block.x.shape))
    score = -family.weight * slopes(lambda at: family.loss(at, family.statistic(block.x)), eta)
    return score, family.weight * family.information(eta)


def _residuals(problem: Problem, block: Block, carried: Array) -> tuple[Array, Array]:
    score, information = null_scores(problem, block, carried)
    residual = score * jax.lax.rsqrt(information + 1e-30)
    if not block.family.quadratic:
        # One huge count should not take a component for itself.
        residual *= jax.lax.rsqrt(1 + jnp.abs(residual) / 4)
    return residual * jnp.sqrt(block.weigh(1.0)), block.weigh(information)


def spectrum(state: FitState) -> Spectrum:
    problem, d, k = state.problem, state.problem.shape[1], state.problem.n_components
    back = np.random.default_rng(state.seed).standard_normal((d, min(d, k + OVERSAMPLING)))
    for _ in range(PASSES):
        probe = np.linalg.qr(back)[0]
        (image, by_row), (back, energy, by_column) = _multiply(state.device, probe, state.carried)
    values, vectors = np.linalg.eigh(probe.T @ back)
    values, vectors = values[::-1][:k], vectors[:, ::-1][:, :k]

    # A cell's information is about by_row · by_column / their total. Dividing by its root turns
    # residuals into changes of η.
    mass = max(by_column.sum(), 1e-300)
    row_scale = np.sqrt(by_row + 1e-2 * mass / problem.row_weight.sum())
    column_scale = np.sqrt(by_column + 1e-2 * mass / d)
    # Zeros in place of missing cells shrink each direction by the share that is observed.
    row_scale = row_scale * np.sqrt(min(problem.observed_share, 1.0))
    return Spectrum(
        scores=image @ vectors / row_scale[:, None],
        loadings=(probe @ vectors).T * np.sqrt(mass) / column_scale,
        squares=np.maximum(values, 0),
        total=float(energy),
    )


def spectral_start(state: FitState) -> Parameters:
    """The spectrum's components, halved in size until the objective stops improving."""
    problem, found = state.problem, spectrum(state)

    def at(step: float) -> Parameters:
        params = problem.null_model.replace(scores=step * found.scores, loadings=found.loadings)
        if not state.carried.any():
            return params
        scores = np.column_stack([np.ones(problem.shape[0]), params.scores])
        params = params.replace(scores=scores, loadings=np.vstack([state.carried, found.loadings]))
        return diagonalise(params, problem.row_weight).leading(problem.n_components)

    best, least = at(0.0), np.inf
    for candidate in map(at, 0.5 ** np.arange(40)):
        value = float(sums(state.device, candidate).sum())
        if value >= least and np.isfinite(least):
            break
        if value < least:
            best, least = candidate, value
    return best.zeroed_from(state.active)
