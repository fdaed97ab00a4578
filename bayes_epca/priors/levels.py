"""The priors on intercepts, row effects and coefficients: flat, or learned term by term.

Both kinds act on the coefficients of the standard designs, and answer the same questions. The
sampler asks for `log_density` and `location`. The other methods ask for `normals` and `learned`.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from bayes_epca._jax import Array, pytree, static
from bayes_epca.core.terms import Factors, Pair, Terms
from bayes_epca.priors.normal import Normal
from bayes_epca.priors.pooled import Pooled

#: Prior standard deviation, on the link scale, of a flat level that the data leave open.
OPEN_LEVEL_SPREAD = 3.0


class Setting(NamedTuple):
    """What a prior needs to know of its problem."""

    terms: Terms
    row_weight: Array
    baseline: Factors


def orthonormal(design: Array) -> Array:
    if design.shape[1] <= 1:
        return design / (design**2).sum(axis=0) ** 0.5
    return design.__array_namespace__().linalg.qr(design)[0]


@pytree
class Flat:
    """The plain model's prior: flat, with two exceptions.

    A line of zeros bounds its level from above only, and the ε term's far tail is then too long
    to sample. Such a level is normal about the no-component model's. And a constant can move
    between row effects and intercepts without changing Θ, so the row effects' mean is pinned.
    """

    #: Which rows (n,) and columns (d,) have a level that the data leave open on one side.
    open_rows: Array
    open_columns: Array

    @property
    def hyper(self) -> np.ndarray:
        return np.zeros(0)

    @property
    def loading_units(self) -> Array:
        return np.ones(len(self.open_columns))

    @property
    def heavy(self) -> np.ndarray:
        return np.zeros(1, bool)

    def map_rows(self, take: Callable[[Array], Array]) -> "Flat":
        return Flat(take(self.open_rows), self.open_columns)

    def log_density(self, setting: Setting, factors: Factors, hyper: Array) -> Array:
        terms, (n, d) = setting.terms, setting.terms.shape
        rows, columns = orthonormal(terms.rows.matrix), orthonormal(terms.columns.matrix)
        left, right = factors.sides(terms)
        base_left, base_right = setting.baseline.sides(terms)
        by_column = (rows.T @ left) @ right.T - (rows.T @ base_left) @ base_right.T
        by_row = (columns.T @ right) @ left.T - (columns.T @ base_right) @ base_left.T
        drift = (self.open_columns * by_column**2).sum() / n
        drift += (self.open_rows * by_row**2).sum() / d
        shared = rows.T @ terms.to_standard(factors).row_coef
        return -(drift / OPEN_LEVEL_SPREAD**2 + (shared**2).sum()) / 2

    def location(self, terms: Terms, hyper: Array) -> tuple[Pair, Pair]:
        return (0.0, 1.0), (0.0, 1.0)

    def _normal(self, setting: Setting, side: int) -> Normal:
        terms = setting.terms
        x = (terms.columns, terms.rows)[side].standardised().matrix
        is_open = (self.open_rows, self.open_columns)[side][:, None, None]
        mean = terms.to_standard(setting.baseline).coefs[side]
        return Normal(mean, is_open * (x.T @ x / len(x) / OPEN_LEVEL_SPREAD**2))

    def row_normal(self, setting: Setting, hyper: Array) -> Normal:
        return self._normal(setting, 0)

    def normals(self, setting: Setting, coefs: Pair, variances: Pair) -> tuple[Normal, Normal]:
        return self._normal(setting, 0), self._normal(setting, 1)

    def learned(self, setting: Setting, coefs: Pair, variances: Pair) -> Self:
        return self

    def at(self, hyper: Array) -> Self:
        return self


@pytree
class Term:
    """Some adjacent coefficients of one side, and their prior."""

    prior: Pooled
    lines: Array  # (1 or lines,) 1 for those that it covers
    side: int = static()  # 0 if each row has these coefficients, and 1 if each column has
    first: int = static()
    size: int = static()  # of its hyperparameters

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + sum(self.prior.widths))


@pytree
class Learned:
    """A prior for each term, with hyperparameters that are learned from the table."""

    terms: tuple[Term, ...]
    hyper: Array  # the terms' hyperparameters, joined, as they now stand
    units: Array  # (d,) the size of a unit change in each column's predictor
    #: (d,) the same times a learned factor for each family's columns, in which loadings are alike.
    loading_units: Array

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        return self

    def at(self, hyper: Array) -> Self:
        return dataclasses.replace(self, hyper=hyper)

    @property
    def heavy(self) -> np.ndarray:
        """(p,): which of a column's coefficients have heavy tails."""
        own = [term for term in self.terms if term.side]
        found = np.zeros(max((term.span.stop for term in own), default=0), bool)
        for term in own:
            found[term.span] = term.prior.heavy
        return found

    def each(self, hyper: Array) -> Iterator[tuple[Term, Array]]:
        """The terms, each with its share of (…, size) hyperparameters."""
        start = 0
        for term in self.terms:
            yield term, hyper[..., start : start + term.size]
            start += term.size

    def _side(self, terms: Terms, side: int) -> Pair:
        """The lines' units (1 or d, 1), and the share of a dimension that each line has."""
        xp = self.units.__array_namespace__()
        if not side:
            return xp.sqrt(xp.mean(self.units**2))[None, None], xp.ones(1)
        return self.units[:, None], 1 - (terms.null_design**2).sum(axis=1)

    def _distances(
        self, setting: Setting, coefs: Pair, variances: Pair, hyper: Array
    ) -> Iterator[tuple[Term, Array, Array, tuple[Array, Array, Array]]]:
        """Each term, its hyperparameters, distances from its mean, and its density's arguments."""
        null = setting.terms.null_design
        for term, own in self.each(hyper):
            (units, sizes), values = self._side(setting.terms, term.side), coefs[term.side]
            if term.side and null.size:
                values = values - null @ (null.T @ values)
            away = values[:, term.span] / units - term.prior.mean(own) * (sizes[:, None] == 1)
            spread = (variances[term.side] + 0 * values)[:, term.span] * sizes[:, None] / units**2
            weight = term.lines * (1 + 0 * sizes if term.side else setting.row_weight)
            yield term, own, away, ((away**2 + spread) @ term.prior.members, sizes, weight)

    def log_density(self, setting: Setting, factors: Factors, hyper: Array) -> Array:
        coefs = setting.terms.to_standard(factors).coefs
        parts = self._distances(setting, coefs, (0.0, 0.0), hyper)
        return sum((term.prior.log_density(*x, own).sum() for term, own, _, x in parts), 0.0)

    def location(self, terms: Terms, hyper: Array) -> tuple[Pair, Pair]:
        """For each side, the coefficients' prior means and scales, broadcast to (…, lines, m)."""
        found: list[Any] = [[0.0, 0.0], [0.0, 0.0]]
        for term, own in self.each(hyper):
            units, sizes = self._side(terms, term.side)
            place = np.eye(len((terms.columns, terms.rows)[term.side].basis))[term.span]
            scale = term.prior.variances(own)[..., None, :, 0] ** 0.5 @ term.prior.members.T
            mean = term.prior.mean(own) * (sizes[:, None] == 1)
            for index, value in enumerate((mean, scale)):
                part = term.lines[:, None] * units * (value @ place)
                found[term.side][index] = found[term.side][index] + part
        return tuple(found[0]), tuple(found[1])

    def normals(self, setting: Setting, coefs: Pair, variances: Pair) -> tuple[Normal, Normal]:
        """The normal laws that stand in for the prior, near coefficients with these moments."""
        precision = np.zeros(coefs[1].shape)
        for term, own, _, (squares, sizes, _) in self._distances(
            setting, coefs, variances, self.hyper
        ):
            if term.side:
                found = term.prior.precision(squares, sizes, own)
                precision[:, term.span] += (term.lines / self.units**2)[:, None] * found
        mean = self.location(setting.terms, self.hyper)[1][0] + 0 * precision
        return self.row_normal(setting, self.hyper), Normal.diagonal(mean, precision)

    def row_normal(self, setting: Setting, hyper: Array) -> Normal:
        """The rows' priors have no heavy tails, so one normal law serves all, and new rows too."""
        zeros = 0 * setting.baseline.row_coef[:1]
        mean, scale = (x + zeros for x in self.location(setting.terms, hyper)[0])
        return Normal.diagonal(mean, scale**-2)

    def learned(self, setting: Setting, coefs: Pair, variances: Pair) -> Self:
        parts = self._distances(setting, coefs, variances, self.hyper)
        found = [term.prior.learned(away, *x, own) for term, own, away, x in parts]
        return self.at(np.concatenate([np.zeros(0), *found]))
