"""A linear change of variables that makes the posterior nearly a standard normal.

It has three layers, each fitted to the curvature averaged over draws:

1. Each row's and each column's own block.
2. A dense correction among the moves that shift all rows, or all columns, along the factors. The
   blocks cannot see that these nearly cancel in Θ.
3. A correction along the few other directions that are stiffest and softest.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, pytree, static
from bayes_epca.inference.coordinates import Layout

#: (directions, size) → the mean Hessian times each.
Hessian = Callable[[np.ndarray], np.ndarray]

EXTREMES = 8
#: The third layer sees only a few draws, so it does not believe a curvature below this.
SOFTEST = 0.1
#: Up to this many dispersions join the dense correction.
DENSE_REST = 160


def _namespace(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else jnp


def _times(blocks: Array, parts: Array) -> Array:
    """Multiply (m, n) vectors by their (m, m, n) blocks."""
    return (blocks * parts).sum(axis=1)


def stretched(z: Array, directions: Array, stretches: Array) -> Array:
    """z, scaled by 1 + stretch along each of some orthonormal directions."""
    return z + (stretches * (directions @ z)) @ directions


@pytree
class Whitening:
    roots: tuple[Array, Array]  # (m, m, n) symmetric roots of the rows' and columns' precisions
    inverse_roots: tuple[Array, Array]
    scales: Array  # of the remaining parameters
    bases: tuple[Array, Array]  # (k + p, n) and (k + q, d): the factors with their designs
    correction: Array  # (r, r) in the coordinates of `expand`
    extremes: Array  # (EXTREMES, size) orthonormal, or zero
    stretches: Array  # (EXTREMES,) each direction's scale, less 1
    layout: Layout = static()

    def push(self, z: Array) -> Array:
        """The change of position for a whitened step."""
        z = self._stretch(z)
        return self._unscale(z) + self.expand(self.correction @ self.reduce(self._scale(z)))

    def pull(self, gradient: Array) -> Array:
        """The whitened gradient: the transpose of `push`."""
        along = self.expand(self.correction @ self.reduce(gradient))
        return self._stretch(self._unscale(gradient) + self._scale(along))

    def expand(self, coefficients: Array) -> Array:
        """The change of position for r coefficients."""
        parts, start = [], 0
        for basis, root in zip(self.bases, self.roots, strict=True):
            shape = len(root), len(basis)
            parts.append(coefficients[start : start + shape[0] * shape[1]].reshape(shape) @ basis)
            start += shape[0] * shape[1]
        xp, rest = _namespace(coefficients), coefficients[start:]
        return xp.concatenate(
            [*(part.ravel() for part in parts), rest, xp.zeros(self.scales.size - rest.size)]
        )

    def reduce(self, vector: Array) -> Array:
        """The transpose of `expand`."""
        sides, rest = self._split(vector)
        parts = [(side @ basis.T).ravel() for side, basis in zip(sides, self.bases, strict=True)]
        dense = len(self.correction) - sum(part.size for part in parts)
        return _namespace(vector).concatenate([*parts, rest[:dense]])

    def _stretch(self, z: Array) -> Array:
        return stretched(z, self.extremes, self.stretches)

    def _scale(self, vector: Array) -> Array:
        return self._blockwise(self.roots, 1 / self.scales, vector)

    def _unscale(self, vector: Array) -> Array:
        return self._blockwise(self.inverse_roots, self.scales, vector)

    def _blockwise(self, blocks: tuple[Array, Array], scales: Array, vector: Array) -> Array:
        sides, rest = self._split(vector)
        parts = [_times(*pair).ravel() for pair in zip(blocks, sides, strict=True)]
        return _namespace(vector).concatenate([*parts, scales * rest])

    def _split(self, vector: Array) -> tuple[list[Array], Array]:
        return self.layout.split(vector)[:2], vector[self.layout.edges[2] :]


def from_blocks(
    layout: Layout,
    blocks: tuple[np.ndarray, np.ndarray],
    scales: np.ndarray,
    bases: tuple[np.ndarray, np.ndarray],
) -> Whitening:
    """The first layer alone, from (n, m, m) and (d, m, m) precisions."""
    roots, inverse_roots = [], []
    for side in blocks:
        values, vectors = np.linalg.eigh(side)
        values = np.maximum(values, 1e-14 * values[:, -1:])[:, None, :]
        roots.append(np.moveaxis((vectors * values**0.5) @ vectors.mT, 0, -1).copy())
        inverse_roots.append(np.moveaxis((vectors * values**-0.5) @ vectors.mT, 0, -1).copy())
    rank = sum(len(root) * len(basis) for root, basis in zip(roots, bases, strict=True))
    always = layout.edges[4] - layout.edges[2]  # the core and the hyperparameters
    rank += scales.size if scales.size - always <= DENSE_REST else always
    return Whitening(
        (roots[0], roots[1]), (inverse_roots[0], inverse_roots[1]), scales, bases,
        np.zeros((rank, rank)), np.zeros((EXTREMES, layout.edges[-1])), np.zeros(EXTREMES), layout,
    )  # fmt: skip


def with_scales(whitening: Whitening, hessian: Hessian) -> Whitening:
    """Measure the scales of hyperparameters and dispersions. They barely interact, so at once."""
    first = whitening.layout.k**2
    scales, direction = whitening.scales.copy(), np.zeros(whitening.layout.edges[-1])
    if scales.size > first:
        rough = direction[first - scales.size :] = scales[first:]
        bend = hessian(direction[None])[0, first - scales.size :] / rough
        scales[first:] = (np.abs(bend) + 1) ** -0.5
    return dataclasses.replace(whitening, scales=scales)


def with_correction(whitening: Whitening, hessian: Hessian, idle: np.ndarray) -> Whitening:
    """Add the second layer. `idle` marks the entries of the core that are already white."""
    rank = len(whitening.correction)
    first_rest = sum(len(r) * len(b) for r, b in zip(whitening.roots, whitening.bases, strict=True))
    active = np.ones(rank, bool)
    active[first_rest : first_rest + idle.size] = ~idle
    if not active.any():
        return whitening
    units = np.eye(rank)[active]
    metric = np.array(
        [whitening.reduce(whitening._scale(whitening._scale(whitening.expand(u)))) for u in units]
    )[:, active]
    lengths = np.sqrt(np.diag(metric)) + 1e-300
    values, vectors = np.linalg.eigh(metric / lengths / lengths[:, None])
    kept = values > 1e-10
    basis = (vectors[:, kept] / np.sqrt(values[kept]) / lengths[:, None]).T @ units

    products = [
        whitening.reduce(product)
        for batch in np.array_split(basis, -(-len(basis) // 16))
        for product in hessian(np.array([whitening.expand(row) for row in batch]))
    ]
    projected = basis @ np.array(products).T
    curvatures, directions = np.linalg.eigh((projected + projected.T) / 2)
    directions = directions.T @ basis
    stretches = np.where(np.abs(curvatures) > 1e-12, np.abs(curvatures), 1.0) ** -0.5 - 1
    return dataclasses.replace(whitening, correction=directions.T * stretches @ directions)


def with_extremes(
    whitening: Whitening, hessian: Hessian, rng: np.random.Generator, steps: int
) -> Whitening:
    """Add the third layer, by Lanczos iteration in the coordinates of the first two."""
    size = whitening.extremes.shape[1]
    basis, products = np.zeros((2, min(steps, size), size))
    vector = rng.standard_normal(size)
    for index in range(len(basis)):
        for _ in range(2):
            vector = vector - (basis @ vector) @ basis + 1e-9 * rng.standard_normal(size)
        basis[index] = vector / np.linalg.norm(vector)
        vector = products[index] = whitening.pull(hessian(whitening.push(basis[index])[None])[0])
    projected = basis @ products.T
    curvatures, directions = np.linalg.eigh((projected + projected.T) / 2)
    curvatures = np.maximum(np.abs(curvatures), SOFTEST)
    chosen = np.argsort(-np.abs(np.log(curvatures)))[:EXTREMES]
    extremes, stretches = np.zeros_like(whitening.extremes), np.zeros(EXTREMES)
    extremes[: len(chosen)] = directions[:, chosen].T @ basis
    stretches[: len(chosen)] = curvatures[chosen] ** -0.5 - 1
    return dataclasses.replace(whitening, extremes=extremes, stretches=stretches)
