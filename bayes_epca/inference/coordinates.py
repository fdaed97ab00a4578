"""The sampler's flat vector, its meaning as factors, and the choice of gauge."""

import itertools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpyro.infer.util import potential_energy

from bayes_epca._jax import Array
from bayes_epca.core import measure
from bayes_epca.core.models import TRACING, model
from bayes_epca.core.problem import Factors, Problem
from bayes_epca.inference import axes


@dataclass(frozen=True)
class Draws:
    """Parameters with a leading axis over draws."""

    factors: Factors
    free: tuple[Any, ...]  # each block's unconstrained dispersion, or None

    @classmethod
    def single(cls, problem: Problem, factors: Factors) -> "Draws":
        """A point estimate as one draw."""
        return cls(*jax.tree.map(lambda x: np.asarray(x)[None], (factors, problem.free)))

    def evenly(self, count: int) -> "Draws":
        return self[np.linspace(0, len(self) - 1, count).astype(int)]

    def mean(self) -> "Draws":
        return Draws(
            *jax.tree.map(lambda x: x.mean(axis=0, dtype=float), (self.factors, self.free))
        )

    def __len__(self) -> int:
        return len(self.factors.scores)

    def __getitem__(self, index: Any) -> "Draws":
        return Draws(self.factors[index], tuple(u if u is None else u[index] for u in self.free))


@dataclass(frozen=True)
class Layout:
    """The flat vector holds rows (k + q, n), columns (k + p, d), the core, then dispersions.

    Called with a position and (problem, gauge), it is the potential energy of `model`.
    """

    k: int
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, problem: Problem) -> "Layout":
        (n, p), (d, q) = problem.row_design.shape, problem.column_design.shape
        k = problem.n_components
        free = [(0, 0) if b.dispersion is None else b.dispersion.free.shape for b in problem.blocks]
        return cls(k, ((k + q, n), (k + p, d), (k, k), *free))

    @property
    def edges(self) -> list[int]:
        return [0, *itertools.accumulate(int(np.prod(shape)) for shape in self.shapes)]

    def split(self, flat: Array) -> list[Array]:
        spans = zip(itertools.pairwise(self.edges), self.shapes, strict=True)
        return [flat[..., a:b].reshape(*flat.shape[:-1], *shape) for (a, b), shape in spans]

    def __call__(self, position: Array, context: tuple[Problem, measure.Gauge]) -> Array:
        rows, columns, core, *free = self.split(position)
        k = self.k
        sites = {
            "row_factor": rows[:k].T, "row_coef": rows[k:].T, "core": core,
            "column_factor": columns[:k].T, "column_coef": columns[k:],
        } | {f"dispersion_{index}": u for index, u in enumerate(free)}  # fmt: skip
        with TRACING:
            return potential_energy(model, context, {}, sites)

    def leave(self, problem: Problem, strong: np.ndarray, positions: np.ndarray) -> Draws:
        """The parameters at (draws, size) positions."""
        rows, columns, core, *free = self.split(positions)
        k, core = self.k, measure.effective_core(core, strong)
        scores, loadings = measure.assemble(problem, rows[:, :k].mT, columns[:, :k].mT, core)
        factors = Factors(scores, loadings, columns[:, k:], rows[:, k:].mT)
        kept = (
            None if b.dispersion is None else u for b, u in zip(problem.blocks, free, strict=True)
        )
        return Draws(factors, tuple(kept))

    def enter(
        self, problem: Problem, reference: np.ndarray, strong: np.ndarray, draws: Draws
    ) -> np.ndarray:
        """(draws, size) positions with the same Θ, at the centre of the gauge's pins."""
        factors = axes.centre(problem, draws.factors, np.ones(problem.shape[0]))
        order = 1 if measure.rows_are_long(problem) else -1
        long, short = (factors.scores, factors.loadings.mT)[::order]
        long_basis, short_basis = measure.design_bases(problem)[::order]
        long_size, short_size = side_sizes(problem)

        span = _frame(long, long_basis)
        frame = span @ _frame(span.mT @ reference)
        short = short @ (long.mT @ frame) / np.sqrt(long_size)
        count = int(strong.sum())
        weak = _frame(short, short_basis)[..., count:] * np.sqrt(short_size)
        factor = np.concatenate([short[..., :count], weak], axis=-1)
        core = (1 - strong[:, None]) * (np.linalg.pinv(factor) @ short).mT

        rows, columns = (frame * np.sqrt(long_size), factor)[::order]
        parts = [rows.mT, factors.row_coef.mT, columns.mT, factors.column_coef, core]
        parts += [u for u in draws.free if u is not None]
        return np.hstack([part.reshape(len(draws), -1) for part in parts])


def side_sizes(problem: Problem) -> tuple[int, int]:
    """The dimensions left to the long and the short factor by their designs."""
    sizes = [basis.shape[0] - basis.shape[1] for basis in measure.design_bases(problem)]
    return (sizes[0], sizes[1]) if measure.rows_are_long(problem) else (sizes[1], sizes[0])


def long_frames(problem: Problem, factors: Factors) -> np.ndarray:
    """(…, long, k): Gram-Schmidt on the long side's factor, clear of its design."""
    side = 0 if measure.rows_are_long(problem) else 1
    return _frame((factors.scores, factors.loadings.mT)[side], measure.design_bases(problem)[side])


def _frame(vectors: np.ndarray, avoid: np.ndarray | None = None) -> np.ndarray:
    """Gram-Schmidt on (…, size, k) columns, even dependent ones, after those of `avoid`."""
    skip = 0 if avoid is None else avoid.shape[1]
    if avoid is not None:
        avoid = np.broadcast_to(avoid, vectors.shape[:-1] + avoid.shape[-1:])
        vectors = np.concatenate([avoid, vectors], axis=-1)
    frame, triangle = np.linalg.qr(vectors)
    signs = np.where(np.einsum("...ii->...i", triangle) < 0, -1.0, 1.0)
    return (frame * signs[..., None, :])[..., skip:]
