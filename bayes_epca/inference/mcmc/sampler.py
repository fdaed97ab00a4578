"""A NUTS run: warm up, sample, judge, and sample more or again if need be."""

import jax
import numpy as np

from bayes_epca.inference import axes, policy
from bayes_epca.inference.draws import Draws, Posterior, Settings, join_chains
from bayes_epca.inference.mcmc import convergence, nuts
from bayes_epca.inference.mcmc.convergence import Convergence
from bayes_epca.inference.mcmc.run import Run
from bayes_epca.inference.mcmc.warmup import warm_up
from bayes_epca.inference.policy import SamplingPlan
from bayes_epca.inference.state import FitState
from bayes_epca.progress import Progress

#: Sampling pauses after this many draws, to look for divergences and to offer a checkpoint.
SLICE = 50


def sample(
    state: FitState, start: Draws, settings: Settings, progress: Progress
) -> tuple[Posterior, dict[str, str]]:
    """The posterior and the choices made. `start` is one point, or nearly typical draws."""
    n, copies = state.problem.shape[0], state.problem.copies
    if copies is not None:
        state = state.with_new_cells(state.problem.copied())
        start = start.replace(params=start.params.rows(copies.rows))
    plan = policy.plan_sampling(state.problem, settings, typical_start=len(start) > 1)
    run = Run(state, start, settings)

    while True:
        now = run.now
        target, last_try = plan.targets[now.attempt], now.attempt + 1 == len(plan.targets)
        windows = [] if now.done else plan.windows[now.attempt][now.window :]
        kernel = warm_up(run, run.chains, windows, target, progress) or run.adapt(now.adapted_to)
        judged = _sample_until_converged(run, kernel, plan, last_try, progress)
        if last_try or judged.stuck or not judged.divergences:
            break
        run.start_again()
    run.keep(final=True)

    statistics, draws = run.statistics(), join_chains(now.kept)
    axes.align(state.problem, draws.params)
    draws = draws.with_score_coef(state.problem, settings.seed)
    if copies is not None:
        params = jax.tree.map(np.copy, draws.params.rows(slice(n)))
        draws = draws.replace(params=params, roots=draws.score_roots(state.problem.row_weight))
    used = settings.replace(draws=now.done, warmup=plan.warmup, target_accept=target)
    return Posterior(draws, statistics, judged, used, now.gradients), plan.choices


def _sample_until_converged(
    run: Run, kernel: nuts.Kernel, plan: SamplingPlan, last_try: bool, progress: Progress
) -> Convergence:
    """Sample in rounds until the plan says to stop, or until a divergence calls for another try."""
    now = run.now
    now.goal = now.goal or plan.first_draws
    while True:
        tick = progress("sampling", (now.goal - now.done) * len(run.chains))
        while now.done < now.goal:
            if run.draw(kernel, min(SLICE, now.goal - now.done), tick) and not last_try:
                break
        judged = _judge(run)
        goal = plan.next_goal(now.done, judged.shortfall)
        if goal <= now.done or judged.stuck or (judged.divergences and not last_try):
            return judged
        now.goal = goal


def _judge(run: Run) -> Convergence:
    seed = run.settings.seed
    slices = [[convergence.identified(run.problem, x, seed) for x in by] for by in run.now.kept]
    quantities = {
        name: np.hstack([np.stack([chain[name] for chain in by_chain]) for by_chain in slices])
        for name in slices[0][0]
    }
    return convergence.assess(quantities, run.statistics(), run.settings.max_tree_depth)
