"""Design matrices for grouped rows, which are kept as level numbers and never as dummies."""

import itertools
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse

from bayes_epca._jax import Array, Frozen, pytree, static
from bayes_epca.linalg import consecutive


@pytree
class Groups(Frozen):
    """An (n, L) design for T terms such as `(1 | site)`. A row has one level in each term."""

    codes: Array  # (n, T) each row's levels, numbered through all the terms
    values: Array  # (n, T) 1 for an intercept, or the standardised covariate of a slope
    sizes: tuple[int, ...] = static()  # each term's number of levels
    #: For new rows: (L,) each level's number in the fit, or −1 if the fit knows nothing of it.
    origin: Array = None
    #: The products of every two terms, as a design whose levels are the (P, 2) pairs `ends`.
    pairs: "Groups | None" = None
    ends: Array = None

    @classmethod
    def of(cls, codes: list[np.ndarray], values: list[np.ndarray]) -> Self:
        """From each term's own codes, which count from 0 and use every number."""
        sizes = tuple(int(own.max()) + 1 for own in codes)
        joined = np.column_stack(codes) + np.cumsum([0, *sizes[:-1]])
        return cls(joined.astype(np.int32), np.column_stack(values), sizes)

    def with_pairs(self) -> Self:
        """Add the pairs, by which one pass over a table gives the information between levels."""
        codes, values, ends = [], [], []
        for both in itertools.combinations_with_replacement(range(len(self.sizes)), 2):
            found, own = np.unique(self.codes[:, both], axis=0, return_inverse=True)
            codes.append(own.ravel())
            values.append(self.values[:, both].prod(axis=1))
            ends.append(found)
        return self.replace(pairs=Groups.of(codes, values), ends=np.vstack(ends))

    @property
    def spans(self) -> list[slice]:
        return consecutive(self.sizes)

    @property
    def term_of(self) -> np.ndarray:
        """The term to which each level belongs."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def crossed(self) -> int:
        """The levels of the terms in which the finest is not nested. Their precision is dense."""
        assert self.pairs is not None
        every = itertools.combinations_with_replacement(range(count := len(self.sizes)), 2)
        pairs = zip(every, self.pairs.sizes, strict=True)
        return sum(
            self.sizes[a] for (a, b), size in pairs if b == count - 1 and size > self.sizes[b]
        )

    def term(self, index: int) -> "Groups":
        own = slice(index, index + 1)
        codes = self.codes[:, own] - self.spans[index].start
        return Groups(codes, self.values[:, own], self.sizes[own])

    def squared(self) -> Self:
        return self.replace(values=self.values**2)

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        pairs = self.pairs and self.pairs.map_rows(take)
        return self.replace(codes=take(self.codes), values=take(self.values), pairs=pairs)

    def sparse(self) -> scipy.sparse.csr_array:
        (n, count), size = self.codes.shape, sum(self.sizes)
        parts = self.values.ravel(), self.codes.ravel(), count * np.arange(n + 1)
        return scipy.sparse.csr_array(parts, (n, size))

    def expand(self, effects: Array) -> Array:
        """The design times (…, L, m) effects."""
        values, terms = self.values.astype(effects.dtype), range(len(self.sizes))
        return sum(values[:, t, None] * effects[..., self.codes[:, t], :] for t in terms)

    def reduce(self, rows: Array) -> Array:
        """The design's transpose times (…, n, m) values. Compiled code has no leading axes."""
        if not isinstance(rows, np.ndarray):
            values, size = self.values.astype(rows.dtype), sum(self.sizes)
            parts = zip(values.T, self.codes.T, strict=True)
            return sum(jax.ops.segment_sum(x[:, None] * rows, codes, size) for x, codes in parts)
        first = np.moveaxis(rows, -2, 0)
        sums = self.sparse().T @ first.reshape(len(first), -1)
        return np.moveaxis(sums.reshape(len(sums), *first.shape[1:]), 0, -2)

    def totals(self, weight: Array) -> Array:
        """Each level's weighted sum of squared values. For an intercept, that counts its rows."""
        return self.squared().reduce(weight[:, None])[:, 0]


@pytree
class MixedDesign(Frozen):
    """A design of M columns: some dense ones, and then any levels of groups."""

    matrix: Array
    groups: Groups | None

    @property
    def size(self) -> int:
        return self.matrix.shape[1] + (sum(self.groups.sizes) if self.groups else 0)

    def expand(self, coef: Array) -> Array:
        """The design times (…, M, m) coefficients."""
        width = self.matrix.shape[1]
        rows = (coef[..., :width, :].mT @ self.matrix.T).mT
        return rows + self.groups.expand(coef[..., width:, :]) if self.groups else rows

    def reduce(self, rows: Array) -> Array:
        """The design's transpose times (…, n, m) values."""
        parts = [(rows.mT @ self.matrix).mT, *([self.groups.reduce(rows)] if self.groups else [])]
        return rows.__array_namespace__().concatenate(parts, axis=-2)

    def scaled(self, rows: Array, factors: Array) -> Array:
        """For orthonormal columns: multiply the part of `rows` along each by its own factor."""
        return rows + self.expand((factors - 1) * self.reduce(rows))

    def cross(self, other: "MixedDesign", weight: Any = 1.0) -> scipy.sparse.csr_array:
        """The weighted cross-products of this design's columns with another's."""
        own, others = (
            [x.matrix, *([x.groups.sparse()] if x.groups else [])] for x in (self, other)
        )
        weight = np.reshape(weight, (-1, 1))
        blocks = [[scipy.sparse.coo_array(x.T @ (y * weight)) for y in others] for x in own]
        return scipy.sparse.block_array(blocks, format="csr")


@pytree
class ScoreDesign(MixedDesign):
    """What explains the scores: standardised covariates, then any smooth basis, then groups."""

    widths: tuple[int, ...] = static()  # of the covariates, and of the smooth basis
    #: For each of the predictor's own group terms, its place among these, or None.
    shared: tuple[int | None, ...] = static(())
    #: Whether the user named none of these terms, so that the plain model leaves them out.
    implied: bool = static(False)
    #: The log variances of the smooth basis, as polynomials in the scaled log length scale.
    spectrum: Array = None
    #: For new places: (n,) the share of the smooth variance that the basis misses.
    unexplained: Array = None

    @property
    def sizes(self) -> tuple[int, ...]:
        """Each term's number of columns."""
        return self.widths + (self.groups.sizes if self.groups else ())

    @property
    def covariates(self) -> Array:
        smooth = 0 if self.spectrum is None else self.widths[-1]
        return self.matrix[:, : self.matrix.shape[1] - smooth]

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        return self.replace(
            matrix=take(self.matrix),
            groups=self.groups and self.groups.map_rows(take),
            unexplained=None if self.unexplained is None else take(self.unexplained),
        )
