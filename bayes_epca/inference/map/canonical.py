"""Dispersions that change what θ means, such as a canonical negative binomial's size."""

from collections.abc import Callable

import jax
import numpy as np

from bayes_epca.core import Block, Problem
from bayes_epca.inference import cox_reid
from bayes_epca.inference.map.mode import Mode, fit_mode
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

    def merged(old: Problem, new: Problem, change: Callable[[Block, Block], Block]) -> Problem:
        blocks = zip(moving, old.blocks, new.blocks, strict=True)
        return old.replace(blocks=tuple(change(x, y) if moves else x for moves, x, y in blocks))

    def held(free: Problem) -> Problem:
        return merged(problem, free, lambda _, new: new.replace(dispersion=None))

    def fitted(changed: Problem) -> Mode:
        return fit_mode(set_up(changed, None, seed), 1e-5, 1000)

    def logged(block: Block, _: Block) -> Block:
        return block.replace(family=block.family.replace(link="log"), mu0=None, offset=None)

    mode = fitted(merged(problem, problem, logged))
    free = problem.at_dispersions(mode.state.problem.dispersions)
    for _ in range(CANONICAL_FITS):
        mode = fitted(held(free))
        freed = merged(mode.state.problem, free, lambda x, y: x.replace(dispersion=y.dispersion))
        steps = cox_reid.newton_step(mode.state.at(freed).device, mode.raw)[0]
        free = problem.at_dispersions(jax.tree.map(np.add, freed.dispersions, steps))
    return held(free)
