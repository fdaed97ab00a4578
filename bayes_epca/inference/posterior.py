"""A NUTS run: warm up, sample, judge, and sample more or again if need be."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from bayes_epca.core.problem import Problem
from bayes_epca.inference import adaptation, axes, convergence, nuts
from bayes_epca.inference.coordinates import Layout
from bayes_epca.inference.device import on_device
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.setup import Setup

#: The shares of warm-up after which the gauge and the whitening are chosen again.
WINDOWS: tuple[float, ...] = (0.13, 0.27, 0.4, 0.2)
#: The same from a start near typical, and then for a costly run, which chooses them only once.
SHORT_WINDOWS, ONE_WINDOW = (0.6, 0.4), (1.0,)
#: Acceptance targets. A default run moves to the next after a divergence, and starts again.
TARGETS = (0.85, 0.95, 0.99)
FIRST_DRAWS, MOST_DRAWS = 250, 5000
#: From this many draws, a slow run settles for a mark that is still well past the pass mark.
PATIENCE, FAIR_R_HAT, FAIR_ESS = 1500, 1.025, 200
#: A default run stores at most this many numbers, unless its first round alone needs more.
MOST_NUMBERS = 130_000_000
#: Draws with more parameters than this are stored as float32.
COMPACT_SIZE = 10_000
#: The default warm-up draws for each of those three.
WARMUP, SHORT_WARMUP, LEAST_WARMUP = 200, 30, 12
#: From this many cells, a variational start is near enough to typical for the short warm-up.
SHORT_WARMUP_CELLS = 40_000
#: With more parameters than this, draws are costly: a run takes few, and stops at the pass mark.
COSTLY_SIZE, FEW_DRAWS = 30_000, 110
#: Sampling pauses after this many draws, to look for divergences and to offer a checkpoint.
SLICE = 50
#: The most numbers in the warm-up draws that adaptation reads.
TYPICAL_NUMBERS = 8_000_000

#: Called with a stage's name and length. It returns the function to call after each draw.
Progress = Callable[[str, int | None], Callable[[], object]]


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to the run."""

    chains: int = 4
    draws: int | None = None
    warmup: int | None = None
    target_accept: float | None = None
    max_tree_depth: int = 10
    seed: int = 0


@dataclass(frozen=True)
class Posterior:
    draws: Draws  # aligned principal axes, chain after chain
    statistics: dict[str, np.ndarray]  # each (chains, draws); none for a variational fit
    convergence: Any  # a `Convergence`, or a variational fit's `Settling`
    settings: Settings  # as they turned out
    gradients: int  # of the whole run, warm-up and abandoned rounds included

    @property
    def sampled(self) -> bool:
        return bool(self.statistics)

    @property
    def shape(self) -> tuple[int, int]:
        return self.settings.chains, len(self.draws) // self.settings.chains


@dataclass
class Stage:
    """Where a run stands. It is all that a checkpoint needs."""

    typical: Draws  # the draws to adapt to next
    latest: Draws  # each chain's last draw
    adapted_to: Draws | None = None
    attempt: int = 0  # the acceptance target in use
    window: int = 0  # of warm-up, finished in this attempt
    step_size: float = 0.25
    goal: int = 0  # the draws that each chain will have at the end of this round
    kept: list[list[Draws]] = field(default_factory=list)  # slices of draws, each by chain
    numbers: list[np.ndarray] = field(default_factory=list)  # the slices' statistics
    gradients: int = 0
    streams: list[Any] = field(default_factory=list)  # the generators' states

    @property
    def done(self) -> int:
        return sum(part.shape[1] for part in self.numbers)


def draw_dtype(problem: Problem) -> Any:
    return np.dtype(np.float32 if Layout.of(problem).edges[-1] > COMPACT_SIZE else np.float64)


def stored_bytes(problem: Problem, draws: int) -> int:
    return draws * Layout.of(problem).edges[-1] * draw_dtype(problem).itemsize


def sample(setup: Setup, start: Draws, settings: Settings, progress: Progress) -> Posterior:
    """`start` is one draw near the mode, or several that are already near typical."""
    n, copies = setup.problem.shape[0], setup.problem.copies
    if copies is not None:
        setup = setup.anew(setup.problem.copied())
        start = start.with_factors(start.factors.rows(copies.rows))
    run = _Run(setup, start, settings, progress)
    usual, first, again = WARMUP, WINDOWS, WINDOWS[2:]
    if len(start) > 1 and np.prod(setup.problem.shape) >= SHORT_WARMUP_CELLS:
        usual, first = (LEAST_WARMUP, ONE_WINDOW) if run.costly else (SHORT_WARMUP, SHORT_WINDOWS)
        again = first
    warmup = usual if settings.warmup is None else settings.warmup
    targets = TARGETS if settings.target_accept is None else (settings.target_accept,)
    while True:
        stage = run.stage
        target = targets[stage.attempt]
        run.warm_up(warmup, target, again if stage.attempt else first)
        judged = run.collect(give_up=target != targets[-1])
        if not judged.divergences or judged.stuck or target == targets[-1]:
            break
        # The draws so far become warm-up.
        run.stage = Stage(stage.typical, stage.latest, None, stage.attempt + 1, 0, stage.step_size)
        run.stage.gradients = stage.gradients
    run.keep(final=True)
    statistics, draws = run.statistics(), drain(stage.kept)
    axes.align(setup.problem, draws.factors)
    if copies is not None:
        roots = draws.score_roots(setup.problem.row_weight)
        draws = Draws(
            jax.tree.map(np.copy, draws.factors.rows(slice(n))), draws.free, draws.hyper, roots
        )
    used = dataclasses.replace(settings, draws=stage.done, warmup=warmup, target_accept=target)
    return Posterior(draws, statistics, judged, used, stage.gradients)


class _Run:
    def __init__(self, setup: Setup, start: Draws, settings: Settings, progress: Progress) -> None:
        self.problem, self.keeper = setup.problem, setup.keeper
        # Devices take whole chains, so each needs the whole table.
        split = setup.device.mesh is not None
        self.device = on_device(setup.problem, sampled=True) if split else setup.device
        self.settings, self.progress = settings, progress
        self.layout, self.dtype = Layout.of(self.problem), draw_dtype(self.problem)
        self.costly = self.layout.edges[-1] > COSTLY_SIZE
        self.streams = np.random.default_rng(settings.seed).spawn(settings.chains + 1)
        self.chains = [nuts.Chain(np.zeros(0), stream) for stream in self.streams[1:]]
        self.keeper.insist("ε", float(self.problem.epsilon))
        self.stage = self.keeper.recall("nuts") or Stage(start, start.evenly(settings.chains))
        for stream, state in zip(self.streams, self.stage.streams, strict=False):
            stream.bit_generator.state = state
        self.kernel: Any = None

    def keep(self, final: bool = False) -> None:
        if self.keeper.active:
            state = dataclasses.replace(
                self.stage,
                streams=[stream.bit_generator.state for stream in self.streams],
                kept=list(self.stage.kept),
                numbers=list(self.stage.numbers),
            )
            self.keeper.keep("nuts", state, final)

    def warm_up(self, length: int, target: float, windows: tuple[float, ...]) -> None:
        stage = self.stage
        counts = [round(length * share) for share in windows[stage.window :]]
        tick = self.progress("warm-up", sum(counts) * len(self.chains))
        for count in counts:
            self._adapt(stage.typical)
            if count:
                # Far from the typical set, long trajectories are wasted.
                depth = 5 if len(stage.typical) == 1 else 7
                depth = 4 if self.costly else depth
                self.kernel.run(self.chains, count, tick, target_accept=target, depth=depth)
                self._remember([own[count // 3 :] for own in self._record()[0]])
            stage.window += 1
            self.keep()
        if self.kernel is None:
            self._adapt(stage.adapted_to or stage.typical)

    def _adapt(self, typical: Draws) -> None:
        chart = adaptation.make_chart(self.problem, self.device, typical)
        self.gauge, self.stage.adapted_to = chart.gauge, typical
        context, depth = (self.device, chart.gauge), self.settings.max_tree_depth
        rough = nuts.Kernel(self.layout, context, chart.whitening, depth)
        with ThreadPoolExecutor(1) as pool:
            compiling = pool.submit(rough.compile, self.layout.edges[-1])
            whitening, spent = adaptation.refine(chart, self.device, self.streams[0])
            convergence.arviz()  # a slow import, while there is only the compiler to wait for
            compiling.result()
        self.stage.gradients += spent
        self.kernel = dataclasses.replace(rough, whitening=whitening)
        frame = self.gauge.reference, self.gauge.strong, self.gauge.centring
        starts = self.layout.enter(self.problem, *frame, self.stage.latest)
        for chain, start in zip(self.chains, starts, strict=True):
            chain.position, chain.step_size = start, self.stage.step_size

    def _leave(self, positions: np.ndarray) -> Draws:
        return self.layout.leave(self.problem, self.gauge.strong, self.gauge.centring, positions)

    def _remember(self, positions: list[np.ndarray]) -> None:
        """Keep some of the chains' positions for the next adaptation."""
        joined = np.concatenate(positions)
        self.stage.typical = self._leave(
            joined[:: -(-joined.size // TYPICAL_NUMBERS)].astype(float)
        )

    def _record(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Take the chains' new positions and (chains, draws, statistics) from them."""
        stage, positions = self.stage, []
        statistics = np.array([chain.statistics for chain in self.chains])
        for chain in self.chains:
            positions.append(np.array(chain.positions))
            chain.positions = []
        stage.gradients += int(statistics[..., nuts.STATISTICS.index("n_steps")].sum())
        stage.latest = self._leave(np.array([chain.position for chain in self.chains]))
        stage.step_size = self.chains[0].step_size
        return positions, statistics

    def collect(self, give_up: bool) -> convergence.Convergence:
        """Sample in rounds until the aim is met. With `give_up`, a divergence ends it early."""
        settings, stage = self.settings, self.stage
        room = MOST_NUMBERS // (self.layout.edges[-1] * settings.chains)
        most = settings.draws or int(np.clip(room, FIRST_DRAWS, MOST_DRAWS))
        stage.goal = stage.goal or settings.draws or (FEW_DRAWS if self.costly else FIRST_DRAWS)
        while True:
            self._reach_goal(give_up)
            done, judged = stage.done, self._judge()
            r_hat, ess, limit = convergence.AIM_R_HAT, convergence.AIM_ESS, min(PATIENCE, most)
            if self.costly:
                r_hat, ess, limit = convergence.PASS_R_HAT, convergence.PASS_ESS, most
            elif done >= PATIENCE:
                r_hat, ess, limit = FAIR_R_HAT, FAIR_ESS, most
            shortfall = judged.shortfall(r_hat, ess)
            if shortfall < 1 or done >= most or judged.stuck or (give_up and judged.divergences):
                return judged
            count = min(int(done * np.clip(1.15 * shortfall - 1, 0.4, 3.0)), limit - done)
            stage.goal = min(done + max(count, 50), most)

    def _reach_goal(self, give_up: bool) -> None:
        stage = self.stage
        tick = self.progress("sampling", (stage.goal - stage.done) * len(self.chains))
        depth = self._time_trajectories() if self.costly else None
        while stage.done < stage.goal:
            count = min(SLICE, stage.goal - stage.done)
            self.kernel.run(self.chains, count, tick, depth=depth, dtype=self.dtype)
            positions, numbers = self._record()
            stage.kept.append([self._axes(own) for own in positions])
            stage.numbers.append(numbers)
            diverged = give_up and self._named(numbers)["diverging"].any()
            if diverged:
                self._remember(positions)
            self.keep()
            if diverged:
                return

    def _time_trajectories(self) -> int:
        """Shorten the step so that half a tree ends just before it would turn. Returns the depth.

        A whitened normal turns back after a time π. A large table also has many soft directions,
        which move as far as the trajectory is long, so one more doubling pays. Past that, the turn
        is often missed and the tree runs on.
        """
        half = int(np.ceil(np.log2(2.5 / self.stage.step_size + 1)))
        for chain in self.chains:
            chain.step_size = min(chain.step_size, 3.1 / (2**half - 1))
        return half + 1

    def _judge(self) -> convergence.Convergence:
        seed = self.settings.seed
        each = [
            [convergence.identified(self.problem, x, seed) for x in by] for by in self.stage.kept
        ]
        quantities = {
            name: np.hstack([np.stack([chain[name] for chain in by]) for by in each])
            for name in each[0][0]
        }
        statistics, deepest = self.statistics(), self.settings.max_tree_depth
        judged = convergence.assess(quantities, statistics, deepest)
        if self.costly and (own := self._time_trajectories()) < deepest:
            share = float(np.mean(statistics["tree_depth"] >= own))
            return dataclasses.replace(judged, own_depth=own, at_own_depth=share)
        return judged

    def statistics(self) -> dict[str, np.ndarray]:
        return self._named(np.concatenate(self.stage.numbers, axis=1))

    def _named(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        return nuts.named(numbers, self.problem.bounded)

    def _axes(self, positions: np.ndarray) -> Draws:
        """Principal axes, a few draws at a time to bound the float64 temporaries."""
        parts = []
        for part in np.array_split(positions, -(-positions.size // 4_000_000)):
            draws = self._leave(part.astype(float))
            factors = axes.principal_axes(self.problem, draws.factors)
            parts.append(draws.with_factors(jax.tree.map(lambda x: x.astype(self.dtype), factors)))
        return Draws.joined(parts)


def drain(slices: list[list[Draws]]) -> Draws:
    """Join slices of draws chain after chain, and free each as it is copied."""
    chains, count = len(slices[0]), sum(len(by_chain[0]) for by_chain in slices)
    first, start = slices[0][0], 0
    joined = jax.tree.map(lambda x: np.empty((chains * count, *x.shape[1:]), x.dtype), first)
    while slices:
        by_chain = slices.pop(0)
        for chain, part in enumerate(by_chain):
            for whole, piece in zip(*map(jax.tree.leaves, (joined, part)), strict=True):
                whole[chain * count + start :][: len(part)] = piece
        start += len(by_chain[0])
    return joined
