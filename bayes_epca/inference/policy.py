"""Every choice that depends on a table's size: precision, start, warm-up and stopping.

None of them changes the model, or the mark by which a fit is judged. A fit's `choices_` says which
were made.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayes_epca.chunks import spread_rows
from bayes_epca.core import Block, Problem
from bayes_epca.core.weights import copy_counts
from bayes_epca.inference.draws import Settings
from bayes_epca.inference.rounding import float32_is_safe

#: Below this many cells a pass is cheap, so a mode is found in float64 and polished to the end.
SMALL_CELLS = 150_000
#: A posterior takes far more gradients, and has Monte Carlo error anyway, so its limit is lower.
SMALL_SAMPLED_CELLS = 5000
#: From this many cells, several devices share the rows.
SHARED_CELLS = 100_000
#: From this many cells, passes cost more than compilation, and are spent only where they matter.
LARGE_CELLS = 500_000
#: A table eight times this size starts from a fit to this many of its cells.
SUBSET_CELLS = 1 << 25
#: From this many cells, float32 must give only relative accuracy, and shares of deviance are rough.
HUGE_CELLS = 10_000_000
#: A mode has converged when less than this share of the objective remains.
TOLERANCE, POLISHED = 1e-6, 1e-13

#: Warm-up draws for each chain, and the shares of them between which the sampler is adapted.
WARMUP, WINDOWS = 200, (0.13, 0.27, 0.4, 0.2)
#: From this many cells, draws from the variational fit are close enough for a short warm-up.
SHORT_WARMUP_CELLS, SHORT_WARMUP, SHORT_WINDOWS = 40_000, 30, (0.6, 0.4)
#: The greatest tree depth in warm-up, and in a first window that is far from the typical set.
WARMUP_DEPTH, SHALLOW_DEPTH = 7, 5
#: Acceptance targets. After a divergence, a default run starts again at the next one.
TARGETS = (0.85, 0.95, 0.99)
#: A default run aims for this R-hat and effective sample size. From PATIENCE draws it accepts FAIR.
AIM, FAIR, PATIENCE = (1.01, 400), (1.025, 200), 1500
FIRST_DRAWS, MOST_DRAWS = 250, 5000
FEWEST_VARIATIONAL_DRAWS, VARIATIONAL_DRAWS = 100, 1000
#: A default run stores at most this many numbers, unless its first draws alone need more.
MOST_NUMBERS = 130_000_000
#: Draws with more parameters than this are stored as float32.
COMPACT_PARAMETERS = 10_000
#: NUTS samples a weighted row as copies, up to this many for each row or LARGE_CELLS cells in all.
MOST_COPIES = 4


def cell_dtype(problem: Problem, sampled: bool = False) -> type:
    """The precision of the cells, which is float32 unless the table is small or it is unsafe."""
    # Near the edge of a bounded domain, η is a small difference of large terms.
    small = SMALL_SAMPLED_CELLS if sampled and not problem.bounded else SMALL_CELLS
    terms = min(problem.cells, HUGE_CELLS)
    single = problem.cells >= small and float32_is_safe(problem, terms, sampled)
    return np.float32 if single else np.float64


def shares_rows(problem: Problem, devices: int) -> bool:
    return 1 < devices <= problem.shape[0] and problem.cells >= SHARED_CELLS


def counts_values(block: Block) -> bool:
    """Whether to look for repeated counts, whose log-gammas are then computed only once."""
    repeats = block.dispersion is not None and block.family.discrete and not block.sparse
    return repeats and block.x.size >= SMALL_SAMPLED_CELLS


def is_large(problem: Problem) -> bool:
    return problem.cells >= LARGE_CELLS


def share_tolerance(problem: Problem) -> float:
    """For the fits that give each axis its share of deviance. 1e-2 moves one by about 0.0003."""
    return TOLERANCE if problem.cells < HUGE_CELLS else 1e-2


@dataclass(frozen=True)
class ModePlan:
    tolerance: float  # the share of the objective that may remain in a converged fit
    aim: float  # and the share at which the optimiser stops
    max_iter: int
    subset: np.ndarray | None  # the rows that are fitted first, or None for all
    choices: dict[str, str]


def plan_mode(problem: Problem, tol: float | None = None, max_iter: int = 0) -> ModePlan:
    (n, d), aim = problem.shape, tol or (POLISHED if problem.cells < SMALL_CELLS else TOLERANCE)
    size = SUBSET_CELLS // d
    tall = n >= 8 * size and size >= 2 * d and problem.n_components and not problem.bounded
    tall = tall and not problem.terms.structured  # since some of the rows would lack some groups
    subset, start = spread_rows(n, size) if tall else None, "a randomised SVD"
    if problem.priors.has_scales:
        start += f", then a {'rough ' * is_large(problem)}variational fit"
    start += "" if subset is None else f", with {len(subset):,} of the rows fitted first"
    choices = {"start": start, "stopping": f"when {aim:g} of the objective remains"}
    return ModePlan(tol or TOLERANCE, aim, max_iter, subset, choices)


class Window(NamedTuple):
    """A stretch of warm-up under one mass matrix."""

    draws: int
    depth: int | None
    chains: int | None = None  # how many of the chains run it, if not all


@dataclass(frozen=True)
class SamplingPlan:
    warmup: int
    windows: tuple[list[Window], ...]  # for each acceptance target
    targets: tuple[float, ...]
    first_draws: int
    most_draws: int
    choices: dict[str, str]

    def next_goal(self, done: int, shortfall: Callable[[float, float], float]) -> int:
        """How many draws a chain should have when it is next judged. `done` means stop."""
        mark, limit = (AIM, PATIENCE) if done < PATIENCE else (FAIR, self.most_draws)
        if (factor := shortfall(*mark)) < 1:
            return done
        more = min(int(done * np.clip(1.15 * factor - 1, 0.4, 3.0)), limit - done)
        return min(done + max(more, 50), self.most_draws)


def plan_sampling(problem: Problem, settings: Settings, typical_start: bool) -> SamplingPlan:
    """`typical_start` says that the chains start at variational draws, and not at one point."""
    large = typical_start and problem.cells >= SHORT_WARMUP_CELLS
    # A variational fit is too sure of the scales of groups and trees, so they get half the usual.
    short = large and not problem.terms.structured
    usual = SHORT_WARMUP if short else WARMUP // (1 + large)
    warmup = usual if settings.warmup is None else settings.warmup
    first = [Window(round(warmup * x), WARMUP_DEPTH) for x in (SHORT_WINDOWS if short else WINDOWS)]
    first[0] = first[0]._replace(depth=WARMUP_DEPTH if typical_start else SHALLOW_DEPTH)
    targets = TARGETS if settings.target_accept is None else (settings.target_accept,)
    room = MOST_NUMBERS // (parameter_count(problem) * settings.chains)
    most = settings.draws or int(np.clip(room, FIRST_DRAWS, MOST_DRAWS))
    aim = "at R-hat {} and effective sample size {}, or ".format(*AIM) * (not settings.draws)
    choices = {
        "start": f"{'draws from' if typical_start else 'the mean of'} a variational fit",
        "warm-up": f"{warmup} draws in {len(first)} windows",
        "stopping": f"{aim}after {most:,} draws a chain",
    }
    windows = first, *[first[-2:]] * len(targets)
    first_draws = settings.draws or FIRST_DRAWS
    return SamplingPlan(warmup, windows, targets, first_draws, most, choices)


def user_model_windows(warmup: int) -> list[Window]:
    """One chain runs the first windows and the others branch from it, so all agree on signs."""
    alone = [Window(round(warmup * share), WARMUP_DEPTH, 1) for share in (0.05, 0.1, 0.15)]
    return alone + [Window(round(warmup * share), None) for share in (0.25, 0.3, 0.15)]


def too_many_copies(problem: Problem) -> bool:
    """Whether the weights stand for more rows than NUTS can sample."""
    n, d = problem.shape
    return copy_counts(problem.row_weight).sum() > max(MOST_COPIES * n, LARGE_CELLS / d)


def parameter_count(problem: Problem) -> int:
    return sum(map(math.prod, problem.sampled_shapes))


def draw_dtype(problem: Problem) -> Any:
    return np.dtype(np.float32 if parameter_count(problem) > COMPACT_PARAMETERS else np.float64)


def variational_draws(problem: Problem) -> int:
    room = MOST_NUMBERS // max(parameter_count(problem), 1)
    return int(np.clip(room, FEWEST_VARIATIONAL_DRAWS, VARIATIONAL_DRAWS))
