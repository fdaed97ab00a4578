"""NumPyro's NUTS transition, compiled once and run for each chain on its own thread."""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    euclidean_kinetic_energy,
    velocity_verlet,
)

from bayes_epca._jax import Array, double, jit
from bayes_epca.progress import Tick

#: A hashable function of (flat position, context).
Potential = Callable[[Array, Any], Array]

STATISTICS = (
    "lp", "energy", "acceptance_rate", "n_steps", "tree_depth", "diverging", "step_size",
    "left_domain",
)  # fmt: skip


@functools.partial(jit, static_argnums=0)
def value_and_gradient(potential: Potential, position: Array, context: Any) -> tuple[Array, Array]:
    return jax.value_and_grad(potential)(position, context)


@functools.partial(jit, static_argnums=(0, 1))
def transition(
    potential: Potential, deepest: int, context: Any, mass_matrix: Any, state: Any, controls: Any
) -> tuple[Any, Array]:
    """One NUTS draw. The mass matrix is applied as a linear map about the current position."""
    position, value, gradient = state
    momentum, key, step_size, depth = controls

    def transformed(z: Array) -> Array:
        return potential(position + mass_matrix.scale_step(z), context)

    _, leapfrog = velocity_verlet(transformed, euclidean_kinetic_energy)
    start = IntegratorState(jnp.zeros_like(position), momentum, value, gradient)
    tree = build_tree(
        leapfrog, euclidean_kinetic_energy, start, jnp.ones_like(position), step_size,
        jax.random.wrap_key_data(key, impl="rbg"), max_tree_depth=(depth, deepest),
    )  # fmt: skip
    statistics = (
        -tree.z_proposal_pe, tree.z_proposal_energy, tree.sum_accept_probs / tree.num_proposals,
        tree.num_proposals, tree.depth, tree.diverging, step_size,
        tree.diverging & jnp.isnan(tree.z_left_grad + tree.z_right_grad).any(),
    )  # fmt: skip
    moved = position + mass_matrix.scale_step(tree.z_proposal)
    return (moved, tree.z_proposal_pe, tree.z_proposal_grad), jnp.stack(statistics)


def named(numbers: np.ndarray, bounded: bool = False) -> dict[str, np.ndarray]:
    """Name the statistics on the last axis. In a `bounded` domain, leaving it is no divergence."""
    found = dict(zip(STATISTICS, np.moveaxis(numbers, -1, 0), strict=True))
    found |= {name: found[name].astype(int) for name in ("n_steps", "tree_depth")}
    outside, diverging = found.pop("left_domain") > 0, found["diverging"] > 0
    if bounded:
        # The density is zero past the edge, so turning back there is exact.
        return found | {"diverging": diverging & ~outside, "left_domain": outside}
    return found | {"diverging": diverging}


class StepSize:
    """Robbins-Monro search for the step size at which the mean acceptance meets a target."""

    def __init__(self, value: float, target: float) -> None:
        self.value, self.target = value, target
        self.history: list[float] = []

    def update(self, acceptance: float) -> None:
        gain = 2.0 / (len(self.history) + 4) ** 0.6 / np.sqrt(5 * (1 - self.target))
        self.value *= float(np.exp(gain * (acceptance - self.target)))
        self.history.append(self.value)

    def settled(self) -> float:
        recent = self.history[len(self.history) // 3 :] or [self.value]
        return float(np.exp(np.mean(np.log(recent))))


@dataclass
class Chain:
    position: np.ndarray
    rng: np.random.Generator
    step_size: float = 0.25
    positions: list[np.ndarray] = field(default_factory=list)
    statistics: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True)
class Kernel:
    """A target and its mass matrix, whose `scale_gradient` is the transpose of its `scale_step`."""

    potential: Potential
    context: Any
    mass_matrix: Any
    max_tree_depth: int

    @double
    def compile(self, size: int) -> None:
        """Compile ahead, so that chains on several threads do not each do it."""
        zeros = np.zeros(size)
        state = jax.device_put((zeros, np.array(0.0), zeros))
        controls = zeros, np.zeros(4, np.uint32), np.array(0.0), np.array(0)
        arguments = *jax.device_put((self.context, self.mass_matrix)), state, controls
        transition(self.potential, self.max_tree_depth, *arguments)

    def run(
        self,
        chains: Sequence[Chain],
        count: int,
        tick: Tick,
        target_accept: float | None = None,
        depth: int | None = None,
        dtype: Any = float,
    ) -> None:
        """Replace each chain's record with `count` new draws. Given a target, tune the step."""
        stop = threading.Event()
        depth = min(depth or self.max_tree_depth, self.max_tree_depth)

        @double
        def advance(chain: Chain, device: Any) -> None:
            context, mass_matrix = jax.device_put((self.context, self.mass_matrix), device)
            value, gradient = value_and_gradient(self.potential, chain.position, context)
            scaled = self.mass_matrix.scale_gradient(np.asarray(gradient))
            state = jax.device_put((chain.position, np.asarray(value), scaled), device)
            tuner = StepSize(chain.step_size, target_accept or 0.0)
            chain.positions, chain.statistics = [], []
            while len(chain.positions) < count and not stop.is_set():
                momentum = chain.rng.standard_normal(chain.position.size)
                key = chain.rng.integers(1 << 32, size=4, dtype=np.uint32)
                controls = momentum, key, np.array(tuner.value), np.array(depth)
                state, statistics = transition(
                    self.potential, self.max_tree_depth, context, mass_matrix, state, controls
                )
                chain.positions.append(np.array(state[0], dtype=dtype))
                chain.statistics.append(np.array(statistics))
                if target_accept:
                    tuner.update(chain.statistics[-1][STATISTICS.index("acceptance_rate")])
                tick()
            chain.position, chain.step_size = np.array(state[0]), tuner.settled()

        # With one device, arrays stay uncommitted, which is how the programs were compiled.
        devices: list[Any] = jax.local_devices() if jax.local_device_count() > 1 else [None]
        workers = cores() if jax.default_backend() == "cpu" else len(chains)
        with ThreadPoolExecutor(min(len(chains), workers)) as pool:
            try:
                list(pool.map(advance, chains, itertools.cycle(devices)))
            finally:
                stop.set()  # on Ctrl-C, the other threads end after their current draw
        if target_accept:
            shared = float(np.median([chain.step_size for chain in chains]))
            for chain in chains:
                chain.step_size = shared


def cores() -> int:
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1
