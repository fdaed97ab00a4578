"""The data and the parameters, as pytrees.

n is the number of rows, d of predictor columns, k of components, p of row-design columns (the
intercept first) and q of column-design columns (the row effect first). The predictor is

    η = scores · loadings + row_design · column_coef + row_coef · column_designᵀ + offset.
"""

import dataclasses
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, pytree, static
from bayes_epca.core.stored import Fetched, Stored
from bayes_epca.families.base import Family
from bayes_epca.families.dispersion import Dispersion

#: Cells in a dense piece of a stored block, on the host.
PIECE_CELLS = 1 << 19


def _join(first: Array, *rest: Array) -> Array:
    """Concatenate along the last axis, on the host if every part is there."""
    on_host = all(isinstance(part, np.ndarray) for part in (first, *rest))
    xp: Any = np if on_host else jnp
    parts = [xp.broadcast_to(part, first.shape[:-1] + part.shape[-1:]) for part in rest]
    return xp.concatenate([first, *parts], axis=-1)


@pytree
class Factors:
    """The low-rank parameters. Draws carry leading axes."""

    scores: Array  # (n, k)
    loadings: Array  # (k, d)
    column_coef: Array  # (p, d)
    row_coef: Array  # (n, q)

    @property
    def rank(self) -> int:
        return self.scores.shape[-1]

    def sides(self, problem: "Problem") -> tuple[Array, Array]:
        """left (n, k + q + p) and right (d, k + q + p), with η = left · rightᵀ + offset."""
        return self.left(problem), self.right(problem)

    def left(self, problem: "Problem") -> Array:
        return _join(self.scores, self.row_coef, problem.row_design)

    def right(self, problem: "Problem") -> Array:
        return _join(self.loadings.mT, problem.column_design, self.column_coef.mT)

    def leading(self, rank: int) -> "Factors":
        scores, loadings = self.scores[..., :rank], self.loadings[..., :rank, :]
        return dataclasses.replace(self, scores=scores, loadings=loadings)

    def rows(self, index: Any) -> "Factors":
        scores, row_coef = self.scores[..., index, :], self.row_coef[..., index, :]
        return dataclasses.replace(self, scores=scores, row_coef=row_coef)

    def __getitem__(self, index: Any) -> "Factors":
        """Select draws."""
        return jax.tree.map(lambda leaf: leaf[index], self)


@pytree
class Digest:
    """What the start of a fit needs to know of a stored block."""

    x: Array  # a few lines whose weighted columns have the block's moments or level counts
    weight: Array
    offset: Array  # (1, m) means
    parameters: dict[str, Array]  # (1, m) means of those that the family has for each row
    rows: Array  # (2, n) each row's weighted sum and its weight


@pytree
class Block:
    """The m columns that share one family."""

    family: Family
    columns: Array  # (m,) positions among the d columns
    #: (n, m), with a valid value under each missing cell. If it is `Stored` or `Fetched`, only
    #: some of its rows are such an array, and only they have their whole `weight`.
    x: Array
    weight: Array = None  # (n, m), 0 where missing; None if every cell has weight 1
    offset: Array = None  # (n or 1, m or 1)
    mu0: Array = None  # (m,), as shares for a softmax; None to follow the no-component model
    #: (m,) added to the no-component predictor, where a model with no intercept leaves the domain.
    anchor: Array = None
    #: (m,) the log of the scale that x was divided by, which a density in the user's units needs.
    log_unit: Array = None
    dispersion: Dispersion | None = None  # None if nothing is estimated
    digest: Digest | None = None  # for a stored block
    #: On a device: the (l, 1) different values and their (l, m) total weights, if they are few.
    tally: tuple[Array, Array] | None = dataclasses.field(default=None, metadata={"saved": False})

    def weigh(self, cells: Array) -> Array:
        return cells if self.weight is None else self.weight * cells

    def family_at(self, free: Array) -> Family:
        """The family with its estimated dispersion at the unconstrained value `free`."""
        assert self.dispersion is not None and self.family.dispersion is not None
        return self.family.replace(**{self.family.dispersion: self.dispersion.value(free)})

    def at_dispersion(self, free: Array) -> Self:
        """The block with its dispersion, in the likelihood and the prior, moved to `free`."""
        assert self.dispersion is not None
        moved = dataclasses.replace(self.dispersion, free=free)
        return self.replace(family=self.family_at(free), dispersion=moved)

    def cell_weights(self, row_weight: np.ndarray) -> np.ndarray:
        """(n, m) on the host: row weight times cell weight, as a view if possible."""
        return np.broadcast_to(self.weigh(row_weight[:, None]), self.x.shape)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def stored(self) -> bool:
        return isinstance(self.x, Stored | Fetched)

    @property
    def complete(self) -> bool:
        """Whether every cell is observed, with weight 1."""
        return self.weight is None and not (self.stored and self.x.gaps)

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        """On the host, the rows of a stored block come back dense."""

        def side(array: Array, full: bool = False) -> Array:
            return take(array) if array is not None and (full or len(array) > 1) else array

        block = self.replace(
            family=self.family.map_rows(take),
            x=self.x.map_rows(take) if isinstance(self.x, Fetched) else take(self.x),
            weight=side(self.weight, not self.stored),
            offset=side(self.offset),
            digest=None,
        )
        return block.met() if isinstance(self.x, Stored) and self.x.gaps else block

    def at_columns(self, at: np.ndarray) -> Self:
        """Some of a dense block's columns, at its present dispersion. It must not be a softmax."""

        def side(array: Array) -> Array:
            return array if array is None or array.shape[-1] == 1 else array[..., at]

        cells = {name: side(getattr(self, name)) for name in ("x", "weight", "offset", "log_unit")}
        return self.replace(family=self.family.map_columns(side), columns=self.columns[at], **cells)

    def fetched(self) -> Self:
        if not isinstance(self.x, Fetched):
            return self
        block = self.replace(x=self.x.dense())
        return block.met() if self.x.gaps else block

    def met(self) -> Self:
        """From cells that hold NaN where they are missing, to weights."""
        family, x = self.family.meet(self.x)
        xp, weight = x.__array_namespace__(), self.weight
        missing = xp.isnan(x)
        if xp is not np or missing.any():
            seen = (~missing).astype(x.dtype)
            x = xp.where(missing, family.filler(), x)
            weight = seen if weight is None else seen * weight
        weight = weight if weight is None else xp.broadcast_to(weight, x.shape)
        return self.replace(family=family, x=x, weight=weight)

    def pieces(self) -> Iterator[tuple[slice, Self]]:
        """On the host: the block itself, or a stored one as dense runs of rows."""
        n, m = self.x.shape
        size = max(1, PIECE_CELLS // m) if self.stored else n
        for start in range(0, n, size):
            rows = slice(start, min(start + size, n))
            yield rows, self.map_rows(operator.itemgetter(rows)) if self.stored else self

    def by_column(self, row_weight: np.ndarray) -> tuple["Block", np.ndarray]:
        """A dense block with the same column statistics, and the weights of its cells."""
        if self.digest is None:
            return self, self.cell_weights(row_weight)
        digest = self.digest
        family = self.family.replace(**digest.parameters)
        return Block(family, self.columns, digest.x, None, digest.offset), digest.weight

    def by_row(self) -> np.ndarray:
        """(2, n): each row's sum, and its number of cells, under the cell weights."""
        if self.digest is not None:
            return self.digest.rows
        n, m = self.x.shape
        counts = np.full(n, m) if self.weight is None else self.weight.sum(axis=1)
        return np.stack([self.weigh(self.x).sum(axis=1), counts])


@pytree
class Problem:
    """Everything that fixes the objective. An estimator's `prepare` builds one."""

    blocks: tuple[Block, ...]
    row_design: Array  # (n, p)
    column_design: Array  # (d, q)
    null_design: Array  # (d, z) orthonormal directions of η that no softmax can see
    row_weight: Array  # (n,)
    epsilon: Array
    baseline: Factors  # the no-component model, at rank 0
    #: Which rows (n,) and columns (d,) have a level that the data leave open on one side.
    open_rows: Array
    open_columns: Array
    n_components: int = static()
    intercept: bool = static()
    row_effect: bool = static()
    #: Whether the models add the objective as one fused term, not as a site for each cell.
    fused: bool = static(False)
    #: The devices that share the rows, or None for one device.
    mesh: Any = static(None)

    @classmethod
    def blank(
        cls, blocks: tuple[Block, ...], rows: Array, columns: Array, null: Array, weight: Array
    ) -> Self:
        """For these designs: rank 0, ε = 0, and no constant terms or fitted levels yet."""
        (n, p), (d, q) = rows.shape, columns.shape
        zero = Factors(np.zeros((n, 0)), np.zeros((0, d)), np.zeros((p, d)), np.zeros((n, q)))
        closed = np.zeros(n), np.zeros(d)
        return cls(
            blocks, rows, columns, null, weight, np.array(0.0), zero, *closed, 0, False, False
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_design.shape[0], self.column_design.shape[0]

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
        scores, row_coef = take(self.baseline.scores), take(self.baseline.row_coef)
        return self.replace(
            blocks=tuple(block.map_rows(take) for block in self.blocks),
            row_design=take(self.row_design),
            row_weight=take(self.row_weight),
            open_rows=take(self.open_rows),
            baseline=dataclasses.replace(self.baseline, scores=scores, row_coef=row_coef),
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
        left, right = (side.astype(block.x.dtype) for side in self.baseline.sides(self))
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
