"""Checks on constructor arguments, and the progress bar that one of them controls."""

import contextlib
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from bayes_epca.core.problem import Problem
from bayes_epca.errors import InputError
from bayes_epca.inference.posterior import Settings
from bayes_epca.wording import either, option


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _named(name: str) -> str:
    return option(name) if name.isidentifier() else name


def whole(name: str, value: Any, least: int, most: float = np.inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not least <= int(value) <= most
    ):
        span = f"from {least} to {most}" if most < np.inf else f"of at least {least}"
        raise InputError(f"{_named(name)} must be a whole number {span}, not {value!r}.")
    return int(value)


def real(name: str, value: Any, low: float, high: float, *, closed: bool = False) -> float:
    """A number strictly inside (low, high), or with `closed` also equal to `low`."""
    if isinstance(value, numbers.Real) and (low < float(value) < high or (closed and value == low)):
        return float(value)
    span = f"{low:g} or more" if closed else f"above {low:g}"
    below = f" and below {high:g}" if high < np.inf else ""
    raise InputError(f"{_named(name)} must be a finite number, {span}{below}, not {value!r}.")


def seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(1 << 31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(1 << 31))
    return whole("random_state", random_state, 0)


def sampling(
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


def greatest_rank(problem: Problem) -> int:
    (n, p), (d, q) = problem.row_design.shape, problem.column_design.shape
    return max(0, min(n - p, d - q - problem.null_design.shape[1]))


def is_share(n_components: Any) -> bool:
    return isinstance(n_components, float | np.floating) and 0 < float(n_components) < 1


def rank(n_components: Any, problem: Problem) -> int:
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


@contextlib.contextmanager
def progress_bars(progress: Any) -> Iterator[Callable[[str, int | None], Callable[[], object]]]:
    """Yields a function that starts a stage's bar and returns its tick.

    With "auto", a bar appears only on a terminal, and only once a stage has taken a second.
    """
    if not is_auto(progress) and not isinstance(progress, bool):
        raise InputError(f"progress must be 'auto', True or False, not {progress!r}.")
    options = {"disable": None, "delay": 1.0} if is_auto(progress) else {"disable": not progress}
    with contextlib.ExitStack() as bars:

        def stage(name: str, length: int | None) -> Callable[[], object]:
            bars.close()
            unit = " steps" if length is None else " draws"
            return bars.enter_context(
                tqdm(desc=name, total=length, unit=unit, leave=False, **options)
            ).update

        yield stage
