"""Checks on the rank, ε and the sampler's settings."""

from typing import Any

import numpy as np

from bayes_epca.arguments import is_auto, real, seed, whole
from bayes_epca.core import Problem
from bayes_epca.errors import InputError
from bayes_epca.inference.draws import Settings
from bayes_epca.wording import either, option


def greatest_rank(problem: Problem) -> int:
    (n, p), (d, q) = problem.row_design.shape, problem.column_design.shape
    return max(0, min(n - p, d - q - problem.null_space.shape[1]))


def is_share(n_components: Any) -> bool:
    return isinstance(n_components, float | np.floating) and 0 < float(n_components) < 1


def checked_rank(n_components: Any, problem: Problem) -> int:
    name = f"{option('n_components')} (unless it is 'auto' or a share such as 0.9)"
    k, most = whole(name, n_components, 0), greatest_rank(problem)
    if k > most:
        n, d = problem.shape
        size = either(f"n_samples={n} and n_features={d}", f"{n} rows and {d} columns")
        raise InputError(
            f"{option('n_components', k)} is too large: a table with {size} has room for {most} "
            f"after its intercepts and covariates. Use {most} or fewer."
        )
    return k


def checked_settings(
    chains: Any, draws: Any, warmup: Any, accept: Any, depth: Any, state: Any, allow_auto: bool
) -> Settings:
    def left(value: Any) -> bool:
        return allow_auto and is_auto(value)

    return Settings(
        whole("chains", chains, 1),
        None if left(draws) else whole("draws", draws, 8),
        None if left(warmup) else whole("warmup", warmup, 0),
        None if left(accept) else real("target_accept", accept, 0, 1),
        whole("max_tree_depth", depth, 1, 20),
        seed(state),
    )


def checked_epsilon(epsilon: Any) -> float | None:
    return None if is_auto(epsilon) else real("epsilon", epsilon, 0, np.inf, closed=True)
