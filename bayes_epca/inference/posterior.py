"""A NUTS run from the mode: warm up, sample, judge, and sample more or again if need be."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bayes_epca.core.problem import Factors, Problem
from bayes_epca.inference import adaptation, axes, convergence, nuts
from bayes_epca.inference.coordinates import Draws, Layout
from bayes_epca.inference.device import refreshed

#: The shares of warm-up after which the gauge and the whitening are chosen again.
WINDOWS = (0.13, 0.27, 0.4, 0.2)
#: Acceptance targets. A default run moves to the next after a divergence, and starts again.
TARGETS = (0.85, 0.95, 0.99)
FIRST_DRAWS, MOST_DRAWS = 250, 5000
#: From this many draws, a slow run settles for a mark that is still well past the pass mark.
PATIENCE, FAIR_R_HAT, FAIR_ESS = 1500, 1.025, 200
#: A default run stores at most this many numbers, unless its first round alone needs more.
MOST_NUMBERS = 130_000_000
#: Draws with more parameters than this are stored as float32.
COMPACT_SIZE = 10_000

#: Called with a stage's name and length. It returns the function to call after each draw.
Progress = Callable[[str, int], Callable[[], object]]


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
    statistics: dict[str, np.ndarray]  # each (chains, draws)
    convergence: convergence.Convergence
    settings: Settings  # as they turned out
    gradients: int  # of the whole run, warm-up and abandoned rounds included


def stored_bytes(problem: Problem, draws: int) -> int:
    size = Layout.of(problem).edges[-1]
    return draws * size * (4 if size > COMPACT_SIZE else 8)


def sample(
    problem: Problem, device: Problem, mode: Factors, settings: Settings, progress: Progress
) -> Posterior:
    run = _Run(problem, refreshed(device, problem), mode, settings, progress)
    small = np.prod(problem.shape) < 50_000
    warmup = (300 if small else 120) if settings.warmup is None else settings.warmup
    targets = TARGETS if settings.target_accept is None else (settings.target_accept,)
    for target in targets:
        run.warm_up(warmup, target, WINDOWS if target == targets[0] else WINDOWS[2:])
        result = run.collect(give_up=target != targets[-1])
        if not result.convergence.divergences or result.convergence.stuck:
            break
        run.typical = _join([chain[:: max(1, len(chain) // 100)] for chain in run.kept])
    used = dataclasses.replace(result.settings, warmup=warmup, target_accept=target)
    return dataclasses.replace(result, settings=used)


class _Run:
    def __init__(
        self,
        problem: Problem,
        device: Problem,
        mode: Factors,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self.problem, self.device, self.settings, self.progress = (
            problem,
            device,
            settings,
            progress,
        )
        self.layout = Layout.of(problem)
        self.rng, *streams = np.random.default_rng(settings.seed).spawn(settings.chains + 1)
        self.chains = [nuts.Chain(np.zeros(0), stream) for stream in streams]
        #: The draws to adapt to, and each chain's latest one.
        self.typical = Draws.single(problem, mode)
        self.latest = self.typical[[0] * settings.chains]
        self.dtype = np.float32 if self.layout.edges[-1] > COMPACT_SIZE else np.float64
        self.kept: list[Draws] = []
        self.gradients = 0

    def warm_up(self, length: int, target: float, windows: tuple[float, ...]) -> None:
        counts = [round(length * share) for share in windows]
        tick = self.progress("warm-up", sum(counts) * len(self.chains))
        for count in counts:
            from_mode = len(self.typical) == 1
            self._adapt()
            if count:
                # Far from the typical set, long trajectories are wasted.
                depth = 5 if from_mode else 7
                self.kernel.run(self.chains, count, tick, target_accept=target, depth=depth)
                positions = self._record()[0]
                self.typical = self._leave(np.concatenate([p[count // 3 :] for p in positions]))

    def _adapt(self) -> None:
        chart = adaptation.make_chart(self.problem, self.device, self.typical)
        self.strong = chart.gauge.strong
        context, depth = (self.device, chart.gauge), self.settings.max_tree_depth
        rough = nuts.Kernel(self.layout, context, chart.whitening, depth)
        with ThreadPoolExecutor(1) as pool:
            compiling = pool.submit(rough.compile, self.layout.edges[-1])
            whitening = adaptation.refine(chart, self.device, self.rng)
            compiling.result()
        self.kernel = dataclasses.replace(rough, whitening=whitening)
        starts = self.layout.enter(self.problem, chart.gauge.reference, self.strong, self.latest)
        for chain, start in zip(self.chains, starts, strict=True):
            chain.position = start

    def _leave(self, positions: np.ndarray) -> Draws:
        return self.layout.leave(self.problem, self.strong, positions)

    def _record(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Take the chains' new positions and (chains, draws, statistics) from them."""
        positions = [np.array(chain.positions) for chain in self.chains]
        statistics = np.array([chain.statistics for chain in self.chains])
        for chain in self.chains:
            chain.positions = []
        self.gradients += int(statistics[..., nuts.STATISTICS.index("n_steps")].sum())
        self.latest = self._leave(np.array([chain.position for chain in self.chains]))
        return positions, statistics

    def collect(self, give_up: bool) -> Posterior:
        """Sample in rounds until the aim is met. With `give_up`, a divergence ends it early."""
        settings, problem = self.settings, self.problem
        room = MOST_NUMBERS // (self.layout.edges[-1] * settings.chains)
        most = settings.draws or int(np.clip(room, FIRST_DRAWS, MOST_DRAWS))
        count, done = settings.draws or FIRST_DRAWS, 0
        self.kept, rounds = [], []
        while True:
            tick = self.progress("sampling", count * settings.chains)
            self.kernel.run(self.chains, count, tick, dtype=self.dtype)
            positions, numbers = self._record()
            fresh = [self._axes(positions.pop(0)) for _ in self.chains]
            self.kept = (
                [_join(pair) for pair in zip(self.kept, fresh, strict=True)] if done else fresh
            )
            rounds.append(numbers)
            done += count

            statistics = self._named(np.concatenate(rounds, axis=1))
            each = [convergence.identified(problem, chain, settings.seed) for chain in self.kept]
            quantities = {name: np.stack([chain[name] for chain in each]) for name in each[0]}
            judged = convergence.assess(quantities, statistics, settings.max_tree_depth)
            r_hat, ess, limit = convergence.AIM_R_HAT, convergence.AIM_ESS, min(PATIENCE, most)
            if done >= PATIENCE:
                r_hat, ess, limit = FAIR_R_HAT, FAIR_ESS, most
            mixed = dataclasses.replace(judged, divergences=0).meets(r_hat, ess)
            if mixed or done >= most or judged.stuck or (give_up and judged.divergences):
                break
            # R-hat − 1 and 1 / ESS both fall as 1 / draws.
            shortfall = max(
                ess / max(judged.least_ess, 1.0), (judged.worst_r_hat - 1) / (r_hat - 1)
            )
            count = min(int(done * np.clip(1.15 * shortfall - 1, 0.4, 3.0)), limit - done)
            count = min(max(count, 50), most - done)
        draws = _join(self.kept)
        align(problem, draws.factors)
        return Posterior(
            draws, statistics, judged, dataclasses.replace(settings, draws=done), self.gradients
        )

    def _named(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        named = dict(zip(nuts.STATISTICS, np.moveaxis(numbers, -1, 0), strict=True))
        named |= {name: named[name].astype(int) for name in ("n_steps", "tree_depth")}
        outside, diverging = named.pop("left_domain") > 0, named["diverging"] > 0
        if self.problem.bounded:
            # The density is zero past the edge, so turning back there is exact.
            return named | {"diverging": diverging & ~outside, "left_domain": outside}
        return named | {"diverging": diverging}

    def _axes(self, positions: np.ndarray) -> Draws:
        """Principal axes, a few draws at a time to bound the float64 temporaries."""
        parts = []
        for part in np.array_split(positions, -(-positions.size // 4_000_000)):
            draws = self._leave(part.astype(float))
            factors = axes.principal_axes(self.problem, draws.factors)
            parts.append(Draws(jax.tree.map(lambda x: x.astype(self.dtype), factors), draws.free))
        return _join(parts)


def _join(parts: Any) -> Draws:
    trees = [(part.factors, part.free) for part in parts]
    return Draws(*jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees))


def align(problem: Problem, draws: Factors) -> None:
    """Match each draw's order and signs to the axes of the posterior mean, in place."""
    weight = problem.row_weight
    few = draws[:: max(1, len(draws.scores) // 200)]
    reference = axes.fix_signs(axes.mean_axes(few, weight))
    frame = reference.scores / np.maximum(axes.singular_values(reference, weight), 1e-300)
    lengths = axes.singular_values(draws, weight)
    by_scores = draws.scores.mT @ (frame * weight[:, None]).astype(draws.scores.dtype)
    by_loadings = draws.loadings @ reference.loadings.T.astype(draws.loadings.dtype)
    permutations = axes.matching(by_scores / np.maximum(lengths, 1e-300)[..., None] + by_loadings)
    strongest = np.argsort(-np.einsum("sk,skl->l", lengths, np.abs(permutations)), kind="stable")
    axes.turn_in_place(draws, permutations[:, :, strongest])
