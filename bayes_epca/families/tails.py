"""Tail probabilities that stay finite where SciPy's underflow."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from bayes_epca.families.base import Family


def log_tail(family: "Family", x: np.ndarray, eta: np.ndarray, upper: bool) -> np.ndarray:
    """log P(X > x), or log P(X ≤ x).

    Past underflow the density falls so steeply that the tail is a geometric series or, for a
    measured x, the density over its log slope.
    """
    x, eta = np.broadcast_arrays(np.asarray(x, dtype=float), np.asarray(eta, dtype=float))
    with np.errstate(all="ignore"):
        frozen = family.frozen(eta)
        exact = np.asarray(frozen.logsf(x) if upper else frozen.logcdf(x))
        lost = np.isinf(exact)
        if not lost.any():
            return exact
        first = np.floor(x) + upper if family.discrete else x
        step = 1.0 if family.discrete else 1e-7 * np.abs(x)
        beyond = first + (step if upper else -step)
        density, further = (
            np.where(family.admits(at), family.log_prob(at, eta), -np.inf) for at in (first, beyond)
        )
        series = density + np.log(step) - np.log(-np.expm1(further - density))
        return np.where(lost & np.isfinite(series), series, exact)
