"""The rows and cells on which a check or a plot of a large table is based."""

from collections.abc import Iterator

import numpy as np

from bayes_epca.core import Block, Problem
from bayes_epca.inference.draws import Draws
from bayes_epca.results import Result
from bayes_epca.results.cellwise import predictor_chunks

#: A sample of a wide table keeps this many rows, whatever that costs in cells.
FEWEST_ROWS = 40
#: The cells in a sample for a picture.
SAMPLED_CELLS = 70_000
#: A count that varies less than this has a Pearson residual too heavy-tailed to average.
LEAST_VARIANCE = 0.1


def some_of(size: int, most: int) -> np.ndarray:
    """At most `most` positions in order: all of them, or a fixed random sample."""
    return np.sort(np.random.default_rng(0).choice(size, min(size, most), replace=False))


def sample_rows(result: Result, most_cells: int = SAMPLED_CELLS) -> np.ndarray:
    """Rows that count towards the fit, holding about `most_cells` cells at most."""
    counted = np.flatnonzero(result.problem.row_weight > 0)
    return counted[some_of(len(counted), max(FEWEST_ROWS, most_cells // result.problem.shape[1]))]


def observed_chunks(
    problem: Problem, draws: Draws
) -> Iterator[tuple[slice, int, Block, np.ndarray, np.ndarray]]:
    """`predictor_chunks` with each cell's weight, and with η for just the cells that were seen."""
    for rows, index, block, eta in predictor_chunks(problem, draws):
        weight = block.cell_weights(problem.row_weight[rows])
        yield rows, index, block, block.family.among_present(eta), weight
