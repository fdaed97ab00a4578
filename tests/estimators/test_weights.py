"""A weight multiplies a row's log likelihood with its scores integrated out."""

import numpy as np
import pytest
import scipy.optimize
from scipy.special import expit, logsumexp

import bayes_epca as be
from tests.monte_carlo import largest_z, mean_and_error
from tests.simulate import planted

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning"),
]


def answers(n, rng):
    ability = rng.normal(size=(n, 1))
    return rng.random((n, 5)) < expit(1.4 * ability + [1.5, 0.8, 0, -0.6, 1])


def identified(fit, total):
    """(chains, draws, 10): each item's slope on a standard score, and its intercept."""
    draws = fit.idata_.posterior
    slopes = draws["singular_values"].values * draws["loadings"].values[:, :, 0] / np.sqrt(total)
    return np.concatenate([slopes, draws["intercept"].values], axis=2)


def test_whole_weights_give_the_posterior_of_the_repeated_rows():
    Y = answers(300, np.random.default_rng(0))
    patterns, counts = np.unique(Y, axis=0, return_counts=True)
    short = be.BayesianEPCA(1, "bernoulli").fit(patterns, sample_weight=counts)
    found, expected = (identified(x, 300) for x in (short, be.BayesianEPCA(1, "bernoulli").fit(Y)))
    assert short.scores_.shape == (len(patterns), 1)
    assert largest_z(mean_and_error(found), mean_and_error(expected)) < 4
    # From 400 effective draws each, a ratio of standard deviations has an error of 0.05.
    np.testing.assert_allclose(found.std(axis=(0, 1)), expected.std(axis=(0, 1)), rtol=0.2)


def test_whole_weights_give_the_point_estimate_of_the_repeated_rows():
    X, rng = planted("poisson", signal=0.7, missing=0.1)[0], np.random.default_rng(0)
    counts, x = rng.integers(0, 4, len(X)), rng.normal(size=(len(X), 1))
    short = be.EPCA(2, "poisson").fit(X, sample_weight=counts, row_covariates=x)
    full = be.EPCA(2, "poisson").fit(X.repeat(counts, 0), row_covariates=x.repeat(counts, 0))
    np.testing.assert_allclose(short.fitted().repeat(counts, 0), full.fitted(), rtol=1e-3)


def test_fractional_weights_agree_with_quadrature():
    """Rows with a last answer of 1 are over-sampled, and weighted back."""
    rng = np.random.default_rng(1)
    Y = answers(1500, rng)
    Y = Y[Y[:, -1] | (rng.random(len(Y)) < 0.25)]
    weight = np.where(Y[:, -1], 0.4, 1.6)
    nodes, shares = np.polynomial.hermite_e.hermegauss(31)

    def loss(x):
        eta = np.outer(nodes, x[:5]) + x[5:]
        return -weight @ logsumexp(Y @ eta.T - np.logaddexp(0, eta).sum(axis=1), 1, shares)

    expected = scipy.optimize.minimize(loss, np.ones(10)).x
    fit = be.BayesianEPCA(1, "bernoulli").fit(Y, sample_weight=weight)
    draws = identified(fit, weight.sum())
    # A posterior mean and a maximum of the likelihood differ by much less than their uncertainty.
    assert np.all(np.abs(draws.mean(axis=(0, 1)) - expected) < 0.6 * draws.std(axis=(0, 1)))


@pytest.mark.parametrize("estimator", [be.EPCA, be.BayesianEPCA])
def test_survey_weights_recover_the_populations_loadings(estimator):
    """Rows that score high on the first column are sampled five times as often."""
    rng, loadings = np.random.default_rng(0), np.array([1.0, 0.8, -0.6, 0.9, 0.5, -1.0])
    people = np.outer(rng.normal(size=2500), loadings) + rng.normal(size=(2500, 6))
    chance = np.where(np.abs(people[:, 0]) > 1.5, 0.5, 0.1)
    chosen = rng.random(len(people)) < chance
    weight = 1 / chance[chosen]
    weight *= weight.sum() / np.sum(weight**2)
    fit = estimator(1).fit(people[chosen], sample_weight=weight)
    covariance = np.cov(people[chosen].T, aweights=weight)
    values, vectors = np.linalg.eigh(covariance)
    assert abs(fit.components_[0] @ vectors[:, -1]) > 0.999
    assert abs(fit.components_[0] @ loadings) > 0.99 * np.linalg.norm(loadings)
    variance = values[-1] - (estimator is be.BayesianEPCA) * values[:-1].mean()
    assert fit.singular_values_[0] ** 2 / weight.sum() == pytest.approx(variance, rel=0.05)


@pytest.mark.parametrize("estimator", [be.EPCA(2, "poisson"), be.BayesianEPCA(2, "poisson")])
def test_weights_on_the_wrong_scale_are_named(estimator):
    X = planted("poisson")[0]
    with pytest.raises(be.InputError, match=r"adds up to 1.*at least 3.*effective sample size"):
        estimator.fit(X, sample_weight=np.full(40, 1 / 40))
    with pytest.warns(be.ModelWarning, match=r"mean sample_weight is 5,000.*effective sample"):
        estimator.fit(X, sample_weight=np.full(40, 5000))
