"""Tail probabilities that stay finite where SciPy's underflow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betainc, betaincc, expit


def log_tail(family: Any, x: np.ndarray, eta: np.ndarray, upper: bool) -> np.ndarray:
    """log P(X > x), or log P(X ≤ x).

    Where SciPy's value underflows, the density falls so steeply that the tail is close to a
    geometric series. For a continuous x, the series is taken in log x.
    """
    x, eta = np.broadcast_arrays(np.asarray(x, dtype=float), np.asarray(eta, dtype=float))
    with np.errstate(all="ignore"):
        frozen = family.frozen(eta)
        exact = np.asarray(frozen.logsf(x) if upper else frozen.logcdf(x))
        lost = np.isinf(exact)
        if not lost.any():
            return exact
        first = np.floor(x) + upper if family.discrete else x
        step, side = 1.0 if family.discrete else 1e-6, 1 if upper else -1
        beyond = first + side if family.discrete else first * np.exp(side * step)
        density, further = (
            np.where(family.admits(at), family.log_prob(at, eta), -np.inf)
            + (0 if family.discrete else np.log(at))
            for at in (first, beyond)
        )
        series = density + np.log(step) - np.log(-np.expm1(further - density))
        return np.where(lost & np.isfinite(series), series, exact)


@dataclass(frozen=True)
class Successes:
    """A count of successes in `number` trials or, with `until`, before that many failures.

    SciPy's distributions take a probability, which loses its complement's digits near 1.
    """

    log_odds: np.ndarray
    number: np.ndarray
    until: bool = False

    def _log_tail(self, x: np.ndarray, upper: bool) -> np.ndarray:
        a = np.floor(x) + 1
        b = self.number if self.until else self.number - np.floor(x)
        # P(X > x) is the incomplete beta I(a, b) at the probability of success.
        shapes, odds = ((a, b), self.log_odds) if upper else ((b, a), -self.log_odds)
        small = expit(-np.abs(odds))
        tail = np.where(odds < 0, betainc(*shapes, small), betaincc(*shapes[::-1], small))
        return np.log(np.where(a <= 0, upper, np.where(b <= 0, not upper, tail)))

    def logcdf(self, x: np.ndarray) -> np.ndarray:
        return self._log_tail(x, upper=False)

    def logsf(self, x: np.ndarray) -> np.ndarray:
        return self._log_tail(x, upper=True)
