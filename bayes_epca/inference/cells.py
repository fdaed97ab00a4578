"""Quantities for each cell, under a point estimate or under draws, in bounded memory."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayes_epca.core.data import Block
from bayes_epca.core.problem import Problem
from bayes_epca.inference.draws import Draws

#: The most numbers in one (draws, rows, columns) slab.
SLAB = 4_000_000


def slabs(
    problem: Problem, draws: Draws, rows: Any = None, columns: Any = None
) -> Iterator[tuple[slice, int, Block, np.ndarray]]:
    """(place among `rows`, block index, block, η) with η of shape (draws, rows, m).

    The block holds just those rows, and its family has each draw's dispersion. Given positions,
    it holds only those `columns`, or for a softmax all of its own.
    """
    (n, d), factors = problem.shape, draws.factors
    # For each block that is wanted: the places of its wanted columns, or None for all.
    kept: dict[int, Any] = {}
    for index, block in enumerate(problem.blocks):
        wanted = np.isin(block.columns, np.arange(d) if columns is None else columns)
        if wanted.any():
            kept[index] = None if wanted.all() or block.family.width > 1 else np.flatnonzero(wanted)
    own = {
        i: problem.blocks[i].columns[slice(None) if at is None else at] for i, at in kept.items()
    }
    # Not `Factors.right`, which would copy every column of every draw before any were chosen.
    sides = factors.loadings, problem.column_design.T[None], factors.column_coef
    rights = {
        index: np.concatenate(
            [np.broadcast_to(x, (len(draws), *x.shape[1:]))[..., at] for x in sides], 1, dtype=float
        )
        for index, at in own.items()
    }
    count = n if rows is None else len(rows)
    size = max(1, SLAB // max(len(draws) * sum(map(len, own.values())), d))
    for start in range(0, count, size):
        place = slice(start, min(start + size, count))
        chosen = place if rows is None else rows[place]
        part = problem.map_rows(operator.itemgetter(chosen))
        left = factors.rows(chosen).left(part.terms).astype(float)
        for index, at in kept.items():
            block, free = part.blocks[index], draws.free[index]
            if free is not None:
                block = block.replace(family=block.family_at(free[:, None]))
            block = block if at is None else block.at_columns(at)
            eta = left @ rights[index]
            yield place, index, block, eta if block.offset is None else eta + block.offset


def log_likelihood(block: Block, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log density (draws, rows, observations) and the weight of each observation.

    A softmax group is one observation.
    """
    density = block.family.log_prob(block.x, eta)
    if block.log_unit is not None:
        density = density - block.log_unit
    weight = block.weigh(np.ones_like(block.x))
    shape: Any = len(block.x), -1, block.family.width
    density = np.where(weight > 0, density, 0).reshape(len(eta), *shape).sum(axis=-1)
    return density, weight.reshape(shape).max(axis=-1)


def log_predictive(density: np.ndarray) -> np.ndarray:
    """The log of the mean density over the leading axis of draws."""
    return logsumexp(density, axis=0) - np.log(len(density))


def held_out_scores(full: Problem, seen: Problem, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the log predictive density of the cells that `seen` lacks, and their weight."""
    scores, counts = np.zeros((2, full.shape[0]))
    for rows, index, block, eta in slabs(full, draws):
        known = seen.blocks[index].map_rows(operator.itemgetter(rows))
        density, weight = log_likelihood(block, eta)
        hidden = block.weigh(np.ones_like(block.x)) - known.weigh(np.ones_like(block.x))
        if getattr(known.family, "present", None) is not None:
            # A composition's hidden part is scored given the part that was seen.
            density = density - log_likelihood(known, eta)[0]
        shape: Any = len(block.x), -1, block.family.width
        weight = hidden.reshape(shape).max(axis=-1)
        scores[rows] += np.sum(weight * np.where(weight > 0, log_predictive(density), 0), axis=1)
        counts[rows] += weight.sum(axis=1)
    return scores, counts
