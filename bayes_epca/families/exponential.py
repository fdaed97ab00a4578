"""Exponential families, whose loss is G(θ) − T(x) θ at the natural parameter θ."""

from bayes_epca._jax import Array
from bayes_epca.families.likelihood import Likelihood
from bayes_epca.families.special import derivative


class Family(Likelihood):
    """A subclass needs `log_partition`, `conjugate`, `predictor`, `admits` and `limits`.

    Automatic differentiation gives the rest.
    """

    def log_partition(self, theta: Array) -> Array:
        """G(θ)."""
        raise NotImplementedError

    def mean_map(self, theta: Array) -> Array:
        """g(θ) = G′(θ) = E[T(x)]."""
        return derivative(self.log_partition, theta)

    def conjugate(self, t: Array) -> Array:
        """F(t), the convex conjugate of G."""
        raise NotImplementedError

    def divergence(self, t: Array, mu: Array) -> Array:
        """B_F(t ‖ μ), the Bregman divergence between two values of T."""
        return self.excess(self.predictor(mu), t)

    def G(self, theta: Array) -> Array:
        return self.log_partition(theta)

    def g(self, theta: Array) -> Array:
        return self.mean_map(theta)

    def F(self, t: Array) -> Array:
        return self.conjugate(t)

    def natural(self, eta: Array) -> Array:
        """θ = h(η): the identity under a canonical link."""
        return eta

    def expected(self, eta: Array) -> Array:
        """E[T(x)] = g(h(η))."""
        return self.mean_map(self.natural(eta))

    def loss(self, eta: Array, t: Array) -> Array:
        """G(θ) − t θ, up to a function of t."""
        theta = self.natural(eta)
        return self.log_partition(theta) - t * theta

    def excess(self, eta: Array, t: Array) -> Array:
        """B_F(t ‖ g(θ)): the loss above its least value."""
        return self.loss(eta, t) + self.conjugate(t)

    def information(self, eta: Array) -> Array:
        """The Fisher information about η, at unit weight."""
        return derivative(self.expected, eta) * derivative(self.natural, eta)

    def variance(self, eta: Array) -> Array:
        """Var[x]."""
        return derivative(self.expected, eta) / derivative(self.natural, eta) / self.weight
