"""The rigid motion between two point clouds with no matched points, from their principal axes."""

import itertools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from bayes_epca.data.inputs import as_table
from bayes_epca.errors import InputError, ModelWarning

#: All 2 ** dimensions choices of sign are tried.
MOST_DIMENSIONS = 10
#: Points used to compare the choices.
PROBES = 2000


@dataclass(frozen=True)
class Alignment:
    """target ≈ source · rotationᵀ + translation."""

    rotation: np.ndarray
    translation: np.ndarray
    #: The root mean square distance from a moved point to the nearest target point.
    error: float
    #: False if symmetry leaves another motion about as good.
    determined: bool

    def apply(self, points: Any) -> np.ndarray:
        points = np.asarray(points, dtype=float)
        if points.shape[-1:] != self.translation.shape:
            raise InputError(
                f"Expected points with {len(self.translation)} coordinates, not {points.shape}."
            )
        return points @ self.rotation.T + self.translation


def align(source: Any, target: Any, *, reflection: bool = False) -> Alignment:
    """The motion that lays the (n, d) `source` on the (m, d) `target`.

    Principal axes fix it up to their signs, which the distances to nearest points then decide.
    """
    clouds = [_cloud(points, name) for points, name in ((source, "source"), (target, "target"))]
    size = clouds[0].shape[1]
    if size != clouds[1].shape[1] or size > MOST_DIMENSIONS:
        raise InputError(
            f"The clouds have {size} and {clouds[1].shape[1]} coordinates. They need the same "
            f"number, and at most {MOST_DIMENSIONS}."
        )
    centres = [cloud.mean(axis=0) for cloud in clouds]
    spectra = [np.linalg.eigh(np.atleast_2d(np.cov(cloud.T))) for cloud in clouds]
    tree = KDTree(clouds[1] - centres[1])
    probes = (clouds[0] - centres[0])[np.random.default_rng(0).permutation(len(clouds[0]))[:PROBES]]
    turns = [
        spectra[1][1] * signs @ spectra[0][1].T for signs in itertools.product((1, -1), repeat=size)
    ]
    turns = [turn for turn in turns if reflection or np.linalg.det(turn) > 0]
    squares = np.array([tree.query(probes @ turn.T)[0] ** 2 for turn in turns])
    best = int(np.argmin(squares.mean(axis=1)))

    # Another motion is as good if it is within three standard errors, point for point.
    spread = spectra[1][0][-1]
    excess = np.delete(np.sqrt(squares) - np.sqrt(squares[best]), best, axis=0)
    margin = 3 * excess.std(axis=1) / np.sqrt(len(probes)) + 1e-6 * np.sqrt(spread)
    determined = not np.any(excess.mean(axis=1) <= margin)
    if squares[best].mean() > 1e-12 * spread:
        # A sample variance has relative error √(2 / n); axes closer than that can turn freely.
        for (values, _), cloud in zip(spectra, clouds, strict=True):
            determined &= bool(np.all(np.diff(values) > 3 * np.sqrt(2 / len(cloud)) * values[1:]))
    if not determined:
        warnings.warn(
            "Symmetry leaves the alignment undetermined: the clouds look alike under another "
            "motion, or two of their principal axes have nearly equal lengths.",
            ModelWarning,
            stacklevel=2,
        )
    rotation = turns[best]
    error = float(np.sqrt(squares[best].mean()))
    return Alignment(rotation, centres[1] - rotation @ centres[0], error, determined)


def _cloud(points: Any, name: str) -> np.ndarray:
    table = as_table(points)
    values = table.numbers(np.arange(len(table.columns)))
    if np.isnan(values).any():
        cell = table.cell(*np.argwhere(np.isnan(values))[0])
        raise InputError(f"The {name} has no value at {cell}. Drop that point.")
    if len(values) < 2:
        raise InputError(f"The {name} needs at least two points.")
    return values
