"""Families of the user's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import kl_div

import bayes_epca as be
from bayes_epca import families as fam
from tests.families.cases import BY_NAME, EPSILON, RANK

LINE, POSITIVE = (-np.inf, np.inf), (0, np.inf)


def kl(x, mu):
    return x * jnp.log(x / mu) - x + mu


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("from_log_partition", "poisson"),
        ("from_conjugate", "bernoulli"),
        ("from_divergence", fam.Gamma(shape=1)),
    ],
)
def test_fit_is_the_built_in_one(name, family):
    custom = BY_NAME[name].fit
    built_in = be.EPCA(RANK, family, epsilon=EPSILON).fit(BY_NAME[name].table)
    assert custom.objective_ == pytest.approx(built_in.objective_, rel=1e-9)
    assert_allclose(custom.fitted("natural"), built_in.fitted("natural"), atol=1e-3)
    assert_allclose(custom.components_, built_in.components_, atol=1e-4)


def test_a_bounded_domain_gives_the_canonical_gamma_fit():
    table = BY_NAME["gamma-canonical"].table
    custom, built_in = (
        be.EPCA(RANK, family, epsilon=0.1, mu0=0.4, fit_intercept=False).fit(table)
        for family in (fam.from_log_partition(lambda t: -jnp.log(-t)), fam.Gamma(1.0, "canonical"))
    )
    assert custom.objective_ == pytest.approx(built_in.objective_, rel=1e-8)


@pytest.mark.parametrize(
    ("build", "functions", "domain", "means", "admits_zero"),
    [
        (fam.from_log_partition, [lambda t: t**2 / 2], LINE, LINE, True),
        (fam.from_log_partition, [lambda t: jnp.log(1 + jnp.exp(t))], LINE, (0, 1), True),
        (fam.from_log_partition, [lambda t: 80 * jax.nn.softplus(t)], LINE, (0, 80), True),
        (fam.from_log_partition, [lambda t: jnp.log(jnp.cosh(t))], LINE, (-1, 1), True),
        (fam.from_log_partition, [lambda t: -jnp.log(-t)], (-np.inf, 0), POSITIVE, False),
        (fam.from_log_partition, [lambda t: -jnp.sqrt(-2 * t)], (-np.inf, 0), POSITIVE, False),
        (fam.from_log_partition, [lambda t: -jnp.log(-1 - t)], (-np.inf, -1), POSITIVE, False),
        (fam.from_log_partition, [lambda t: -jnp.log(1 - jnp.exp(t))],
         (-np.inf, 0), POSITIVE, True),
        (fam.from_log_partition, [lambda t: -jnp.log(1 - t**2)], (-1, 1), LINE, True),
        (fam.from_conjugate, [lambda x: x**2 / 2], LINE, LINE, True),
        (fam.from_conjugate, [lambda x: x * jnp.log(x) - x], LINE, POSITIVE, True),
        (fam.from_conjugate, [lambda x: -1 - jnp.log(x)], (-np.inf, 0), POSITIVE, False),
        (fam.from_divergence, [lambda x, mu: (x - mu) ** 2 / 2, lambda t: t], LINE, LINE, True),
        (fam.from_divergence, [kl, jnp.exp], LINE, POSITIVE, True),
        (fam.from_divergence, [kl, jax.nn.softplus], LINE, POSITIVE, True),
        (fam.from_divergence, [lambda x, mu: kl(x, mu) + kl(1 - x, 1 - mu), jax.nn.sigmoid],
         LINE, (0, 1), True),
    ],
)  # fmt: skip
def test_domain_range_and_support_are_found(build, functions, domain, means, admits_zero):
    family = build(*functions)
    assert (family.domain, family.limits()) == (domain, means)
    assert family.admits(np.array([0.0, family.placeholder])).tolist() == [admits_zero, True]
    mean = np.array([0.1, 0.5])
    assert_allclose(family.expected(family.predictor(mean)), mean, rtol=1e-9)


def test_divergence_at_the_end_of_the_range():
    x, mean = np.array([0.0, 3.0]), np.array([2.0, 2.0])
    for family in (
        fam.from_conjugate(lambda x: x * jnp.log(x) - x),
        fam.from_divergence(kl, jnp.exp),
    ):
        assert_allclose(family.divergence(x, mean), kl_div(x, mean), rtol=1e-9)


@pytest.mark.parametrize(
    ("build", "functions", "options", "message"),
    [
        (fam.from_log_partition, [jnp.sin], {}, "G must be strictly convex"),
        (fam.from_log_partition, [lambda t: t**3], {}, "strictly convex.*domain="),
        (fam.from_log_partition, [lambda t: 2 * t], {}, "strictly convex"),
        (fam.from_log_partition, [jnp.abs], {}, "strictly convex"),
        (fam.from_log_partition, [lambda t: t**2 - t**4 / 1e4], {}, "strictly convex"),
        (fam.from_log_partition, [np.exp], {}, "jax.numpy"),
        (fam.from_log_partition, ["exp"], {}, "must be a function"),
        (fam.from_log_partition, [lambda t: jnp.exp(t).sum()], {}, "elementwise"),
        (fam.from_log_partition, [lambda t: t * np.nan], {}, "NaN everywhere"),
        (fam.from_log_partition, [jnp.exp], {"domain": (1, 0)}, "low below high"),
        (fam.from_log_partition, [jnp.exp], {"sampler": None}, "'sampler'.*sample"),
        (fam.from_conjugate, [jnp.log], {}, "F must be strictly convex"),
        (fam.from_divergence, [lambda x, mu: -kl(x, mu), jnp.exp], {}, "strictly convex"),
        (fam.from_divergence, [lambda x, mu: kl(mu, x), jnp.exp], {}, "not a Bregman divergence"),
        (fam.from_divergence, [kl, lambda t: jnp.exp(-t)], {}, "increasing"),
    ],
)
def test_refusals(build, functions, options, message):
    with pytest.raises(be.InputError, match=message):
        build(*functions, **options)


def test_a_stated_domain_picks_the_convex_part():
    family = fam.from_conjugate(lambda x: 1 / (2 * x), domain=POSITIVE)
    theta = np.array([-3.0, -0.1])
    assert_allclose(family.G(theta), fam.InverseGaussian().G(theta), rtol=1e-10)


def test_what_needs_a_sampler_or_a_cdf_says_so():
    family, theta = fam.from_log_partition(jnp.exp), np.zeros(3)
    with pytest.raises(be.InputError, match=r"needs a sampler.*sample="):
        family.sample(jax.random.key(0), theta)
    for method in (family.cdf, family.log_cdf, family.log_sf):
        with pytest.raises(be.InputError, match=r"needs a CDF.*cdf="):
            method(theta, theta)
