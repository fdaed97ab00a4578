"""Checks on the numbers that users pass as arguments."""

import numbers
from typing import Any

import numpy as np

from bayes_epca.errors import InputError
from bayes_epca.wording import option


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
