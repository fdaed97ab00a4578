"""Adapting the sampler to warm-up draws: first the parameterisation, then the mass matrix."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from bayes_epca._jax import Array, double
from bayes_epca.core import COLUMNS, ROWS, Pair, Problem, measure
from bayes_epca.core.centring import Centring
from bayes_epca.core.measure import Parameterisation
from bayes_epca.inference import axes
from bayes_epca.inference.device import refreshed
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.evaluate import information_blocks
from bayes_epca.inference.mcmc import constraints, mass_matrix, nuts
from bayes_epca.inference.mcmc.coordinates import FlatLayout, long_frames, side_sizes, split_designs
from bayes_epca.inference.mcmc.mass_matrix import MassMatrix
from bayes_epca.linalg import diagonals

#: Draws over which the rows' and columns' blocks are averaged.
BLOCK_DRAWS = 24
LANCZOS_STEPS = 30
#: Each direction of the dense correction costs gradients, so past this many it uses fewer points.
SMALL_CORRECTION = 120
#: The finite difference for Hessian products, in posterior standard deviations.
DIFFERENCE = 0.05


def first_guess(
    problem: Problem, device: Problem, draws: Draws
) -> tuple[Parameterisation, MassMatrix, Array]:
    """A parameterisation, the blocks of its mass matrix, and typical positions in it."""
    layout, k, plain = FlatLayout.of(problem), problem.n_components, Centring.plain(problem)
    order = 1 if measure.rows_are_long(problem) else -1
    few = draws.evenly(min(len(draws), BLOCK_DRAWS))
    clear = split_designs(problem, draws.params)[0]
    reference = long_frames(problem, axes.mean_axes(clear, np.ones(problem.shape[0])))

    # Which components are strong. With only one draw, that is judged from its curvature.
    if len(draws) > 1:
        strong = constraints.strong_in_draws(problem, clear, reference)
    else:
        at_start = layout.flatten(problem, reference, np.ones(k), plain, few)
        blocks = _mean_blocks(problem, device, np.ones(k), at_start)[0]
        strong = constraints.strong_at_mode(problem, blocks[::order][0])

    # The precision of each row and column, and how much of it comes from the priors.
    positions = layout.flatten(problem, reference, strong, plain, few)
    rows, columns = (side[:, :k] for side in layout.split(positions)[:2])
    short = (rows, columns)[::order][1]
    blocks, effects = _mean_blocks(problem, device, strong, positions)
    blocks = _add_priors(problem, blocks, effects, strong, short)
    shares = jax.tree.map(lambda x, y: diagonals(np.linalg.inv(x)[:, k:, k:] @ y), blocks, effects)
    centring = plain.fitted(problem, draws.params, draws.hyper, tuple(x.clip(0, 1) for x in shares))

    traits = problem.column_design.T / problem.priors.fixed_effects.loading_units
    bases = np.vstack([rows.mean(0), problem.row_design.T]), np.vstack([columns.mean(0), traits])
    scales = _rest_scales(problem, strong, layout.split(positions)[2], short)
    return (
        constraints.soft_constraints(problem, reference, strong, blocks, centring),
        mass_matrix.from_blocks(layout, blocks, scales, bases),
        layout.flatten(problem, reference, strong, centring, few),
    )


def refine(
    kernel: nuts.Kernel, positions: np.ndarray, rng: np.random.Generator
) -> tuple[MassMatrix, int]:
    """Complete the mass matrix from the Hessian at a few positions. Also count the gradients."""
    first, context, spent = kernel.mass_matrix, double(jax.device_put)(kernel.context), list[int]()
    layout, count = first.layout, 4 if len(first.correction) < SMALL_CORRECTION else 2
    points = positions[np.unique(np.linspace(0, len(positions) - 1, count).astype(int))]

    @double
    def product(pair: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        point, direction = pair
        ends = (point + side * DIFFERENCE * direction for side in (1, -1))
        up, down = (np.asarray(nuts.value_and_gradient(layout, x, context)[1]) for x in ends)
        return (up - down) / (2 * DIFFERENCE)

    def hessian(directions: np.ndarray) -> np.ndarray:
        pairs = [(point, direction) for direction in directions for point in points]
        spent.append(2 * len(pairs))
        products = np.reshape(list(pool.map(product, pairs)), (len(directions), len(points), -1))
        # A difference can step outside a bounded domain.
        finite = np.isfinite(products).all(axis=2, keepdims=True)
        return np.sum(products, axis=1, where=finite) / np.maximum(finite.sum(axis=1), 1)

    with ThreadPoolExecutor(nuts.cores()) as pool:
        product((points[0], np.zeros_like(points[0])))  # compile once, on one thread
        first = mass_matrix.with_scales(first, hessian)
        idle = np.repeat(kernel.context[1].strong > 0, layout.k)
        second = mass_matrix.with_correction(first, hessian, idle)
        if len(points) > 1:
            second = mass_matrix.with_extremes(second, hessian, rng, LANCZOS_STEPS)
    return second, sum(spent)


def _mean_blocks(
    problem: Problem, device: Problem, strong: np.ndarray, positions: np.ndarray
) -> tuple[Pair, Pair]:
    """Each row's and column's curvature from the objective, and from the fixed effects' prior.

    Both are averaged over the positions, which must be in the plain centring.
    """
    layout, k, effects = FlatLayout.of(problem), len(strong), problem.priors.fixed_effects
    draws = layout.unflatten(problem, strong, Centring.plain(problem), positions)
    cores = measure.effective_core(layout.split(positions)[2], strong)
    short_side = COLUMNS if measure.rows_are_long(problem) else ROWS
    squares = effects.loading_units[:, None, None] ** 2
    sums = [np.zeros(())] * 4
    for index, core in enumerate(cores):
        draw = draws[index]
        at_draw = refreshed(device, problem.at_dispersions(draw.dispersions))
        blocks = list(information_blocks(at_draw, draw.params, np.array(0.0)))
        blocks[1] = blocks[1] * squares
        change = np.eye(blocks[short_side].shape[-1])
        change[:k, :k] = core
        blocks[short_side] = change.T @ blocks[short_side] @ change
        rows, columns = effects.at(draw.hyper).normals(problem.context, draw.params.coefs, (0, 0))
        blocks += [rows.precision, columns.precision * squares]
        sums = [old + new / len(cores) for old, new in zip(sums, blocks, strict=True)]
    return (sums[0], sums[1]), (sums[2], sums[3])


def _add_priors(
    problem: Problem, blocks: Pair, effects: Pair, strong: np.ndarray, short: np.ndarray
) -> Pair:
    """Add the measure's curvature. `short` is (draws, k, size), the short side's factor."""
    k, count = len(strong), int(strong.sum())
    order = 1 if measure.rows_are_long(problem) else -1
    prior = np.eye(k)
    gram = np.mean(short[:, :count] @ short[:, :count].mT, axis=0)
    prior[:count, :count] = max(side_sizes(problem)[1] - k, 1) * np.linalg.pinv(gram)
    rows, columns = (side.copy() for side in blocks)
    for side, own in zip((rows, columns), (np.eye(k), prior)[::order], strict=True):
        side[:, :k, :k] += own
    for side, own in zip((rows, columns), effects, strict=True):
        side[:, k:, k:] += own
    return rows, columns


def _rest_scales(
    problem: Problem, strong: np.ndarray, cores: np.ndarray, short: np.ndarray
) -> np.ndarray:
    """Rough scales for the core, hyperparameters and dispersions, to size a finite difference."""
    # A weak component moves Θ by about the noise's √n + √d, so its size over that is one unit.
    k, lengths = len(strong), np.sqrt(np.mean(short**2, axis=0).sum(axis=1))
    sizes = np.sqrt(np.mean(np.sum((cores * lengths) ** 2, axis=2), axis=0))
    unit = np.where(sizes > 0, sizes, 1e-3) / np.sqrt(sum(problem.shape))
    scales = [np.where(strong[:, None], 1.0, unit[:, None] / lengths).reshape(k * k)]
    scales.append(np.full(problem.priors.fixed_effects.hyper.size, 0.1))
    for block in problem.blocks:
        if block.dispersion is not None:
            cells = block.x.size / len(block.dispersion.unconstrained)
            scales.append(np.full(block.dispersion.unconstrained.size, cells**-0.5))
    return np.concatenate(scales)
