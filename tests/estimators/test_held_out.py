"""With the default priors, held-out cells are predicted better than by column means."""

import numpy as np
import pytest
import scipy.special
import scipy.stats

import bayes_epca as be
from benchmarks import grid
from tests.simulate import planted

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning"),
]


def gain(estimator, X, seed):
    hidden = (np.random.default_rng(seed).random(X.shape) < 0.1) & ~np.isnan(X)
    seen = np.where(hidden, np.nan, X)
    law = scipy.stats.poisson if estimator.family == "poisson" else scipy.stats.bernoulli
    means = (np.nansum(seen, axis=0) + 0.25) / (np.sum(~np.isnan(seen), axis=0) + 0.5)
    fitted = estimator.fit(seen).fitted()
    return np.mean(law(fitted).logpmf(X)[hidden] - law(means).logpmf(X)[hidden])


@pytest.mark.parametrize("estimator", [be.EPCA, be.BayesianEPCA])
@pytest.mark.parametrize(
    ("name", "family"), [("house_votes84", "bernoulli"), ("spider", "poisson"), ("ants", "poisson")]
)
def test_real_tables(table, estimator, name, family):
    X = table(name).to_numpy(float)
    seeds = range(1 if family == "bernoulli" else 3)
    assert np.mean([gain(estimator(2, family), X, seed) for seed in seeds]) > 0


@pytest.mark.parametrize("estimator", [be.EPCA, be.BayesianEPCA])
def test_over_dispersed_counts_fitted_as_poisson(estimator):
    rng = np.random.default_rng(5)
    theta = planted("poisson", 100, 30, seed=5)[1]
    X = rng.poisson(3 * np.exp(theta) * rng.gamma(1.5, 1 / 1.5, theta.shape)).astype(float)
    assert gain(estimator(2, "poisson"), X, 0) > 0


def test_a_nearly_empty_table_can_be_sampled():
    rng = np.random.default_rng(0)
    theta = -4.5 + rng.normal(0, 0.7, 40) + np.outer(rng.normal(size=100), rng.normal(size=40))
    X = rng.random(theta.shape) < scipy.special.expit(theta)
    assert X.mean() < 0.03
    assert be.BayesianEPCA(2, "bernoulli").fit(X).converged_


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("kind", "missing"), [("binary", 0.9), ("counts", 0.5), ("counts", 0.95)])
def test_weak_components_do_not_lose_to_none(kind, missing, seed):
    rng = np.random.default_rng(seed)
    X, hidden = grid.simulate(kind, (150, 100), 0.3, 3, rng), rng.random((150, 100)) < missing
    assert grid.gains(X, hidden, grid.FAMILIES[kind])[0] > -0.01
