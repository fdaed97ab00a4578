"""The sampler's flat vector, and its meaning as parameters."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpyro.infer.util import potential_energy

from bayes_epca._jax import Array
from bayes_epca.core import measure
from bayes_epca.core.centring import Centring
from bayes_epca.core.models import TRACING, model
from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors, Pair
from bayes_epca.inference.draws import Draws


@dataclass(frozen=True)
class Layout:
    """The flat vector holds rows (k + q, n), columns (k + p, d), the core, the hyperparameters, and
    then the dispersions. Called with a position and (problem, gauge), it is `model`'s potential.
    """

    k: int
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, problem: Problem) -> "Layout":
        (n, p), (d, q) = problem.row_design.shape, problem.column_design.shape
        k, hyper = problem.n_components, problem.priors.levels.hyper.shape
        free = [(0, 0) if b.dispersion is None else b.dispersion.free.shape for b in problem.blocks]
        return cls(k, ((k + q, n), (k + p, d), (k, k), hyper, *free))

    @property
    def edges(self) -> list[int]:
        return [0, *itertools.accumulate(int(np.prod(shape)) for shape in self.shapes)]

    def split(self, flat: Array) -> list[Array]:
        spans = zip(itertools.pairwise(self.edges), self.shapes, strict=True)
        return [flat[..., a:b].reshape(*flat.shape[:-1], *shape) for (a, b), shape in spans]

    def __call__(self, position: Array, context: tuple[Problem, measure.Gauge]) -> Array:
        rows, columns, core, hyper, *free = self.split(position)
        k = self.k
        sites = {
            "row_factor": rows[:k].T, "row_coef": rows[k:].T, "core": core,
            "column_factor": columns[:k].T, "column_coef": columns[k:], "hyperparameters": hyper,
        } | {f"dispersion_{index}": u for index, u in enumerate(free)}  # fmt: skip
        with TRACING:
            return potential_energy(model, context, {}, sites)

    def leave(
        self, problem: Problem, strong: np.ndarray, centring: Centring, positions: np.ndarray
    ) -> Draws:
        """The parameters at (draws, size) positions."""
        rows, columns, core, hyper, *free = self.split(positions)
        k, core = self.k, measure.effective_core(core, strong)
        scores, loadings = measure.assemble(problem, rows[:, :k].mT, columns[:, :k].mT, core)
        moved = Factors(scores, loadings, columns[:, k:], rows[:, k:].mT)
        kept = (
            None if b.dispersion is None else u for b, u in zip(problem.blocks, free, strict=True)
        )
        return Draws(centring.coefficients(problem, moved, hyper)[0], tuple(kept), hyper)

    def enter(
        self,
        problem: Problem,
        reference: np.ndarray,
        strong: np.ndarray,
        centring: Centring,
        draws: Draws,
    ) -> np.ndarray:
        """(draws, size) positions with the same terms, at the centre of the gauge's pins."""
        order, bases = 1 if measure.rows_are_long(problem) else -1, measure.design_bases(problem)
        clear, shifts = split_designs(problem, draws.factors)
        long, short = (clear.scores, clear.loadings.mT)[::order]
        long_size, short_size = side_sizes(problem)
        long_avoided, short_avoided = _avoided(problem)[::order]

        span = _frame(long, long_avoided)
        frame = span @ _frame(span.mT @ reference)
        turned = short @ (long.mT @ frame) / np.sqrt(long_size)
        count = int(strong.sum())
        weak = _frame(turned, short_avoided)[..., count:] * np.sqrt(short_size)
        factor = np.concatenate([turned[..., :count], weak], axis=-1)
        core = (1 - strong[:, None]) * (np.linalg.pinv(factor) @ turned).mT

        # Each factor's part within its design must give the same product with the other factor.
        frame, whole_core = frame * np.sqrt(long_size), measure.effective_core(core, strong)
        (long_shift, short_shift), (long_basis, short_basis) = shifts[::order], bases[::order]
        long_shift = long_shift @ (np.linalg.pinv(turned) @ short).mT
        short_shift = short_shift @ (np.linalg.pinv(frame @ whole_core) @ long).mT
        rows, columns = (frame + long_basis @ long_shift, factor + short_basis @ short_shift)[
            ::order
        ]

        scores, loadings = measure.assemble(problem, rows, columns, whole_core)
        coef, null = draws.factors.column_coef, problem.null_design
        factors = Factors(scores, loadings, coef - coef @ null @ null.T, draws.factors.row_coef)
        row_coef, column_coef = centring.coordinates(problem, factors, draws.hyper)
        parts = [rows.mT, row_coef.mT, columns.mT, column_coef.mT, core, draws.hyper]
        parts += [u for u in draws.free if u is not None]
        return np.hstack([part.reshape(len(draws), -1) for part in parts])


def split_designs(problem: Problem, factors: Factors) -> tuple[Factors, Pair]:
    """The components clear of the designs, in the columns' units, and their parts within them."""
    (rows, columns), null = measure.design_bases(problem), problem.null_design
    loadings = factors.loadings / problem.priors.levels.loading_units
    shifts = rows.T @ factors.scores, columns.T @ loadings.mT
    loadings = loadings - (columns @ shifts[1]).mT - loadings @ null @ null.T
    clear = Factors(
        factors.scores - rows @ shifts[0], loadings, factors.column_coef, factors.row_coef
    )
    return clear, shifts


def _avoided(problem: Problem) -> Pair:
    rows, columns = measure.design_bases(problem)
    return rows, np.hstack([columns, problem.null_design])


def side_sizes(problem: Problem) -> tuple[int, int]:
    """The dimensions left to the long and the short factor by their designs."""
    sizes = [basis.shape[0] - basis.shape[1] for basis in _avoided(problem)]
    return (sizes[0], sizes[1]) if measure.rows_are_long(problem) else (sizes[1], sizes[0])


def long_frames(problem: Problem, factors: Factors) -> np.ndarray:
    """(…, long, k): Gram-Schmidt on the long side's factor, clear of its design."""
    side = 0 if measure.rows_are_long(problem) else 1
    return _frame((factors.scores, factors.loadings.mT)[side], _avoided(problem)[side])


def _frame(vectors: np.ndarray, avoid: np.ndarray | None = None) -> np.ndarray:
    """Gram-Schmidt on (…, size, k) columns, even dependent ones, after those of `avoid`."""
    skip = 0 if avoid is None else avoid.shape[1]
    if avoid is not None:
        avoid = np.broadcast_to(avoid, vectors.shape[:-1] + avoid.shape[-1:])
        vectors = np.concatenate([avoid, vectors], axis=-1)
    frame, triangle = np.linalg.qr(vectors)
    signs = np.where(np.einsum("...ii->...i", triangle) < 0, -1.0, 1.0)
    return (frame * signs[..., None, :])[..., skip:]
