"""A sparse table's columns as a block of the model, with the summary that stands in for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from bayes_epca.chunks import sparse_row_chunks
from bayes_epca.core import Block
from bayes_epca.core.blocks import SufficientStatistics
from bayes_epca.core.sparse_cells import Fold, SparseCells
from bayes_epca.data.schema import Group, Schema, check_support
from bayes_epca.data.sparse import SparseTable, read_rows, two_points
from bayes_epca.errors import InputError
from bayes_epca.families import Likelihood


@dataclass(frozen=True, eq=False)
class RecodedCells(SparseCells):
    """Some columns of a sparse matrix, which become model columns as they are read."""

    matrix: Any
    columns: np.ndarray | None  # None for all
    shift: np.ndarray  # (sources,)
    scale: np.ndarray
    levels: np.ndarray | None  # (sources, levels)
    one_hot: bool
    has_missing: bool
    hidden: Fold | None

    def __post_init__(self) -> None:
        sources = np.arange(len(self.shift))
        base = self.recode(np.zeros(len(sources)), sources).ravel()
        # A column that lacks the level 0 has every cell stored.
        object.__setattr__(self, "base", np.nan_to_num(base))
        object.__setattr__(self, "shape", (self.matrix.shape[0], len(base)))

    def recode(self, values: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """Each value as the model's columns. One that is not among its column's levels is NaN."""
        if self.levels is None:
            changed = self.shift.any() or np.any(self.scale != 1)
            values = (values - self.shift[sources]) / self.scale[sources] if changed else values
            return values[:, None]
        match = self.levels[sources] == values[:, None]
        coded = match if self.one_hot else match.argmax(axis=1, keepdims=True)
        return np.where(match.any(axis=1, keepdims=True), coded, np.nan)

    def nonzeros(self, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        part = read_rows(self.matrix, rows, self.columns)
        values = self.recode(part.data, part.col)
        first = part.row.astype(np.int64) * self.shape[1] + part.col * values.shape[1]
        return (first[:, None] + np.arange(values.shape[1])).ravel(), values.ravel()

    def sparse_chunks(self) -> Iterator[tuple[slice, Any]]:
        for rows in sparse_row_chunks(self.matrix):
            part = read_rows(self.matrix, rows, self.columns)
            values = part.data / self.scale[part.col]
            yield rows, scipy.sparse.coo_array((values, part.coords), part.shape)

    def most_nonzeros(self, size: int) -> int:
        pointers, size = self.matrix.indptr, min(size, len(self))
        most = int(np.max(pointers[size:] - pointers[:-size])) * (self.shape[1] // len(self.shift))
        return min(most, size * self.shape[1])


def sparse_cells(
    schema: Schema, group: Group, family: Likelihood, table: SparseTable, weighted: bool
) -> RecodedCells:
    """Check a group's stored cells and its zeros, without making them dense."""
    columns, one_hot = schema.positions(group), family.one_hot
    own = columns[:: family.width] if one_hot else columns
    levels = None
    if group.levels:
        levels = np.array([[np.nan if isinstance(x, str) else x for x in y] for y in group.levels])
    hidden = table.hidden and table.hidden.columns(schema.source[columns])
    recipe = table.matrix, table.located(group.sources), schema.shift[own], schema.scale[own]
    cells = RecodedCells(*recipe, levels, one_hot, True, hidden)

    def check(rows: np.ndarray) -> None:
        """Check these rows as a dense table, which raises the error in the usual words."""
        part = table.dense(rows)
        check_support(part, group, family.map_rows(lambda x: x[rows]), schema.encode(part, group))

    has_missing, counts = False, np.zeros(len(group.sources))
    for rows, sources, values in table.nonzeros(group.sources):
        known = ~np.isnan(values)
        has_missing |= not known.all()
        counts += np.bincount(sources, None, len(counts))
        coded, at_cells = cells.recode(values, sources)[:, 0], family
        if np.ndim(family.trials):
            trials = np.broadcast_to(family.trials, cells.shape)[rows, sources]
            at_cells = family.replace(trials=trials)
        if (outside := known & ~(np.isfinite(coded) & at_cells.admits(coded))).any():
            check(rows[outside][:1])
    zeros = cells.recode(np.zeros(len(counts)), np.arange(len(counts)))[None, :, 0]
    first = family.map_rows(lambda x: x[:1])
    if np.any(refused := ~first.admits(zeros)[0] & (counts < len(cells))):
        stored = [rows for rows, _, _ in table.nonzeros(group.sources[refused][:1])]
        check(np.setdiff1d(np.arange(len(cells)), np.concatenate(stored))[:1])
    if not group.levels and not first.admits(zeros).all():
        raise InputError(
            f"The {family.name} family has no zero, so its table cannot stay sparse or on disk. "
            "Load it as a dense array."
        )
    by_row = family.compositional or np.ndim(family.trials) == 2
    has_missing = bool(has_missing or hidden or weighted or by_row)
    return RecodedCells(*recipe, levels, one_hot, has_missing, hidden)


def with_statistics(block: Block, row_weight: np.ndarray) -> Block:
    """Summarise a sparse block in one pass. A dense block needs no summary."""
    if not isinstance(block.x, SparseCells):
        return block
    family, (n, m), base = block.family, block.x.shape, block.x.base
    levels = np.arange(float(len(family.levels) if family.ordered else 0))
    by_row, (count, sums, squares, trials, offset) = np.zeros((2, n)), np.zeros((5, m))
    level_counts = np.zeros((len(levels), m))
    for rows, part in block.chunks():
        weight, x = row_weight[rows], part.x - base if base.any() else part.x
        seen = part.cell_weights(np.ones(len(weight)))
        own = weight.sum() if part.weight is None else weight @ seen
        by_row[:, rows] = part.by_row()
        weighted = part.weigh(x)
        count += own
        sums += weight @ weighted
        squares += weight @ (weighted * x)
        for level, line in zip(levels, level_counts, strict=True):
            line += weight @ part.weigh(part.x == level)
        for total, cells in ((trials, part.family.trials), (offset, part.offset)):
            if np.ndim(cells) == 2:
                total += weight @ (seen * cells)
    x, weight = two_points(count, sums, squares)
    x, weight = (levels[:, None] + np.zeros(m), level_counts) if levels.size else (x + base, weight)
    trials, offset = (total[None] / np.where(count > 0, count, 1) for total in (trials, offset))
    parameters = {"row_totals": np.maximum(trials, 1e-300)} if family.compositional else {}
    if np.ndim(family.trials) == 2:
        parameters = {"trials": np.maximum(trials, 1)}
    return block.replace(summary=SufficientStatistics(x, weight, offset, parameters, by_row))
