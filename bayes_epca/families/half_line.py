"""The choice of link for families whose natural parameter lies on a half line."""

from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array
from bayes_epca.errors import InputError
from bayes_epca.families.exponential import Family


class HalfLine(Family):
    """θ lies below `edge`. With `link="log"`, η is free; with `"canonical"`, η is θ itself."""

    link: str
    edge: ClassVar[float] = 0.0
    support = "numbers above 0"

    @property
    def canonical(self) -> bool:
        return self.link == "canonical"

    @property
    def link_name(self) -> str:  # type: ignore[override]
        return self.link

    @property
    def domain(self) -> tuple[float, float]:
        return -np.inf, self.edge if self.canonical else np.inf

    def from_log(self, eta: Array) -> Array:
        """θ for the log link's η."""
        raise NotImplementedError

    def to_log(self, t: Array) -> Array:
        """The log link's η at which E[T(x)] = t."""
        return jnp.log(t)

    def log_link_loss(self, eta: Array, t: Array) -> Array:
        """The loss under the log link, without the detour through θ."""
        raise NotImplementedError

    def log_predictor(self, eta: Array) -> Array:
        """η as the log link would have it."""
        return self.to_log(self.mean_map(eta)) if self.canonical else eta

    def at_same_mean(self, eta: Array) -> tuple[Self, Array]:
        return self.replace(link="log"), self.log_predictor(eta)

    def natural(self, eta: Array) -> Array:
        return eta if self.canonical else self.from_log(eta)

    def predictor(self, t: Array) -> Array:
        return self.from_log(self.to_log(t)) if self.canonical else self.to_log(t)

    def expected(self, eta: Array) -> Array:
        return self.mean_map(eta) if self.canonical else jnp.exp(eta)

    def loss(self, eta: Array, t: Array) -> Array:
        if not self.canonical:
            return self.log_link_loss(eta, t)
        # Outside the domain the root makes the gradient NaN too, which is how the sampler tells
        # a step over the edge from a divergence.
        return super().loss(eta, t) + 0 * jnp.sqrt(self.edge - eta)

    def admits(self, x: np.ndarray) -> np.ndarray:
        return x > 0

    def limits(self) -> tuple[Array, Array]:
        return 0.0, np.inf

    def bind(self, x: np.ndarray) -> Self:
        if self.link not in ("log", "canonical"):
            raise InputError(f"Unknown link {self.link!r}. Choose 'log' or 'canonical'.")
        return super().bind(x)


def or_one(parameter: Array) -> Array:
    """A parameter that was left out counts as 1 until it has been estimated."""
    return 1.0 if parameter is None else parameter
