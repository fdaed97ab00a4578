"""Dispersions that change what θ means, such as a canonical negative binomial's size."""

from collections.abc import Callable

import jax
import numpy as np

from bayes_epca.core import Block, Dispersions, Problem
from bayes_epca.inference import cox_reid
from bayes_epca.inference.map.mode import fit_mode
from bayes_epca.inference.start.setup import set_up

#: The fits under the canonical link that refine the first estimate.
CANONICAL_FITS = 4


def with_settled_dispersions(problem: Problem, seed: int) -> Problem:
    """Estimate any such dispersion and then hold it, or else it would drag every mean along.

    A fit under the log link gives a first value. Each later fit is canonical, and after it the
    dispersion takes one step with the fitted means held.
    """
    moving = [b.dispersion is not None and b.family.moves_with_dispersion for b in problem.blocks]
    if not any(moving):
        return problem

    def changed(base: Problem, change: Callable[[int, Block], Block]) -> Problem:
        blocks = (
            change(at, block) if moving[at] else block for at, block in enumerate(base.blocks)
        )
        return base.replace(blocks=tuple(blocks))

    def held(dispersions: Dispersions) -> Problem:
        return changed(
            problem, lambda at, b: b.at_dispersion(dispersions[at]).replace(dispersion=None)
        )

    def stepped(dispersions: Dispersions) -> Dispersions:
        mode = fit_mode(set_up(held(dispersions), None, seed), 1e-5, 1000)
        free = problem.at_dispersions(dispersions).blocks
        freed = changed(mode.state.problem, lambda at, b: b.replace(dispersion=free[at].dispersion))
        steps = cox_reid.newton_step(mode.state.at(freed).device, mode.raw)[0]
        return jax.tree.map(np.add, freed.dispersions, steps)

    twin = changed(
        problem, lambda _, b: b.replace(family=b.family.replace(link="log"), mu0=None, offset=None)
    )
    dispersions = fit_mode(set_up(twin, None, seed), 1e-5, 1000).state.problem.dispersions
    for _ in range(CANONICAL_FITS):
        dispersions = stepped(dispersions)
    return held(dispersions)
