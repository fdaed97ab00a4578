"""Each row's own problem, with the columns' parameters fixed."""

import dataclasses
from typing import Any

import numpy as np

from bayes_epca._jax import compiled
from bayes_epca.core.objective import row_newton
from bayes_epca.core.problem import Problem
from bayes_epca.core.sweep import CHUNK_CELLS
from bayes_epca.core.terms import Factors
from bayes_epca.inference.baseline import Smoothing, with_vague_priors
from bayes_epca.inference.device import on_device
from bayes_epca.inference.mode import damped_inverse
from bayes_epca.priors.normal import Normal

MAX_STEPS = 300
#: A row is solved when Newton's step promises less than this, in nats for each unit of its loss.
TOLERANCE = 1e-18


def batches(problem: Problem) -> list[tuple[np.ndarray, int]]:
    """Row indices in batches of two fixed sizes, so that a new count of rows compiles nothing.

    Each comes with the number of its rows that are not padding.
    """
    n, d = problem.shape
    large = int(np.clip(CHUNK_CELLS // 4 // d, 16, 1024))
    size = 16 if n <= 64 else large
    spans = (np.arange(start, min(start + size, n)) for start in range(0, n, size))
    return [(np.resize(span, size), len(span)) for span in spans]


_newton = compiled(row_newton)


def solve_batch(
    batch: Problem,
    right: np.ndarray,
    own: np.ndarray,
    prior: Normal | None = None,
    tolerance: float = TOLERANCE,
) -> tuple[np.ndarray, np.ndarray]:
    """Fisher scoring with a line search for each row.

    Returns the solutions and their information. A row's path never depends on the other rows.
    """

    def evaluate(at: np.ndarray) -> list[np.ndarray]:
        value, gradient, information = _newton(batch, at, right)
        if prior is None:
            return [at, value, gradient, information]
        return [
            at,
            value + prior.penalty(at),
            gradient + prior.slope(at),
            information + prior.precision,
        ]

    best, length = evaluate(own), np.ones(len(own))
    for _ in range(MAX_STEPS):
        point, value, gradient, information = best
        step = -np.einsum("irs,is->ir", damped_inverse(information, 1e-12), gradient)
        slope = np.sum(step * gradient, axis=1)
        active = (-slope > tolerance * np.maximum(np.abs(value), 1)) & (length > 1e-40)
        if not active.any():
            break
        trial = evaluate(point + (active * length)[:, None] * step)
        # Near the solution rounding hides the decrease, but the slope still shrinks.
        hidden = trial[1] <= value + 1e-13 * np.abs(value)
        with np.errstate(over="ignore", invalid="ignore"):
            flatter = np.sum(step * trial[2], axis=1) < -0.5 * slope
        keep = active & ((trial[1] < value + 0.2 * length * slope) | (hidden & flatter))
        best = [
            np.where(_by_row(keep, new), new, old) for new, old in zip(trial, best, strict=True)
        ]
        length = np.where(keep, np.minimum(4 * length, 1), np.where(active, length / 4, length))
    return best[0], best[3]


def _by_row(mask: np.ndarray, like: np.ndarray) -> np.ndarray:
    return mask.reshape(-1, *[1] * (like.ndim - 1))


def take_batch(problem: Problem, rows: np.ndarray) -> Problem:
    """A batch on the device, with the same structure whether or not it has missing cells."""
    batch = problem.with_priors(held=None).replace(copies=None).map_rows(lambda array: array[rows])
    blocks: Any = (
        block.replace(weight=block.weigh(np.ones_like(block.x))) for block in batch.blocks
    )
    return on_device(batch.replace(blocks=tuple(blocks)), np.float64)


def project_rows(problem: Problem, fitted: Factors, centre: np.ndarray) -> Factors:
    """The scores and row effects of the problem's rows, starting from the scores `centre`."""
    n, k, q = problem.shape[0], fitted.rank, problem.column_design.shape[1]
    own = np.hstack([np.tile(centre, (n, 1)), problem.baseline.row_coef])
    placed = dataclasses.replace(fitted, scores=own[:, :k], row_coef=own[:, k:])
    right, held = fitted.right(problem.terms), problem.priors.held
    prior = held and held[0].before(problem.terms.columns.basis)
    for rows, count in batches(problem) if k + q else []:
        found = solve_batch(take_batch(problem, rows), right, own[rows], prior)[0]
        own[rows[:count]] = found[:count]
    return placed


def with_row_baseline(problem: Problem, smoothing: Smoothing) -> Problem:
    """Fit new rows' effects under the no-component model, as `fit_baseline` did for the old."""
    base = problem.baseline
    if not base.row_coef.size or any(block.anchor is not None for block in problem.blocks):
        return problem
    smoothed = with_vague_priors(smoothing.applied(problem).at_dispersions(smoothing.free))
    placed = project_rows(smoothed, problem.padded(base), np.zeros(problem.n_components))
    return problem.with_priors(baseline=dataclasses.replace(base, row_coef=placed.row_coef))
