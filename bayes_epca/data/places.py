"""A basis for smooth surfaces over the rows' places, whose cost is linear in the rows.

The surface is a Matérn process of order 3/2, fixed by its values at some well-spread knots. The
basis is orthogonal over the rows. Each basis function has the variance that the process gives it at
the learned length scale, and their small correlations are left out.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import expit

from bayes_epca.arguments import whole
from bayes_epca.data.design import quantity
from bayes_epca.data.table import Table, some
from bayes_epca.errors import InputError, ModelWarning
from bayes_epca.priors.smooth import Smooth

#: The basis is made for this length scale, and the longest that is learned is the second, both as
#: shares of the distance across the places. The shortest is the distance between knots.
REFERENCE, LONGEST = 0.25, 2.0
DEGREE, MOST_KNOTS = 7, 1000
#: Coordinates whose ranges differ by more than this are probably in different units.
UNEVEN = 50


def matern(distances: np.ndarray, length: float) -> np.ndarray:
    scaled = np.sqrt(3) * distances / length
    return (1 + scaled) * np.exp(-scaled)


@dataclass(frozen=True)
class Places:
    names: tuple[str, ...]
    fitted: np.ndarray  # the distinct places of the fit
    knots: np.ndarray
    weights: np.ndarray  # (knots, m): the basis is the correlation with the knots, times these
    reference: float  # the length scale of that correlation
    lengths: np.ndarray  # the shortest and the longest length scale

    @classmethod
    def of(cls, prior: Smooth, table: Table, weight: np.ndarray) -> "Places":
        names = tuple(map(str, prior.names))
        points = _points(table, names)
        fitted, ranges = np.unique(points, axis=0), np.ptp(points, axis=0)
        if len(fitted) < 3:
            raise InputError(
                f"The rows lie at only {len(fitted)} place(s) in {some(names)}, and a smooth "
                "surface needs at least three. Use the place as a covariate instead."
            )
        if ranges.max() > UNEVEN * ranges[ranges > 0].min():
            message = (
                f"The coordinates {some(names)} have the ranges {some(ranges)}. Distances treat "
                "them as being in one unit, so rescale them if they are not."
            )
            warnings.warn(message, ModelWarning, stacklevel=2)
        across = float(np.linalg.norm(ranges))
        knots = _spread(fitted, whole("Smooth's knots", prior.knots, 3, MOST_KNOTS), 1e-3 * across)
        distances, reference = cdist(knots, knots), REFERENCE * across
        values, vectors = np.linalg.eigh(matern(distances, reference))
        kept = values > 1e-12 * values[-1]
        weights = vectors[:, kept] / np.sqrt(values[kept])
        basis = matern(cdist(points, knots), reference) @ weights
        weights = (
            weights @ np.linalg.svd(np.linalg.qr(np.sqrt(weight)[:, None] * basis, mode="r"))[2].T
        )
        spacing = np.median(np.sort(distances, axis=1)[:, 1])
        return cls(names, fitted, knots, weights, reference, np.array([spacing, LONGEST * across]))

    def length(self, logit: Any) -> Any:
        """The length scale, in the coordinates' unit."""
        return self.lengths[0] * (self.lengths[1] / self.lengths[0]) ** expit(logit)

    def spectrum(self) -> np.ndarray:
        """See `ScoreDesign.spectrum`."""
        nodes = np.polynomial.chebyshev.chebpts1(2 * DEGREE)
        distances = cdist(self.knots, self.knots)
        kernels = (matern(distances, x) for x in self.length(2 * np.arctanh(nodes)))
        variances = [np.sum(kernel @ self.weights * self.weights, axis=0) for kernel in kernels]
        return np.polyfit(nodes, np.log(np.maximum(variances, 1e-12)), DEGREE)

    def _basis(self, points: np.ndarray) -> np.ndarray:
        return matern(cdist(points, self.knots), self.reference) @ self.weights

    def basis(self, table: Table) -> np.ndarray:
        return self._basis(_points(table, self.names))

    def extended(self, table: Table, length: float) -> tuple[np.ndarray, np.ndarray]:
        """The basis at new places, and the share of the surface's variance that it misses there.

        It is kriging at the learned length scale, corrected to agree at the nearest fitted place.
        """
        points = _points(table, self.names)
        distances, nearest = KDTree(self.fitted).query(points)
        between = matern(cdist(self.knots, self.knots), length) + 1e-9 * np.eye(len(self.knots))

        def kriged(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            near = matern(cdist(at, self.knots), length)
            shares = np.linalg.solve(between, near.T).T
            return shares @ self._basis(self.knots), 1 - np.sum(shares * near, axis=1)

        (here, missed), (there, usual) = kriged(points), kriged(self.fitted[nearest])
        correction = matern(distances, length)[:, None] * (
            self._basis(self.fitted[nearest]) - there
        )
        return here + correction, np.maximum(missed - usual, 0)


def _points(table: Table, names: tuple[str, ...]) -> np.ndarray:
    return np.column_stack([quantity(table, table.columns.get_loc(name)) for name in names])


def _spread(places: np.ndarray, most: int, closest: float) -> np.ndarray:
    """Start from the middle, and keep adding the place that is furthest from those chosen."""
    chosen = [int(np.argmin(np.linalg.norm(places - places.mean(axis=0), axis=1)))]
    distances = np.linalg.norm(places - places[chosen[0]], axis=1)
    while len(chosen) < most and distances.max() > closest:
        # Ties are broken alike in any unit.
        chosen.append(int(np.argmax(distances >= distances.max() * (1 - 1e-9))))
        distances = np.minimum(distances, np.linalg.norm(places - places[chosen[-1]], axis=1))
    return places[chosen]
