"""Weighted sums over the columns of a table."""

import numpy as np

from bayes_epca._jax import Array
from bayes_epca.chunks import row_chunks


def column_sums(x: Array, weight: np.ndarray) -> np.ndarray:
    x = np.broadcast_to(x, weight.shape)
    # Row weights arrive as a broadcast view, and one matrix product is then several times faster.
    return weight[:, 0].copy() @ x if not weight.strides[1] else np.einsum("ij,ij->j", weight, x)


def _by_row(weight: np.ndarray) -> np.ndarray:
    return weight if weight.strides[1] else weight[:, :1]


def _means(sums: np.ndarray, weight: np.ndarray, otherwise: float) -> np.ndarray:
    counts = np.broadcast_to(_by_row(weight).sum(axis=0), sums.shape)
    pooled = sums.sum() / counts.sum() if counts.any() else otherwise
    return np.divide(sums, counts, out=np.full_like(sums, pooled), where=counts > 0)


def column_means(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each column's weighted mean. An empty column takes the pooled one."""
    return _means(column_sums(x, weight), weight, 0.0 if _by_row(weight).any() else np.mean(x))


def column_variances(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each column's weighted variance. An empty column takes the pooled one."""
    # Measured from one of its own cells, a constant column has a variance of exactly 0.
    origin = x[_by_row(weight).argmax(axis=0), np.arange(x.shape[1])]
    sums, squares = np.zeros((2, x.shape[1]))
    for rows in row_chunks(*x.shape, scale=1 / 8):
        away, own = x[rows] - origin, weight[rows]
        sums += column_sums(away, own)
        squares += column_sums(np.square(away, out=away), own)
    return _means(np.maximum(squares - sums * _means(sums, weight, 0.0), 0), weight, 0.0)


def spreads(x: np.ndarray, weight: np.ndarray, centred: bool, per_column: bool) -> np.ndarray:
    """Positive root mean squares, about the columns' means or about 0."""
    squares = column_variances(x, weight) + (not centred) * column_means(x, weight) ** 2
    pooled = squares.mean() or 1.0
    return np.sqrt(np.where(per_column & (squares > 0), squares, pooled))


def inner_means(x: np.ndarray, weight: np.ndarray, low: Array, high: Array) -> np.ndarray:
    """Column means that lie strictly between two limits.

    A column of zeros, say, would have an infinite intercept. So its total is moved off the limit by
    half of the table's mean distance from that limit, and at most by ½.
    """
    means, counts = column_means(x, weight), np.maximum(weight.sum(axis=0), 1.0)
    for limit, inward in ((low, 1), (high, -1)):
        distance = inward * (means - limit)
        stuck = distance <= 1e-13 * np.abs(np.nan_to_num(limit, posinf=0, neginf=0))
        if stuck.any():
            pooled = min(np.average(distance, weights=counts), 1.0)
            step = (pooled if pooled > 1e-12 else 0.5) / 2 / counts
            means = np.where(stuck, limit + inward * step, means)
    return means
