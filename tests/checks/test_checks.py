import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import bayes_epca as be
from bayes_epca import chunks
from bayes_epca.checks.residuals import normal_scores
from bayes_epca.families import Bernoulli, Binomial, Gamma, Gaussian, NegativeBinomial, Poisson
from bayes_epca.inference.mcmc.convergence import arviz
from tests.plot import fits
from tests.simulate import planted

pytestmark = pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")

#: A right model fails a Kolmogorov-Smirnov test this seldom.
LEVEL = 0.001


@pytest.mark.parametrize(
    ("family", "simulate"),
    [
        (Poisson(), lambda rng, eta: rng.poisson(np.exp(eta))),
        (Bernoulli(), lambda rng, eta: rng.binomial(1, expit(eta))),
        (Binomial(7.0), lambda rng, eta: rng.binomial(7, expit(eta))),
        (NegativeBinomial(2.0), lambda rng, eta: rng.negative_binomial(2, 2 / (2 + np.exp(eta)))),
        (Gaussian(3.0), lambda rng, eta: rng.normal(eta, 3)),
        (Gamma(shape=2.0), lambda rng, eta: rng.gamma(2, np.exp(eta) / 2)),
    ],
)
def test_residuals_at_the_truth_are_normal_and_elsewhere_are_not(family, simulate):
    rng = np.random.default_rng(0)
    eta = rng.normal(size=20_000)
    x = simulate(rng, eta).astype(float)
    assert scipy.stats.kstest(normal_scores(family, x, eta, rng), "norm").pvalue > LEVEL
    assert scipy.stats.kstest(normal_scores(family, x, eta + 0.3, rng), "norm").pvalue < LEVEL


def test_residuals_far_in_the_tails_are_finite_and_right():
    x, eta = np.array([500.0, 0.0]), np.log([1.0, 2000.0])
    high, low = normal_scores(Poisson(), x, eta, np.random.default_rng(0))
    # The tail is a uniform share of the cell's own probability, so its log is lower by about 1.
    assert scipy.stats.norm.logsf(high) == pytest.approx(scipy.stats.poisson.logpmf(500, 1), abs=5)
    assert scipy.stats.norm.logcdf(low) == pytest.approx(-2000, abs=5)


def test_a_true_posteriors_residuals_are_normal_labelled_and_seeded():
    fit, X = fits.posterior(), fits.counts()
    residuals = be.checks.quantile_residuals(fit)
    pd.testing.assert_frame_equal(residuals.isna(), X.isna())
    values = residuals.to_numpy()[X.notna().to_numpy()]
    assert scipy.stats.kstest(values, "norm").pvalue > LEVEL
    assert abs(values.std() - 1) < 3.5 / np.sqrt(2 * len(values))
    assert residuals.equals(be.checks.quantile_residuals(fit))
    assert not residuals.equals(be.checks.quantile_residuals(fit, random_state=1))


def test_gaussian_residuals_are_the_standardised_errors_of_the_chosen_rows():
    X = planted("gaussian")[0]
    fit = be.EPCA().fit(X)
    residuals = be.checks.quantile_residuals(fit, rows=[7, 2])
    assert list(residuals.index) == [7, 2]
    assert_allclose(residuals, (X - fit.fitted())[[7, 2]] / fit.dispersion_["scale"], atol=1e-8)


@pytest.mark.slow
def test_a_composition_with_missing_cells_is_judged_among_those_it_has():
    rng = np.random.default_rng(0)
    X = rng.multinomial(400, softmax(rng.normal(size=8)), size=100).astype(float)
    X[::2, :3] = np.nan
    fit = be.EPCA(0, "multinomial").fit(X)
    assert np.nanstd(be.checks.quantile_residuals(fit)) == pytest.approx(1, abs=0.12)
    totals = be.checks.predictive_checks(fit, draws=50).loc["column total"]
    assert_allclose(totals["expected"], np.nansum(X, axis=0), rtol=0.05)
    assert be.checks.advice(fit) == []


def test_a_true_posterior_passes_its_predictive_checks():
    X, checks = fits.counts(), be.checks.predictive_checks(fits.posterior())
    assert checks["p_value"].between(0.005, 0.995).all()
    assert_allclose(checks.loc["column total", "observed"], X.sum())
    zeros = (X == 0).sum().sum() / X.count().sum()
    assert checks.loc[("zeros", "poisson"), "observed"] == pytest.approx(zeros)


def test_plug_in_copies_have_the_fitted_moments():
    fit, seen, draws = fits.mode(), fits.counts().notna().to_numpy(), 2000
    checks, means = be.checks.predictive_checks(fit, draws=draws), fit.fitted()
    totals = (means * seen).sum(axis=0)
    bounds = scipy.stats.poisson.ppf([[0.5], [0.05], [0.95]], totals)
    # A 5% quantile's standard error is 2.1 standard deviations over the root of the draws.
    trust_radius = 1 + 4 * 2.1 * np.sqrt(totals / draws)
    found = checks.loc["column total", ["expected", "lower", "upper"]].to_numpy().T
    assert np.all(np.abs(found - bounds) <= trust_radius)
    pearson = ((fits.counts().to_numpy() - means) ** 2 / means)[seen & (means > 0.1)]
    assert checks.loc[("dispersion", "poisson"), "observed"] == pytest.approx(pearson.mean())


def test_totals_are_weighted_and_in_the_tables_units():
    X, weight = planted("gaussian")[0] * np.arange(1, 13) + 50, np.arange(40) % 3
    fit = be.EPCA(standardize=True).fit(X, sample_weight=weight)
    totals = be.checks.predictive_checks(fit).loc["column total"]
    assert_allclose(totals["observed"], weight @ X)
    assert_allclose(totals["expected"], weight @ X, rtol=0.02)


def test_predictive_checks_work_in_chunks(monkeypatch):
    X = np.random.default_rng(0).normal(size=(1000, 20))
    fit, draws = be.EPCA().fit(X), 100
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 2500)
    be.checks.predictive_checks(fit, draws=draws, rows=range(10))
    tracemalloc.start()
    checks = be.checks.predictive_checks(fit, draws=draws)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < draws * X.nbytes / 4
    assert_allclose(checks.loc["column total", "observed"], X.sum(axis=0))


@pytest.mark.parametrize("level", [1, 6])
@pytest.mark.parametrize("epsilon", ["auto", 0.3])
def test_only_over_dispersed_poisson_counts_are_flagged(level, epsilon):
    rng = np.random.default_rng(level)
    means = np.exp(planted("poisson")[1] - 1 + level)
    means[rng.random(means.shape) < 0.05] = np.nan

    def advice(means):
        X = np.where(np.isnan(means), np.nan, rng.poisson(np.nan_to_num(means)))
        return be.checks.advice(be.EPCA(2, "poisson", epsilon=epsilon).fit(X))

    assert advice(means) == []
    (sentence,) = advice(means * rng.gamma(2, 0.5, means.shape))
    assert "over-dispersed" in sentence and "negative_binomial" in sentence


def test_only_over_dispersed_binomial_counts_are_flagged():
    rng, theta = np.random.default_rng(0), planted("bernoulli")[1]
    fit = be.EPCA(2, Binomial(trials=50))
    assert be.checks.advice(fit.fit(rng.binomial(50, expit(theta)))) == []
    noisy = rng.binomial(50, expit(rng.normal(theta, 0.7)))
    assert "beta" in be.checks.advice(fit.fit(noisy))[0]


def test_a_true_posterior_and_values_that_are_not_counts_get_no_advice():
    assert be.checks.advice(fits.posterior()) == []
    assert be.checks.advice(be.EPCA(2, "poisson").fit(fits.counts() * 10.5)) == []


@pytest.fixture(scope="module")
def ants(table):
    names = "poisson", "negative_binomial"
    return {name: fits.short_run(table("ants"), 2, name) for name in names}


def test_the_poisson_fails_the_checks_on_ants_and_the_negative_binomial_passes(ants):
    poisson, wider = (be.checks.predictive_checks(fit)["p_value"] for fit in ants.values())
    assert poisson["zeros", "poisson"] < 0.01 and poisson["dispersion", "poisson"] < 0.01
    assert 0.01 < wider["dispersion", "negative_binomial"] < 0.99
    assert "negative_binomial" in be.checks.advice(ants["poisson"])[0]
    assert be.checks.advice(ants["negative_binomial"]) == []


@pytest.mark.compat
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_prefers_the_negative_binomial_on_ants(ants):
    models = {name: fit.add_log_likelihood().idata_ for name, fit in ants.items()}
    assert list(arviz().compare(models).index) == ["negative_binomial", "poisson"]


def elpd(result):
    return result.elpd if hasattr(result, "elpd") else result.elpd_loo


@pytest.mark.compat
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_unreliable_loo_points_to_held_out_cells(ants):
    with pytest.warns(be.ModelWarning, match="held-out cells instead, with select_rank or score"):
        result = be.checks.loo(ants["poisson"])
    assert elpd(result) == pytest.approx(elpd(arviz().loo(ants["poisson"].idata_)))


@pytest.mark.compat
def test_reliable_loo_is_quiet_and_near_the_exact_value():
    X = np.random.default_rng(0).normal(size=(100, 2))
    fit = fits.short_run(X, 0, Gaussian(scale=1.0), draws=500)
    with warnings.catch_warnings():
        warnings.simplefilter("error", be.ModelWarning)
        result = be.checks.loo(fit)
    exact = scipy.stats.norm.logpdf(X, (X.sum(axis=0) - X) / 99, np.sqrt(1 + 1 / 99)).sum()
    assert elpd(result) == pytest.approx(exact, abs=0.6)


def test_loo_needs_a_posterior():
    with pytest.raises(be.InputError, match="Fit a BayesianEPCA"):
        be.checks.loo(fits.mode())
