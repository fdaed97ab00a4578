"""From warm-up draws to a sampler: the gauge, then the whitening."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jax
import numpy as np

from bayes_epca._jax import double
from bayes_epca.core import measure
from bayes_epca.core.centring import Centring
from bayes_epca.core.problem import Problem
from bayes_epca.inference import axes, gauge, nuts, whitening
from bayes_epca.inference.coordinates import Layout, long_frames, side_sizes, split_designs
from bayes_epca.inference.device import refreshed
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.mode import curvature

#: Draws over which the rows' and columns' blocks are averaged.
BLOCK_DRAWS = 24
LANCZOS_STEPS = 30
#: With a dispersion for each column, up to this many column parameters are whitened jointly.
DENSE_COLUMNS = 200
#: The finite difference for Hessian products, in whitened units.
DIFFERENCE = 0.05

Blocks = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Chart:
    """A gauge with its first layer of whitening, and positions that are typical in it."""

    gauge: measure.Gauge
    whitening: whitening.Whitening
    positions: np.ndarray


def _evenly(size: int, count: int) -> np.ndarray:
    return np.unique(np.linspace(0, size - 1, count).astype(int))


def make_chart(problem: Problem, device: Problem, draws: Draws) -> Chart:
    """With only one draw, strength is judged from its curvature."""
    layout, k = Layout.of(problem), problem.n_components
    order = 1 if measure.rows_are_long(problem) else -1
    clear, plain = split_designs(problem, draws.factors)[0], Centring.plain(problem)
    reference = long_frames(problem, axes.mean_axes(clear, np.ones(problem.shape[0])))
    few = draws.evenly(min(len(draws), BLOCK_DRAWS))

    if len(draws) > 1:
        strong = gauge.strong_in_draws(problem, clear, reference)
    else:
        at_start = layout.enter(problem, reference, np.ones(k), plain, few)
        blocks = _mean_blocks(problem, device, np.ones(k), at_start)[0]
        strong = gauge.strong_at_mode(problem, blocks[::order][0])

    positions = layout.enter(problem, reference, strong, plain, few)
    rows, columns = (side[:, :k] for side in layout.split(positions)[:2])
    short = (rows, columns)[::order][1]
    blocks, levels = _mean_blocks(problem, device, strong, positions)
    blocks = _add_priors(problem, blocks, levels, strong, short)
    shares = [
        np.einsum("imm->im", np.linalg.inv(side)[:, k:, k:] @ level).clip(0, 1)
        for side, level in zip(blocks, levels, strict=True)
    ]
    centring = plain.fitted(problem, draws.factors, draws.hyper, (shares[0], shares[1]))
    bases = (
        np.vstack([rows.mean(axis=0), problem.row_design.T]),
        np.vstack(
            [columns.mean(axis=0), problem.column_design.T / problem.priors.levels.loading_units]
        ),
    )
    d, by_column = problem.shape[1], layout.shapes[4:]
    if any(shape[0] > 1 for shape in by_column) and d * layout.shapes[1][0] <= DENSE_COLUMNS:
        # A column's dispersion trades against its loadings, so correct all their moves together.
        bases = bases[0], np.eye(d)
    scales = _rest_scales(problem, strong, layout.split(positions)[2], short)
    return Chart(
        gauge.make_gauge(problem, reference, strong, blocks, centring),
        whitening.from_blocks(layout, blocks, scales, bases),
        layout.enter(problem, reference, strong, centring, few),
    )


def refine(
    chart: Chart, device: Problem, rng: np.random.Generator
) -> tuple[whitening.Whitening, int]:
    """Complete the whitening with the exact Hessian, averaged over a few of the positions.

    It also returns the gradients that this took.
    """
    first = chart.whitening
    layout, context = first.layout, double(jax.device_put)((device, chart.gauge))
    points = chart.positions[_evenly(len(chart.positions), 4 if len(first.correction) < 120 else 2)]

    spent: list[int] = []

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
        first = whitening.with_scales(first, hessian)
        second = whitening.with_correction(
            first, hessian, np.repeat(chart.gauge.strong > 0, layout.k)
        )
        if len(points) > 1:
            second = whitening.with_extremes(second, hessian, rng, LANCZOS_STEPS)
    return second, sum(spent)


def _mean_blocks(
    problem: Problem, device: Problem, strong: np.ndarray, positions: np.ndarray
) -> tuple[Blocks, Blocks]:
    """The objective's blocks for the rows' and columns' coordinates, and the levels' prior's.

    Both are averaged over the positions, which are in the plain centring.
    """
    layout, k, levels = Layout.of(problem), len(strong), problem.priors.levels
    draws = layout.leave(problem, strong, Centring.plain(problem), positions)
    cores = measure.effective_core(layout.split(positions)[2], strong)
    short_side, squares = (
        int(measure.rows_are_long(problem)),
        levels.loading_units[:, None, None] ** 2,
    )
    sums = [np.zeros(())] * 4
    for index, core in enumerate(cores):
        draw = draws[index]
        at_draw = refreshed(device, problem.at_dispersions(draw.free))
        blocks = list(curvature(at_draw, draw.factors, np.array(0.0)))
        blocks[1] = blocks[1] * squares
        change = np.eye(blocks[short_side].shape[-1])
        change[:k, :k] = core
        blocks[short_side] = change.T @ blocks[short_side] @ change
        rows, columns = levels.at(draw.hyper).normals(problem.setting, draw.factors.coefs, (0, 0))
        blocks += [rows.precision, columns.precision * squares]
        sums = [old + new / len(cores) for old, new in zip(sums, blocks, strict=True)]
    return (sums[0], sums[1]), (sums[2], sums[3])


def _add_priors(
    problem: Problem, blocks: Blocks, levels: Blocks, strong: np.ndarray, short: np.ndarray
) -> Blocks:
    """Add the measure's curvature. `short` is (draws, k, size), the short side's factor."""
    k, count = len(strong), int(strong.sum())
    order = 1 if measure.rows_are_long(problem) else -1
    prior = np.eye(k)
    gram = np.mean(short[:, :count] @ short[:, :count].mT, axis=0)
    prior[:count, :count] = max(side_sizes(problem)[1] - k, 1) * np.linalg.pinv(gram)
    rows, columns = (side.copy() for side in blocks)
    for side, own in zip((rows, columns), (np.eye(k), prior)[::order], strict=True):
        side[:, :k, :k] += own
    for side, level in zip((rows, columns), levels, strict=True):
        side[:, k:, k:] += level
    return rows, columns


def _rest_scales(
    problem: Problem, strong: np.ndarray, cores: np.ndarray, short: np.ndarray
) -> np.ndarray:
    """Rough scales for the rest of the parameters, good enough for a finite difference."""
    # A weak component moves Θ by about the noise's √n + √d, so its size over that is one unit.
    k, lengths = len(strong), np.sqrt(np.mean(short**2, axis=0).sum(axis=1))
    sizes = np.sqrt(np.mean(np.sum((cores * lengths) ** 2, axis=2), axis=0))
    unit = np.where(sizes > 0, sizes, 1e-3) / np.sqrt(sum(problem.shape))
    scales = [np.where(strong[:, None], 1.0, unit[:, None] / lengths).reshape(k * k)]
    scales.append(np.full(problem.priors.levels.hyper.size, 0.1))
    for block in problem.blocks:
        if block.dispersion is not None:
            cells = block.x.size / len(block.dispersion.free)
            scales.append(np.full(block.dispersion.free.size, cells**-0.5))
    return np.concatenate(scales)
