"""A variational fit as a posterior, or as a start for the sampler."""

import dataclasses
from dataclasses import dataclass

import jax
import numpy as np

from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.inference import axes, posterior, shifts, variational
from bayes_epca.inference.approximation import Approximation
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.setup import Setup
from bayes_epca.wording import option

FEWEST_DRAWS, DRAWS = 100, 1000
#: This many draws start the sampler.
START_DRAWS = 48
#: A fit has converged if its last round moved it by less than this.
PASS_CHANGE = 0.02


@dataclass(frozen=True)
class Settling:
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


def default_draws(problem: Problem) -> int:
    room = 4 * posterior.MOST_NUMBERS // max(posterior.stored_bytes(problem, 1), 1)
    return int(np.clip(room, FEWEST_DRAWS, DRAWS))


class _Sampler:
    def __init__(self, setup: Setup, state: Approximation, seed: int) -> None:
        self.state, self.rng = state, np.random.default_rng(seed)
        self.roots = [
            np.linalg.cholesky(x + 1e-300 * np.eye(x.shape[-1])) for x in state.covariances
        ]
        self.shift = None
        if setup.problem.terms.rows.widths and state.mean.rank:
            normals = variational.line_priors(setup, state)
            self.shift = shifts.Shift(setup.problem, 0, normals, state.mean, state.covariances)

    def draws(self, count: int) -> Draws:
        state = self.state
        rows, columns = (
            mean + np.moveaxis(root @ self.rng.standard_normal((*mean.shape, count)), -1, 0)
            for mean, root in zip(state.mean.lines, self.roots, strict=True)
        )
        factors = Factors.of_lines(rows, columns, state.mean.rank)
        factors = factors if self.shift is None else self.shift.drawn(factors, self.rng)

        def dispersion(free: np.ndarray, precision: np.ndarray) -> np.ndarray:
            root = np.linalg.cholesky(np.linalg.inv(precision))
            return free + np.einsum(
                "mij,smj->smi", root, self.rng.standard_normal((count, *free.shape))
            )

        free = jax.tree.map(dispersion, state.free, state.precisions or state.free)
        return Draws(factors, free, np.tile(state.levels.hyper, (count, 1)))


def as_posterior(
    setup: Setup, state: Approximation, settings: posterior.Settings
) -> posterior.Posterior:
    """Principal axes of independent draws, which are made a few at a time."""
    problem, sampler = setup.problem, _Sampler(setup, state, settings.seed)
    count, dtype = settings.draws or default_draws(problem), posterior.draw_dtype(problem)
    batch, parts = max(1, 2_000_000 // sum(x.size for x in state.mean.lines)), []
    for start in range(0, count, batch):
        part = sampler.draws(min(batch, count - start))
        factors = axes.principal_axes(problem, part.factors)
        parts.append([part.with_factors(jax.tree.map(lambda x: x.astype(dtype), factors))])
    draws = posterior.drain(parts)
    axes.align(problem, draws.factors)
    used = dataclasses.replace(settings, chains=1, draws=count)
    return posterior.Posterior(
        draws, {}, Settling(state.rounds, state.change), used, 2 * state.rounds
    )


def sampler_start(setup: Setup, state: Approximation, seed: int) -> Draws:
    """Draws that are near typical. In a bounded domain, which they could leave, the mean alone."""
    if setup.problem.bounded:
        return Draws.single(setup.problem, state.mean)
    return _Sampler(setup, state, seed).draws(START_DRAWS)
