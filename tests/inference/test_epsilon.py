"""With the default ε, held-out cells are predicted better than by column means."""

import numpy as np
import pytest
import scipy.stats

import bayes_epca as be
from tests.simulate import planted

pytestmark = pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")


def gain(estimator, X, seed):
    hidden = (np.random.default_rng(seed).random(X.shape) < 0.1) & ~np.isnan(X)
    seen = np.where(hidden, np.nan, X)
    law = scipy.stats.poisson if estimator.family == "poisson" else scipy.stats.bernoulli
    means = (np.nansum(seen, axis=0) + 0.25) / (np.sum(~np.isnan(seen), axis=0) + 0.5)
    fitted = estimator.fit(seen).fitted()
    return np.mean(law(fitted).logpmf(X)[hidden] - law(means).logpmf(X)[hidden])


@pytest.mark.parametrize(
    "estimator", [be.EPCA, pytest.param(be.BayesianEPCA, marks=pytest.mark.slow)]
)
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


def test_a_nearly_empty_table_gets_enough_epsilon_to_be_sampled():
    """The docs' formula: with columns a fiftieth filled, t = r (50 − 10)."""
    X = (np.arange(100)[:, None] % 50 == np.arange(200) % 50) * 1.0
    ratio = 2 * (99 + 200 - 2) / X.size
    found = be.BayesianEPCA(2, "bernoulli").prepare(X).epsilon
    assert found == pytest.approx(0.1 * (40 * ratio) ** 0.75)
