"""A family of the user's own. Automatic differentiation supplies what was not given."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, compiled, pytree, static
from bayes_epca.errors import InputError
from bayes_epca.families.exponential import Family
from bayes_epca.families.likelihood import as_numbers
from bayes_epca.families.moments import spreads
from bayes_epca.families.special import derivative, invert, unfold

Function = Callable[..., Array]
Interval = tuple[float, float]
LINE = (-np.inf, np.inf)


@dataclass(frozen=True)
class Extras:
    """What cannot be derived from G. The functions take θ, or η for `from_divergence`."""

    name: str = "custom"
    log_base: Function | None = None  # x → the log base measure, to normalise the density
    sample: Function | None = None  # (key, θ) → x
    cdf: Function | None = None  # (x, θ) → P(X ≤ x)
    discrete: bool = False

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Extras":
        known = [field.name for field in fields(cls)]
        if unknown := sorted(given.keys() - known):
            raise InputError(f"Unknown option {unknown[0]!r}. Choose from {', '.join(known)}.")
        return cls(**given)


@pytree
class Custom(Family):
    """A family given by its log-partition."""

    function: Function = static()
    interval: Interval = static()  # of η
    means: Interval = static()  # the range of g
    extras: Extras = static()

    link_name = "canonical"

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.extras.name

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.extras.discrete

    @property
    def support(self) -> str:  # type: ignore[override]
        return "numbers from {:g} to {:g} at which its divergence is finite".format(*self.means)

    @property
    def domain(self) -> Interval:
        return self.interval

    def log_partition(self, theta: Array) -> Array:
        return self.function(theta)

    def predictor(self, t: Array) -> Array:
        return invert(self.expected, t, self.interval)

    def conjugate(self, t: Array) -> Array:
        # At the upper end of the range, rounding would send θ so far out that t θ − G(θ) cancels.
        high = self.means[1]
        inner = t if np.isinf(high) else jnp.minimum(t, high - 4 * jnp.finfo(t.dtype).eps * high)
        return -self.loss(self.predictor(jax.lax.stop_gradient(inner)), t)

    def link_units(self, x: Array, weight: Array, intercepts: Array, centred: bool) -> Array:
        """A square G has no unit of its own, and takes the table's, as a Gaussian does."""
        if np.isinf(self.interval).all():
            information = self.information(np.array([-1.0, 0.0, 2.0]))
            if np.allclose(information, information[0], atol=0):
                return spreads(x, weight, centred, False) / information[0]
        return super().link_units(x, weight, intercepts, centred)

    def log_constant(self, x: Array) -> Array:
        return jnp.zeros_like(x) if self.extras.log_base is None else self.extras.log_base(x)

    def sample(self, key: Array, eta: Array) -> Array:
        return jnp.asarray(self._given("sample", "a sampler")(key, eta), dtype=eta.dtype)

    def log_cdf(self, x: np.ndarray, eta: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(np.asarray(self._given("cdf", "a CDF")(x, eta), dtype=float))

    def log_sf(self, x: np.ndarray, eta: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(-np.expm1(self.log_cdf(x, eta)))

    def _given(self, field: str, need: str) -> Function:
        if (function := getattr(self.extras, field)) is None:
            raise InputError(
                f"This needs {need}, and the {self.name} family has none. Pass {field}=… when you "
                "build the family."
            )
        return function

    def admits(self, x: np.ndarray) -> np.ndarray:
        admitted = (x > self.means[0]) & (x < self.means[1])
        for end, inward in zip(self.means, (1e-9, -1e-9), strict=True):
            # An end is in the support if F levels off there, as x log x does and −log x does not.
            if np.any(x == end) and np.ptp(self.conjugate(end + np.array([0, inward]))) < 0.01:
                admitted |= x == end
        return admitted

    def limits(self) -> Interval:
        return self.means

    @property
    def placeholder(self) -> Array:
        low, high = self.means
        return (max(low, min(high, 1) - 2) + min(high, max(low, -1) + 2)) / 2


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _inverse_slope(conjugate: Function, means: Interval, theta: Array) -> Array:
    """g = (F′)⁻¹."""
    return invert(functools.partial(derivative, conjugate), theta, means)


@_inverse_slope.defjvp
def _inverse_slope_jvp(conjugate: Function, means: Interval, primals: Any, dots: Any) -> Any:
    mean = _inverse_slope(conjugate, means, *primals)
    return mean, dots[0] / derivative(functools.partial(derivative, conjugate), mean)


@pytree
class FromConjugate(Custom):
    """A family given by F. Each evaluation of G solves F′(μ) = θ."""

    single_precision = False

    def conjugate(self, t: Array) -> Array:
        return self.function(_inside(t, self.means))

    def mean_map(self, theta: Array) -> Array:
        return _inverse_slope(self.function, self.means, theta)

    def log_partition(self, theta: Array) -> Array:
        mean = self.mean_map(theta)
        low, high = self.interval
        return jnp.where(
            (theta > low) & (theta < high), theta * mean - self.function(mean), jnp.nan
        )

    def predictor(self, t: Array) -> Array:
        return derivative(self.function, t)


@pytree
class FromDivergence(FromConjugate):
    """A family given by B_F and a map from η to the mean, which need not be the canonical one."""

    bregman: Function = static(None)
    inverse_link: Function = static(None)

    link_name = "custom"

    def expected(self, eta: Array) -> Array:
        return self.inverse_link(eta)

    def natural(self, eta: Array) -> Array:
        return derivative(self.function, self.expected(eta))

    def log_partition(self, theta: Array) -> Array:
        mean = self.mean_map(theta)
        return theta * mean - self.function(mean)

    def predictor(self, t: Array) -> Array:
        return invert(self.expected, t, self.interval)

    def loss(self, eta: Array, t: Array) -> Array:
        return self.excess(eta, t)

    def excess(self, eta: Array, t: Array) -> Array:
        return self.bregman(_inside(t, self.means), self.expected(eta))


def _inside(t: Array, means: Interval) -> Array:
    """x log x is NaN at 0 as most people write it, so step just inside the range."""
    low, high = (end if np.isinf(end) else end + side * max(1e-200, 2e-16 * abs(end))
                 for end, side in zip(means, (1, -1), strict=True))  # fmt: skip
    return jnp.clip(t, low, high)


def from_log_partition(G: Function, *, domain: Interval | None = None, **extras: Any) -> Family:
    """The family whose log-partition is the elementwise JAX function G.

    `domain` is the open interval of θ; left out, it is where G is defined. `extras` may give
    `name`, `log_base(x)`, `sample(key, θ)`, `cdf(x, θ)` and `discrete`.
    """
    domain = _check_convex(G, domain, "The log-partition G")
    return Custom(G, domain, _range(functools.partial(derivative, G), domain), Extras.of(extras))


def from_conjugate(F: Function, *, domain: Interval | None = None, **extras: Any) -> Family:
    """The family whose log-partition has convex conjugate F. `domain` is the range of the mean."""
    means = _check_convex(F, domain, "The conjugate F")
    return FromConjugate(
        F, _range(functools.partial(derivative, F), means), means, Extras.of(extras)
    )


def from_divergence(
    B: Function, g: Function, *, domain: Interval | None = None, **extras: Any
) -> Family:
    """The family with Bregman divergence B(x, μ), where μ = g(η) increases on `domain`.

    Its log density is log_base(x) − B(x, μ).
    """
    domain = _interval(g, domain)
    if np.any(np.diff(_evaluate(g, _grid(domain))) < 0):
        raise InputError(
            "g must be increasing. If it is so only on part of the line, give domain=…"
        )
    means = _range(g, domain)
    middle = float(_evaluate(lambda u: g(unfold(u, domain)), np.array(0.0)))

    def conjugate(t: Array) -> Array:
        return B(t, middle + jnp.zeros_like(t))

    _check_convex(conjugate, means, "The divergence B, in its first argument,")
    x, mu = np.meshgrid(*[_evaluate(lambda u: unfold(u, means), np.linspace(-0.04, 0.04, 7))] * 2)
    implied = compiled(
        lambda x, mu: conjugate(x) - conjugate(mu) - derivative(conjugate, mu) * (x - mu)
    )
    if not np.allclose(compiled(B)(x, mu), implied(x, mu), rtol=1e-6, atol=1e-9):
        raise InputError(
            "B is not a Bregman divergence F(x) − F(μ) − F′(μ)(x − μ) for any convex F."
        )
    return FromDivergence(conjugate, domain, means, Extras.of(extras), B, g)


def _evaluate(function: Function, points: np.ndarray) -> np.ndarray:
    try:
        values = compiled(lambda x: function(x))(points)
    except jax.errors.JAXTypeError as error:
        raise InputError("A custom family's functions must be written with jax.numpy.") from error
    if np.shape(values) != points.shape:
        raise InputError(
            "A custom family's functions must be elementwise: one value for each cell."
        )
    return values


def _grid(domain: Interval, reach: float = 0.1) -> np.ndarray:
    return _evaluate(lambda u: unfold(u, domain), np.linspace(-reach, reach, 2000))


def _interval(function: Function, domain: Interval | None) -> Interval:
    if not callable(function):
        raise InputError(f"{function!r} must be a function, written with jax.numpy.")
    ends = as_numbers(_where_defined(function) if domain is None else domain)
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise InputError(f"domain must be (low, high) with low below high, not {domain!r}.")
    return float(ends[0]), float(ends[1])


def _where_defined(function: Function) -> Interval:
    """The interval on which a function is not NaN. Its ends are found to six digits."""
    sizes = np.geomspace(1e-6, 500, 200)
    points = np.concatenate([-sizes[::-1], sizes])
    defined = np.flatnonzero(~np.isnan(_evaluate(function, points)))
    if not defined.size:
        raise InputError(
            "The function is NaN everywhere that was tried. Give its domain=(low, high)."
        )

    def end(inside: int, outside: int) -> float:
        if not 0 <= outside < len(points):
            return np.copysign(np.inf, points[inside])
        good, bad = points[inside], points[outside]
        for _ in range(3):
            between = np.linspace(good, bad, len(points))
            first = int(np.argmax(np.isnan(_evaluate(function, between))))
            good, bad = between[first - 1], between[first]
        return round(float(good), 6) + 0.0

    return end(defined[0], defined[0] - 1), end(defined[-1], defined[-1] + 1)


def _range(function: Function, domain: Interval) -> Interval:
    """An increasing function's limits: finite only where it has levelled off."""
    values = _evaluate(lambda u: function(unfold(u, domain)), np.linspace(-0.9, 0.9, 2000))
    values = values[~np.isnan(values)]
    ends = []
    for last, before, far in ((values[0], values[20], -np.inf), (values[-1], values[-21], np.inf)):
        level = np.isfinite(last) and abs(last - before) < 1e-7
        ends.append(round(float(last), 6) + 0.0 if level else far)
    return ends[0], ends[1]


def _check_convex(function: Function, domain: Interval | None, what: str) -> Interval:
    domain = _interval(function, domain)
    points = _grid(domain, 0.25)
    bend = _evaluate(lambda x: derivative(functools.partial(derivative, function), x), points)
    # In the outer parts a convex function may overflow, or be straight to the last digit.
    inner = np.abs(np.linspace(-0.25, 0.25, len(points))) < 0.1
    wrong = (inner & np.isnan(bend)) | (np.isfinite(bend) & (bend < -1e-9))
    if wrong.any() or np.mean(bend[inner] > 0) < 0.9:
        at = points[np.argmax(wrong if wrong.any() else inner & (bend <= 0))]
        raise InputError(
            f"{what} must be strictly convex, but it is not near {at:.3g}. If it is convex on part "
            "of the line, give that as domain=(low, high)."
        )
    return domain
