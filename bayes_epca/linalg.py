"""Linear algebra on stacks of small matrices, one for each row or column of a table."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from bayes_epca._jax import Array


def weighted_grams(weight: Array, vectors: Array) -> Array:
    """The (n, r, r) sums Σⱼ weight[i, j] · vⱼ vⱼᵀ, by one product over the upper triangle."""
    size = vectors.shape[1]
    first, second = np.triu_indices(size)
    position = np.zeros((size, size), dtype=int)
    position[first, second] = position[second, first] = np.arange(first.size)
    return (weight @ (vectors[:, first] * vectors[:, second]))[:, position]


def consecutive(sizes: Iterable[int]) -> list[slice]:
    edges = [0, *itertools.accumulate(sizes)]
    return list(map(slice, edges[:-1], edges[1:]))


def spliced(vector: Array, span: slice, part: Array) -> Array:
    """A copy with a span of the last axis replaced by `part`, whose trailing axes are flattened."""
    part = part.reshape(*vector.shape[:-1], span.stop - span.start)
    parts = [vector[..., : span.start], part, vector[..., span.stop :]]
    return part.__array_namespace__().concatenate(parts, axis=-1)


def split_flat(flat: Array, shapes: Iterable[tuple[int, ...]]) -> list[Array]:
    """Cut the last axis into consecutive arrays of these shapes."""
    parts, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        parts.append(flat[..., start:stop].reshape((*flat.shape[:-1], *shape)))
        start = stop
    return parts


def outer_products(vectors: Array) -> Array:
    return vectors[:, :, None] * vectors[:, None, :]


def quadratic_forms(first: Array, second: Array) -> Array:
    """The (n, m) traces tr(Aᵢ Bⱼ) of symmetric matrices, by one product over the upper triangle."""
    row, column = np.triu_indices(first.shape[-1])
    counts = np.where(row == column, 1, 2).astype(first.dtype)
    return (first[:, row, column] * counts) @ second[:, row, column].T


def orthonormal(design: Array) -> Array:
    if design.shape[1] <= 1:
        return design / (design**2).sum(axis=0) ** 0.5
    return design.__array_namespace__().linalg.qr(design)[0]


def damped_inverse(blocks: np.ndarray, damping: float = 1e-6) -> np.ndarray:
    """Invert positive semi-definite matrices. A parameter with no curvature gets 0."""
    diagonal = diagonals(blocks)
    scale = np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros_like(diagonal), where=diagonal > 0)
    outer = scale[..., :, None] * scale[..., None, :]
    return np.linalg.inv(blocks * outer + damping * np.eye(blocks.shape[-1])) * outer


def diagonals(blocks: Array) -> np.ndarray:
    return np.einsum("...ii->...i", blocks)


def cholesky(blocks: np.ndarray) -> np.ndarray:
    """Lower Cholesky factors of covariances, in which a variance may be 0."""
    return np.linalg.cholesky(blocks + 1e-300 * np.eye(blocks.shape[-1]))


def matrix_power(blocks: np.ndarray, power: float) -> np.ndarray:
    """A real power of symmetric matrices. Eigenvalues lost to rounding are raised to a floor."""
    values, vectors = np.linalg.eigh(blocks)
    values = np.maximum(values, 1e-14 * np.abs(values[..., -1:]) + 1e-300)
    return (vectors * values[..., None, :] ** power) @ vectors.mT


def procrustes(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The orthogonal T that brings `matrix` · T nearest to `target`, by least squares."""
    left, _, right = np.linalg.svd(matrix.mT @ target, full_matrices=False)
    return left @ right
