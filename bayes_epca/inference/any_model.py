"""The optimiser and the sampler on any NumPyro model, where no blocks of curvature are known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer.util import constrain_fn, potential_energy

from bayes_epca._jax import Array, compiled, double, pytree
from bayes_epca.core.models import MEASURE_SITES, TRACING
from bayes_epca.core.problem import Problem
from bayes_epca.inference import nuts
from bayes_epca.inference.minimiser import Minimiser
from bayes_epca.inference.posterior import Progress, Settings
from bayes_epca.inference.whitening import stretched

#: The shares of warm-up after which the whitening is chosen again. One chain runs the first three.
WINDOWS, ALONE = (0.05, 0.1, 0.15, 0.25, 0.3, 0.15), 3
DIRECTIONS = 24
#: The most draws from which a whitening is fitted.
FITTED_DRAWS = 400


@dataclass(frozen=True)
class Bound:
    """A model with its arguments but for their arrays, so that equal shapes share one program."""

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
        edges = np.cumsum([0, *(int(np.prod(shape)) for _, shape in self.latent)])
        spans = zip(self.latent, edges, edges[1:], strict=False)
        return {name: flat[a:b].reshape(shape) for (name, shape), a, b in spans}

    def join(self, sites: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([np.ravel(sites[name]) for name, _ in self.latent])


@dataclass(frozen=True)
class _Potential:
    bound: Bound

    def __call__(self, position: Array, arrays: tuple[Array, ...]) -> Array:
        with TRACING:
            return potential_energy(self.bound, arrays, {}, self.bound.split(position))


def _values(bound: Bound, arrays: tuple[Array, ...], positions: Array) -> dict[str, Array]:
    """Every latent and deterministic site at (draws, size) positions."""

    def one(position: Array) -> dict[str, Array]:
        with TRACING:
            return constrain_fn(bound, arrays, {}, bound.split(position), return_deterministic=True)

    return jax.lax.map(one, positions)


values = compiled(_values, static_argnums=0)


class AnyDescent(Minimiser):
    def __init__(
        self, bound: Bound, arrays: tuple[Array, ...], start: np.ndarray, problem: Problem | None
    ) -> None:
        self.model = Bound(bound.model, bound.structure, bound.fixed, hidden=MEASURE_SITES)
        self.arrays = arrays
        super().__init__(bound.split(start), problem, None)

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.arrays


@pytree
class Stretch:
    """A scale for each parameter, then a few directions that are stretched or squeezed."""

    scales: Array  # (size,)
    directions: Array  # (DIRECTIONS, size) orthonormal, or zero
    stretches: Array  # (DIRECTIONS,) each direction's scale, less 1

    def push(self, z: Array) -> Array:
        return self.scales * stretched(z, self.directions, self.stretches)

    def pull(self, gradient: Array) -> Array:
        return stretched(self.scales * gradient, self.directions, self.stretches)


def _power(matrix: np.ndarray, power: float) -> np.ndarray:
    sizes, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(sizes, 1e-300) ** power @ vectors.T


def fit_stretch(positions: np.ndarray, gradients: np.ndarray) -> Stretch:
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
    root, inverse_root = _power(slope, 0.5), _power(slope, -0.5)
    sizes, vectors = np.linalg.eigh(inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root)
    chosen = np.argsort(-np.abs(np.log(sizes)))[:DIRECTIONS]
    directions, stretches = np.zeros((DIRECTIONS, len(scales))), np.zeros(DIRECTIONS)
    directions[: len(chosen)] = (basis @ vectors[:, chosen]).T
    stretches[: len(chosen)] = np.sqrt(sizes[chosen]) - 1
    return Stretch(scales, directions, stretches)


@double
def sample(
    bound: Bound,
    arrays: tuple[Array, ...],
    start: np.ndarray,
    settings: Settings,
    progress: Progress,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """(chains, draws, size) positions, and their statistics.

    One chain begins the warm-up and the others branch from it, so that all agree on signs.
    """
    assert settings.warmup is not None and settings.draws is not None
    potential, size = _Potential(bound), len(start)
    streams = np.random.default_rng(settings.seed).spawn(settings.chains)
    chains = [nuts.Chain(start, stream, 0.02) for stream in streams]
    stretch = Stretch(np.ones(size), np.zeros((DIRECTIONS, size)), np.zeros(DIRECTIONS))
    counts = [round(settings.warmup * share) for share in WINDOWS]
    tick = progress("warm-up", sum(counts[:ALONE]) + sum(counts[ALONE:]) * len(chains))
    for window, count in enumerate(counts):
        running = chains[: 1 if window < ALONE else None]
        kernel = nuts.Kernel(potential, arrays, stretch, settings.max_tree_depth)
        depth = 7 if window < ALONE else None
        kernel.run(running, count, tick, target_accept=settings.target_accept, depth=depth)
        for chain in chains[len(running) :]:
            chain.position, chain.step_size = chains[0].position, chains[0].step_size
        later = np.array([x for chain in running for x in chain.positions[count // 4 :]])
        if window < len(counts) - 1 and len(np.unique(later, axis=0)) > 4:
            later = later[:: -(-len(later) // FITTED_DRAWS)]
            gradients = [nuts.value_and_gradient(potential, x, arrays)[1] for x in later]
            stretch = fit_stretch(later, np.array(gradients))
    kernel.run(chains, settings.draws, progress("sampling", settings.draws * len(chains)))
    statistics = nuts.named(np.array([chain.statistics for chain in chains]))
    return np.array([chain.positions for chain in chains]), statistics
