"""Far tails, and the places where a family is easy to get wrong."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import exprel, gamma, log_expit, logsumexp

from bayes_epca import families as fam
from bayes_epca._jax import compiled
from bayes_epca.errors import InputError
from tests.families.cases import either_sampler
from tests.families.laws import continuous_bernoulli


def nbinom(size, mean):
    return stats.nbinom(size, size / (size + mean))


@pytest.mark.parametrize("size", [1e6, 1e2, 1e-2, 1e-6])
def test_negative_binomial_with_large_counts(size):
    x, eta = np.array([99_000.0, 100_000.0, 101_000.0]), np.full(3, np.log(1e5))
    family, law = fam.NegativeBinomial(size), nbinom(size, 1e5)
    assert_allclose(family.log_prob(x, eta), np.log(law.pmf(x)), rtol=1e-8)
    assert_allclose(family.log_cdf(x, eta), np.log(law.cdf(x)), rtol=1e-6)
    assert_allclose(family.log_sf(x, eta), np.log(law.sf(x)), rtol=1e-6)


def test_negative_binomial_tends_to_the_poisson():
    x, eta, family = np.arange(5.0), np.full(5, -3.0), fam.NegativeBinomial(1e13)
    assert_allclose(family.log_prob(x, eta), stats.poisson.logpmf(x, np.exp(-3)), rtol=1e-9)
    assert_allclose(family.log_sf(x, eta), stats.poisson.logsf(x, np.exp(-3)), rtol=1e-8)


def binomial_logpmf(x, trials, eta):
    ways = np.log([float(math.comb(trials, k)) for k in x])
    return ways + x * log_expit(eta) + (trials - x) * log_expit(-eta)


def poisson_mass(mean, start, stop):
    return logsumexp(stats.poisson.logpmf(np.arange(start, stop), mean))


def beta_upper(a, b, x):
    """For whole shapes, the beta's tail is a binomial one."""
    return logsumexp(stats.binom.logpmf(np.arange(a), a + b - 1, x))


@pytest.mark.parametrize(
    ("family", "tail", "x", "eta", "exact"),
    [
        (fam.Poisson(), "log_sf", 500, 0, poisson_mass(1, 501, 600)),
        (fam.Poisson(), "log_sf", 175, 0, poisson_mass(1, 176, 300)),
        (fam.Poisson(), "log_cdf", 3, np.log(2000), poisson_mass(2000, 0, 4)),
        (fam.Poisson(), "log_cdf", 0, np.log(2000), -2000),
        (fam.NegativeBinomial(2.0), "log_sf", 5000, 0,
         logsumexp(nbinom(2, 1).logpmf(np.arange(5001, 6000)))),
        (fam.Bernoulli(), "log_cdf", 0, 33, log_expit(-33)),
        (fam.Bernoulli(), "log_cdf", 0, 900, -900),
        (fam.Bernoulli(), "log_sf", 0, -900, -900),
        (fam.Bernoulli(), "log_sf", 1, 0, -np.inf),
        (fam.Binomial(80), "log_cdf", 75, 30, logsumexp(binomial_logpmf(np.arange(76), 80, 30))),
        (fam.Binomial(80), "log_cdf", 5, 30, logsumexp(binomial_logpmf(np.arange(6), 80, 30))),
        (fam.Gaussian(2.0), "log_sf", 200, 0, stats.norm.logsf(100)),
        (fam.Gamma(3.0), "log_sf", 1000, 0, poisson_mass(3000, 0, 3)),
        (fam.Gamma(2.0), "log_cdf", 1e-200, 0, poisson_mass(2e-200, 2, 9)),
        (fam.Weibull(2.0), "log_sf", 100, np.log(gamma(1.5)), -1e4),
        (fam.Weibull(2.0), "log_cdf", 1e-200, np.log(gamma(1.5)), 2 * np.log(1e-200)),
        (fam.Pareto(1.0), "log_sf", 1e100, -np.log(5), -5 * np.log(1e100)),
        (fam.InverseGaussian(1.0), "log_sf", 5000, 0, stats.invgauss.logsf(5000, 1)),
        (fam.Beta(400.0), "log_sf", 0.999, 0, beta_upper(200, 200, 0.999)),
        (fam.Beta(400.0), "log_cdf", 0.001, 0, beta_upper(200, 200, 0.999)),
        (fam.ContinuousBernoulli(), "log_sf", 0.5, -4000, -2000),
        (fam.Ordinal(range(5)), "log_cdf", 0, 500, -2000),
    ],
)  # fmt: skip
def test_far_tails(family, tail, x, eta, exact):
    assert getattr(family, tail)(x, eta) == pytest.approx(exact, rel=1e-6)


def test_softmax_tails_are_finite():
    family, eta = fam.Categorical(range(3)), np.array([[900.0, 0.0, 0.0]])
    assert family.log_cdf(np.zeros((1, 3)), eta)[0, 0] == pytest.approx(np.log(2) - 900)
    assert family.log_sf(np.zeros((1, 3)), eta)[0, 1] == pytest.approx(-900)


def test_continuous_bernoulli_at_and_near_zero():
    sizes = np.array([1e-300, 1e-12, 1e-6, 1e-3, 0.1, 0.4999, 0.5001, 2])
    theta, family = np.concatenate([-sizes, [0.0], sizes]), fam.ContinuousBernoulli()
    law = continuous_bernoulli(theta)
    assert_allclose(family.G(theta), np.log(exprel(theta)), rtol=1e-12, atol=1e-15)
    assert_allclose(family.g(theta), law.mean(), rtol=1e-12)
    assert_allclose(family.variance(theta), law.var(), rtol=1e-10)
    assert_allclose(family.cdf(0.3, theta), law.cdf(0.3), rtol=1e-12)
    assert_allclose(family.predictor(law.mean()), theta, atol=1e-11)


@pytest.mark.parametrize(
    ("family", "eta"),
    [
        (fam.ContinuousBernoulli(), np.sinh(np.linspace(-12, 12, 49))),
        (
            fam.Beta(np.geomspace(1e-2, 1e6, 9)[:, None]),
            np.linspace(-12, 12, 49) + np.zeros((9, 1)),
        ),
        (fam.Ordinal(range(4), np.array([0.0, -8, 3, 0])), np.linspace(-12, 12, 49)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_numerical_inverses_hold_far_out(family, eta):
    assert_allclose(family.predictor(family.expected(eta)), eta, rtol=1e-7, atol=1e-8)


@either_sampler
def test_large_poisson_draws_keep_their_spread(draw):
    for mean in (5e3, 1e9):
        eta = np.full(40_000, np.log(mean))
        draws = draw(fam.Poisson(), eta)
        assert stats.kstest(draws, stats.norm(mean, mean**0.5).cdf).statistic < 0.015


@either_sampler
def test_a_composition_with_a_missing_part_keeps_the_total_of_the_rest(draw):
    family, x = fam.Multinomial().mask_missing(np.array([[30.0, 10.0, np.nan]]))
    eta = np.log([[0.2, 0.3, 0.5]])
    draws = draw(family, eta + np.zeros((4000, 1, 3)))
    assert np.all(draws[..., :2].sum(axis=-1) == 40)
    for part, law in ((0, stats.binom(40, 0.4)), (2, stats.nbinom(40, 0.5))):
        assert abs(draws[..., part].mean() - law.mean()) < 4 * law.std() / np.sqrt(len(draws))
    assert family.log_sf(np.nan_to_num(x), eta)[0, 0] == pytest.approx(
        stats.binom.logsf(30, 40, 0.4)
    )


def test_an_estimated_weibull_shape_cannot_overflow_in_large_units():
    x = stats.weibull_min(60, scale=1e9).rvs((50, 2), random_state=0)
    family, eta = fam.Weibull().bind(x).replace(shape=60.0), np.log(1e9 * gamma(1 + 1 / 60)) + 0 * x
    law = stats.weibull_min(60, scale=1e9)
    assert_allclose(family.log_prob(x, eta), law.logpdf(x), rtol=1e-10)
    assert_allclose(family.log_cdf(x, eta), law.logcdf(x), rtol=1e-9)
    assert_allclose(family.predictor(family.expected(eta)), eta)


def test_the_bernoulli_prior_pulls_towards_one_half():
    theta = np.array([-3.0, 0.0, 3.0])
    found = compiled(fam.Bernoulli.prior_loss)(fam.Bernoulli(), theta, 0.5)
    assert_allclose(found, np.log(2 * np.cosh(theta / 2)))


def test_weibull_raises_the_data_to_its_shape():
    x, theta = np.array([0.5, 3.0]), np.array([-1.0, -1.0])
    found = fam.Weibull(2.0, link="canonical").log_prob(x, theta)
    assert_allclose(found, np.log(2 * x) - x**2)


def test_pareto_takes_the_data_and_not_their_logs():
    x, theta = np.array([20.0, 300.0]), np.array([-3.0, -3.0])
    found = fam.Pareto(10.0, link="canonical").log_prob(x, theta)
    assert_allclose(found, stats.pareto.logpdf(x, 2, scale=10))


def test_a_pareto_minimum_that_is_left_out_lies_just_below_the_data():
    x = stats.pareto(3, scale=[1, 50]).rvs((400, 2), random_state=0)
    minimum = fam.Pareto().bind(x).minimum
    assert np.all(minimum < x.min(axis=0))
    assert_allclose(minimum, [1, 50], rtol=0.005)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (fam.Gamma(shape=-1), "shape must be one positive number"),
        (fam.Gamma(shape="big"), "shape must be one positive number"),
        (fam.Gamma(shape=[1, 2]), "each of its 3 columns"),
        (fam.Gamma(link="inverse"), "'log' or 'canonical'"),
        (fam.Binomial(), "number of trials"),
        (fam.Binomial(2.5), "whole numbers"),
        (fam.Binomial("many"), "whole numbers"),
        (fam.Binomial([1, 2]), "has shape"),
        (fam.Pareto(0.0), "minimum must be"),
        (fam.Pareto(np.inf), "minimum must be"),
        (fam.Multinomial(total=0), "total must be positive"),
        (fam.Ordinal(range(4), [0.0, 1.0]), "thresholds must be"),
        (fam.Ordinal(range(2), [0.0, np.nan]), "thresholds must be"),
    ],
)
def test_bad_parameters_are_refused(family, message):
    with pytest.raises(InputError, match=message):
        family.bind(np.ones((5, 3)))


def test_names():
    assert fam.resolve("Negative-Binomial") == fam.NegativeBinomial()
    with pytest.raises(InputError, match=r"Unknown family 'poison'.*poisson.*multinomial"):
        fam.resolve("poison")
