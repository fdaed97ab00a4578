"""The few things that a new likelihood has to define."""

from typing import Any, ClassVar

import numpy as np

from bayes_epca._jax import Array


class Density:
    """The distribution of a cell x, given its predictor η. Methods on η act cell by cell in JAX.

    t stands for x, or for the sufficient statistic T(x) where an exponential family has one.
    """

    name: ClassVar[str]
    #: The values that a cell may hold, in words, for error messages.
    support: ClassVar[str]
    link_name: ClassVar[str]

    def loss(self, eta: Array, t: Array) -> Array:
        """The negative log density. Terms that do not depend on η may go to `log_constant`."""
        raise NotImplementedError

    def expected(self, eta: Array) -> Array:
        """The mean of t. This is the inverse of the link function."""
        raise NotImplementedError

    def predictor(self, t: Array) -> Array:
        """The η at which the mean is t. This is the link function."""
        raise NotImplementedError

    def information(self, eta: Array) -> Array:
        """The Fisher information about η, which is the expected second derivative of `loss`."""
        raise NotImplementedError

    def admits(self, x: np.ndarray) -> np.ndarray:
        """Which finite values lie in the support."""
        raise NotImplementedError

    def limits(self) -> tuple[Array, Array]:
        """The ends of the open range of `expected`."""
        return -np.inf, np.inf

    # Only predictions and model checks need the last three.

    def variance(self, eta: Array) -> Array:
        raise NotImplementedError

    def sample(self, key: Array, eta: Array) -> Array:
        """Draw one x for each η, with a JAX random key."""
        raise NotImplementedError

    def frozen(self, eta: np.ndarray) -> Any:
        """An object with SciPy's `logcdf` and `logsf` for these η."""
        raise NotImplementedError
