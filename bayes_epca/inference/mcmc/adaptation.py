"""Adapting the sampler to warm-up draws: first the parameterisation, then the mass matrix."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from bayes_epca._jax import Array, double
from bayes_epca.core import COLUMNS, ROWS, Pair, Parameters, Problem, measure
from bayes_epca.core.centring import Centring, typical
from bayes_epca.core.measure import Parameterisation
from bayes_epca.inference import axes
from bayes_epca.inference.device import refreshed
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.evaluate import information_blocks
from bayes_epca.inference.mcmc import constraints, mass_matrix, nuts
from bayes_epca.inference.mcmc.coordinates import FlatLayout, long_frames, side_sizes, split_designs
from bayes_epca.inference.mcmc.design_geometry import GroupCurvature, RowGeometry, group_curvature
from bayes_epca.inference.mcmc.mass_matrix import MassMatrix
from bayes_epca.inference.vi.approximation import Approximation
from bayes_epca.inference.vi.expectations import expected
from bayes_epca.linalg import damped_inverse, diagonals
from bayes_epca.priors.normal import Normal

#: Draws over which the rows' and columns' blocks are averaged.
BLOCK_DRAWS = 24
#: Draws from which the spread of single coordinates is measured.
SPREAD_DRAWS = 100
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
    likelihood, effects, groups = _mean_blocks(problem, device, strong, positions)
    blocks = _add_priors(problem, likelihood, effects, strong, short)
    shares = jax.tree.map(lambda x, y: diagonals(np.linalg.inv(x)[:, k:, k:] @ y), blocks, effects)
    centring = plain.fitted(problem, draws.params, draws.hyper, tuple(x.clip(0, 1) for x in shares))

    if problem.terms.columns.widths:
        # The noise in many rows' targets would add up, and pin their prior's scale.
        centres = _row_centres(problem, device, few, effects[0])
        exact = plain.fitted(problem, centres, few.hyper, centring.shares).targets[0]
        centring = centring.replace(targets=(exact, centring.targets[1]))
    form = constraints.soft_constraints(problem, reference, strong, blocks, centring)
    scales = _rest_scales(problem, strong, layout.split(positions)[2], short)

    # What a design of groups, places or trees adds.
    stretch: dict[str, Any] = {}
    many = draws.evenly(min(len(draws), SPREAD_DRAWS))
    if groups is not None:
        own = draws.hyper[:, problem.priors.spans[1]]
        centring = centring.replace(
            groups=groups.centring.fitted(problem, draws.params, own, draws.group_coef)
        )
    if problem.terms.scores is not None and blocks[0].size:
        factor = layout.split(layout.flatten(problem, reference, strong, plain, many))[0][:, :k].mT
        geometry = RowGeometry(problem, factor, many.hyper, likelihood[0], blocks[0], groups)
        blocks, stretch = (geometry.blocks, blocks[1]), geometry.stretch()
        centring = centring.replace(residuals=geometry.residual_lengths())
    if problem.priors.many.any():
        *_, standard, effects = layout.split(
            layout.flatten(problem, reference, strong, centring, many)
        )
        scales = np.r_[scales, _spreads(standard), np.ones(effects[0].size)]
    first = mass_matrix.from_blocks(layout, blocks, scales, _bases(problem, rows, columns))
    positions = layout.flatten(problem, reference, strong, centring, few)
    return dataclasses.replace(form, centring=centring), first.replace(**stretch), positions


def _row_centres(problem: Problem, device: Problem, draws: Draws, prior: np.ndarray) -> Parameters:
    """The draws with each row's coefficients at their conditional mode, under this precision."""
    k, found = problem.n_components, []
    for draw in map(draws.__getitem__, range(len(draws))):
        at_draw = refreshed(
            device, problem.at_dispersions(draw.dispersions).at_groups(draw.group_coef)
        )
        covariances = Approximation.at(problem, draw.params).covariances
        rows = expected(at_draw, draw.params, covariances, None, np.array(ROWS))[0]
        mean = problem.priors.fixed_effects.row_normal(problem.context, draw.hyper).mean
        slope = rows.slope[:, k:] + Normal(mean, prior).slope(draw.params.row_coef)
        step = damped_inverse(rows.curvature[:, k:, k:] + prior) @ slope[..., None]
        found.append(draw.params.row_coef - step[..., 0])
    return draws.params.replace(row_coef=np.array(found))


def _bases(problem: Problem, rows: np.ndarray, columns: np.ndarray) -> Pair:
    """The patterns in which all the rows, or all the columns, can move at little cost."""
    units, groups = problem.priors.fixed_effects.loading_units, problem.priors.groups
    of_rows = [rows.mean(0), problem.row_design.T]
    of_columns = [columns.mean(0), problem.column_design.T / units]
    if groups is not None and groups.common_units.any():
        of_columns.append(groups.common_units / units)
    return np.vstack(of_rows), np.vstack(of_columns)


def _spreads(standard: np.ndarray) -> np.ndarray:
    """Scales for coordinates that should be standard normal, widened where draws show more."""
    variances = standard.var(axis=0)
    return np.sqrt(np.maximum(variances * (1 - 3 / np.sqrt(len(standard))), 1))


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
) -> tuple[Pair, Pair, GroupCurvature | None]:
    """The rows' and columns' curvature from the objective and from their priors, and any groups'.

    All are averaged over the positions, which must be in the plain centring.
    """
    layout, k = FlatLayout.of(problem), len(strong)
    draws = layout.unflatten(problem, strong, Centring.plain(problem), positions)
    cores = measure.effective_core(layout.split(positions)[2], strong)
    short_side = COLUMNS if measure.rows_are_long(problem) else ROWS
    squares = problem.priors.fixed_effects.loading_units[:, None, None] ** 2
    sums, of_priors, of_groups = [np.zeros(())] * 2, [], []
    for index, core in enumerate(cores):
        draw = draws[index]
        priors = problem.priors.at(draw.hyper, draw.group_coef)
        at_draw = problem.at_dispersions(draw.dispersions).replace(priors=priors)
        on_device = refreshed(device, at_draw)
        blocks = list(information_blocks(on_device, draw.params, np.array(0.0)))
        if priors.groups is not None:
            turn = core if short_side == ROWS else np.eye(k)
            blocks[1], found = group_curvature(at_draw, on_device, draw.params, turn)
            of_groups.append(found)
        blocks[1] = blocks[1] * squares
        change = np.eye(blocks[short_side].shape[-1])
        change[:k, :k] = core
        blocks[short_side] = change.T @ blocks[short_side] @ change
        rows, columns = priors.fixed_effects.normals(problem.context, draw.params.coefs, (0, 0))
        of_priors.append((rows.precision, columns.precision * squares))
        sums = [old + new / len(cores) for old, new in zip(sums, blocks, strict=True)]
    groups = jax.tree.map(lambda *x: sum(x) / len(x), *of_groups) if of_groups else None
    effects = jax.tree.map(lambda *x: typical(problem, np.array(x)), *of_priors)
    return (sums[0], sums[1]), effects, groups and groups.normalised(problem)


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
    scales.append(np.full(np.sum(~problem.priors.many), 0.1))
    for block in problem.blocks:
        if block.dispersion is not None:
            cells = block.x.size / len(block.dispersion.unconstrained)
            scales.append(np.full(block.dispersion.unconstrained.size, cells**-0.5))
    return np.concatenate(scales)
