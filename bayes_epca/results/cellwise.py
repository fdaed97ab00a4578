"""Quantities for each cell, under a point estimate or under draws, in bounded memory."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayes_epca.chunks import row_chunks
from bayes_epca.core import Block, Problem
from bayes_epca.data.schema import Schema
from bayes_epca.data.table import check_dense
from bayes_epca.errors import InputError
from bayes_epca.inference.draws import Draws


def predictor_chunks(
    problem: Problem, draws: Draws, rows: Any = None, columns: Any = None
) -> Iterator[tuple[slice, int, Block, np.ndarray]]:
    """Each chunk's place among `rows`, its block's index, its block, and its (draws, rows, m) η.

    The block holds just those rows, and its family has each draw's dispersion. Given the positions
    of some `columns`, it holds only those, or for a softmax all of its own.
    """
    (n, d), params = problem.shape, draws.params
    # Not `Parameters.right`, which would copy every column of every draw before any were chosen.
    terms = params.loadings, problem.column_design.T[None], params.column_coef
    parts, wanted = [np.broadcast_to(x, (len(draws), *x.shape[1:])) for x in terms], []
    for index, block in enumerate(problem.blocks):
        mask = np.isin(block.columns, np.arange(d) if columns is None else columns)
        if mask.any():
            at = None if mask.all() or block.family.width > 1 else np.flatnonzero(mask)
            own = block.columns if at is None else block.columns[at]
            wanted.append((index, at, np.concatenate([x[..., own] for x in parts], 1, dtype=float)))
    width = max(len(draws) * sum(right.shape[-1] for *_, right in wanted), d)
    for place in row_chunks(n if rows is None else len(rows), width, scale=8):
        chosen = place if rows is None else rows[place]
        part = problem.take_rows(chosen)
        left = params.rows(chosen).left(part.terms).astype(float)
        for index, at, right in wanted:
            block, dispersion = part.blocks[index], draws.dispersions[index]
            if dispersion is not None:
                block = block.replace(family=block.family_at(dispersion[:, None]))
            block, eta = block if at is None else block.at_columns(at), left @ right
            if (groups := part.terms.groups) is not None and draws.group_coef is not None:
                used, codes = np.unique(groups.codes, return_inverse=True)
                groups = groups.replace(codes=codes.reshape(groups.codes.shape))
                eta += groups.expand(draws.group_coef[:, used[:, None], block.columns])
            yield place, index, block, eta if block.offset is None else eta + block.offset


def log_likelihood(block: Block, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each observation's log density in each draw, and its weight. A softmax group is one."""
    density = block.family.log_prob(block.x, eta)
    if block.log_unit is not None:
        density = density - block.log_unit
    weight = block.weigh(np.ones_like(block.x))
    shape: Any = len(block.x), -1, block.family.width
    density = np.where(weight > 0, density, 0).reshape(len(eta), *shape).sum(axis=-1)
    return density, weight.reshape(shape).max(axis=-1)


def held_out_scores(full: Problem, seen: Problem, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the log predictive density of the cells that `seen` lacks, and their weight."""
    scores, counts = np.zeros((2, full.shape[0]))
    for rows, index, block, eta in predictor_chunks(full, draws):
        known = seen.blocks[index].map_rows(operator.itemgetter(rows))
        density, weight = log_likelihood(block, eta)
        hidden = block.weigh(np.ones_like(block.x)) - known.weigh(np.ones_like(block.x))
        if known.family.compositional:
            # A composition's hidden part is scored given the part that was seen.
            density = density - log_likelihood(known, eta)[0]
        shape: Any = len(block.x), -1, block.family.width
        weight = hidden.reshape(shape).max(axis=-1)
        mean = logsumexp(density, axis=0) - np.log(len(density))
        scores[rows] += np.sum(weight * np.where(weight > 0, mean, 0), axis=1)
        counts[rows] += weight.sum(axis=1)
    return scores, counts


def positions(size: int, chosen: Any, what: str) -> np.ndarray:
    """Positions from None, a slice, a mask or a list."""
    try:
        return np.atleast_1d(np.arange(size)[slice(None) if chosen is None else chosen])
    except IndexError as error:
        raise InputError(
            f"{what} must be positions below {size:,}, a slice or a mask. Labels become positions "
            f"with {what[:-1]}_labels_.get_indexer(labels)."
        ) from error


def select_rows(problem: Problem, draws: Draws, rows: Any) -> tuple[Problem, Draws]:
    index = positions(problem.shape[0], rows, "rows")
    check_dense((len(index), problem.shape[1]), "The request", "Choose fewer with rows=…")
    if rows is None:
        return problem, draws
    return problem.take_rows(index), draws.replace(params=draws.params.rows(index))


def reduce_cells(
    schema: Schema,
    problem: Problem,
    draws: Draws,
    kind: str,
    reduce: Callable[[np.ndarray], np.ndarray],
    seed: int = 0,
    rows: Any = None,
    columns: Any = None,
) -> np.ndarray:
    """Apply `reduce` to each cell's draws of its "natural", "mean" or "predictive" value."""
    (n, d), rng = problem.shape, np.random.default_rng(seed)
    chosen, wanted = positions(n, rows, "rows"), positions(d, columns, "columns")
    check_dense((len(chosen), len(wanted)), "The result", "Choose a part with rows=… or columns=…")
    distinct, back = np.unique(wanted, return_inverse=True)
    leading = reduce(np.zeros((len(draws), 1, 1))).shape[:-2]
    result = np.empty((*leading, len(chosen), len(distinct)))
    chunks = predictor_chunks(problem, draws, None if rows is None else chosen, distinct)
    for place, index, block, eta in chunks:
        if kind == "predictive":
            eta = schema.means(schema.groups[index], block.family.draw(rng, eta), block.columns)
        elif kind == "mean":
            eta = schema.expected(schema.groups[index], block.family, eta, block.columns)
        if np.array_equal(block.columns, distinct):
            result[..., place, :] = reduce(eta)
        else:
            kept = np.isin(block.columns, distinct)
            at = np.searchsorted(distinct, block.columns[kept])
            result[..., place, at] = reduce(eta[..., kept])
    return result if np.array_equal(distinct, wanted) else result[..., back]


def mean_cells(
    schema: Schema, problem: Problem, draws: Draws, kind: str, **part: Any
) -> np.ndarray:
    if kind not in ("mean", "natural"):
        raise InputError(f"Unknown kind {kind!r}. Choose 'mean' or 'natural'.")
    return reduce_cells(schema, problem, draws, kind, lambda values: values.mean(axis=0), **part)
