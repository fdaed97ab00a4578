"""Elementwise functions that stay accurate, with their derivatives, in the tails."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from bayes_epca._jax import Array


@jax.custom_jvp
def softplus(x: Array) -> Array:
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


@softplus.defjvp
def _softplus_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return softplus(*primals), sigmoid(*primals) * tangents[0]


@jax.custom_jvp
def sigmoid(x: Array) -> Array:
    # The same exponential as in softplus, so that a fused kernel computes it once.
    small = jnp.exp(-jnp.abs(x))
    return jnp.where(x >= 0, 1, small) / (1 + small)


@sigmoid.defjvp
def _sigmoid_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,) = primals
    return sigmoid(x), sigmoid(x) * sigmoid(-x) * tangents[0]


def derivative(function: Callable[[Array], Array], at: Array) -> Array:
    """The derivative of an elementwise function."""
    at = jnp.asarray(at)
    return jax.jvp(function, (at,), (jnp.ones_like(at),))[1]


def slopes(function: Callable[[Array], Array], at: Array) -> Array:
    """The gradient of a function's summed cells, which may each depend on several arguments."""
    return jax.grad(lambda x: function(x).sum())(at)


# Stirling's series after six steps of the recurrence is good to 1e-10, and costs two logarithms.
# XLA's own log-gamma and digamma take several times as long.
_SHIFT = 6


def _stirling_remainder(z: Array) -> Array:
    r = 1 / z
    square = r * r
    return r * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))


def _shifted_product(z: Array) -> Array:
    """z (z + 1) … (z + 5) / (z + 6)⁶, which lies in (0, 1) and so cannot overflow."""
    r = 1 / (z + _SHIFT)
    ends = z * r * ((z + 5) * r)
    return ends * (ends + 4 * r * r) * (ends + 6 * r * r)


@jax.custom_jvp
def log_gamma(z: Array) -> Array:
    """log Γ(z) for z > 0."""
    far = z + _SHIFT
    stirling = (z - 0.5) * jnp.log(far) - far + _stirling_remainder(far)
    return stirling - jnp.log(_shifted_product(z)) + math.log(2 * math.pi) / 2


def digamma(z: Array) -> Array:
    """The derivative of `log_gamma`."""
    far = z + _SHIFT
    r = 1 / far
    square = r * r
    series = r / 2 + square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240)))
    ends = z * (z + 5)
    return jnp.log(far) - series - (2 * z + 5) * (1 / ends + 1 / (ends + 4) + 1 / (ends + 6))


log_gamma.defjvp(lambda primals, dots: (log_gamma(*primals), digamma(*primals) * dots[0]))


@jax.custom_jvp
def log_rising(r: Array, x: Array) -> Array:
    """log Γ(r + x) − log Γ(r), without cancellation when r is large."""
    far = r + _SHIFT
    stirling = (r - 0.5) * jnp.log1p(x / far) + x * (jnp.log(r + x + _SHIFT) - 1)
    remainder = _stirling_remainder(far + x) - _stirling_remainder(far)
    return stirling + remainder - jnp.log(_shifted_product(r + x) / _shifted_product(r))


log_rising.defjvps(
    lambda dot, _, r, x: (digamma(r + x) - digamma(r)) * dot,
    lambda dot, _, r, x: digamma(r + x) * dot,
)


def newton(function: Callable[[Array], Array], target: Array, start: Array, steps: int) -> Array:
    """Solve function(x) = target from a start that is known to converge."""

    def step(_: int, x: Array) -> Array:
        value, slope = jax.jvp(function, (x,), (jnp.ones_like(x),))
        return x - (value - target) / slope

    return jax.lax.fori_loop(0, steps, step, start)


def unfold(u: Array, domain: tuple[float, float]) -> Array:
    """An increasing map from (−1, 1) onto nearly all of an open interval."""
    low, high = domain
    if math.isinf(low) and math.isinf(high):
        return jnp.sinh(36 * u)
    if math.isinf(low) or math.isinf(high):
        return high - jnp.exp(-36 * u) if math.isinf(low) else low + jnp.exp(36 * u)
    return low + (high - low) * sigmoid(36 * u)


def invert(function: Callable[[Array], Array], target: Array, domain: tuple[float, float]) -> Array:
    """Solve function(x) = target for any increasing function. Past its range, x is extreme."""
    target = target + jnp.zeros_like(function(unfold(jnp.zeros_like(target), domain)))
    halvings = 24

    def halve(index: Array, u: Array) -> Array:
        value = function(unfold(u, domain))
        # Overflow and rounding at the ends give NaN: go back towards the middle.
        down = jnp.where(jnp.isnan(value), u > 0, value >= target)
        return u + jnp.where(down, -0.5, 0.5).astype(u.dtype) * 0.5 ** index.astype(u.dtype)

    u = jax.lax.fori_loop(jnp.array(0), halvings, halve, jnp.zeros_like(target))
    # The root may lie on an end of the last bracket, and Newton's step may then just pass it.
    low, rough, high = (unfold(u + side * 0.5**halvings, domain) for side in (-2, 0, 2))
    polished = newton(function, target, rough, 2)
    return jnp.where((polished >= low) & (polished <= high), polished, rough)
