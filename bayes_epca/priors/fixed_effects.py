"""The priors on the fixed effects, which are the intercepts, row effects and coefficients.

They are either flat or learned, and both kinds act on the centred and scaled covariates. The
sampler uses `log_density` and `location`. The other methods use `normals`, which approximates the
prior, and `learned`, which updates its hyperparameters.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from bayes_epca._jax import Array, Frozen, optional, pytree, static
from bayes_epca.linalg import consecutive, orthonormal, spliced
from bayes_epca.priors.normal import Normal
from bayes_epca.priors.pooled import Pooled
from bayes_epca.priors.traits import Explained
from bayes_epca.terms import Pair, Parameters, Terms

#: Prior standard deviation, on the link scale, of a flat effect under separation.
SEPARATED_SPREAD = 3.0


class PriorContext(NamedTuple):
    """What a prior needs to know of its problem."""

    terms: Terms
    row_weight: Array
    null_model: Parameters


@pytree
class FlatEffects:
    """The plain model's prior, which is flat with two exceptions.

    Under separation, as in a column of zeros, the data bound an effect on one side only, and its
    tail is too long to sample. Such an effect is normal about the null model's. And a constant can
    move between row effects and intercepts without changing Θ, so a soft constraint centres the row
    effects.
    """

    #: 1 for each row, and for each column, with an effect that the data bound on one side only.
    separated_rows: Array
    separated_columns: Array

    explained = None

    @property
    def hyper(self) -> np.ndarray:
        return np.zeros(0)

    @property
    def loading_units(self) -> Array:
        return np.ones(len(self.separated_columns))

    @property
    def heavy(self) -> np.ndarray:
        return np.zeros(1, bool)

    def map_rows(self, take: Callable[[Array], Array]) -> "FlatEffects":
        return FlatEffects(take(self.separated_rows), self.separated_columns)

    def log_density(self, context: PriorContext, params: Parameters, hyper: Array) -> Array:
        terms, (n, d) = context.terms, context.terms.shape
        rows, columns = orthonormal(terms.rows.matrix), orthonormal(terms.columns.matrix)
        left, right = params.sides(terms)
        base_left, base_right = context.null_model.sides(terms)
        by_column = (rows.T @ left) @ right.T - (rows.T @ base_left) @ base_right.T
        by_row = (columns.T @ right) @ left.T - (columns.T @ base_right) @ base_left.T
        drift = (self.separated_columns * by_column**2).sum() / n
        drift += (self.separated_rows * by_row**2).sum() / d
        shared = rows.T @ terms.to_standard(params).row_coef
        return -(drift / SEPARATED_SPREAD**2 + (shared**2).sum()) / 2

    def location(self, terms: Terms, hyper: Array) -> tuple[Pair, Pair]:
        return (0.0, 1.0), (0.0, 1.0)

    def _normal(self, context: PriorContext, side: int) -> Normal:
        terms = context.terms
        x = (terms.columns, terms.rows)[side].standardised().matrix
        separated = (self.separated_rows, self.separated_columns)[side][:, None, None]
        mean = terms.to_standard(context.null_model).coefs[side]
        return Normal(mean, separated * (x.T @ x / len(x) / SEPARATED_SPREAD**2))

    def row_normal(self, context: PriorContext, hyper: Array) -> Normal:
        return self._normal(context, 0)

    def normals(self, context: PriorContext, coefs: Pair, variances: Pair) -> tuple[Normal, Normal]:
        return self._normal(context, 0), self._normal(context, 1)

    def learned(self, context: PriorContext, coefs: Pair, variances: Pair) -> Self:
        return self

    def at(self, hyper: Array) -> Self:
        return self


@pytree
class Term:
    """Some adjacent coefficients of one side, and their prior."""

    prior: Pooled
    covers: Array  # 1 for each row or column that has this prior, or a single 1 for all
    side: int = static()  # 0 if each row has these coefficients, and 1 if each column has
    first: int = static()
    size: int = static()  # of its hyperparameters

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + sum(self.prior.widths))


@pytree
class LearnedEffects(Frozen):
    """A prior for each term, with hyperparameters that are learned from the table."""

    terms: tuple[Term, ...]
    hyper: Array  # the present hyperparameters of all the terms
    units: Array  # (d,) the size of a moderate change in each column's predictor
    #: The same times a learned multiplier for each family. Loadings are alike in these units.
    loading_units: Array
    #: Whether these serve only a tree that was given to the plain model, whose ε stays as it is.
    plain: bool = optional(False, static=True)

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        return self

    def at(self, hyper: Array) -> Self:
        return self.replace(hyper=hyper)

    @property
    def heavy(self) -> np.ndarray:
        """Which of a column's p coefficients have heavy tails."""
        own = [term for term in self.terms if term.side]
        found = np.zeros(max((term.span.stop for term in own), default=0), bool)
        for term in own:
            found[term.span] = term.prior.heavy
        return found

    def each(self, hyper: Array) -> Iterator[tuple[Term, Array]]:
        """Each term, with its own part of the hyperparameters."""
        start = 0
        for term in self.terms:
            yield term, hyper[..., start : start + term.size]
            start += term.size

    def _side(self, terms: Terms, side: int) -> Pair:
        """The link units of the rows or the columns, and the degrees of freedom that each has."""
        xp = self.units.__array_namespace__()
        if not side:
            return xp.sqrt(xp.mean(self.units**2))[None, None], xp.ones(1)
        return self.units[:, None], 1 - (terms.null_space**2).sum(axis=1)

    def _distances(
        self, context: PriorContext, coefs: Pair, variances: Pair, hyper: Array
    ) -> Iterator[tuple[Term, Array, tuple[Array, Array, Array, Array]]]:
        """Each term and its hyperparameters, with the first four arguments of `Pooled.learned`."""
        null = context.terms.null_space
        for term, own in self.each(hyper):
            (units, sizes), values = self._side(context.terms, term.side), coefs[term.side]
            if term.side and null.size:
                values = values - null @ (null.T @ values)
            away = values[:, term.span] / units - _mean(term.prior, own, sizes)
            spread = (variances[term.side] + 0 * values)[:, term.span] * sizes[:, None] / units**2
            weight = term.covers * (1 + 0 * sizes if term.side else context.row_weight)
            yield term, own, (away, spread, sizes, weight)

    def log_density(self, context: PriorContext, params: Parameters, hyper: Array) -> Array:
        coefs = context.terms.to_standard(params).coefs
        parts = self._distances(context, coefs, (0.0, 0.0), hyper)
        densities = (
            term.prior.log_density(away**2 @ term.prior.members, sizes, weight, own).sum()
            for term, own, (away, _, sizes, weight) in parts
        )
        return sum(densities, 0.0)

    def location(self, terms: Terms, hyper: Array) -> tuple[Pair, Pair]:
        """The prior means and scales of the rows' coefficients, and those of the columns'."""
        found: list[Any] = [[0.0, 0.0], [0.0, 0.0]]
        for term, own in self.each(hyper):
            units, sizes = self._side(terms, term.side)
            place = np.eye(len((terms.columns, terms.rows)[term.side].basis))[term.span]
            scale = term.prior.variances(own)[..., None, :, 0] ** 0.5 @ term.prior.members.T
            mean = _mean(term.prior, own, sizes)
            for index, value in enumerate((mean, scale)):
                part = term.covers[:, None] * units * (value @ place)
                found[term.side][index] = found[term.side][index] + part
        return tuple(found[0]), tuple(found[1])

    def normals(self, context: PriorContext, coefs: Pair, variances: Pair) -> tuple[Normal, Normal]:
        """Normal approximations to the prior, near coefficients with these means and variances."""
        precision = np.zeros(coefs[1].shape)
        distances = self._distances(context, coefs, variances, self.hyper)
        for term, own, (away, spread, sizes, _) in distances:
            if term.side:
                found = term.prior.precision((away**2 + spread) @ term.prior.members, sizes, own)
                precision[:, term.span] += (term.covers / self.units**2)[:, None] * found
        mean = self.location(context.terms, self.hyper)[1][0] + 0 * precision
        return self.row_normal(context, self.hyper), Normal.diagonal(mean, precision)

    def row_normal(self, context: PriorContext, hyper: Array) -> Normal:
        """The rows' priors have no heavy tails, so one normal serves all rows, new ones too."""
        zeros = 0 * context.null_model.row_coef[:1]
        mean, scale = (x + zeros for x in self.location(context.terms, hyper)[0])
        return Normal.diagonal(mean, scale**-2)

    def learned(self, context: PriorContext, coefs: Pair, variances: Pair) -> Self:
        parts = self._distances(context, coefs, variances, self.hyper)
        found = [term.prior.learned(*x, own) for term, own, x in parts]
        return self.at(np.concatenate([np.zeros(0), *found]))

    @property
    def explained(self) -> "ExplainedTerm | None":
        """The coefficients that traits or a tree explain, if any do."""
        for term, span in zip(self.terms, consecutive(x.size for x in self.terms), strict=True):
            if isinstance(term.prior, Explained):
                return ExplainedTerm(term.prior, term.span, span)
        return None

    def corner_noise(self, context: PriorContext, moments: Any, noise: np.ndarray) -> np.ndarray:
        """`Explained.corner_noise`, at coefficients with these means and variances."""
        distances = self._distances(context, moments[0], moments[1], self.hyper)
        for term, own, (away, spread, sizes, _) in distances:
            if isinstance(term.prior, Explained):
                return term.prior.corner_noise(away, spread, sizes, own, noise)
        return noise


class ExplainedTerm(NamedTuple):
    prior: Explained
    coefs: slice  # among a column's coefficients
    hyper: slice  # among the hyperparameters

    def span(self, part: str) -> slice:
        """Where one part of the `Explanation` lies among the hyperparameters."""
        own = getattr(self.prior.spans, part)
        return slice(self.hyper.start + own.start, self.hyper.start + own.stop)

    def with_corner_moved(self, hyper: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Add a (…, r, m) change to the fourth corner."""
        corner = self.prior.parts(hyper[..., self.hyper]).corner
        return spliced(hyper, self.span("corner"), corner + change)


def _mean(prior: Pooled, hyper: Array, sizes: Array) -> Array:
    """A softmax ignores a mean that all its columns share."""
    return prior.mean(hyper) * (sizes[:, None] == 1) + prior.explained(hyper)
