"""Choosing the parameterisation: which components are strong, and how stiff the constraints are."""

import numpy as np

from bayes_epca._jax import Array
from bayes_epca.core import Pair, Parameters, Problem, measure
from bayes_epca.core.centring import Centring
from bayes_epca.inference import axes
from bayes_epca.inference.mcmc.coordinates import long_frames, side_sizes
from bayes_epca.linalg import diagonals

#: A component is strong if its length, and its overlap with the reference, are this many standard
#: deviations from zero.
CLEARANCE = 4.5


def strong_at_mode(problem: Problem, long_blocks: np.ndarray) -> np.ndarray:
    """1 for each component that stands clear of √n + √d, the longest that pure noise gives."""
    k = problem.n_components
    noise = diagonals(np.linalg.inv(long_blocks[:, :k, :k] + np.eye(k))).mean(axis=0)
    long_size, short_size = side_sizes(problem)
    signal = np.sqrt(long_size * np.maximum(1 / noise - 1, 0))
    return _leading(signal > np.sqrt(long_size) + np.sqrt(short_size) + 1)


def strong_in_draws(problem: Problem, centred: Parameters, reference: np.ndarray) -> np.ndarray:
    ones = np.ones(problem.shape[0])
    draws = axes.diagonalise(centred, ones)
    overlap = np.linalg.qr(long_frames(problem, draws).mT @ reference, mode="r")
    measures = axes.singular_values(draws, ones), np.abs(diagonals(overlap))
    return _leading(np.all([x.mean(axis=0) > CLEARANCE * x.std(axis=0) for x in measures], axis=0))


def _leading(clear: np.ndarray) -> np.ndarray:
    return np.cumprod(clear).astype(float)


def soft_constraints(
    problem: Problem, reference: Array, strong: Array, blocks: Pair, centring: Centring
) -> measure.Parameterisation:
    """The parameterisation, from the precisions of the rows and the columns.

    The moves that leave Θ unchanged follow curves, so a straight step along one changes Θ at second
    order. A constraint keeps that change below the noise, without being stiffer than the factor's
    own precision.
    """
    size, k = side_sizes(problem)[0], len(strong)
    long_side = 0 if measure.rows_are_long(problem) else 1
    covariances = [np.linalg.inv(side) for side in blocks]
    noise = diagonals(covariances[long_side]).mean(axis=0)[:k]
    signal = np.sqrt(size * diagonals(blocks[long_side]).mean(axis=0)[:k])
    bend = np.minimum(k * signal.max(initial=0.0), size / noise)
    return measure.Parameterisation(
        strong=strong,
        reference=reference,
        stiffness=strong[:, None] * (size * noise[:, None] / noise + bend),
        overlap_stiffness=strong * size * noise.max(initial=0.0) / noise * (not strong.all()),
        softmax_shift=1 / (np.einsum("jii->ij", covariances[1]) @ problem.null_space**2),
        bases=measure.design_bases(problem),
        centring=centring,
    )
