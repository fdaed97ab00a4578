"""How checks, plots and the report read a fitted estimator."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayes_epca.core.data import Block
from bayes_epca.core.problem import Problem
from bayes_epca.errors import InputError
from bayes_epca.estimators.base import BaseEPCA
from bayes_epca.estimators.fitted import Fit
from bayes_epca.families import Multinomial
from bayes_epca.inference import cells
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.posterior import Posterior

#: A sample of a wide table keeps this many rows, whatever that costs in cells.
FEWEST_ROWS = 40
#: The cells in a sample for a picture.
SAMPLED_CELLS = 70_000
#: A count that varies less than this has a Pearson residual too heavy-tailed to average.
LEAST_VARIANCE = 0.1


def fit_of(estimator: Any) -> Fit:
    if not isinstance(estimator, BaseEPCA):
        raise InputError(f"Expected a fitted EPCA or BayesianEPCA, not {type(estimator).__name__}.")
    return estimator._fitted


def posterior_of(estimator: Any, what: str) -> Posterior:
    posterior = fit_of(estimator).posterior
    if posterior is None:
        raise InputError(f"{what} needs a posterior, and EPCA has none. Fit a BayesianEPCA.")
    return posterior


def has_shares(estimator: Any) -> bool:
    """Whether each axis lowers the deviance, so that its drop can be read as its own share."""
    return bool(np.all(estimator.explained_deviance_ratio_ > -5e-4))


def some_of(size: int, most: int) -> np.ndarray:
    """At most `most` positions in order: all of them, or a fixed random sample."""
    return np.sort(np.random.default_rng(0).choice(size, min(size, most), replace=False))


def sample_rows(fit: Fit, most_cells: int = SAMPLED_CELLS) -> np.ndarray:
    """Rows that count towards the fit, holding about `most_cells` cells at most."""
    counted = np.flatnonzero(fit.problem.row_weight > 0)
    return counted[some_of(len(counted), max(FEWEST_ROWS, most_cells // fit.problem.shape[1]))]


def slabs(
    problem: Problem, draws: Draws
) -> Iterator[tuple[slice, int, Block, np.ndarray, np.ndarray]]:
    """`cells.slabs`, with each cell's weight too, and η as it predicts the cells that were seen."""
    for rows, index, block, eta in cells.slabs(problem, draws):
        weight = block.cell_weights(problem.row_weight[rows])
        yield rows, index, block, among_seen(block, eta), weight


def among_seen(block: Block, eta: np.ndarray) -> np.ndarray:
    """η with a multinomial row's total shared among just the cells that the row has."""
    if isinstance(block.family, Multinomial) and block.family.present is not None:
        return np.where(block.family.present > 0, eta, -1e30)
    return eta


def expected(block: Block, eta: np.ndarray) -> np.ndarray:
    """E[x]. A multinomial's own `mean` gives shares, where x holds counts."""
    family = block.family
    return family.expected(eta) if isinstance(family, Multinomial) else family.mean(eta)
