"""The chains of one run on the package's model, with all that a checkpoint keeps of them."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayes_epca._jax import Frozen
from bayes_epca.chunks import row_chunks
from bayes_epca.inference import policy
from bayes_epca.inference.device import on_device
from bayes_epca.inference.draws import Draws, Settings
from bayes_epca.inference.mcmc import adaptation, nuts
from bayes_epca.inference.mcmc.convergence import arviz
from bayes_epca.inference.mcmc.coordinates import FlatLayout
from bayes_epca.inference.state import FitState
from bayes_epca.progress import Tick

#: The most numbers in the draws that adaptation reads.
TYPICAL_NUMBERS = 8_000_000


@dataclass
class SamplerState(Frozen):
    """Where a run stands."""

    typical: Draws  # the draws to adapt to next
    latest: Draws  # each chain's last draw
    adapted_to: Draws | None = None
    attempt: int = 0  # which of the acceptance targets is in use
    window: int = 0  # how many windows of warm-up this attempt has finished
    step_size: float = 0.25
    goal: int = 0  # the draws that each chain will have at the end of this round
    kept: list[list[Draws]] = field(default_factory=list)  # slices of draws, each by chain
    numbers: list[np.ndarray] = field(default_factory=list)  # the slices' statistics
    gradients: int = 0
    streams: list[Any] = field(default_factory=list)  # the generators' states

    @property
    def done(self) -> int:
        return sum(part.shape[1] for part in self.numbers)


class Run:
    def __init__(self, state: FitState, start: Draws, settings: Settings) -> None:
        self.problem, self.checkpointer, self.settings = state.problem, state.checkpointer, settings
        # Devices take whole chains, so each needs the whole table.
        split = state.device.mesh is not None
        self.device = on_device(state.problem, sampled=True) if split else state.device
        self.layout = FlatLayout.of(self.problem)
        self.streams = np.random.default_rng(settings.seed).spawn(settings.chains + 1)
        self.chains = [nuts.Chain(np.zeros(0), stream) for stream in self.streams[1:]]
        self.checkpointer.insist("ε", float(self.problem.epsilon))
        fresh = SamplerState(start, start.evenly(settings.chains))
        self.now = self.checkpointer.recall("nuts") or fresh
        for stream, saved in zip(self.streams, self.now.streams, strict=False):
            stream.bit_generator.state = saved

    def adapt(self, typical: Draws | None = None) -> nuts.Kernel:
        """Choose a parameterisation and a mass matrix, and move the chains into them."""
        self.now.adapted_to = typical = typical or self.now.typical
        self.form, rough, positions = adaptation.first_guess(self.problem, self.device, typical)
        context = self.device, self.form
        kernel = nuts.Kernel(self.layout, context, rough, self.settings.max_tree_depth)
        with ThreadPoolExecutor(1) as pool:
            compiling = pool.submit(kernel.compile, self.layout.edges[-1])
            mass_matrix, gradients = adaptation.refine(kernel, positions, self.streams[0])
            arviz()  # a slow import, while there is only the compiler to wait for
            compiling.result()
        self.now.gradients += gradients
        form = self.form.reference, self.form.strong, self.form.centring
        starts = self.layout.flatten(self.problem, *form, self.now.latest)
        for chain, start in zip(self.chains, starts, strict=True):
            chain.position, chain.step_size = start, self.now.step_size
        return dataclasses.replace(kernel, mass_matrix=mass_matrix)

    def observe(self, positions: np.ndarray) -> None:
        """Finish a window of warm-up."""
        if positions.size:
            self._record()
            self._remember(positions)
        self.now.window += 1
        self.keep()

    def draw(self, kernel: nuts.Kernel, count: int, tick: Tick) -> bool:
        """Add `count` draws to each chain, as principal axes. It returns whether any diverged."""
        dtype = policy.draw_dtype(self.problem)
        kernel.run(self.chains, count, tick, dtype=dtype)
        numbers, by_chain = self._record(), [np.array(chain.positions) for chain in self.chains]
        self.now.kept.append([self._as_axes(positions, dtype) for positions in by_chain])
        self.now.numbers.append(numbers)
        if diverged := bool(nuts.named(numbers, self.problem.bounded)["diverging"].any()):
            self._remember(np.concatenate(by_chain))
        self.keep()
        return diverged

    def start_again(self) -> None:
        """Move on to the next acceptance target. The draws so far count as warm-up."""
        now, fresh = self.now, {"window": 0, "goal": 0, "kept": [], "numbers": []}
        self.now = now.replace(attempt=now.attempt + 1, adapted_to=None, **fresh)

    def statistics(self) -> dict[str, np.ndarray]:
        return nuts.named(np.concatenate(self.now.numbers, axis=1), self.problem.bounded)

    def keep(self, final: bool = False) -> None:
        if not final and not self.checkpointer.due():
            return
        now, streams = self.now, [stream.bit_generator.state for stream in self.streams]
        saved = now.replace(streams=streams, kept=list(now.kept), numbers=list(now.numbers))
        self.checkpointer.keep("nuts", saved, final)

    def _record(self) -> np.ndarray:
        """Note where the chains are, and return their new (chains, draws, statistics)."""
        numbers = np.array([chain.statistics for chain in self.chains])
        self.now.gradients += int(numbers[..., nuts.STATISTICS.index("n_steps")].sum())
        self.now.latest = self._unflatten(np.array([chain.position for chain in self.chains]))
        self.now.step_size = self.chains[0].step_size
        return numbers

    def _remember(self, positions: np.ndarray) -> None:
        self.now.typical = self._unflatten(positions[:: -(-positions.size // TYPICAL_NUMBERS)])

    def _unflatten(self, positions: np.ndarray) -> Draws:
        form = self.form.strong, self.form.centring
        return self.layout.unflatten(self.problem, *form, positions.astype(float))

    def _as_axes(self, positions: np.ndarray, dtype: Any) -> Draws:
        parts = (self._unflatten(positions[at]) for at in row_chunks(*positions.shape, scale=8))
        return Draws.joined([part.as_axes(self.problem, dtype) for part in parts])
