"""A problem: the cells, the terms of their predictor, and the priors on those terms."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, pytree, static
from bayes_epca.core.data import Block
from bayes_epca.core.terms import Factors, Terms
from bayes_epca.families.base import Family
from bayes_epca.priors.joint import Priors
from bayes_epca.priors.levels import Setting


@pytree
class Copies:
    """The rows that a posterior samples, where a row of weight w stands for ⌈w⌉ rows."""

    rows: Array  # the row that each copy repeats. The table's own rows come first.
    fractional: bool = static()  # whether some copy is worth less than a row


@pytree
class Problem:
    """Everything that fixes the objective. An estimator's `prepare` builds one."""

    blocks: tuple[Block, ...]
    row_weight: Array  # (n,)
    terms: Terms
    priors: Priors
    copies: Copies | None = None
    #: Whether the models add the objective as one fused term, not as a site for each cell.
    fused: bool = static(False)
    #: The devices that share the rows, or None for one device.
    mesh: Any = static(None)

    @classmethod
    def blank(cls, blocks: tuple[Block, ...], weight: Array, terms: Terms) -> Self:
        """The plain model at ε = 0, with its no-component model not yet fitted."""
        return cls(blocks, weight, terms, Priors.flat(terms))

    @property
    def shape(self) -> tuple[int, int]:
        return self.terms.shape

    @property
    def n_components(self) -> int:
        return self.terms.n_components

    @property
    def row_design(self) -> Array:
        return self.terms.rows.matrix

    @property
    def column_design(self) -> Array:
        return self.terms.columns.matrix

    @property
    def null_design(self) -> Array:
        return self.terms.null_design

    @property
    def intercept(self) -> bool:
        return self.terms.rows.ones

    @property
    def row_effect(self) -> bool:
        return self.terms.columns.constant

    @property
    def epsilon(self) -> Array:
        return self.priors.epsilon

    @property
    def baseline(self) -> Factors:
        return self.priors.baseline

    @property
    def setting(self) -> Setting:
        return Setting(self.terms, self.row_weight, self.baseline)

    def at_rank(self, rank: int) -> Self:
        return self.replace(terms=dataclasses.replace(self.terms, n_components=rank))

    def with_priors(self, **changes: Any) -> Self:
        return self.replace(priors=dataclasses.replace(self.priors, **changes))

    def with_terms(self, terms: Terms) -> Self:
        """The same problem with the covariates of `terms`, which differ only in their units."""
        baseline = terms.from_standard(self.terms.to_standard(self.baseline))
        return self.replace(terms=terms).at_rank(self.n_components).with_priors(baseline=baseline)

    def standardised(self) -> Self:
        """With centred, scaled covariates, which keep a fit well conditioned."""
        return self.with_terms(self.terms.standardised())

    def copied(self) -> Self:
        """With each row repeated, and its weight shared among the copies."""
        if self.copies is None:
            return self
        rows, xp = self.copies.rows, self.row_weight.__array_namespace__()
        shares = self.row_weight / xp.maximum(xp.ceil(self.row_weight), 1)
        return self.replace(row_weight=shares).map_rows(lambda array: array[rows])

    @property
    def families(self) -> tuple[Family, ...]:
        return tuple(block.family for block in self.blocks)

    @property
    def observed(self) -> float:
        """The total weight of the observed cells. A softmax has one fewer than its width."""
        total = 0.0
        for block in self.blocks:
            whole = block.weight is None and not block.stored
            per_row = block.x.shape[1] if whole else block.by_row()[1]
            width = block.family.width
            total += np.sum(self.row_weight * per_row) * (1 - (width > 1) / width)
        return float(total)

    @property
    def observed_share(self) -> float:
        """The share of the cells that are observed, each counted with its weight."""
        columns = self.shape[1] - self.null_design.shape[1]
        return self.observed / (float(self.row_weight.sum()) * columns)

    @property
    def parameters(self) -> float:
        """The dimension of the low-rank part, with a row counted as often as its weight."""
        rows = self.row_weight.sum() - self.row_design.shape[1]
        columns = self.shape[1] - self.column_design.shape[1] - self.null_design.shape[1]
        return float(self.n_components * (rows + columns - self.n_components))

    @property
    def spare(self) -> float:
        """The degrees of freedom left to the noise."""
        (d, q), p = self.column_design.shape, self.row_design.shape[1]
        levels = p * (d - self.null_design.shape[1]) + q * (self.row_weight.sum() - p)
        return self.observed - self.parameters - levels

    @property
    def bounded(self) -> bool:
        """Whether some η must stay inside a part of the line."""
        return any(np.isfinite(family.domain).any() for family in self.families)

    def at_dispersions(self, free: tuple[Array, ...]) -> Self:
        pairs = zip(self.blocks, free, strict=True)
        return self.replace(blocks=tuple(b if u is None else b.at_dispersion(u) for b, u in pairs))

    def with_dispersions_of(self, other: "Problem") -> Self:
        blocks = []
        for block, source in zip(self.blocks, other.blocks, strict=True):
            name = source.family.dispersion
            family = block.family.replace(**{name: getattr(source.family, name)} if name else {})
            blocks.append(block.replace(family=family, dispersion=source.dispersion))
        return self.replace(blocks=tuple(blocks))

    @property
    def free(self) -> tuple[Array, ...]:
        """Each block's unconstrained dispersion, or None if it has none to estimate."""
        return tuple(block.dispersion and block.dispersion.free for block in self.blocks)

    def padded(self, factors: Factors) -> Factors:
        """Rank-0 factors at this problem's rank, so that they suit its compiled programs."""
        (n, d), k = self.shape, self.n_components
        return dataclasses.replace(factors, scores=np.zeros((n, k)), loadings=np.zeros((k, d)))

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        """Apply `take` to every array that has one entry for each row."""
        return self.replace(
            blocks=tuple(block.map_rows(take) for block in self.blocks),
            row_weight=take(self.row_weight),
            terms=self.terms.map_rows(take),
            priors=self.priors.map_rows(take),
        )

    @property
    def stored(self) -> bool:
        return self.blocks[0].stored

    @property
    def rows_alike(self) -> bool:
        """Whether the no-component model is the same in every row."""
        per_row = any(b.offset is not None and len(b.offset) > 1 for b in self.blocks)
        return (
            not per_row and self.row_design.shape[1] + self.column_design.shape[1] == self.intercept
        )

    def fetched(self) -> Self:
        """Inside compiled code: these rows with dense cells."""
        return self.replace(blocks=tuple(block.fetched() for block in self.blocks))

    def part(self, block: Block, per_column: Array) -> Array:
        """A block's share of an array whose first axis runs over all d columns."""
        return per_column if len(self.blocks) == 1 else per_column[block.columns]

    def whole(self, parts: list[Array], axis: int = 0) -> Array:
        """The inverse of `part`: join the blocks' arrays, in the table's column order."""
        if len(parts) == 1:
            return parts[0]
        xp: Any = np if isinstance(parts[0], np.ndarray) else jnp
        order = xp.argsort(xp.concatenate([block.columns for block in self.blocks]))
        return xp.take(xp.concatenate(parts, axis=axis), order, axis=axis)

    def predictors(self, left: Array, right: Array) -> Iterator[tuple[Block, Array]]:
        """Each block with its η, in the precision of its data."""
        for block in self.blocks:
            dtype = block.x.dtype
            own = right if len(self.blocks) == 1 else right[..., block.columns, :]
            eta = left.astype(dtype) @ own.astype(dtype).mT
            yield block, eta if block.offset is None else eta + block.offset

    def baseline_predictor(self, block: Block) -> Array:
        """η under the no-component model: (n, m), or (1, m) if all rows are alike."""
        left, right = (side.astype(block.x.dtype) for side in self.baseline.sides(self.terms))
        right = self.part(block, right)
        if left.shape[1] == self.intercept:
            eta = right.sum(axis=1)[None, :]
        elif left.shape[1] <= 3:
            # Outer products fuse into the cell kernel, where a matrix product would not.
            eta = sum(left[:, j, None] * right[:, j] for j in range(left.shape[1]))
        else:
            eta = left @ right.T
        if block.anchor is not None:
            eta = eta + block.anchor
        return eta if block.offset is None else eta + block.offset

    def mu0(self, block: Block) -> Array:
        """The value of the imaginary observations."""
        if block.mu0 is not None:
            return block.mu0 * block.family.limits()[1] if block.family.width > 1 else block.mu0
        return block.family.expected(self.baseline_predictor(block))
