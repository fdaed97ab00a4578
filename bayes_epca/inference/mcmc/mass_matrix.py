"""The sampler's mass matrix, as a linear map that makes the posterior nearly a standard normal.

It has three layers, each fitted to the curvature averaged over draws:

1. A block for each row and for each column. If the rows have a design of groups or places, moves
   of many rows along it are then stretched.
2. A dense correction among the moves that shift all rows, or all columns, along the components.
   The blocks cannot see that these nearly cancel in Θ.
3. A low-rank correction for the stiffest and the flattest directions that are left.
"""

import math
import operator
from collections.abc import Callable
from typing import Self

import jax
import numpy as np

from bayes_epca._jax import Array, Frozen, pytree, static
from bayes_epca.core import Pair
from bayes_epca.groups import MixedDesign
from bayes_epca.inference.mcmc.coordinates import FlatLayout
from bayes_epca.linalg import matrix_power, spliced, split_flat

#: Multiplies each of some (count, size) directions by the mean Hessian.
Hessian = Callable[[np.ndarray], np.ndarray]

EXTREMES = 8
#: The third layer sees only a few draws, so it does not believe a curvature below this.
SOFTEST = 0.1
#: Up to this many dispersions join the dense correction.
DENSE_REST = 160


@pytree
class LowRank:
    """A symmetric map that scales a few orthonormal directions, and leaves the rest alone."""

    directions: Array  # (count, size), padded with zeros
    stretches: Array  # (count,) each direction's scale, less 1

    @classmethod
    def strongest(cls, count: int, scales: np.ndarray, directions: np.ndarray) -> Self:
        """Keep the `count` directions whose scales are furthest from 1."""
        chosen = np.argsort(-np.abs(np.log(scales)))[:count]
        padding = 0, count - len(chosen)
        return cls(
            np.pad(directions[chosen], (padding, (0, 0))), np.pad(scales[chosen] - 1, padding)
        )

    @classmethod
    def identity(cls, count: int, size: int) -> Self:
        return cls(np.zeros((count, size)), np.zeros(count))

    def apply(self, z: Array) -> Array:
        return z + (self.stretches * (self.directions @ z)) @ self.directions


@pytree
class MassMatrix(Frozen):
    roots: Pair  # (m, m, n) symmetric roots of the rows' and columns' precisions
    inverse_roots: Pair
    scales: Array  # of the remaining parameters
    bases: Pair  # (k + p, n) and (k + q, d): the factors with their designs
    correction: Array  # (r, r) in the coordinates of `expand`
    extremes: LowRank
    layout: FlatLayout = static()
    #: Orthonormal directions among the rows, and the (M, k + q) stretch of each.
    directions: MixedDesign | None = None
    stretches: Array = None

    def scale_step(self, z: Array) -> Array:
        """The change of position for a step in the standard normal's coordinates."""
        z = self.extremes.apply(z)
        along = self.expand(self.correction @ self.reduce(self._stretched(self._scale(z), -1)))
        return self._stretched(self._unscale(z), 1) + along

    def scale_gradient(self, gradient: Array) -> Array:
        """The gradient in those coordinates. This is the transpose of `scale_step`."""
        along = self._stretched(self.expand(self.correction @ self.reduce(gradient)), -1)
        return self.extremes.apply(self._unscale(self._stretched(gradient, 1)) + self._scale(along))

    def first_layer(self, vector: Array) -> Array:
        """The precision that the first layer stands for, times a vector."""
        return self._stretched(self._scale(self._scale(self._stretched(vector, -1))), -1)

    def _stretched(self, vector: Array, power: int) -> Array:
        if self.directions is None:
            return vector
        rows = self.directions.scaled(self.layout.split(vector)[0].T, self.stretches**power)
        return spliced(vector, slice(0, rows.size), rows.T)

    def expand(self, coefficients: Array) -> Array:
        """The change of position for the r coefficients of the dense correction."""
        shapes = [(len(root), len(x)) for root, x in zip(self.roots, self.bases, strict=True)]
        parts = map(operator.matmul, split_flat(coefficients, shapes), self.bases)
        xp, rest = coefficients.__array_namespace__(), coefficients[sum(map(math.prod, shapes)) :]
        return xp.concatenate([*map(xp.ravel, parts), rest, xp.zeros(self.scales.size - rest.size)])

    def reduce(self, vector: Array) -> Array:
        """The transpose of `expand`."""
        sides, rest = self._split(vector)
        parts = [(side @ basis.T).ravel() for side, basis in zip(sides, self.bases, strict=True)]
        dense = len(self.correction) - sum(part.size for part in parts)
        return vector.__array_namespace__().concatenate([*parts, rest[:dense]])

    def _scale(self, vector: Array) -> Array:
        return self._blockwise(self.roots, 1 / self.scales, vector)

    def _unscale(self, vector: Array) -> Array:
        return self._blockwise(self.inverse_roots, self.scales, vector)

    def _blockwise(self, blocks: Pair, scales: Array, vector: Array) -> Array:
        sides, rest = self._split(vector)
        parts = [(x * y).sum(axis=1).ravel() for x, y in zip(blocks, sides, strict=True)]
        return vector.__array_namespace__().concatenate([*parts, scales * rest])

    def _split(self, vector: Array) -> tuple[list[Array], Array]:
        return self.layout.split(vector)[:2], vector[self.layout.edges[2] :]


def from_blocks(layout: FlatLayout, blocks: Pair, scales: np.ndarray, bases: Pair) -> MassMatrix:
    """The first layer alone, from the (n, m, m) and (d, m, m) precisions."""
    roots = jax.tree.map(lambda x: np.moveaxis(matrix_power(x, 0.5), 0, -1).copy(), blocks)
    inverses = jax.tree.map(lambda x: np.moveaxis(matrix_power(x, -0.5), 0, -1).copy(), blocks)
    rank = sum(len(root) * len(basis) for root, basis in zip(roots, bases, strict=True))
    edges = layout.edges  # the core and the few hyperparameters always join
    rank += (edges[-3] if edges[-3] - edges[4] <= DENSE_REST else edges[4]) - edges[2]
    extremes = LowRank.identity(EXTREMES, layout.edges[-1])
    return MassMatrix(roots, inverses, scales, bases, np.zeros((rank, rank)), extremes, layout)


def with_scales(matrix: MassMatrix, hessian: Hessian) -> MassMatrix:
    """Measure the scales of hyperparameters and dispersions at once, as they barely interact."""
    edges, scales = matrix.layout.edges, matrix.scales.copy()
    at, own = slice(edges[3], edges[-3]), slice(edges[3] - edges[2], edges[-3] - edges[2])
    if scales[own].size:
        bend = hessian(spliced(np.zeros(edges[-1]), at, scales[own])[None])[0, at] / scales[own]
        scales[own] = (np.abs(bend) + 1) ** -0.5
    return matrix.replace(scales=scales)


def with_correction(matrix: MassMatrix, hessian: Hessian, idle: np.ndarray) -> MassMatrix:
    """Add the second layer. `idle` marks the unused entries of the core, which need none."""
    rank = len(matrix.correction)
    first_rest = sum(len(r) * len(b) for r, b in zip(matrix.roots, matrix.bases, strict=True))
    active = np.ones(rank, bool)
    active[first_rest : first_rest + idle.size] = ~idle
    if not active.any():
        return matrix
    units = np.eye(rank)[active]
    scaled = (matrix.first_layer(matrix.expand(unit)) for unit in units)
    metric = np.array([matrix.reduce(x) for x in scaled])[:, active]
    lengths = np.sqrt(np.diag(metric)) + 1e-300
    values, vectors = np.linalg.eigh(metric / lengths / lengths[:, None])
    kept = values > 1e-10
    basis = (vectors[:, kept] / np.sqrt(values[kept]) / lengths[:, None]).T @ units

    products = [
        matrix.reduce(product)
        for batch in np.array_split(basis, -(-len(basis) // 16))
        for product in hessian(np.array([matrix.expand(row) for row in batch]))
    ]
    projected = basis @ np.array(products).T
    curvatures, directions = np.linalg.eigh((projected + projected.T) / 2)
    directions = directions.T @ basis
    stretches = np.where(np.abs(curvatures) > 1e-12, np.abs(curvatures), 1.0) ** -0.5 - 1
    return matrix.replace(correction=directions.T * stretches @ directions)


def with_extremes(
    matrix: MassMatrix, hessian: Hessian, rng: np.random.Generator, steps: int
) -> MassMatrix:
    """Add the third layer, by Lanczos iteration in the coordinates of the first two."""
    size = matrix.layout.edges[-1]
    basis, products = np.zeros((2, min(steps, size), size))
    vector = rng.standard_normal(size)
    for index in range(len(basis)):
        for _ in range(2):
            vector = vector - (basis @ vector) @ basis + 1e-9 * rng.standard_normal(size)
        basis[index] = vector / np.linalg.norm(vector)
        product = hessian(matrix.scale_step(basis[index])[None])[0]
        vector = products[index] = matrix.scale_gradient(product)
    projected = basis @ products.T
    curvatures, directions = np.linalg.eigh((projected + projected.T) / 2)
    curvatures = np.maximum(np.abs(curvatures), SOFTEST)
    extremes = LowRank.strongest(EXTREMES, curvatures**-0.5, directions.T @ basis)
    return matrix.replace(extremes=extremes)
