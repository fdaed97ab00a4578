"""Each row's own regression on the columns' parameters, by Fisher scoring."""

import operator
from collections.abc import Callable, Iterator

import numpy as np

from bayes_epca import chunks
from bayes_epca._jax import Array, compiled
from bayes_epca.core import Pair, Parameters, Problem
from bayes_epca.core.objective import row_newton
from bayes_epca.groups import Groups
from bayes_epca.inference.device import on_device
from bayes_epca.inference.state import Smoothing
from bayes_epca.linalg import damped_inverse
from bayes_epca.priors.groups import GroupPrior
from bayes_epca.priors.normal import Normal

#: A row is solved when Newton's decrement is less than this share of its loss.
TOLERANCE = 1e-18

#: From the (n, m) parameters of n rows to their losses, gradients and Fisher information.
RowObjective = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

_row_newton = compiled(row_newton)


def fisher_scoring(
    objective: RowObjective,
    start: np.ndarray,
    prior: Normal | None,
    tolerance: float,
    steps: int = 300,
) -> Pair:
    """Each row's solution and information. Each row has a line search of its own."""

    def evaluate(at: np.ndarray) -> list[np.ndarray]:
        value, gradient, information = objective(at)
        if prior is None:
            return [at, value, gradient, information]
        value, gradient = value + prior.penalty(at), gradient + prior.slope(at)
        return [at, value, gradient, information + prior.precision]

    best, length = evaluate(start), np.ones(len(start))
    for _ in range(steps):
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
        best = [np.where(keep, new.T, old.T).T for new, old in zip(trial, best, strict=True)]
        length = np.where(keep, np.minimum(4 * length, 1), np.where(active, length / 4, length))
    return best[0], best[3]


def batches(problem: Problem) -> Iterator[tuple[slice, np.ndarray, Problem]]:
    """Runs of rows, each with its row numbers padded to the batch's size, and the batch itself.

    Batches have two sizes and always have cell weights, so that new rows compile nothing new.
    """
    (n, d), groups = problem.shape, problem.priors.groups
    problem = problem.replace(terms=problem.terms.replace(scores=None, tree=None), copies=None)
    problem = problem.with_priors(plug_in=None, groups=None, scores=None)
    size = 16 if n <= 64 else int(np.clip(chunks.CHUNK_CELLS // 4 // d, 16, 1024))
    for rows in chunks.runs(n, size):
        batch = problem.take_rows(index := np.resize(np.arange(rows.start, rows.stop), size))
        blocks = tuple(b.replace(weight=b.weigh(np.ones_like(b.x))) for b in batch.blocks)
        bare = batch.replace(blocks=blocks, terms=batch.terms.replace(groups=None))
        yield rows, index, in_groups(on_device(bare, np.float64), batch, groups and groups.coef)


def in_groups(batch: Problem, part: Problem, coef: Array) -> Problem:
    """Give a batch the effects of its rows' groups. Each row is a level, so all have one shape."""
    if coef is None or part.terms.groups is None:
        return batch
    effects = part.terms.groups.expand(coef.astype(float))
    groups = Groups.of([np.arange(len(effects))], [np.ones(len(effects))])
    return batch.replace(terms=batch.terms.replace(groups=groups)).with_priors(
        groups=GroupPrior(effects)
    )


def row_objective(batch: Problem, right: np.ndarray) -> RowObjective:
    return lambda own: _row_newton(batch, own, right)


def solve_rows(
    problem: Problem, fitted: Parameters, start: np.ndarray, prior: Normal | None
) -> Pair:
    """The mode of each row's parameters, and their information."""
    own, information = start.copy(), np.zeros((*start.shape, start.shape[1]))
    right = fitted.right(problem.terms)
    for rows, index, batch in batches(problem) if own.size else ():
        part = prior and prior.map_rows(operator.itemgetter(index))
        found = fisher_scoring(row_objective(batch, right), own[index], part, TOLERANCE)
        own[rows], information[rows] = (x[: rows.stop - rows.start] for x in found)
    return own, information


def first_rows(problem: Problem, centre: np.ndarray) -> np.ndarray:
    """A start for each row: the scores `centre`, and its effects in the null model."""
    return np.hstack([np.tile(centre, (problem.shape[0], 1)), problem.null_model.row_coef])


def plug_in_prior(problem: Problem) -> Normal | None:
    priors = problem.priors.plug_in
    return priors and priors[0].in_basis(problem.terms.columns.basis)


def project_rows(problem: Problem, fitted: Parameters, centre: np.ndarray) -> Parameters:
    """The fit with the mode of each of the problem's rows, found from the scores `centre`."""
    start = first_rows(problem, centre)
    return fitted.with_rows(solve_rows(problem, fitted, start, plug_in_prior(problem))[0])


def with_null_row_effects(problem: Problem, smoothing: Smoothing) -> Problem:
    """Fit new rows' effects under the null model, as `fit_null_model` did for the training rows."""
    null = problem.null_model
    if not null.row_coef.size or any(block.anchor is not None for block in problem.blocks):
        return problem
    smoothed = smoothing.applied(problem).at_dispersions(smoothing.dispersions).with_vague_priors()
    if not problem.priors.learned:
        smoothed = smoothed.with_priors(plug_in=None)
    placed = project_rows(
        smoothed.with_priors(groups=None), problem.padded(null), np.zeros(problem.n_components)
    )
    return problem.with_priors(null_model=null.replace(row_coef=placed.row_coef))
