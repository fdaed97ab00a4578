"""A variational posterior: independent normals, with a full covariance for each row and column.

In plain factors the measure is −(n − k)/2 · log|AᵀA| − (d − k)/2 · log|V Vᵀ|, and the bound takes
the expected Gram matrices. The expected objective is averaged over a few fixed, mirrored draws.
Rounds alternate two steps. SVI moves the means, with the mode's optimiser. Each precision then
becomes its expected curvature, which is where the bound is stationary.
"""

import copy
import dataclasses
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import scipy.linalg

from bayes_epca._jax import Array
from bayes_epca.core import measure, models
from bayes_epca.core.objective import objective
from bayes_epca.core.problem import Factors, Problem
from bayes_epca.inference import axes, convergence, dispersions, posterior
from bayes_epca.inference.coordinates import Draws
from bayes_epca.inference.device import put
from bayes_epca.inference.fitting import Setup
from bayes_epca.inference.mode import Descent, curvature, damped_inverse

#: The approximation has settled when a round moves Θ by less than this many standard deviations.
SETTLED = 0.02
MOST_ROUNDS, ROUND = 100, 5
#: The share of the way that a precision moves to its target. All the way, rare columns oscillate.
RELAXATION = 0.7
FEWEST_DRAWS, DRAWS = 100, 1000
#: A table below this many cells gets enough fixed draws to match every covariance exactly.
SMALL = 100_000
#: From this many cells, this many variational draws start the sampler.
WORTH_CELLS, START_DRAWS = 40_000, 48

Blocks = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Settling:
    """How far the last round moved a sample of Θ's cells, in their standard deviations."""

    rounds: int
    change: float

    @property
    def passed(self) -> bool:
        return self.change < SETTLED

    def verdict(self) -> str:
        moved = f"the last moved Θ by {self.change:.3f} of its standard deviation"
        if not self.passed:
            return (
                f"The variational fit did not converge in {self.rounds} rounds: {moved}. Try "
                "fewer components, a larger epsilon, or NUTS."
            )
        return (
            f"The variational fit converged in {self.rounds} rounds: {moved}. Only that was "
            "checked, not how close it is to the posterior. Its draws are independent, so R-hat "
            "and effective sample sizes say nothing about it."
        )


def bound_model(problem: Problem, steps: Factors, spreads: Blocks) -> None:
    """The evidence lower bound as a function of the means, less the entropy.

    `steps` are the fixed draws about the means, and `spreads` the sums of the factors' covariances.
    """
    (n, d), k = problem.shape, problem.n_components
    mean = Factors(
        models.flat("scores", (n, k)),
        models.flat("loadings", (k, d)),
        *models.sample_levels(problem),
    )

    def at(step: Factors) -> Array:
        return objective(problem, jax.tree.map(jnp.add, mean, step))

    numpyro.factor("objective", -jax.lax.map(at, steps).mean())
    numpyro.factor("levels", measure.log_level_prior(problem, mean))
    for name, factor, spread in zip("AV", (mean.scores, mean.loadings.T), spreads, strict=True):
        root = jnp.linalg.cholesky(factor.T @ factor + spread)
        numpyro.factor(f"measure_{name}", -(len(factor) - k) * jnp.log(jnp.diag(root)).sum())


class _Means(Descent):
    model = staticmethod(bound_model)
    covariances: Blocks

    def _inverse_blocks(self) -> tuple[np.ndarray, ...]:
        return tuple(np.moveaxis(side, 0, -1) for side in self.covariances)


def _scatter(roots: Blocks, noise: tuple[np.ndarray, np.ndarray], k: int) -> Factors:
    """Steps about the means, for (size, m, m) roots and (draws, size, m) standard noise."""
    rows, columns = (
        np.moveaxis(r @ np.moveaxis(z, 0, -1), -1, 0) for r, z in zip(roots, noise, strict=True)
    )
    return Factors(rows[..., :k], columns[..., :k].mT, columns[..., k:].mT, rows[..., k:])


def _fixed_noise(shape: tuple[int, ...], pairs: int, rng: np.random.Generator) -> np.ndarray:
    """(2 · pairs, size, m) signs. Each line's are mirrored, and orthogonal if pairs ≥ m."""
    size, m = shape[:2]
    pattern = scipy.linalg.hadamard(pairs)[:, np.arange(m) % pairs].astype(np.int8)
    signs = np.array([-1, 1], np.int8)
    half = pattern[:, None] * rng.choice(signs, (size, m)) * rng.choice(signs, (pairs, size, 1))
    return np.concatenate([half, -half])


def _shifted(mean: Factors, steps: Factors) -> Factors:
    return jax.tree.map(np.add, mean, steps)


def _targets(setup: Setup, draws: Factors, grams: Blocks) -> Blocks:
    """The rows' and columns' precisions: the mean curvature over draws, plus the measure's."""
    problem, count, k = setup.problem, len(draws.scores), draws.rank
    sums: list[Any] = [0.0, 0.0]
    for index in range(count):
        for side, found in enumerate(curvature(setup.device, draws[index], np.array(0.0))):
            sums[side] += found / count
    sums[0] *= problem.row_weight[:, None, None]
    for blocks, gram, level in zip(sums, grams, measure.level_precisions(problem), strict=True):
        blocks[:, :k, :k] += (len(blocks) - k) * damped_inverse(gram, 1e-12)
        blocks[:, k:, k:] += level
    return sums[0], sums[1]


def _grams(mean: Factors, spreads: Any) -> Blocks:
    return mean.scores.T @ mean.scores + spreads[0], mean.loadings @ mean.loadings.T + spreads[1]


def _roots(covariances: Blocks) -> Blocks:
    rows, columns = (np.linalg.cholesky(x + 1e-300 * np.eye(x.shape[-1])) for x in covariances)
    return rows, columns


def approximate(
    setup: Setup, mean: Factors, settings: posterior.Settings, progress: posterior.Progress
) -> posterior.Posterior:
    """Fit from the means `mean`, and leave the setup's problem at the final dispersions."""
    rng, k = np.random.default_rng(settings.seed), mean.rank
    precisions = _targets(setup, mean[None], _grams(mean, (0, 0)))
    widest = max(side.shape[-1] for side in precisions)
    pairs = max(4, 1 << (widest - 1).bit_length()) if np.prod(setup.problem.shape) < SMALL else 1
    noise: Any = [_fixed_noise(side.shape, pairs, rng) for side in precisions]
    rounds, change, descent, bends = 0, np.inf, None, setup.problem.free
    before: np.ndarray | None = None
    if saved := setup.keeper.recall("variational"):
        rounds, mean, precisions, free = saved
        setup.problem = setup.problem.at_dispersions(free)

    tick = progress("variational fit", None)
    while True:
        covariances: Any = tuple(damped_inverse(side, 1e-9) for side in precisions)
        steps = _scatter(_roots(covariances), noise, k)
        cells = convergence.theta(setup.problem, _shifted(mean, steps), settings.seed)
        if before is not None:
            change = float(np.sqrt(np.mean((cells - before) ** 2) / cells.var(axis=0).mean()))
        if change < SETTLED or rounds >= MOST_ROUNDS:
            break
        before = cells
        spreads = tuple(side[:, :k, :k].sum(axis=0) for side in covariances)
        descent = descent or _Means(setup.device, mean)
        descent.covariances, descent.extras = covariances, put((steps, spreads))
        descent.retarget(setup.device)
        descent.run(1e-12, len(descent.trace) + ROUND, tick)
        mean, rounds = descent.factors, rounds + 1
        if jax.tree.leaves(setup.problem.free):
            moves, _, bends = dispersions.newton_step(setup.device, mean, covariances)
            free = jax.tree.map(np.add, setup.problem.free, moves)
            setup.problem = setup.problem.at_dispersions(free)
        targets = _targets(setup, _shifted(mean, steps), _grams(mean, spreads))
        precisions = jax.tree.map(
            lambda old, new: old + RELAXATION * (new - old), precisions, targets
        )
        setup.keeper.keep("variational", (rounds, mean, precisions, setup.problem.free))

    count = settings.draws or default_draws(setup.problem)
    draws = Draws(
        _draw(setup.problem, mean, _roots(covariances), count, rng),
        jax.tree.map(lambda u, b: _draw_free(u, b, count, rng), setup.problem.free, bends),
    )
    axes.align(setup.problem, draws.factors)
    used = dataclasses.replace(settings, chains=1, draws=count)
    gradients = 2 * pairs * len(descent.trace if descent else ())
    return posterior.Posterior(draws, {}, Settling(rounds, change), used, gradients)


def sampler_start(
    setup: Setup, mode: Factors, settings: posterior.Settings, progress: posterior.Progress
) -> Draws:
    """Variational draws for a large table, and otherwise the mode.

    With many parameters the mode is far from typical, and NUTS leaves it in very short steps.
    """
    problem = setup.problem
    if np.prod(problem.shape) < WORTH_CELLS or problem.bounded:
        return Draws.single(problem, mode)
    # The copy takes the variational dispersions: the ε term must keep the mode's.
    few = dataclasses.replace(settings, draws=START_DRAWS)
    draws = approximate(copy.copy(setup), mode, few, progress).draws
    return Draws(jax.tree.map(lambda x: x.astype(float), draws.factors), draws.free)


def default_draws(problem: Problem) -> int:
    room = 4 * posterior.MOST_NUMBERS // max(posterior.stored_bytes(problem, 1), 1)
    return int(np.clip(room, FEWEST_DRAWS, DRAWS))


def _draw(
    problem: Problem, mean: Factors, roots: Blocks, count: int, rng: np.random.Generator
) -> Factors:
    """Principal axes of independent draws, made a few at a time."""
    dtype = posterior.draw_dtype(problem)
    draws = jax.tree.map(lambda x: np.empty((count, *x.shape), dtype), mean)
    batch = max(1, 2_000_000 // sum(x.size for x in jax.tree.leaves(mean)))
    for start in range(0, count, batch):
        size = min(batch, count - start)
        noise: Any = [rng.standard_normal((size, *root.shape[:2])) for root in roots]
        part = axes.principal_axes(problem, _shifted(mean, _scatter(roots, noise, mean.rank)))
        for whole, piece in zip(jax.tree.leaves(draws), jax.tree.leaves(part), strict=True):
            whole[start : start + size] = piece
    return draws


def _draw_free(
    free: np.ndarray, precisions: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    root = np.linalg.cholesky(np.linalg.inv(precisions))
    return free + np.einsum("mij,smj->smi", root, rng.standard_normal((count, *free.shape)))
