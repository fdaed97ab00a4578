"""Each model in `models/` runs as written, and does what it is for."""

import numpy as np
import pytest

import bayes_epca as be
from models import horseshoe, ideal_points, smooth_scores, supervised, textbook

pytestmark = pytest.mark.slow


def mean(posterior, name):
    return posterior.idata.posterior[name].mean(("chain", "draw")).values


def unexplained(estimate, truth, rows=slice(None)):
    """The mean squared error in some rows, after the best line through all of them."""
    line = np.polynomial.Polynomial.fit(np.ravel(estimate), truth, 1)
    return np.mean((line(np.ravel(estimate)) - truth)[rows] ** 2)


@pytest.mark.compat
def test_the_textbook_model_has_the_estimators_mode():
    mode, posterior = textbook.main()
    X, family, k, epsilon, mu0 = textbook.example()
    fit = be.EPCA(k, family, epsilon=epsilon, mu0=mu0, fit_intercept=False).fit(X)
    np.testing.assert_allclose(mode.values["theta"], fit.fitted("natural"), atol=2e-3)
    assert mode.converged and posterior.converged


def test_a_party_places_members_who_seldom_vote():
    mode, posterior = ideal_points.main()
    votes, _, points = ideal_points.example()
    plain = unexplained(be.EPCA(1, "bernoulli").fit(votes).scores_, points, slice(0, None, 6))
    for scores in (mode.values["scores"], mean(posterior, "scores")):
        assert unexplained(scores, points, slice(0, None, 6)) < plain / 2
    assert list(posterior.idata.posterior["party"].values) == ideal_points.PARTIES


def test_the_horseshoe_clears_the_columns_that_do_not_load():
    posterior = horseshoe.main()[1]
    X, truth = horseshoe.example()
    loadings, plain = mean(posterior, "loadings")[0], be.EPCA(1, "poisson").fit(X).components_[0]
    assert set(np.argsort(-np.abs(loadings))[:3]) <= set(np.flatnonzero(truth))
    assert np.sum(loadings[4:] ** 2) / np.sum(loadings**2) < np.sum(plain[4:] ** 2) / 2


def test_smooth_scores_bridge_a_gap():
    mode, posterior = smooth_scores.main()
    counts, _, curve = smooth_scores.example()
    plain = unexplained(be.EPCA(1, "poisson").fit(counts).scores_, curve, slice(36, 44))
    for scores in (mode.values["scores"], mean(posterior, "scores")):
        assert unexplained(scores, curve, slice(36, 44)) < plain / 3


def test_supervised_scores_predict_hidden_outcomes():
    mode, posterior = supervised.main()
    outcome = supervised.example()[1]
    null_model = np.mean((outcome[20:].mean() - outcome[:20]) ** 2)
    for prediction in (mode.values["prediction"], mean(posterior, "prediction")):
        assert np.mean((prediction - outcome)[:20] ** 2) < 0.7 * null_model
