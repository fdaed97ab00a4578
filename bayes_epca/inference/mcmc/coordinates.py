"""The sampler's flat vector, and its meaning as parameters."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpyro.infer.util import potential_energy

from bayes_epca._jax import Array
from bayes_epca.core import Pair, Parameters, Problem, measure
from bayes_epca.core.centring import Centring
from bayes_epca.core.models import TRACING, model
from bayes_epca.inference.draws import Draws
from bayes_epca.linalg import diagonals, split_flat


@dataclass(frozen=True)
class FlatLayout:
    """The vector holds the arrays of `Problem.sampled_shapes`, one after another.

    Called with a position and (problem, parameterisation), a layout gives `model`'s potential.
    """

    k: int
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, problem: Problem) -> "FlatLayout":
        return cls(problem.n_components, problem.sampled_shapes)

    @property
    def edges(self) -> list[int]:
        return [0, *itertools.accumulate(int(np.prod(shape)) for shape in self.shapes)]

    def split(self, flat: Array) -> list[Array]:
        return split_flat(flat, self.shapes)

    def __call__(self, position: Array, context: tuple[Problem, measure.Parameterisation]) -> Array:
        rows, columns, core, few, *dispersions, many, groups = self.split(position)
        k, hyper = self.k, _joined(context[0], few, many)
        sites = {
            "row_factor": rows[:k].T, "row_coef": rows[k:].T, "core": core,
            "column_factor": columns[:k].T, "column_coef": columns[k:], "hyperparameters": hyper,
            "group_coef": groups,
        } | {f"dispersion_{index}": u for index, u in enumerate(dispersions)}  # fmt: skip
        with TRACING:
            return potential_energy(model, context, {}, sites)

    def unflatten(
        self, problem: Problem, strong: np.ndarray, centring: Centring, positions: np.ndarray
    ) -> Draws:
        """The parameters at (draws, size) positions."""
        rows, columns, core, few, *dispersions, many, groups = self.split(positions)
        k, core = self.k, measure.effective_core(core, strong)
        factor = rows[:, :k].mT
        factor = factor if centring.residuals is None else centring.residuals.actual(factor)[0]
        scores, loadings = measure.assemble(problem, factor, columns[:, :k].mT, core)
        moved = Parameters(scores, loadings, columns[:, k:], rows[:, k:].mT)
        kept = (u if u.size else None for u in dispersions)
        params, hyper, coef, _ = centring.actual(
            problem, moved, _joined(problem, few, many), groups
        )
        return Draws(params, tuple(kept), hyper, group_coef=coef if coef.size else None)

    def flatten(
        self, problem: Problem, reference: Array, strong: Array, centring: Centring, draws: Draws
    ) -> np.ndarray:
        """Positions with the same terms as the draws, at the centre of the soft constraints."""
        order, bases = 1 if measure.rows_are_long(problem) else -1, measure.design_bases(problem)
        clear, shifts = split_designs(problem, draws.params)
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
        long, short = frame + long_basis @ long_shift, factor + short_basis @ short_shift
        rows, columns = (long, short)[::order]

        scores, loadings = measure.assemble(problem, rows, columns, whole_core)
        coef, null = draws.params.column_coef, problem.null_space
        params = Parameters(scores, loadings, coef - coef @ null @ null.T, draws.params.row_coef)
        coefs, hyper, groups = centring.coordinates(problem, params, draws.hyper, draws.group_coef)
        rows = rows if centring.residuals is None else centring.residuals.coordinates(rows)
        many = problem.priors.many
        parts = [rows.mT, coefs[0].mT, columns.mT, coefs[1].mT, core, hyper[:, ~many]]
        parts += [*draws.dispersions, hyper[:, many], groups]
        return np.hstack([part.reshape(len(draws), -1) for part in parts if part is not None])


def _joined(problem: Problem, few: Array, many: Array) -> Array:
    """The hyperparameters in the priors' own order."""
    if not many.size:
        return few
    order = np.argsort(np.argsort(problem.priors.many, kind="stable"))
    return few.__array_namespace__().concatenate([few, many], axis=-1)[..., order]


def split_designs(problem: Problem, params: Parameters) -> tuple[Parameters, Pair]:
    """The components with the designs projected out, and the parts that were removed."""
    (rows, columns), null = measure.design_bases(problem), problem.null_space
    loadings = params.loadings / problem.priors.fixed_effects.loading_units
    shifts = rows.T @ params.scores, columns.T @ loadings.mT
    loadings = loadings - (columns @ shifts[1]).mT - loadings @ null @ null.T
    return params.replace(scores=params.scores - rows @ shifts[0], loadings=loadings), shifts


def _avoided(problem: Problem) -> Pair:
    rows, columns = measure.design_bases(problem)
    return rows, np.hstack([columns, problem.null_space])


def side_sizes(problem: Problem) -> tuple[int, int]:
    """The degrees of freedom that the designs leave to the long factor, and to the short one."""
    sizes = [basis.shape[0] - basis.shape[1] for basis in _avoided(problem)]
    return (sizes[0], sizes[1]) if measure.rows_are_long(problem) else (sizes[1], sizes[0])


def long_frames(problem: Problem, params: Parameters) -> np.ndarray:
    """Orthonormal frames of the long side's factor, with its design projected out."""
    side = 0 if measure.rows_are_long(problem) else 1
    return _frame((params.scores, params.loadings.mT)[side], _avoided(problem)[side])


def _frame(vectors: np.ndarray, avoid: np.ndarray | None = None) -> np.ndarray:
    """Gram-Schmidt on (…, size, k) columns, even dependent ones, after those of `avoid`."""
    skip = 0 if avoid is None else avoid.shape[1]
    if avoid is not None:
        avoid = np.broadcast_to(avoid, vectors.shape[:-1] + avoid.shape[-1:])
        vectors = np.concatenate([avoid, vectors], axis=-1)
    frame, triangle = np.linalg.qr(vectors)
    signs = np.where(diagonals(triangle) < 0, -1.0, 1.0)
    return (frame * signs[..., None, :])[..., skip:]
