"""The regression of the scores on their design, with each row's own uncertainty integrated out.

A row with few data stays near its prior mean, so updating rows and coefficients in turn would
crawl. Here each row counts by the share of its precision that comes from its cells.
"""

from collections.abc import Callable

import numpy as np

from bayes_epca._jax import Array
from bayes_epca.core import Pair
from bayes_epca.groups import ScoreDesign
from bayes_epca.priors.gram import Gram, Ridge


class ScoreRegression:
    def __init__(
        self,
        design: ScoreDesign,
        weight: np.ndarray,
        variances: np.ndarray,
        precision: np.ndarray,
        covariances: np.ndarray,
    ) -> None:
        """`precision` is the (k, k) prior of a row's residual, and `covariances` the rows' own."""
        self.design, self.weight, self.variances = design, weight[:, None], variances[:, None]
        # In this basis the residuals are standard, and the components are nearly independent.
        root = np.linalg.cholesky(precision)
        self.basis = root @ np.linalg.eigh(root.T @ covariances.mean(axis=0) @ root)[1]
        self.back = np.linalg.inv(self.basis)
        self.shares = np.clip(1 - np.sum(covariances @ self.basis * self.basis, axis=1), 0, 1)
        self.ridges = [Ridge(Gram.of(design, weight * x), variances) for x in self.shares.T]

    def _by_component(self, method: Callable[[Ridge, Array], Array], values: Array) -> Array:
        """Apply a method of each component's regression to its part of (…, M, k) values."""
        flat = np.moveaxis(values, (-1, -2), (0, 1)).reshape(*values.shape[:-3:-1], -1)
        found = np.array([method(ridge, x) for ridge, x in zip(self.ridges, flat, strict=True)])
        return np.moveaxis(found.reshape(*flat.shape[:2], *values.shape[:-2]), (0, 1), (-1, -2))

    def _with_rows(self, change: Array) -> Pair:
        return change @ self.back, ((1 - self.shares) * self.design.expand(change)) @ self.back

    def response(self, step: np.ndarray) -> Pair:
        """If the rows would take this step, the coefficients' step and what it adds to theirs."""
        sums = self.design.reduce(self.weight * step @ self.basis)
        return self._with_rows(self._by_component(Ridge.solve, sums))

    def noise(self, standard: np.ndarray) -> Pair:
        """From (…, M, k) standard noise to that of the coefficients, and what it adds to rows."""
        return self._with_rows(self._by_component(Ridge.colour, standard))

    def evidence(self, coef: np.ndarray) -> Pair:
        """The (M, k) squares and shares from which the scales are learned."""
        left = np.column_stack([x.posterior_variances() for x in self.ridges]) / self.variances
        return (coef @ self.basis) ** 2 / self.variances + left, 1 - left

    def absorbed(self, shares: np.ndarray) -> np.ndarray:
        """The (k, k) part of the rows' summed covariances that is really the coefficients'."""
        unseen = 1 - np.average(self.shares, axis=0, weights=self.weight[:, 0])
        return self.back.T * (shares.sum(axis=0) * unseen) @ self.back
