"""The optimiser and the sampler on a user's NumPyro model, whose structure is not known."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer.util import constrain_fn, potential_energy

from bayes_epca._jax import Array, compiled, double, pytree
from bayes_epca.core import Problem
from bayes_epca.core.models import MEASURE_SITES, TRACING
from bayes_epca.inference import policy
from bayes_epca.inference.draws import Settings
from bayes_epca.inference.mcmc import nuts
from bayes_epca.inference.mcmc.mass_matrix import LowRank
from bayes_epca.inference.mcmc.warmup import warm_up
from bayes_epca.inference.optimise.optimiser import Optimiser
from bayes_epca.linalg import matrix_power, split_flat
from bayes_epca.progress import Progress

#: The rank of the mass matrix's correction.
DIRECTIONS = 24
#: The most draws to which a mass matrix is fitted.
FITTED_DRAWS = 400


@dataclass(frozen=True)
class BoundModel:
    """A model with all its arguments but the arrays, so that equal shapes share one program."""

    model: Callable[..., Any]
    structure: Any
    fixed: tuple[Any, ...]  # the leaves, with None for each array
    #: The name and unconstrained shape of each latent site.
    latent: tuple[tuple[str, tuple[int, ...]], ...] = ()
    hidden: tuple[str, ...] = ()

    def __call__(self, *arrays: Array) -> None:
        given = iter(arrays)
        leaves = [next(given) if leaf is None else leaf for leaf in self.fixed]
        handlers.block(self.model, hide=list(self.hidden))(*self.structure.unflatten(leaves))

    def split(self, flat: Array) -> dict[str, Array]:
        shapes = dict(self.latent)
        return dict(zip(shapes, split_flat(flat, shapes.values()), strict=True))

    def join(self, sites: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([np.ravel(sites[name]) for name, _ in self.latent])


@dataclass(frozen=True)
class _Potential:
    bound: BoundModel

    def __call__(self, position: Array, arrays: tuple[Array, ...]) -> Array:
        with TRACING:
            return potential_energy(self.bound, arrays, {}, self.bound.split(position))


def _values(bound: BoundModel, arrays: tuple[Array, ...], positions: Array) -> dict[str, Array]:
    """Every latent and deterministic site at (draws, size) positions."""

    def one(position: Array) -> dict[str, Array]:
        with TRACING:
            return constrain_fn(bound, arrays, {}, bound.split(position), return_deterministic=True)

    return jax.lax.map(one, positions)


values = compiled(_values, static_argnums=0)


class UserModelOptimiser(Optimiser):
    def __init__(
        self,
        bound: BoundModel,
        arrays: tuple[Array, ...],
        start: np.ndarray,
        problem: Problem | None,
    ) -> None:
        self.model = BoundModel(bound.model, bound.structure, bound.fixed, hidden=MEASURE_SITES)
        self.arguments = arrays
        super().__init__(bound.split(start), problem, None)


@pytree
class _MassMatrix:
    """A scale for each parameter, with a low-rank correction."""

    scales: Array
    correction: LowRank

    def scale_step(self, z: Array) -> Array:
        return self.scales * self.correction.apply(z)

    def scale_gradient(self, gradient: Array) -> Array:
        return self.correction.apply(self.scales * gradient)


def _fit_mass_matrix(positions: np.ndarray, gradients: np.ndarray) -> _MassMatrix:
    """The map under which draws and their gradients have one covariance, as they do for a normal.

    That is the geometric mean of the draws' covariance and the inverse of the gradients'.
    """
    x, g = (side - side.mean(axis=0) for side in (positions, gradients))
    scales = np.sqrt((x.std(axis=0) + 1e-12) / (g.std(axis=0) + 1e-10))
    x, g = x / scales, g * scales
    basis = np.linalg.qr(np.vstack([x, g]).T)[0]
    # With fewer draws than parameters, most directions are unseen and should keep their scale.
    ridge = 0.1 * np.mean(x**2) * min(1, x.shape[1] / len(x)) * np.eye(basis.shape[1])
    spread, slope = ((side @ basis).T @ (side @ basis) / len(x) + ridge for side in (x, g))
    root, inverse_root = matrix_power(slope, 0.5), matrix_power(slope, -0.5)
    geometric_mean = inverse_root @ matrix_power(root @ spread @ root, 0.5) @ inverse_root
    sizes, vectors = np.linalg.eigh(geometric_mean)
    return _MassMatrix(scales, LowRank.strongest(DIRECTIONS, np.sqrt(sizes), (basis @ vectors).T))


@dataclass
class _Adapter:
    kernel: nuts.Kernel
    positions: np.ndarray

    def observe(self, positions: np.ndarray) -> None:
        self.positions = positions[:: max(1, -(-len(positions) // FITTED_DRAWS))]

    def adapt(self) -> nuts.Kernel:
        if len(np.unique(self.positions, axis=0)) > 4:
            potential, arrays = self.kernel.potential, self.kernel.context
            gradients = [nuts.value_and_gradient(potential, x, arrays)[1] for x in self.positions]
            mass_matrix = _fit_mass_matrix(self.positions, np.array(gradients))
            self.kernel = dataclasses.replace(self.kernel, mass_matrix=mass_matrix)
        return self.kernel


@double
def sample(
    bound: BoundModel, arrays: tuple, start: np.ndarray, settings: Settings, progress: Progress
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The (chains, draws, size) positions, and their statistics."""
    assert settings.warmup is not None and settings.draws and settings.target_accept
    streams = np.random.default_rng(settings.seed).spawn(settings.chains)
    chains = [nuts.Chain(start, stream, 0.02) for stream in streams]
    identity = _MassMatrix(np.ones(len(start)), LowRank.identity(DIRECTIONS, len(start)))
    kernel = nuts.Kernel(_Potential(bound), arrays, identity, settings.max_tree_depth)
    adapter = _Adapter(kernel, start[None])
    windows = policy.user_model_windows(settings.warmup)
    warm_up(adapter, chains, windows, settings.target_accept, progress)
    tick = progress("sampling", settings.draws * len(chains))
    adapter.kernel.run(chains, settings.draws, tick)
    statistics = nuts.named(np.array([chain.statistics for chain in chains]))
    return np.array([chain.positions for chain in chains]), statistics
