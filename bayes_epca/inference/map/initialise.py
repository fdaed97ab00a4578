"""Where the search for the mode begins, and the priors under which it runs."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bayes_epca._jax import Array
from bayes_epca.core import Parameters
from bayes_epca.inference import policy
from bayes_epca.inference.evaluate import penalised
from bayes_epca.inference.map.empirical_bayes import learn_groups, learn_priors
from bayes_epca.inference.optimise.block_optimiser import ModeOptimiser
from bayes_epca.inference.policy import ModePlan
from bayes_epca.inference.start import null_model
from bayes_epca.inference.start.spectral import spectral_start
from bayes_epca.inference.state import FitState
from bayes_epca.inference.vi import quasi_likelihood
from bayes_epca.inference.vi.approximation import Approximation
from bayes_epca.inference.vi.expectations import expected
from bayes_epca.progress import Tick


def initialise(state: FitState, plan: ModePlan, tick: Tick) -> tuple[FitState, Parameters, Array]:
    """The state with any priors learned, a start, and any covariance root from `learn_priors`."""
    start = spectral = spectral_start(state)
    part, root = state, None
    if plan.subset is not None:
        part, start = state.of_rows(plan.subset), spectral.rows(plan.subset)

    if state.problem.priors.has_scales and not state.problem.priors.shrinks:
        state = learn_groups(state, start, tick)
        return state, spectral_start(state), root
    if state.problem.priors.shrinks:
        part, start, root = learn_priors(part, start, tick)
        learned = part.problem.priors.replace(null_model=state.problem.null_model)
        problem = state.problem.at_dispersions(part.problem.dispersions).replace(priors=learned)
        state = state.replace(problem=problem, faded=part.faded)
        if problem.priors.learned and problem.terms.rows.widths:
            state = null_model.with_common_effects(state)
    if plan.subset is None:
        return state, start, root

    optimiser = ModeOptimiser(part.device, start)
    optimiser.run(10 * policy.TOLERANCE, 200, tick)
    # The other rows are predicted by regressing the fitted rows on their spectral start.
    known, fitted = spectral.left(state.problem.terms), optimiser.params
    start = fitted.with_rows(known @ np.linalg.lstsq(known[plan.subset], fitted.stacked[0])[0])
    better = penalised(state.device, start) <= penalised(state.device, spectral)
    return state, start if better else spectral, root


@contextlib.contextmanager
def compiling_ahead(state: FitState) -> Iterator[None]:
    """Meanwhile compile the later stages on other threads, each by one step that is thrown away.

    Any error is thrown away too, since the stage itself will meet it if it matters.
    """
    device, problem = state.device, state.problem
    blank = problem.padded(problem.null_model)
    with ThreadPoolExecutor(2) as pool:
        # A step on sparse cells is costly, and one on a mesh must be taken by all its processes.
        if not problem.sparse and device.mesh is None:
            if problem.priors.has_scales:
                noise = quasi_likelihood.NONE if quasi_likelihood.applies(problem) else None
                moments = blank, Approximation.at(problem, blank).covariances
                pool.submit(
                    expected, device.with_priors(plug_in=None), *moments, noise, np.array(1)
                )
            if problem.priors.scores is None:  # whose plug-in priors will have another shape
                pool.submit(lambda: ModeOptimiser(device, blank).run(1.0, 1))
        yield
