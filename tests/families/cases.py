"""The table that every family is tested from. Its formulas use only NumPy and SciPy.

To test a new family, add a row to `CASES`. In the formulas, p is the family's parameter.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, exprel, gamma, gammaln, logit, logsumexp, softmax

import bayes_epca as be
from bayes_epca import families as fam
from bayes_epca._jax import compiled
from tests.families import laws

N, D, RANK, EPSILON = 150, 24, 2, 0.02

# Optimising the rejection loops would take longer than running them.
draw = compiled(
    lambda family, eta: family.sample(jax.random.key(0), eta),
    compiler_options={"xla_backend_optimization_level": 0},
)


def draw_on_host(family, eta):
    return family.draw(np.random.default_rng(0), eta)


either_sampler = pytest.mark.parametrize("draw", [draw, draw_on_host], ids=["jax", "host"])


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    build: Callable  # p → the family; None leaves a dispersion to be estimated
    etas: tuple[float, float]  # the range of the planted predictors
    law: Callable  # (η, p) → each cell's frozen distribution
    G: Callable  # (θ, p) → the log-partition, one for each observation
    p: Any = None
    estimated: str = ""  # the name of p in `dispersion_`
    unit: Any = 1.0  # an estimated p in the textbook form
    theta: Callable | None = None  # (η, p) → θ, if the link is not canonical
    T: Callable = lambda x, p: x
    weight: Callable = lambda p: 1.0
    edge: float = np.inf  # η stays below it
    width: int = 1
    mu0: float = 0.4
    textbook: bool = True

    def natural(self, eta, p):
        return eta if self.theta is None else self.theta(eta, p)

    def groups(self, cells):
        return np.reshape(cells, (len(cells), -1, self.width))

    def loss(self, t, eta, p):
        """weight · (G(θ) − t θ) for each observation."""
        theta = self.natural(eta, p)
        return self.weight(p) * (self.G(theta, p) - self.groups(t * theta).sum(axis=2))

    def log_density(self, x, eta):
        if self.width > 1:
            shares = softmax(self.groups(eta), axis=2)
            return stats.multinomial.logpmf(self.groups(x), self.p, shares)
        law = self.law(eta, self.p)
        return law.logpmf(x) if hasattr(law, "logpmf") else law.logpdf(x)

    @functools.cached_property
    def planted(self):
        """Scores, loadings and intercepts, of both signs, that keep η within `etas`."""
        rng, (low, high) = np.random.default_rng(0), self.etas
        scores = rng.uniform(0.6, 1, N) * np.exp(2j * np.pi * rng.random(N)) * 0.45 * (high - low)
        turns = np.exp(2.4j * np.arange(D))  # the golden angle sets a group's columns apart
        intercept = (low + high) / 2 + rng.uniform(-0.05, 0.05, D) * (high - low)
        return np.c_[scores.real, scores.imag], np.stack([turns.real, turns.imag]), intercept

    @functools.cached_property
    def eta(self):
        scores, loadings, intercept = self.planted
        return scores @ loadings + intercept

    @functools.cached_property
    def x(self):
        rng = np.random.default_rng(1)
        if self.width > 1:
            shares = softmax(self.groups(self.eta), axis=2)
            return rng.multinomial(self.p, shares).reshape(N, D).astype(float)
        return self.law(self.eta, self.p).ppf(rng.random((N, D))).astype(float)

    @functools.cached_property
    def seen(self):
        """(N, D). A category is missing whole, but a composition may lack a part."""
        span = 1 if self.width == D else self.width
        return np.repeat(np.random.default_rng(2).random((N, D // span)) > 0.08, span, axis=1)

    @property
    def table(self):
        """A fresh copy of the data as a user would hold them."""
        cells = np.where(self.seen, self.x, np.nan)
        if 1 < self.width < D:
            cells = self.groups(cells) @ np.arange(self.width)
        return pd.DataFrame(cells).add_prefix("v")

    @property
    def sides(self):
        return {"trials": self.p} if np.shape(self.p) == (N, D) else {}

    @functools.cached_property
    def known(self):
        """The family at the planted parameter, ready for `x`."""
        return self.build(self.p).bind(self.x).mask_missing(self.x)[0]

    @functools.cached_property
    def family(self):
        return self.build(None if self.estimated else self.p)

    @functools.cached_property
    def fit(self):
        return be.EPCA(RANK, self.family, epsilon=EPSILON).fit(self.table)


def both_links(case, etas, log_mean):
    """The log link's row, and the canonical one. `log_mean` takes (θ, p) to the log link's η."""
    canonical = replace(
        case,
        name=f"{case.name}-canonical",
        build=lambda p: case.build(p).replace(link="canonical"),
        etas=etas,
        law=lambda theta, p: case.law(log_mean(theta, p), p),
        theta=None,
    )
    return replace(case, edge=np.inf, textbook=False), canonical


def softmax_case(name, build, etas, width, total):
    def groups(eta):
        return eta.reshape(len(eta), -1, width)

    return Case(
        name, build, etas,
        lambda eta, p: stats.binom(p, softmax(groups(eta), axis=2).reshape(eta.shape)),
        lambda theta, p: p * logsumexp(groups(theta), axis=2), p=total, width=width,
    )  # fmt: skip


def poisson_extras():
    return {
        "log_base": lambda x: -jax.scipy.special.gammaln(x + 1),
        "sample": lambda key, theta: jax.random.poisson(key, jnp.exp(theta)),
        "cdf": lambda x, theta: stats.poisson.cdf(x, np.exp(theta)),
        "discrete": True,
    }


def bernoulli_extras():
    return {
        "sample": lambda key, theta: jax.random.bernoulli(key, jax.nn.sigmoid(theta)),
        "cdf": lambda x, theta: stats.bernoulli.cdf(x, expit(theta)),
        "discrete": True,
    }


def exponential_extras():
    return {
        "log_base": lambda x: -1 - jnp.log(x),
        "sample": lambda key, eta: jnp.exp(eta) * jax.random.exponential(key, eta.shape),
        "cdf": lambda x, eta: stats.expon.cdf(x, scale=np.exp(eta)),
    }


# fmt: off
POISSON = Case(
    "poisson", lambda p: fam.Poisson(), (-1, 3), lambda eta, p: stats.poisson(np.exp(eta)),
    lambda theta, p: np.exp(theta),
)
BERNOULLI = Case(
    "bernoulli", lambda p: fam.Bernoulli(), (-4, 4), lambda eta, p: stats.binom(p, expit(eta)),
    lambda theta, p: p * np.logaddexp(0, theta), p=1,
)
GAMMA = Case(
    "gamma", fam.Gamma, (-1, 2), lambda eta, p: stats.gamma(p, scale=np.exp(eta) / p),
    lambda theta, p: -np.log(-theta), p=4.0, estimated="shape",
    theta=lambda eta, p: -np.exp(-eta), weight=lambda p: p, edge=0,
)
CASES = [
    Case(
        "gaussian", fam.Gaussian, (-2, 4), stats.norm, lambda theta, p: theta**2 / 2,
        p=0.7, estimated="scale", weight=lambda p: p**-2.0,
    ),
    BERNOULLI,
    replace(BERNOULLI, name="binomial-columns", build=fam.Binomial, p=np.arange(2, D + 2)),
    replace(
        BERNOULLI, name="binomial-cells", build=fam.Binomial, textbook=False,
        p=np.random.default_rng(3).integers(1, 12, (N, D)),
    ),
    POISSON,
    *both_links(
        Case(
            "negative_binomial", fam.NegativeBinomial, (0, 4),
            lambda eta, p: stats.nbinom(p, p / (p + np.exp(eta))),
            lambda theta, p: -p * np.log(-np.expm1(theta)), p=4.0, estimated="size",
            theta=lambda eta, p: -np.log1p(p * np.exp(-eta)), edge=0,
        ),
        (-1.0, -0.03), lambda theta, p: np.log(p / np.expm1(-theta)),
    ),
    *both_links(GAMMA, (-4, -0.1), lambda theta, p: -np.log(-theta)),
    *both_links(
        Case(
            "weibull", fam.Weibull, (-1, 2),
            lambda eta, p: stats.weibull_min(p, scale=np.exp(eta) / gamma(1 + 1 / p)),
            GAMMA.G, p=2.5, estimated="shape", T=lambda x, p: x**p, edge=0,
            theta=lambda eta, p: -((np.exp(eta) / gamma(1 + 1 / p)) ** -p),
        ),
        (-4, -0.1), lambda theta, p: np.log(gamma(1 + 1 / p)) - np.log(-theta) / p,
    ),
    *both_links(
        Case(
            "pareto", fam.Pareto, (-4.5, -1), lambda eta, p: stats.pareto(np.exp(-eta), scale=p),
            lambda theta, p: (1 + theta) * np.log(p) - np.log(-1 - theta), p=10.0,
            theta=lambda eta, p: -1 - np.exp(-eta), T=lambda x, p: np.log(x), edge=-1, mu0=2.5,
        ),
        (-40, -3.1), lambda theta, p: -np.log(-1 - theta),
    ),
    *both_links(
        Case(
            "inverse_gaussian", fam.InverseGaussian, (-1, 1),
            lambda eta, p: stats.invgauss(np.exp(eta) / p, scale=p),
            lambda theta, p: -np.sqrt(-2 * theta), p=12.0, estimated="shape",
            theta=lambda eta, p: -np.exp(-2 * eta) / 2, weight=lambda p: p, edge=0,
        ),
        (-4, -0.1), lambda theta, p: -np.log(-2 * theta) / 2,
    ),
    Case(
        "continuous_bernoulli", lambda p: fam.ContinuousBernoulli(), (-8, 8),
        lambda eta, p: laws.continuous_bernoulli(eta),
        lambda theta, p: np.maximum(theta, 0) + np.log(exprel(-np.abs(theta))),
    ),
    Case(
        "beta", fam.Beta, (-2, 2), lambda eta, p: stats.beta(p * expit(eta), p * expit(-eta)),
        lambda theta, p: gammaln(theta) + gammaln(p - theta), p=12.0, estimated="precision",
        theta=lambda eta, p: p * expit(eta), T=lambda x, p: logit(x),
    ),
    Case(
        "ordinal", lambda p: fam.Ordinal(range(5), p), (-2, 2), laws.AdjacentCategory,
        lambda theta, p: logsumexp(theta[..., None] * np.arange(5) + p, axis=-1),
        p=np.array([-1.5, 0, -0.3, 0.2, -1.5]), estimated="thresholds", unit=np.zeros(5),
    ),
    softmax_case("categorical", lambda p: fam.Categorical(range(3)), (-4, 4), width=3, total=1),
    softmax_case("multinomial", lambda p: fam.Multinomial(), (-2, 2), width=D, total=60),
    replace(
        POISSON, name="from_log_partition",
        build=functools.cache(lambda p: fam.from_log_partition(jnp.exp, **poisson_extras())),
    ),
    replace(
        BERNOULLI, name="from_conjugate",
        build=functools.cache(lambda p: fam.from_conjugate(
            lambda t: t * jnp.log(t) + (1 - t) * jnp.log(1 - t), **bernoulli_extras()
        )),
    ),
    replace(
        GAMMA, name="from_divergence", etas=(-2, 2), p=1.0, estimated="", edge=np.inf,
        build=functools.cache(lambda p: fam.from_divergence(
            lambda x, mu: x / mu - jnp.log(x / mu) - 1, jnp.exp, **exponential_extras()
        )),
    ),
]
# fmt: on
BY_NAME = {case.name: case for case in CASES}


def each(condition=lambda case: True):
    """Run a test on every row that meets a condition."""
    return pytest.mark.parametrize("case", list(filter(condition, CASES)), ids=lambda c: c.name)
