"""Draws from a variational fit, as a posterior or as a start for the sampler."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from bayes_epca.chunks import row_chunks
from bayes_epca.core import ROWS, Parameters
from bayes_epca.inference import axes, policy
from bayes_epca.inference.draws import Draws, Posterior, Settings, join_chains
from bayes_epca.inference.start.spectral import spectral_start
from bayes_epca.inference.state import FitState
from bayes_epca.inference.vi.approximation import Approximation
from bayes_epca.inference.vi.design_noise import DesignNoise
from bayes_epca.inference.vi.rounds import SETTLED, fit_variational
from bayes_epca.inference.vi.shifts import Shift
from bayes_epca.linalg import cholesky
from bayes_epca.progress import Tick
from bayes_epca.wording import option

#: A fit has converged if its last round moved it by less than this many standard deviations.
PASS_CHANGE = 0.02
#: A fit that only starts the sampler stops at this change, or after this many rounds.
ROUGH_CHANGE, ROUGH_ROUNDS = 0.03, 100
START_DRAWS = 48


@dataclass(frozen=True)
class VariationalConvergence:
    """How far the last round moved the parameters, in their standard deviations."""

    rounds: int
    change: float

    @property
    def passed(self) -> bool:
        return self.change < PASS_CHANGE

    def verdict(self) -> str:
        moved = f"the last moved the parameters by {self.change:.3f} of their standard deviation"
        if not self.passed:
            return (
                f"The variational fit did not converge in {self.rounds} rounds: {moved}. Try "
                f"fewer components, or {option('method', 'nuts')}."
            )
        return (
            f"The variational fit converged in {self.rounds} rounds: {moved}. Only that was "
            "checked, not how close it is to the posterior. Its draws are independent, so R-hat "
            "and effective sample sizes say nothing about it."
        )


def approximate(state: FitState, tick: Tick, rough: bool) -> tuple[FitState, Approximation]:
    """The variational fit from a spectral start, and the state at its dispersions and scales."""

    def enough(old: Approximation, new: Approximation) -> bool:
        return rough and (new.change < ROUGH_CHANGE or new.rounds >= ROUGH_ROUNDS)

    approx = fit_variational(state, spectral_start(state), tick, enough)
    state = state.at(approx.applied(state.problem))
    if state.precision == "float64" or policy.cell_dtype(state.problem, True) is np.float32:
        return state, approx
    # The noise has turned out to be too small for float32.
    state = state.replace(cells=[], checkpointer=state.checkpointer.within("float64"))
    return approximate(state, tick, rough)


def _simulator(
    state: FitState, approx: Approximation, seed: int, shared: bool = True
) -> Callable[[int], Draws]:
    mean, rng, shift, problem = approx.mean, np.random.default_rng(seed), None, state.problem
    design = DesignNoise(state, approx, rng)
    roots = [cholesky(covariance) for covariance in design.covariances]
    if problem.terms.rows.widths and mean.rank:
        shift = Shift(problem, ROWS, approx.priors(state), mean, approx.covariances)

    def simulate(count: int) -> Draws:
        def dispersion(centre: np.ndarray, precision: np.ndarray) -> np.ndarray:
            noise = rng.standard_normal((count, *centre.shape))
            return centre + np.einsum("mij,smj->smi", cholesky(np.linalg.inv(precision)), noise)

        rows, columns = (
            centre + np.moveaxis(root @ rng.standard_normal((*centre.shape, count)), -1, 0)
            for centre, root in zip(mean.stacked, roots, strict=True)
        )
        params = Parameters.from_stacked(design.with_rows(rows), columns, mean.rank)
        params = params if shift is None else shift.drawn(params, rng)
        precisions = approx.precisions or approx.dispersions
        dispersions = jax.tree.map(dispersion, approx.dispersions, precisions)
        return design.completed(
            Draws(params, dispersions, np.tile(problem.priors.hyper, (count, 1))), shared
        )

    return simulate


def as_posterior(
    state: FitState, approx: Approximation, settings: Settings
) -> tuple[Posterior, dict[str, str]]:
    """Independent draws as aligned principal axes, and the choices that were made."""
    problem, simulate = state.problem, _simulator(state, approx, settings.seed)
    count, dtype = settings.draws or policy.variational_draws(problem), policy.draw_dtype(problem)
    batches = row_chunks(count, policy.parameter_count(problem), scale=4)
    draws = join_chains([[simulate(x.stop - x.start).as_axes(problem, dtype)] for x in batches])
    axes.align(problem, draws.params)
    draws = draws.with_score_coef(problem, settings.seed)
    convergence = VariationalConvergence(approx.rounds, approx.change)
    stopping = f"when a round moves the fit by {SETTLED} standard deviations"
    used = settings.replace(chains=1, draws=count)
    choices = {"start": "a randomised SVD", "stopping": stopping}
    return Posterior(draws, {}, convergence, used, 2 * approx.rounds), choices


def sampler_start(state: FitState, approx: Approximation, seed: int) -> Draws:
    """Draws that are nearly typical. They could leave a bounded domain, so there it is the mean."""
    if state.problem.bounded:
        return Draws.single(state.problem, approx.mean)
    return _simulator(state, approx, seed, shared=False)(START_DRAWS)
