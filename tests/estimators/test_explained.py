"""Scores that covariates or places explain, and coefficients that traits or a tree explain."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayes_epca as be
from tests import studies

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning"),
]
KINDS = [be.EPCA, be.BayesianEPCA]


def test_the_gap_between_groups_with_different_booklets_is_kept():
    shares = []
    for study in map(studies.booklets, range(3)):
        fit = be.EPCA(1, "bernoulli", score_formula="group").fit(study.X, row_covariates=study.rows)
        gap = fit.score_coef_.loc["group=g4", "PC1"] * fit.components_.mean() / study.slopes.mean()
        shares.append(gap / (study.ability[-200:].mean() - study.ability[:200].mean()))
    assert np.mean(shares) == pytest.approx(1, abs=0.15)


def test_a_biased_item_is_told_from_a_true_gap():
    rng = np.random.default_rng(0)
    second, slopes = np.arange(1000) % 2, rng.uniform(0.8, 1.6, 20)
    eta = np.outer(0.8 * second + rng.normal(size=1000), slopes) + rng.normal(size=20)
    eta[:, 0] -= 1.2 * second
    fit = be.EPCA(1, "bernoulli", formula="x0", score_formula="x0")
    fit.fit(studies.cells(rng, eta, "bernoulli"), row_covariates=second)
    assert fit.coef_.iloc[0, 0] == pytest.approx(-1.2, abs=0.45)
    assert fit.coef_.iloc[0, 1:].abs().max() < 0.25
    gap = fit.score_coef_.iloc[0, 0] * fit.components_.mean() / slopes.mean()
    assert gap == pytest.approx(0.8, abs=0.2)


@pytest.mark.parametrize("method", ["vi", "nuts"])
def test_the_scores_coefficients_are_a_regression_and_turn_with_them(method):
    rng = np.random.default_rng(0)
    x, loadings = rng.normal(20, 4, (150, 1)), rng.normal(size=(2, 30))
    scores = x * [0.2, -0.1] + rng.normal(size=(150, 2))
    weight = np.resize([1, 2], 150)
    fit = be.BayesianEPCA(2, "gaussian", score_formula="x0", method=method)
    fit.fit(
        scores @ loadings + 0.3 * rng.normal(size=(150, 30)), sample_weight=weight, row_covariates=x
    )
    for each in (fit, fit.rotate("promax")):
        line, covariance = np.polyfit(
            x.repeat(weight), each.scores_.repeat(weight, axis=0), 1, cov=True
        )
        error, (lower, upper) = np.sqrt(covariance[0, 0]), each.interval("score_coef")
        assert np.all(np.abs(each.score_coef_.values[0] - line[0]) < error)
        assert np.all((upper - lower)[0] > 0.85 * 3.29 * error)
    truth = np.corrcoef(loadings.T @ np.linalg.qr(np.eye(2))[0] @ rng.normal(size=(2, 20_000)))
    assert np.abs(fit.residual_correlation(noise=False).values - truth).mean() < 0.08
    signs = np.sign([0.2, -0.1] @ loadings)
    assert np.mean(np.sign(fit.covariate_correlation()) == np.outer(signs, signs)) > 0.85


@pytest.mark.parametrize("kind", KINDS)
def test_smooth_scores_predict_new_places_and_fade_far_away(kind):
    study = studies.places(0, "gaussian", n=400)
    fit = kind(2, "gaussian", score_prior=be.priors.Smooth(["east", "north"], knots=60))
    fit.fit(study.X[:150], row_covariates=study.rows[:150])
    rows, X, eta = study.rows[150:], study.X[150:].to_numpy(), study.eta[150:]
    assert np.var(fit.predict_mean(row_covariates=rows) - eta) < 0.25 * eta.var(axis=0).mean()
    lower, upper = fit.predict_interval(row_covariates=rows, kind="predictive")
    assert 0.86 < np.mean((lower < X) & (upper > X)) < 0.95
    near, far = (np.array(fit.predict_interval(row_covariates=rows[:9] + x)) for x in (0, 1e5))
    assert np.diff(far, axis=0).mean() > 2 * np.diff(near, axis=0).mean()
    assert np.ptp(far, axis=1).max() < 1e-6


@pytest.mark.parametrize("epsilon", ["auto", 0.01])
def test_the_fourth_corner_is_in_the_users_units(epsilon):
    study = studies.traits(0, "gaussian", signal=0)
    fit = be.EPCA(1, "gaussian", epsilon=epsilon)
    fit.fit(study.X, row_covariates=study.rows, column_covariates=study.traits)
    slopes = np.linalg.lstsq(study.traits - study.traits.mean(), study.coef.T)[0].T
    # In standard units, the slopes' standard error is 0.06.
    units = np.outer([10, 1], [1, 2])
    assert_allclose(fit.fourth_corner_ * units, slopes * units, atol=0.07)
    assert (
        fit.frame("fourth_corner").loc[("pH", "wings"), "estimate"]
        == fit.fourth_corner_.loc["pH", "wings"]
    )


@pytest.mark.parametrize("epsilon", ["auto", 0.01])
def test_the_signal_follows_the_tree(epsilon):
    found = []
    for signal in (0.0, 0.9):
        study = studies.traits(1, "gaussian", d=60, signal=signal, corner=np.zeros((2, 2)))
        fit = be.EPCA(1, "gaussian", epsilon=epsilon)
        found.append(
            fit.fit(study.X, row_covariates=study.rows, column_tree=study.tree).phylogenetic_signal_
        )
    assert found[0] < 0.3 and found[1] > 0.7


def test_prediction_from_some_cells_is_the_gaussian_conditional_mean():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(2, 40))
    X = rng.normal(size=(2000, 2)) @ loadings + rng.normal(size=(2000, 40))
    fit, new = be.BayesianEPCA(2, "gaussian", method="vi", draws=200).fit(X), X[:30].copy()
    new[:, 3:], covariance = np.nan, loadings.T @ loadings + np.eye(40)
    slopes = np.linalg.solve(covariance[:3, :3], covariance[:3, 3:])
    assert np.std(fit.predict_mean(new)[:, 3:] - new[:, :3] @ slopes) < 0.1
    lower, upper = fit.predict_interval(new, kind="predictive")
    widths = 3.29 * np.sqrt(np.diag(covariance[3:, 3:] - covariance[3:, :3] @ slopes))
    assert np.mean((upper - lower)[:, 3:] / widths) == pytest.approx(1, abs=0.05)


def test_a_predicted_count_averages_over_the_rows_depth_and_scores():
    rng = np.random.default_rng(0)
    x = np.resize([0.0, 1.0], 600)
    eta = (x + 0.6 * rng.normal(size=600))[:, None] + np.outer(
        rng.normal(size=600), rng.normal(0, 0.6, 20)
    )
    X = rng.poisson(np.exp(1 + eta))
    fit = be.EPCA(1, "poisson", row_effect=True).fit(X, row_covariates=x)
    # The median would be a third lower.
    ratios = fit.predict_mean(row_covariates=[0.0, 1.0]) / [X[0::2].mean(0), X[1::2].mean(0)]
    assert_allclose(ratios.mean(axis=1), 1, atol=0.1)
