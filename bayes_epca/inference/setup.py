"""From a checked problem to one that is ready to fit: its no-component model, ε and priors."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.inference import axes, baseline, exact
from bayes_epca.inference.device import Held
from bayes_epca.inference.keeper import Keeper
from bayes_epca.inference.spectral import spectral_start, spectrum
from bayes_epca.priors import defaults
from bayes_epca.priors.joint import Priors

#: Intercepts are pooled among at least this many columns.
FEWEST_POOLED = 3
#: The ceiling on a count's mean, as a multiple of the largest count.
HEADROOM = 3.0


@dataclass(frozen=True, kw_only=True)
class Setup(Held):
    """A standardised problem with its no-component model fitted."""

    smoothing: baseline.Smoothing
    #: (d,) column levels that the components must carry, in a model with no intercepts.
    level: np.ndarray
    units: np.ndarray  # (d,) the size of a unit change in each column's predictor
    seed: int
    most_rounds: int = 500  # of a variational fit
    faded: int = 0  # how many of the last components are held at zero
    keeper: Keeper = dataclasses.field(default_factory=Keeper)

    def at_rank(self, rank: int) -> "Setup":
        return self.at(baseline.with_vague_priors(self.problem.at_rank(rank)))

    def with_live(self, live: int) -> "Setup":
        """With all but the first `live` components held at zero."""
        keeper = self.keeper.within(f"{live} components")
        return dataclasses.replace(self, faded=self.problem.n_components - live, keeper=keeper)

    def of_rows(self, chosen: np.ndarray) -> "Setup":
        """Some rows, weighted to stand for them all."""
        part, total = (
            self.problem.map_rows(lambda array: array[chosen]),
            self.problem.row_weight.sum(),
        )
        return self.anew(part.replace(row_weight=part.row_weight * total / part.row_weight.sum()))

    def start(self) -> Factors:
        found = spectrum(self.problem, self.device, self.level, self.seed)
        start = spectral_start(self.problem, self.device, found, self.level)
        live = np.arange(start.rank) < start.rank - self.faded
        return axes.turn(start, np.diag(live * 1.0)) if self.faded else start


def default_epsilon(problem: Problem) -> float:
    """One imaginary observation in a complete table, shared among its cells."""
    cells = float(problem.row_weight.sum()) * problem.shape[1]
    return min(problem.observed_share, 1.0) / cells


def set_up(problem: Problem, epsilon: float | None, seed: int, sampled: bool = False) -> Setup:
    """The plain model at `epsilon`, or with None the model with learned priors."""
    problem = problem.replace(priors=Priors.flat(problem.terms)).standardised()
    learned = epsilon is None
    levels = baseline.column_levels(problem)
    smoothing, units = baseline.Smoothing(levels, problem.free), _units(problem, levels)
    held, level = Held(baseline.with_anchors(problem, levels), sampled), 0 * levels
    if exact.applies(problem):
        fitted = exact.regress(problem, exact.target(problem))
    else:
        vague = defaults.vague(problem.terms, units) if learned else None
        fitted = baseline.fit_baseline(held.at(held.problem.with_priors(held=vague)), smoothing)
        if not problem.intercept:
            anchored = any(block.anchor is not None for block in held.problem.blocks)
            design = problem.column_design
            level = levels if anchored else levels - design @ (np.linalg.pinv(design) @ levels)
    epsilon = default_epsilon(problem) if epsilon is None else epsilon
    problem = held.problem.with_priors(baseline=fitted, epsilon=np.array(float(epsilon)))
    if learned:
        prior = defaults.learned(problem.terms, fitted, units, _pools(problem))
        problem = baseline.with_vague_priors(problem.with_priors(levels=prior))
    return Setup(
        problem, sampled, held.cells, smoothing=smoothing, level=level, units=units, seed=seed
    )


def for_posterior(problem: Problem) -> Problem:
    """With the priors that only a posterior needs, because it reaches far into the tails.

    The mean of exp(η) is ruled by its upper tail, which the data barely hold in a missing or an
    over-dispersed cell. So the prior keeps a count's mean from going far past the largest count.
    """
    ceilings: list[np.ndarray | None] = []
    for block in problem.blocks:
        ceilings.append(None)
        held_by_data = block.family.exponential and block.complete
        if problem.priors.learned and block.family.log_counts and not held_by_data:
            most = max(1.0, *(x.max(initial=0) for x in block.values()))
            usual = 0.0 if block.offset is None else np.median(block.offset)
            ceilings[-1] = np.array([np.log(HEADROOM * most), usual])
    return baseline.with_open_lines(problem).with_priors(ceilings=tuple(ceilings))


def _units(problem: Problem, levels: np.ndarray) -> np.ndarray:
    units = []
    for block in problem.blocks:
        summary, weight = block.by_column(problem.row_weight)
        own = problem.part(block, levels)
        units.append(block.family.link_units(summary.x, weight, own, problem.intercept) + 0 * own)
    return problem.whole(units)


def _pools(problem: Problem) -> list[np.ndarray]:
    """The columns of each family whose intercepts have no units, and so are comparable."""
    return [
        block.columns
        for block in problem.blocks
        if block.family.unitless and len(block.columns) >= FEWEST_POOLED
    ]
