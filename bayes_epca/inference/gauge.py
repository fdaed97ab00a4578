"""Choosing the gauge from draws: which components are strong, and how tight the pins are."""

import numpy as np

from bayes_epca.core import measure
from bayes_epca.core.centring import Centring
from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.inference import axes
from bayes_epca.inference.coordinates import long_frames, side_sizes

#: A component is strong if its length, and its overlap with the reference, are this many standard
#: deviations from zero.
CLEARANCE = 4.5


def strong_at_mode(problem: Problem, long_blocks: np.ndarray) -> np.ndarray:
    """Whether each component stands clear of √n + √d, the largest length that pure noise gives."""
    k = problem.n_components
    noise = _mean_diagonal(np.linalg.inv(long_blocks[:, :k, :k] + np.eye(k)))
    long_size, short_size = side_sizes(problem)
    signal = np.sqrt(long_size * np.maximum(1 / noise - 1, 0))
    return _leading(signal > np.sqrt(long_size) + np.sqrt(short_size) + 1)


def strong_in_draws(problem: Problem, centred: Factors, reference: np.ndarray) -> np.ndarray:
    ones = np.ones(problem.shape[0])
    draws = axes.diagonalise(centred, ones)
    overlap = np.linalg.qr(long_frames(problem, draws).mT @ reference, mode="r")
    measures = axes.singular_values(draws, ones), np.abs(np.einsum("...ii->...i", overlap))
    return _leading(np.all([x.mean(axis=0) > CLEARANCE * x.std(axis=0) for x in measures], axis=0))


def _leading(clear: np.ndarray) -> np.ndarray:
    return np.cumprod(clear).astype(float)


def _mean_diagonal(blocks: np.ndarray) -> np.ndarray:
    return np.einsum("nii->i", blocks) / len(blocks)


def make_gauge(
    problem: Problem,
    reference: np.ndarray,
    strong: np.ndarray,
    blocks: tuple[np.ndarray, np.ndarray],
    centring: Centring,
) -> measure.Gauge:
    """Pins from the rows' and columns' precision blocks.

    Moving along the gauge is bilinear, so a straight step along it changes Θ at second order.
    A pin keeps that change below the noise. It must not be stiffer than the factor's own blocks.
    """
    size, k = side_sizes(problem)[0], len(strong)
    long_side = 0 if measure.rows_are_long(problem) else 1
    covariances = [np.linalg.inv(side) for side in blocks]
    noise = _mean_diagonal(covariances[long_side])[:k]
    signal = np.sqrt(size * _mean_diagonal(blocks[long_side])[:k])
    bend = np.minimum(k * signal.max(initial=0.0), size / noise)
    return measure.Gauge(
        strong=strong,
        reference=reference,
        stiffness=strong[:, None] * (size * noise[:, None] / noise + bend),
        leak=strong * size * noise.max(initial=0.0) / noise * (not strong.all()),
        unseen=1 / (np.einsum("jii->ij", covariances[1]) @ problem.null_design**2),
        bases=measure.design_bases(problem),
        centring=centring,
    )
