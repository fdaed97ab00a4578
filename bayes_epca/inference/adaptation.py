"""From warm-up draws to a sampler: which components are strong, the gauge, and the whitening."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from bayes_epca._jax import double
from bayes_epca.core import measure
from bayes_epca.core.problem import Problem
from bayes_epca.inference import axes, nuts, whitening
from bayes_epca.inference.coordinates import Draws, Layout, long_frames, make_gauge, side_sizes
from bayes_epca.inference.mode import curvature

#: Draws over which the rows' and columns' blocks are averaged.
BLOCK_DRAWS = 24
#: A component is strong if its length and its overlap with the reference are this many standard
#: deviations from zero.
CLEARANCE = 6.0
OPT={'lanczos':30,'hd':4,'m':None}

@dataclass(frozen=True)
class Chart:
    """A gauge with its first layer of whitening, and positions that are typical in it."""

    gauge: measure.Gauge
    whitening: whitening.Whitening
    positions: np.ndarray


def spread(draws: Draws, count: int) -> Draws:
    return draws[np.unique(np.linspace(0, len(draws) - 1, count).astype(int))]


def make_chart(problem: Problem, device: Problem, draws: Draws, most_strong: int) -> Chart:
    """With one draw, the mode, strength is judged from its curvature."""
    layout, k = Layout.of(problem), problem.n_components
    ones = np.ones(problem.shape[0])
    centred = axes.centre(problem, draws.factors, ones)
    reference = long_frames(problem, axes.mean_axes(centred, ones))
    few = spread(draws, BLOCK_DRAWS)

    every = np.ones(k)
    likelihood = _mean_blocks(problem, device, every, layout.enter(problem, reference, every, few))
    if len(draws) > 1:
        clear = _clear_in_draws(problem, axes.diagonalise(centred, ones), reference)
    else:
        clear = _clear_at_mode(problem, likelihood)
    count = min(most_strong, int(np.cumprod(clear).sum()))
    if OPT['m'] is not None: count=min(k,OPT['m'])
    strong = (np.arange(k) < count).astype(float)

    positions = layout.enter(problem, reference, strong, few)
    if count < k:
        likelihood = _mean_blocks(problem, device, strong, positions)
    rows, columns = (side[:, :k] for side in layout.split(positions)[:2])
    order = 1 if measure.rows_are_long(problem) else -1
    short = (rows, columns)[::order][1]
    blocks = _add_priors(problem, likelihood, strong, short)
    gauge = make_gauge(problem, reference, strong, blocks[::order][0], short[0].T)
    bases = (
        np.vstack([rows.mean(axis=0), problem.row_design.T]),
        np.vstack([columns.mean(axis=0), problem.column_design.T]),
    )
    scales = _rest_scales(problem, strong, likelihood[::order][1], short)
    return Chart(gauge, whitening.from_blocks(layout, blocks, scales, bases), positions)


def refine(chart: Chart, device: Problem, rng: np.random.Generator) -> whitening.Whitening:
    """Complete the whitening with the exact Hessian, averaged over a few of the positions."""
    layout = chart.whitening.layout
    chosen = np.unique(np.linspace(0, len(chart.positions) - 1, OPT['hd']).astype(int))
    context = double(nuts.jax.device_put)((device, chart.gauge))

    @double
    def difference(pair: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        position, step = pair
        up, down = (nuts.value_and_gradient(layout, position + s, context)[1] for s in (step, -step))
        return np.asarray(up) - np.asarray(down)

    def hessian(directions: np.ndarray, step: float = 0.05) -> np.ndarray:
        pairs = [(at, step * row) for row in directions for at in chart.positions[chosen]]
        changes = np.array(list(pool.map(difference, pairs))).reshape(len(directions), len(chosen), -1)
        return np.nan_to_num(changes).mean(axis=1) / (2 * step)

    idle = np.zeros(chart.whitening.scales.size, bool)
    idle[: layout.k**2] = np.repeat(chart.gauge.strong > 0, layout.k)
    with ThreadPoolExecutor(nuts.cores()) as pool:
        corrected = whitening.with_correction(chart.whitening, hessian, idle)
        if len(chosen) == 1 or not OPT['lanczos']:
            return corrected
        return whitening.with_extremes(corrected, hessian, rng, OPT['lanczos'])


def _mean_blocks(
    problem: Problem, device: Problem, strong: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The objective's blocks for the rows' and columns' coordinates, averaged over positions."""
    layout, k = Layout.of(problem), len(strong)
    draws = layout.leave(problem, strong, positions)
    cores = measure.effective_core(layout.split(positions)[2], strong)
    short_side = int(measure.rows_are_long(problem))
    sums = [0.0, 0.0]
    for index, core in enumerate(cores):
        blocks = list(curvature(_at_dispersion(device, draws, index), draws.factors[index], np.array(0.0)))
        blocks[0] = blocks[0] * problem.row_weight[:, None, None]
        change = np.eye(blocks[short_side].shape[-1])
        change[:k, :k] = core
        blocks[short_side] = change.T @ blocks[short_side] @ change
        sums = [a + b / len(cores) for a, b in zip(sums, blocks, strict=True)]
    return np.asarray(sums[0]), np.asarray(sums[1])


@double
def _at_dispersion(device: Problem, draws: Draws, index: int) -> Problem:
    from bayes_epca.core.objective import family_at
    blocks = [
        block.replace(family=family_at(block, None if u is None else u[index]))
        for block, u in zip(device.blocks, draws.free, strict=True)
    ]
    return device.replace(blocks=tuple(blocks))


def _add_priors(
    problem: Problem, blocks: tuple[np.ndarray, np.ndarray], strong: np.ndarray, short: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add the measure's curvature. `short` is (draws, k, size), the short side's factor."""
    k, count = len(strong), int(strong.sum())
    order = 1 if measure.rows_are_long(problem) else -1
    prior = np.eye(k)
    gram = np.mean(short[:, :count] @ short[:, :count].mT, axis=0)
    prior[:count, :count] = max(side_sizes(problem)[1] - k, 0) * np.linalg.pinv(gram)
    rows, columns = (side.copy() for side in blocks)
    for side, own in zip((rows, columns), (np.eye(k), prior)[::order], strict=True):
        side[:, :k, :k] += own
    for side, is_open, design in (
        (rows, problem.open_rows, problem.column_design),
        (columns, problem.open_columns, problem.row_design),
    ):
        level = design.T @ design / len(design) / measure.OPEN_LEVEL_SPREAD**2
        side[:, k:, k:] += is_open[:, None, None] * level
    return rows, columns


def _rest_scales(
    problem: Problem, strong: np.ndarray, short_blocks: np.ndarray, short: np.ndarray
) -> np.ndarray:
    """Rough scales for the core and the dispersions."""
    k = len(strong)
    scales = [np.where(np.repeat(strong, k), 1.0, 0.1 / np.sqrt(np.prod(problem.shape)))]
    for block in problem.blocks:
        if block.dispersion is not None:
            cells = block.x.size / len(block.dispersion.free)
            scales.append(np.full(block.dispersion.free.size, cells**-0.5))
    return np.concatenate(scales)


def _clear_at_mode(problem: Problem, blocks: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Whether each component stands well above √n + √d, the largest that pure noise gives."""
    k = problem.n_components
    long = blocks[0 if measure.rows_are_long(problem) else 1][:, :k, :k]
    noise = np.einsum("nii->i", np.linalg.inv(long + np.eye(k))) / len(long)
    long_size, short_size = side_sizes(problem)
    signal = np.sqrt(long_size * np.maximum(1 / noise - 1, 0))
    if OPT.get('v'): print('  signal',np.round(signal-np.sqrt(long_size)-np.sqrt(short_size),1),np.round(noise,3))
    return signal > np.sqrt(long_size) + np.sqrt(short_size) + CLEARANCE


def _clear_in_draws(problem: Problem, draws, reference: np.ndarray) -> np.ndarray:
    lengths = axes.singular_values(draws, np.ones(problem.shape[0]))
    overlap = np.linalg.qr(long_frames(problem, draws).mT @ reference, mode="r")
    overlap = np.abs(np.einsum("...ii->...i", overlap))
    if OPT.get('v'): print('  clear',[np.round(x.mean(0)/x.std(0),1) for x in (lengths,overlap)],np.round(overlap.mean(0),2))
    return np.all([x.mean(axis=0) > CLEARANCE * x.std(axis=0) for x in (lengths, overlap)], axis=0)
